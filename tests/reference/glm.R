# Writes glm.json: run `Rscript tests/reference/glm.R` from the project's root.
suppressMessages({library(MASS); library(car); library(sandwich); library(brglm2)})
set.seed(1)
n <- 80
d <- data.frame(x = round(rnorm(n), 2), z = round(runif(n), 2), g = sample(c("a", "b", "c"), n, TRUE),
                t = round(runif(n, 1, 3), 1), w = sample(1:4, n, TRUE), firm = rep(1:16, each = 5))
eta <- with(d, 0.5 * x - 0.6 * z + 0.5 * (g == "b"))
d$flag <- rbinom(n, 1, plogis(eta))
d$trials <- sample(3:12, n, TRUE)
d$hits <- rbinom(n, d$trials, plogis(eta - 1.5))
d$count <- rpois(n, d$t * exp(eta))
d$many <- rpois(n, 12 + 2 * d$x + 3 * d$z)
d$clumped <- rnbinom(n, mu = 2 * d$t * exp(eta), size = 1.5)
d$size <- round(rgamma(n, 8, 8 / exp(1 + eta / 3)), 3)
d$split <- ifelse(d$g == "c", 0, d$flag)
tight <- glm.control(1e-15, 500)

cases <- list(
  logit = list("flag ~ x * g + z", "binomial", "logit"),
  probit = list("flag ~ x + g + z", "binomial", "probit"),
  cloglog = list("flag ~ x + g + offset(log(t))", "binomial", "cloglog"),
  cauchit = list("flag ~ x + g", "binomial", "cauchit"),
  repeated = list("flag ~ x + g", "binomial", "logit", "w"),
  trials = list("cbind(hits, trials - hits) ~ x + g + z", "binomial", "logit"),
  shares = list("I(hits / trials) ~ x + g", "binomial", "probit", "trials"),
  risks = list("cbind(hits, trials - hits) ~ x + z", "binomial", "log"),
  poisson = list("count ~ x * g + z + offset(log(t))", "poisson", "log"),
  weighted = list("count ~ x + g", "poisson", "log", "w"),
  no_constant = list("count ~ 0 + x + z", "poisson", "log"),
  additive = list("many ~ x + z", "poisson", "identity"),
  root = list("many ~ x + g", "poisson", "sqrt"),
  quasipoisson = list("clumped ~ x + g + z", "quasipoisson", "log"),
  quasibinomial = list("cbind(hits, trials - hits) ~ x + g", "quasibinomial", "logit"),
  gamma = list("size ~ x + g + z", "gamma", "inverse"),
  gamma_log = list("size ~ x * g", "gamma", "log"),
  inverse_gaussian = list("I(size + 5) ~ x + z", "inverse_gaussian", "inverse_squared"),
  gaussian = list("size ~ x + g", "gaussian", "identity", "w"),
  gaussian_log = list("size ~ x + g", "gaussian", "log"),
  negative_binomial = list("clumped ~ x + g + z + offset(log(t))", "negative_binomial", "log"))
spelled <- function(name) switch(name, gamma = "Gamma", inverse_gaussian = "inverse.gaussian",
                                 inverse_squared = "1/mu^2", name)
by_name <- function(values, fit) unname(values[order(names(coef(fit)), method = "radix")])

# confint interpolates a spline, so the ends are found again by refitting with an offset.
profile_ends <- function(fit, name) {
  x <- model.matrix(fit)
  base <- if (is.null(fit$offset)) 0 else fit$offset
  others <- colnames(x) != name
  rise <- function(b) {
    refit <- glm.fit(x[, others, drop = FALSE], fit$y, fit$prior.weights, coef(fit)[others],
                     offset = base + b * x[, name], family = fit$family, control = tight)
    (refit$deviance - fit$deviance) / summary(fit)$dispersion - qchisq(0.95, 1)
  }
  rough <- confint.default(fit, name)
  sapply(rough, function(b) uniroot(rise, b + c(-1, 1) * diff(c(rough)) / 50, tol = 1e-13, extendInt = "yes")$root)
}

