# Writes imputations.csv and imputations.json, from mice. Run it in this folder.
suppressMessages({library(mice); library(jsonlite)})
set.seed(3)
n <- 60
d <- data.frame(x = round(rnorm(n), 2), g = factor(sample(c("a", "b", "c"), n, TRUE)))
d$y <- round(d$x + (d$g == "b") + rnorm(n), 2)
d$flag <- rbinom(n, 1, plogis(d$x))
d$x[runif(n) < plogis(d$y - 1.5)] <- NA
d$g[sample(n, 8)] <- NA
imputed <- mice(d, m = 5, printFlag = FALSE)
keep <- function(fits) pool(fits)$pooled[c("estimate", "t", "df", "riv", "fmi")]
full <- with(imputed, lm(y ~ g + x))
many <- mice(d, m = 300, printFlag = FALSE)
out <- list(ols = keep(full), many = keep(with(many, lm(y ~ g + x))),
  logit = keep(with(imputed, glm(flag ~ g + x, binomial, control = glm.control(1e-14, 100)))))
write.csv(complete(imputed, "long", include = TRUE)[-2], "imputations.csv", row.names = FALSE, quote = FALSE, na = "")
write_json(out, "imputations.json", digits = 12, dataframe = "columns")
