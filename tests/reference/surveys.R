# Writes surveys.csv and surveys.json, from R's survey. Run it in this folder.
suppressMessages({library(survey); library(jsonlite)})
set.seed(1)
units <- data.frame(stratum = rep(1:10, c(2, 2, 2, 3, 3, 3, 4, 2, 2, 5)))
units$psu <- ave(units$stratum, units$stratum, FUN = seq_along)
units$effect <- rnorm(nrow(units), sd = 0.4)
d <- units[rep(seq_len(nrow(units)), sample(8:14, nrow(units), TRUE)), ]
n <- nrow(d)
d$x <- round(rnorm(n) + d$effect, 3)
d$kind <- sample(c("a", "b", "c"), n, TRUE)
eta <- 0.5 * d$x + 0.4 * (d$kind == "b") + d$effect + d$stratum / 10 - 0.5
d$y <- round(eta + rnorm(n), 3)
d$flag <- rbinom(n, 1, plogis(eta))
d$count <- rpois(n, exp(eta))
d$rating <- findInterval(eta + rlogis(n), c(-1, 0, 1.2))
d$w <- round(1000 * exp(0.3 * d$y + rnorm(n, sd = 0.3)))
d$size <- 5 + d$stratum
d$domain <- as.integer(d$x > -0.3 & !(d$stratum == 4 & d$psu == 1) & d$stratum != 9)
d$half <- 1 + (d$psu > 1)
d$lone <- ifelse(d$stratum == 10 & d$psu == 5, 11, d$stratum)
d$effect <- NULL
out <- list()
keep <- function(fit) list(coef = unname(coef(fit)), se = unname(SE(fit)), df = fit$df.residual)
tight <- glm.control(1e-14, 100)
fits <- function(design) list(
  ols = keep(svyglm(y ~ x + kind, design = design)),
  logit = keep(svyglm(flag ~ x + kind, design = design, family = quasibinomial, control = tight)),
  probit = keep(svyglm(flag ~ x + kind, design = design, family = quasibinomial("probit"), control = tight)),
  poisson = keep(svyglm(count ~ x + kind, design = design, family = quasipoisson, control = tight)))
design <- function(...) svydesign(weights = ~w, data = d, nest = TRUE, ...)
full <- design(~psu, strata = ~stratum)
out$weights <- fits(design(~1))
out$strata <- fits(design(~1, strata = ~stratum))
out$full <- fits(full)
out$fpc <- fits(design(~psu, strata = ~stratum, fpc = ~size))
out$domain <- fits(subset(full, domain == 1))
for (lonely in c("adjust", "average", "certainty")) {
  options(survey.lonely.psu = lonely)
  out[[lonely]] <- fits(design(~psu, strata = ~lone))
}
options(survey.lonely.psu = "fail")
logit <- svyglm(flag ~ x + kind, full, family = quasibinomial, control = tight)
out$tests <- list(
  wald = regTermTest(logit, ~kind)$p[1],
  one = regTermTest(logit, ~x, method = "LRT")[c("chisq", "lambda", "p")],
  two = regTermTest(logit, ~kind, method = "LRT")[c("chisq", "lambda", "p")])
ordered <- svyolr(factor(rating) ~ x + kind, full, control = list(reltol = 1e-15))
out$ordinal <- list(coef = unname(coef(ordered)), se = unname(SE(ordered)))
halves <- design(~half, strata = ~stratum)
made <- list(
  brr = as.svrepdesign(halves, "BRR"),
  fay = as.svrepdesign(halves, "Fay", fay.rho = 0.3),
  jackknife = as.svrepdesign(design(~stratum), "JK1"),
  jkn = as.svrepdesign(full, "JKn"),
  bootstrap = as.svrepdesign(full, "subbootstrap", replicates = 20))
out$factors <- list()
cell <- as.integer(factor(paste(d$stratum, d$psu), unique(paste(d$stratum, d$psu))))
for (method in names(made)) {
  out[[method]] <- fits(made[[method]])
  factors <- weights(made[[method]], "analysis") / d$w
  out$factors[[method]] <- unname(factors[!duplicated(cell), ])
}
fay <- weights(made$fay, "analysis")
out$sdr <- fits(svrepdesign(data = d, weights = ~w, repweights = fay, type = "successive-difference", mse = TRUE))
out$jk2 <- fits(suppressWarnings(svrepdesign(data = d, weights = ~w, repweights = fay, type = "other", scale = 1, rscales = 1)))
out$replicate_domain <- fits(subset(made$fay, domain == 1))
# The name g is taken inside svyglm.
names(d)[names(d) == "kind"] <- "g"
write.csv(d, "surveys.csv", row.names = FALSE, quote = FALSE)
write_json(out, "surveys.json", digits = 12, auto_unbox = TRUE)
