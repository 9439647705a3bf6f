# Writes conditional_logit.json, from the data of absorbed_glm.R. Needs survival and jsonlite.
library(survival)
d <- read.csv("absorbed_glm.csv")
conditional <- function(fit) {
  list(coef = coef(fit), se = sqrt(diag(vcov(fit))), llnull = fit$loglik[1], llf = fit$loglik[2])
}
long <- d[rep(seq_len(nrow(d)), d$trials), ]
long$hit <- as.integer(sequence(d$trials) <= long$hits)
control <- coxph.control(eps = 1e-11, toler.chol = 1e-13)
# With one case in each set, Breslow's likelihood is the exact one, and survival has its sandwich.
one <- d[ave(d$case, d$set, FUN = sum) == 1, ]
robust <- clogit(case ~ x + z + strata(set), one, method = "breslow", cluster = state)
out <- list(
  clogit = conditional(clogit(case ~ x + z + strata(set), d, control = control)),
  offset = conditional(clogit(case ~ x + z + offset(shift) + strata(set), d, control = control)),
  trials = conditional(clogit(hit ~ x + z + strata(set), long, control = control)),
  robust = conditional(robust)
)
jsonlite::write_json(out, "conditional_logit.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
