# Writes trial.csv and repeated.json. From the top of the repository: Rscript tests/reference/repeated.R
# mmrm may be in another installation of R, whose Rscript is then the first argument.
suppressMessages({library(nlme); library(geepack); library(metafor)})

set.seed(8)
d <- expand.grid(visit = 1:4, id = 1:70)
d$arm <- c("drug", "placebo")[1 + d$id %% 2]
d$base <- round(rnorm(70), 2)[d$id]
d$day <- round(7 * d$visit + runif(280, -2, 2), 6)
errors <- as.vector(t(chol(outer(1:4, 1:4, function(a, b) sqrt(a * b) * 0.6^abs(a - b)))) %*% matrix(rnorm(280), 4))
d$y <- round(0.5 * d$base - 0.3 * d$visit * (d$arm == "drug") + errors * (1 + (d$arm == "drug") / 2) + rnorm(70)[d$id], 3)
d$flag <- as.integer(d$y > 0)
d$events <- rpois(280, exp(1 + d$y / 5))
d <- d[d$visit <= sample(2:4, 70, TRUE, c(0.15, 0.15, 0.7))[d$id] & runif(280) > 0.05, ]
write.csv(d, "tests/reference/trial.csv", row.names = FALSE, quote = FALSE)

record <- function(fit, ...) list(table = unname(coef(summary(fit))[, 1:2]), llf = as.numeric(logLik(fit)), ...)
rho <- function(fit) unname(coef(fit$modelStruct$corStruct, unconstrained = FALSE))
f <- y ~ arm + base + visit
by_arm <- varIdent(form = ~ 1 | arm)
fine <- glsControl(tolerance = 1e-10, msTol = 1e-12)
values <- list(
  variance = record(gls(f, d, weights = by_arm, control = fine)),
  exchangeable = record(gls(f, d, corCompSymm(form = ~ 1 | id), varIdent(form = ~ 1 | visit), control = fine)),
  ar1 = record(gls(f, d, corAR1(form = ~ visit | id), by_arm, method = "ML", control = fine)),
  uneven = record(fit <- gls(f, d, corCAR1(0.9, ~ day | id), control = fine), rho = rho(fit)),
  mixed_ar1 = record(fit <- lme(f, d, ~ 1 | id, corAR1(form = ~ visit | id)), rho = rho(fit)),
  mixed_variance = record(lme(f, d, ~ 1 | id, weights = varIdent(form = ~ 1 | visit)))
)
for (corstr in c("independence", "exchangeable", "ar1", "unstructured")) for (y in c("flag", "events", "y")) {
  rows <- if (corstr == "unstructured") d[ave(d$visit, d$id, FUN = max) == ave(d$visit, d$id, FUN = length), ] else d
  fit <- geeglm(update(f, paste(y, "~ .")), switch(y, flag = binomial, events = poisson, y = gaussian), rows, id = id,
                waves = visit, corstr = corstr, control = geese.control(epsilon = 1e-11, maxit = 200))
  values[[paste(corstr, y)]] <- list(table = unname(as.matrix(coef(summary(fit))[, 1:2])), alpha = unname(fit$geese$alpha))
}
studies <- transform(d[d$visit == 1, ][1:14, ], v = day / 10 - 0.45)
for (method in c("REML", "ML")) for (mods in c("1", "base")) {
  fit <- rma(as.formula(paste("y ~", mods)), v, data = studies, method = method, test = "knha", control = list(threshold = 1e-12))
  new <- if (mods == "1") predict(fit) else predict(fit, 1)
  values[[paste(method, mods)]] <- list(table = cbind(fit$b, fit$se, fit$pval), tau2 = fit$tau2, i2 = fit$I2, q = fit$QE,
                                        llf = as.numeric(logLik(fit)), new = c(new$pi.lb, new$pi.ub))
}

script <- tempfile()
writeLines(c(
  'd <- transform(read.csv("tests/reference/trial.csv"), visit = factor(visit), id = factor(id), arm = factor(arm))',
  'fits <- lapply(c(pooled = "id", by_arm = "arm / id"), function(groups) {',
  '  fit <- mmrm::mmrm(as.formula(sprintf("y ~ arm * visit + base + us(visit | %s)", groups)), d, optimizer = "nlminb")',
  '  table <- coef(summary(fit))',
  '  list(table = table[order(rownames(table) == "base"), 1:3], llf = as.numeric(logLik(fit)), covariance = mmrm::VarCorr(fit))',
  '})',
  sprintf('dput(fits, "%s.out", control = c("niceNames", "showAttributes", "digits17"))', script)), script)
system2(c(commandArgs(TRUE), "Rscript")[1], script, env = "R_HOME= R_LIBS_SITE= LD_LIBRARY_PATH=")
values$mmrm <- dget(paste0(script, ".out"))
jsonlite::write_json(values, "tests/reference/repeated.json", digits = 10, auto_unbox = TRUE)
