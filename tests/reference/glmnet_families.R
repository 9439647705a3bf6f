# Writes glmnet_families.json: data, and glmnet's solutions at a tight threshold.
# Run from this folder: Rscript glmnet_families.R
library(glmnet)
set.seed(8)
glmnet.control(fdev = 0, devmax = 1, epsnr = 1e-14, mxitnr = 500)

make <- function(n, p) {
  x <- matrix(rnorm(n * p), n)
  for (j in 2:p) x[, j] <- 0.5 * x[, j - 1] + sqrt(0.75) * x[, j]
  eta <- drop(x[, 1:4] %*% c(1, -0.8, 0.5, 0.3))
  offset <- round(runif(n, -0.5, 0.5), 2)
  list(x = round(sweep(x, 2, rep_len(c(1, 5, 0.4), p), "*") + 2, 2), offset = offset,
       binomial = rbinom(n, 1, plogis(eta)), poisson = rpois(n, exp(0.5 + eta / 2 + offset)),
       gamma = round(rgamma(n, 4, 4 / exp(eta / 2)), 3), w = round(runif(n, 0.5, 3), 1),
       fold = rep_len(1:5, n))
}
data <- list(tall = make(80, 8), wide = make(30, 40))
alphas <- c(0.2, 0.1, 0.05, 0.02)

solve_case <- function(shape, family, link, l1_ratio, standardize, rich) {
  d <- data[[shape]]
  factors <- rep(1, ncol(d$x))
  if (rich) factors[c(2, 5, 6)] <- c(0, 0, 2.5)
  law <- switch(link, probit = binomial("probit"), if (family == "gamma") Gamma("log") else family)
  # glmnet rescales the factors to mean 1.
  fit <- glmnet(d$x, d[[family]], law, if (rich) d$w, if (rich) d$offset, alpha = l1_ratio,
                lambda = alphas * mean(factors), standardize = standardize,
                penalty.factor = factors, thresh = 1e-22, maxit = 1e8)
  list(shape = shape, family = family, link = link, l1_ratio = l1_ratio, rich = rich,
       standardize = standardize, factors = factors, coef = unname(t(as.matrix(coef(fit)))))
}
cases <- list(solve_case("tall", "binomial", "probit", 1, TRUE, FALSE),
              solve_case("tall", "gamma", "log", 0.5, TRUE, FALSE))
cv <- list()
for (family in c("binomial", "poisson")) {
  link <- if (family == "binomial") "logit" else "log"
  for (shape in names(data)) {
    cases <- c(cases, list(
      solve_case(shape, family, link, 1, TRUE, FALSE), solve_case(shape, family, link, 1, TRUE, TRUE),
      solve_case(shape, family, link, 0.4, FALSE, TRUE), solve_case(shape, family, link, 0, TRUE, TRUE)
    ))
  }
  d <- data$tall
  fit <- cv.glmnet(d$x, d[[family]], d$w, d$offset, alphas, family = family, foldid = d$fold,
                   thresh = 1e-22, keep = TRUE)
  cv[[family]] <- list(deviance = fit$cvm, se = fit$cvsd, linear = fit$fit.preval[, 3])
}
jsonlite::write_json(list(data = data, alphas = alphas, cases = cases, cv = cv),
                     "glmnet_families.json", digits = 10, auto_unbox = TRUE)
