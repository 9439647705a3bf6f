# Writes components.json. Run from the top of the repository: Rscript tests/reference/components.R
library(pls, warn.conflicts = FALSE)

tecator <- read.csv("datasets/tecator.csv")
spectra <- as.matrix(tecator[, 1:100])
penguins <- read.csv("datasets/penguins.csv")
sizes <- na.omit(penguins[, c("bill_length_mm", "bill_depth_mm", "flipper_length_mm", "body_mass_g")])

principal <- function(x, scale, k) {
  fit <- prcomp(x, scale. = scale)
  list(sdev = fit$sdev[1:k], rotation = unname(fit$rotation[, 1:k]), scores = unname(fit$x[1:5, 1:k]))
}

calibrate <- function(rows, method, scale) {
  x <- spectra[1:rows, ]
  fit <- mvr(tecator$fat[1:rows] ~ x, ncomp = 12, method = method, scale = scale, validation = "LOO")
  slopes <- fit$coefficients[, 1, c(3, 12)] / if (scale) fit$scale else 1
  result <- list(
    slopes = unname(t(slopes)),
    loo_mse = as.vector(fit$validation$PRESS) / rows,
    x_explained = as.vector(explvar(fit)) / 100,
    predicted = as.vector(predict(fit, spectra[211:215, ], ncomp = 12))
  )
  if (method == "oscorespls") {
    explained <- fit$Yloadings[1, 1:3]^2 * colSums(fit$scores[, 1:3]^2)
    result$vip <- as.vector(sqrt(100 * fit$loading.weights[, 1:3]^2 %*% explained / sum(explained)))
  }
  result
}

values <- list(
  prcomp = list(
    penguins = principal(sizes, FALSE, 4),
    penguins_scaled = principal(sizes, TRUE, 4),
    tecator_wide = principal(spectra[1:40, ], FALSE, 5)
  ),
  pls = list(
    tall = calibrate(129, "oscorespls", FALSE),
    wide = calibrate(40, "oscorespls", FALSE),
    wide_scaled = calibrate(40, "oscorespls", TRUE)
  ),
  pcr = list(
    tall = calibrate(129, "svdpc", FALSE),
    wide = calibrate(40, "svdpc", FALSE),
    wide_scaled = calibrate(40, "svdpc", TRUE)
  )
)
jsonlite::write_json(values, "tests/reference/components.json", digits = I(13))
