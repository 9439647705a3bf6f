# Writes mixed.json: run `Rscript tests/reference/mixed.R` from the project's root.
suppressMessages({library(lmerTest); library(emmeans)})
set.seed(3)
n <- 150
d <- data.frame(s = sample(20, n, TRUE), item = sample(8, n, TRUE), time = round(runif(n, 0, 5), 1),
                x = round(rnorm(n), 2), f = sample(c("p", "q", "r"), n, TRUE), w = sample(1:3, n, TRUE))
d <- transform(d, arm = c("a", "b", "c")[s %% 3 + 1], site = (s - 1) %/% 4)
d$y <- with(d, round(time / 2 + (arm == "b") + rnorm(20)[s] + rnorm(20)[s] * time / 2 + rnorm(8)[item] +
                       rnorm(8)[item] * x + 2 * rnorm(5)[site + 1] + rnorm(n), 2))
d$noise <- with(d, round(rnorm(n) + rnorm(20)[s] * (1 + time), 2))
cases <- list(
  intercept = "y ~ time + arm + (1 | s)", slope = "y ~ time * arm + f + (time | s)",
  apart = "y ~ time + arm + (time || s)", nested = "y ~ x + arm * f + (1 | site/s)",
  crossed = "y ~ time + arm + (time | s) + (x | item)", three = "y ~ arm + (1 | s) + (1 | item) + (1 | site)",
  weighted = "y ~ time + arm + offset(x) + (time | s) + (1 | item)",
  singular = "noise ~ time + arm + (time | s) + (1 | f)")
control <- lmerControl("bobyqa", optCtrl = list(rhoend = 1e-11), check.conv.singular = "ignore")
tests <- function(...) unname(as.matrix(anova(...)[c("F value", "DenDF")]))
described <- lapply(setNames(nm = names(cases)), function(name) {
  weights <- if (name == "weighted") d$w
  fit <- do.call(lmer, list(as.formula(cases[[name]]), d, weights = weights, control = control))
  ml <- do.call(lmer, list(as.formula(cases[[name]]), d, FALSE, weights = weights, control = control))
  sorted <- function(table) unname(table[order(rownames(table), method = "radix"), 1:3])
  effects <- as.data.frame(ranef(fit))
  effects <- effects[effects$grpvar == if (name == "nested") "site" else "s", ]
  list(formula = cases[[name]], llf = c(logLik(fit)), ml = c(logLik(ml)), aic = AIC(fit),
       singular = isSingular(fit), table = sorted(coef(summary(fit))),
       variances = with(as.data.frame(VarCorr(fit)), sort(vcov[is.na(var2)])),
       anova = lapply(1:3, function(type) tests(fit, type = type)),
       kr_table = if (is.null(weights)) sorted(coef(summary(fit, ddf = "Kenward-Roger"))),
       kr_anova = if (is.null(weights)) tests(fit, ddf = "Kenward-Roger"),
       means = unname(as.matrix(summary(emmeans(fit, "arm", lmer.df = "satterthwaite"))[2:4])),
       effects = effects$condval[1:5], effect_sd = if (name != "apart") effects$condsd[1:5],
       rows = unname(cbind(fitted(fit), hatvalues(fit), cooks.distance(fit))[1:5, ]),
       profile = if (name == "nested") unname(confint(fit, "theta_", quiet = TRUE)))
})
plots <- expand.grid(f = c("p", "q", "r"), arm = c("a", "b"), block = factor(1:4))
plots$y <- round(rnorm(24) + 2 * rnorm(8)[rep(1:8, each = 3)] + 4 * rnorm(4)[plots$block], 2)
strata <- summary(aov(y ~ arm * f + Error(block/arm), plots))
split <- rbind(strata[[2]][[1]][1, 4:5], strata[[3]][[1]][1:2, 4:5])
jsonlite::write_json(list(data = as.list(d), cases = described, plots = as.list(plots), split = unname(as.matrix(split))),
                     "tests/reference/mixed.json", digits = 10, auto_unbox = TRUE, null = "null")
