# Writes glmnet.json: data, and glmnet's solutions at a tight threshold.
# Run from this folder: Rscript glmnet.R
library(glmnet)
set.seed(5)
glmnet.control(fdev = 0, devmax = 1)

make <- function(n, p) {
  x <- matrix(rnorm(n * p), n)
  for (j in 2:p) x[, j] <- 0.5 * x[, j - 1] + sqrt(0.75) * x[, j]
  y <- round(3 + x[, 1:4] %*% c(2, -1.5, 1, 0.5) + rnorm(n), 2)
  x <- round(sweep(x, 2, rep_len(c(1, 5, 0.4), p), "*") + 2, 2)
  list(x = x, y = drop(y), w = round(runif(n, 0.5, 3), 1), fold = rep_len(1:5, n))
}
data <- list(tall = make(60, 8), wide = make(25, 40))
alphas <- c(1, 0.5, 0.2, 0.1, 0.05)

solve_case <- function(shape, l1_ratio, standardize, weighted, controls) {
  d <- data[[shape]]
  w <- if (weighted) d$w else rep(1, length(d$y))
  factors <- rep(1, ncol(d$x))
  if (controls) factors[c(2, 5, 6)] <- c(0, 0, 2.5)
  # glmnet divides its ridge term by sd(y) and rescales the factors to mean 1: undo both.
  sd_y <- sqrt(weighted.mean((d$y - weighted.mean(d$y, w))^2, w))
  total <- l1_ratio + (1 - l1_ratio) * sd_y
  fit <- glmnet(d$x, d$y, weights = w, alpha = l1_ratio / total,
                lambda = alphas * total * mean(factors), standardize = standardize,
                penalty.factor = factors, thresh = 1e-24, maxit = 1e8)
  list(shape = shape, l1_ratio = l1_ratio, standardize = standardize, weighted = weighted,
       factors = factors, coef = unname(t(as.matrix(coef(fit)))))
}
cases <- list()
for (shape in names(data)) {
  cases <- c(cases, list(
    solve_case(shape, 1, TRUE, FALSE, FALSE), solve_case(shape, 1, FALSE, FALSE, FALSE),
    solve_case(shape, 1, TRUE, TRUE, TRUE), solve_case(shape, 0.5, TRUE, FALSE, FALSE),
    solve_case(shape, 0.3, FALSE, TRUE, TRUE), solve_case(shape, 0, TRUE, TRUE, FALSE)
  ))
}
cv <- lapply(data, function(d) {
  fit <- cv.glmnet(d$x, d$y, weights = d$w, lambda = alphas, foldid = d$fold,
                   thresh = 1e-24, maxit = 1e8)
  list(mse = fit$cvm, se = fit$cvsd, min = fit$lambda.min, one_se = fit$lambda.1se)
})
jsonlite::write_json(
  list(version = as.character(packageVersion("glmnet")), data = data, alphas = alphas,
       cases = cases, cv = cv),
  "glmnet.json", digits = 12, auto_unbox = TRUE
)
