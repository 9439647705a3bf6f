# Writes glmm.json. From the top of the repository:
#   python -m tests.repeated.designs FOLDER && Rscript tests/reference/glmm.R FOLDER
suppressMessages({library(glmmTMB); library(lme4)})

folder <- commandArgs(TRUE)[1]
designs <- read.csv(file.path(folder, "designs.csv"))
values <- lapply(seq_len(nrow(designs)), function(at) {
  d <- transform(read.csv(file.path(folder, paste0(at - 1, ".csv"))), a = factor(a), b = factor(b))
  formula <- as.formula(designs$formula[at])
  family <- switch(designs$family[at], binomial = binomial(designs$link[at]), poisson = poisson(),
                   negative_binomial = nbinom2(), gamma = Gamma("log"))
  fit <- suppressWarnings(glmmTMB(formula, d, family))
  found <- list(llf = -fit$fit$objective, params = unname(fixef(fit)$cond), regular = fit$sdr$pdHess,
                bse = unname(suppressWarnings(sqrt(diag(vcov(fit)$cond)))), sigma = sigma(fit),
                sd = unname(unlist(lapply(VarCorr(fit)$cond, attr, "stddev"))))
  if (at %% 5 == 1 && at < 36 && family$family %in% c("binomial", "poisson")) {
    fine <- glmer(formula, d, family, nAGQ = 25, control = glmerControl("bobyqa", tolPwrss = 1e-12))
    found$quadrature <- list(params = unname(fixef(fine)), bse = unname(sqrt(diag(as.matrix(vcov(fine))))), sd = unname(fine@theta))
  }
  found
})
jsonlite::write_json(values, "tests/reference/glmm.json", digits = 8, auto_unbox = TRUE, na = "null")
