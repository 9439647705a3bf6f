# Writes robust.json, for robust and quantile fits and MANOVA:
# run `Rscript tests/reference/robust.R` from the project's root.
suppressMessages({library(MASS); library(quantreg)})
set.seed(5)
n <- 120
d <- data.frame(x = round(rnorm(n), 3), z = round(runif(n), 3), g = sample(c("a", "b", "c"), n, TRUE), firm = 1:20)
d$y <- with(d, round(1 + x + (g == "b") + (1 + z) * rt(n, 3), 3))
d$far <- replace(d$x, 1:20, 10 + d$z[1:20])
fitted_by <- function(formula, ...) {
  fit <- rlm(formula, d, maxit = 500, acc = 1e-12, ...)
  list(fitted = unname(fitted(fit))[1:8], scale = fit$s, weights = fit$w[1:8],
       weighted_se = unname(coef(summary(fit, method = "XtWX"))[, 2]))
}
levels <- c(0.05, 0.31, 0.52, 0.93)
jsonlite::write_json(list(
  data = as.list(d), levels = levels, loss = rq(y ~ x + z + g, levels, d)$rho,
  rlm = list(huber = fitted_by(y ~ x + z + g), bisquare = fitted_by(y ~ x + z + g, psi = psi.bisquare),
             mm = fitted_by(y ~ far + z + g, method = "MM")),
  manova = sapply(c("Pillai", "Wilks", "Hotelling-Lawley", "Roy"), simplify = FALSE, function(test) {
    found <- car::Anova(lm(cbind(y, z, far) ~ g * x, d))
    statistic <- get(sub("Hotelling-Lawley", "HL", test), asNamespace("car"))
    t(mapply(function(h, df) statistic(Re(eigen(solve(found$SSPE, h))$values), df, found$error.df), found$SSP, found$df))
  }),
  sandwich = unname(sqrt(diag(sandwich::sandwich(rlm(y ~ x + z, d, maxit = 500, acc = 1e-12)))))),
  "tests/reference/robust.json", digits = 14, auto_unbox = TRUE)
