# Writes weights.json. From the top of the repository: Rscript tests/reference/weights.R
suppressMessages({library(MASS); library(quantreg); library(nlme); library(lme4); library(clubSandwich)})

d <- read.csv("tests/reference/outcomes.csv")
d$y <- d$hours + d$rating / 2 + sin(d$firm) + cos(seq_len(nrow(d))^2)
correlated <- gls(y ~ g + x, d, corCompSymm(form = ~ 1 | firm), varFixed(~ I(1 / years)))
mixed <- lmer(y ~ g + x + (1 | firm), d, control = lmerControl(optimizer = "bobyqa"))
clustered <- coef_test(mixed, "CR2")
robust <- rlm(y ~ g + x, d, weights = years, acc = 1e-12, maxit = 200)
values <- list(
  rlm = unname(coef(robust)),
  quantreg = unname(coef(rq(y ~ g + x, 0.37, d, weights = years))),
  gls = unname(coef(summary(correlated))[, 1:2]), gls_llf = as.numeric(logLik(correlated)),
  lmer_plain = coef_test(mixed, "CR0")$SE, lmer = cbind(clustered$SE, clustered$df_Satt)
)
jsonlite::write_json(values, "tests/reference/weights.json", digits = 10, auto_unbox = TRUE)
