# Writes calibration.json. Run from the top of the repository: Rscript tests/reference/calibration.R
library(pls, warn.conflicts = FALSE)

tecator <- read.csv("datasets/tecator.csv")
meat <- data.frame(fat = tecator$fat)
meat$x <- as.matrix(tecator[, 1:100])
meat$y <- as.matrix(tecator[, c("fat", "water", "protein")])
test <- meat[173:215, ]

calibrate <- function(formula, rows, method, scale) {
  folds <- unname(split(1:rows, (1:rows - 1) %% 5))
  fit <- mvr(formula, 10, data = meat[1:rows, ], method = method, scale = scale,
             validation = "CV", segments = folds)
  list(
    slopes = unname(fit$coefficients[c(1, 50, 100), , 10] / if (scale) fit$scale[c(1, 50, 100)] else 1),
    test_rmse = as.vector(RMSEP(fit, "test", newdata = test, intercept = FALSE)$val),
    cv_mse = unname(fit$validation$PRESS) / rows,
    cv_predictions = unname(fit$validation$pred[1:8, , 10]),
    predicted = unname(predict(fit, test[1:4, ], ncomp = 4)[, , 1])
  )
}

values <- list()
for (name in c("pls", "pcr")) for (response in c("fat", "y")) for (rows in c(40, 172)) {
  values[[paste(name, response, rows)]] <- calibrate(
    as.formula(paste(response, "~ x")), rows, c(pls = "kernelpls", pcr = "svdpc")[name], rows == 40)
}
corrected <- msc(meat$x[1:172, ])
values$msc <- unname(predict(corrected, test$x[1:2, ])[, c(1, 50, 100)])

votes <- na.omit(read.csv("datasets/house_votes.csv"))
votes <- votes[, names(votes) != "party"]
axes <- eigen(cor(votes))
loadings <- axes$vectors[, 1:4] %*% diag(sqrt(axes$values[1:4]))
turned <- unclass(varimax(loadings, eps = 1e-14)$loadings)
oblique <- function(normalize) GPArotation::oblimin(loadings, normalize = normalize, eps = 1e-7, maxit = 1e5)
values$rotations <- list(
  varimax = turned,
  promax = unclass(promax(turned)$loadings),
  oblimin = unclass(oblique(TRUE)$loadings),
  raw_varimax = unclass(varimax(loadings, normalize = FALSE, eps = 1e-14)$loadings),
  raw_oblimin = unclass(oblique(FALSE)$loadings)
)
jsonlite::write_json(values, "tests/reference/calibration.json", digits = I(12))