# SE.theta is taken one step before the end of a search with a loose tolerance of its own.
theta_error <- function(fit) {
  density <- quote(lgamma(th + y) - lgamma(th) + th * log(th) - (th + y) * log(th + mu))
  sum(-eval(D(D(density, "th"), "th"), list(th = fit$theta, y = fit$y, mu = fitted(fit))))^-0.5
}

described <- lapply(cases, function(case) {
  weights <- if (length(case) > 3) d[[case[[4]]]] else rep(1, n)
  arguments <- list(as.formula(case[[1]]), data = d, weights = weights, control = tight)
  if (case[[2]] == "negative_binomial") {
    fit <- do.call(glm.nb, arguments)
  } else {
    arguments$family <- get(spelled(case[[2]]))(link = spelled(case[[3]]))
    if (case[[3]] == "log" && case[[2]] == "binomial") arguments$start <- c(-2, 0, 0)
    fit <- do.call(glm, arguments)
    # Scoring converges slowly under other links, and the weights lag one step behind.
    for (again in 1:30) fit <- do.call(glm, modifyList(arguments, list(start = coef(fit))))
  }
  table <- coef(summary(fit))
  errors <- function(covariance) by_name(sqrt(diag(covariance)), fit)
  response <- predict(fit, d[1:5, ], type = "response", se.fit = TRUE)
  plain <- if (is.null(fit$theta)) fit else
    glm(formula(fit), negative.binomial(fit$theta), d, control = tight)
  list(formula = case[[1]], family = case[[2]], link = case[[3]], weights = case[4][[1]],
       params = by_name(table[, 1], fit), bse = by_name(table[, 2], fit),
       pvalues = by_name(table[, 4], fit), deviance = fit$deviance,
       null_deviance = fit$null.deviance, llf = c(logLik(fit)), aic = AIC(fit),
       scale = summary(fit)$dispersion, alpha = if (!is.null(fit$theta)) 1 / fit$theta,
       alpha_se = if (!is.null(fit$theta)) theta_error(fit) / fit$theta^2,
       rows = list(leverage = hatvalues(fit)[1:5], cooks = cooks.distance(fit)[1:5],
                   student = rstudent(fit)[1:5], pearson = resid(fit, "pearson")[1:5],
                   deviance = resid(fit, "deviance")[1:5], working = resid(fit, "working")[1:5],
                   mean = response$fit, mean_se = response$se.fit),
       HC0 = errors(vcovHC(fit, "HC0")), HC1 = errors(vcovHC(fit, "HC1")),
       HC3 = errors(vcovHC(fit, "HC3")), cluster = errors(vcovCL(fit, d$firm, type = "HC1")),
       profile = profile_ends(fit, "x"),
       anova1 = if (is.null(arguments$start)) anova(plain)$Deviance[-1],
       anova2 = if (is.null(arguments$start)) Anova(fit, 2)[[1]])
})

sums <- glm(flag ~ x * g + z, binomial, d, control = tight, contrasts = list(g = "contr.sum"))
firth <- function(formula, family) {
  fit <- glm(formula, family, d, method = "brglmFit", type = "MPL_Jeffreys", epsilon = 1e-13, maxit = 500)
  list(params = by_name(coef(fit), fit), bse = by_name(sqrt(diag(vcov(fit))), fit))
}
jsonlite::write_json(list(
  data = as.list(d), cases = described, anova3 = Anova(sums, 3)[[1]],
  firth = list(logit = firth(split ~ x + g, binomial()), probit = firth(split ~ x + g, binomial("probit")),
               poisson = firth(split ~ x + g, poisson()))),
  "tests/reference/glm.json", digits = 13, auto_unbox = TRUE, null = "null")
