# Writes tweedie.json. Run from this folder.
set.seed(4)
n <- 60
d <- data.frame(x = round(rnorm(n), 2), w = sample(1:3, n, TRUE))
d$y <- round(mgcv::rTweedie(exp(0.3 + 0.6 * d$x), p = 1.5, phi = 1.5), 3)
case <- function(power) {
  family <- statmod::tweedie(var.power = power, link.power = 0)
  fit <- glm(y ~ x, family, d, weights = w, control = list(epsilon = 1e-15, maxit = 200))
  table <- unname(coef(summary(fit)))
  density <- function(y, mu, w) mgcv::ldTweedie(y, mu, p = power, phi = deviance(fit) / n / w)[1]
  list(
    params = table[, 1], bse = table[, 2], pvalues = table[, 4], deviance = deviance(fit),
    null_deviance = fit$null.deviance, llf = sum(mapply(density, d$y, fitted(fit), d$w))
  )
}
cases <- lapply(c("1.1" = 1.1, "1.5" = 1.5, "1.9" = 1.9), case)
jsonlite::write_json(
  list(data = d, cases = cases), "tweedie.json", digits = 12, auto_unbox = TRUE, dataframe = "columns"
)
