# Writes outcomes.csv and outcomes.json. From the top of the repository: Rscript tests/reference/outcomes.R
suppressMessages({library(ordinal); library(nnet); library(pscl); library(AER); library(sandwich)})

set.seed(5)
n <- 400
d <- data.frame(x = round(rnorm(n), 3), z = round(runif(n), 3), g = sample(letters[1:3], n, TRUE),
                w = sample(1:3, n, TRUE), years = round(runif(n, 0.5, 2), 2), firm = rep(1:40, each = 10))
eta <- 0.6 * d$x + 0.5 * (d$g == "b") + rnorm(40, sd = 0.3)[d$firm]
d$rating <- as.integer(cut(eta + rlogis(n), c(-Inf, -1.2, -0.2, 0.8, 1.8, Inf)))
d$catch <- rnbinom(n, 2.5, mu = d$years * exp(1 + eta / 2)) * (runif(n) > plogis(2 * d$z - 2))
d$hours <- round(pmin(pmax(2 * eta + 1 + rnorm(n), 0), 3.5), 3)
write.csv(d, "tests/reference/outcomes.csv", row.names = FALSE, quote = FALSE)
d$level <- factor(d$rating)

record <- function(fit, coef = stats::coef(fit), order = seq_along(coef), ...) {
  list(params = unname(coef[order]), bse = unname(sqrt(diag(vcov(fit)))[order]), llf = as.numeric(logLik(fit)), ...)
}
clustered <- function(fit, order) unname(sqrt(diag(vcovCL(fit, d$firm, type = "HC0", cadjust = FALSE)))[order])
values <- list()
for (link in c("logit", "probit", "cloglog")) {
  fit <- clm(level ~ g + x + offset(z), data = d, weights = w, link = link, control = list(gradTol = 1e-10))
  free <- clm(level ~ offset(z), nominal = ~ g + x, data = d, weights = w, link = link)
  values[[paste("ordinal", link)]] <- record(fit, order = c(5:7, 1:4), parallel = 2 * (free$logLik - fit$logLik),
    profile = unname(confint(fit)), drop = drop1(fit, test = "Chisq")$LRT[-1],
    chances = unname(predict(fit, d[1:3, c("g", "x", "z")])$fit))
}
fit <- multinom(relevel(level, "3") ~ g + x, d, weights = w, Hess = TRUE, reltol = 1e-16, maxit = 999, trace = FALSE)
values$mnlogit <- record(fit, as.vector(t(coef(fit))))
for (dist in c("poisson", "negbin")) {
  formula <- catch ~ g + x + offset(log(years)) | z
  fits <- list(zeroinflated = zeroinfl(formula, d, dist = dist, reltol = 1e-16),
               hurdle = hurdle(formula, d, dist = dist, reltol = 1e-16))
  for (name in names(fits)) {
    fit <- fits[[name]]
    values[[paste(name, dist)]] <- record(fit, alpha = unname(1 / c(fit$theta, Inf)[1]),
      means = unname(fitted(fit)[1:3]), zeros = unname(predict(fit, type = "prob")[1:3, 1]),
      clustered = clustered(fit, 1:6))
  }
}
fit <- tobit(hours ~ g + x, left = 0, right = 3.5, data = d, control = survreg.control(rel.tolerance = 1e-13))
values$tobit <- record(fit, sigma = fit$scale, sigma_se = fit$scale * sqrt(vcov(fit)[5, 5]), clustered = clustered(fit, 1:4))
jsonlite::write_json(values, "tests/reference/outcomes.json", digits = 10, auto_unbox = TRUE)
