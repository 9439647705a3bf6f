# Writes effects.json, from the data in glm.json. Run it from the project's root twice: with an R
# that has emmeans and car, and with one that has marginaleffects.
d <- as.data.frame(jsonlite::read_json("tests/reference/glm.json", simplifyVector = TRUE)$data)
d <- transform(d, h = ifelse(w > 3, "v", "u"), dose = factor(w), treated = 1 * (trials > 7))
path <- "tests/reference/effects.json"
out <- if (file.exists(path)) jsonlite::read_json(path, simplifyVector = TRUE) else list()
library(splines)
tight <- glm.control(1e-15, 200)
again <- function(fit) update(fit, start = coef(fit))
# marginaleffects would place the knots of df = 3 anew on each shifted copy of the data.
curved <- eval(bquote(flag ~ ns(x, knots = .(unname(quantile(d$x, 1:2 / 3))), Boundary.knots = .(range(d$x))) +
                        g * z + treated))
logit <- again(glm(curved, binomial, d, control = tight))
probit <- again(glm(flag ~ x * g + I(x^2) + log(size), binomial("probit"), d, control = tight))
rates <- again(glm(count ~ x * g + h + offset(log(t)), poisson, d, control = tight))
logged <- lm(log(size) ~ g * h + x * g + I(x^2), d)

if (requireNamespace("marginaleffects", quietly = TRUE)) {
  library(marginaleffects)
  pair <- function(table) cbind(table$estimate, table$std.error)
  slopes <- function(fit, ...) pair(avg_slopes(fit, ..., eps = 1e-5, numderiv = "richardson"))
  out$effects <- list(
    spline = slopes(logit, variables = "x"), by = slopes(logit, variables = "z", by = "g"),
    factor = slopes(logit, variables = "g"), dummy = slopes(logit, variables = "treated"),
    square = slopes(probit, variables = "x"), log = slopes(probit, variables = "size"),
    at = slopes(probit, variables = "g", newdata = transform(d, x = 1)),
    robust = slopes(rates, variables = "x", vcov = "HC3"), linear = slopes(logged, variables = "x"),
    predictions = pair(avg_predictions(rates, variables = "g", numderiv = "richardson")),
    groups = pair(avg_predictions(logit, by = "h", newdata = d, type = "response", numderiv = "richardson")))
} else {
  library(emmeans)
  numbers <- function(x, ...) unname(as.matrix(Filter(is.numeric, as.data.frame(summary(x, ...)))))[, -3]
  tests <- function(x, ...) {
    table <- summary(x, infer = TRUE, ...)
    cbind(table[[attr(table, "estName")]], table$SE, table$p.value, as.matrix(table[attr(table, "clNames")]))
  }
  doses <- lm(size ~ dose + x, d)
  out$means <- list(
    link = numbers(emmeans(rates, "g")), rates = numbers(emmeans(rates, "g", type = "response")),
    unit = numbers(emmeans(rates, "g", type = "response", offset = 0)),
    logged = numbers(emmeans(logged, "g", type = "response")),
    observed = numbers(emmeans(logged, "g", weights = "proportional")),
    chances = numbers(emmeans(logit, "g", type = "response", weights = "proportional")),
    trends = numbers(emtrends(logit, "g", "z")))
  out$differences <- list(
    ratios = tests(pairs(emmeans(logged, "g", type = "response"))),
    odds = tests(pairs(emmeans(logit, "g", type = "response")), adjust = "bonferroni"),
    regridded = tests(pairs(regrid(emmeans(probit, "g")))),
    poly = tests(contrast(emmeans(doses, "dose"), "poly")),
    custom = tests(contrast(emmeans(doses, "dose"), list(a = c(1, 1, -1, -1) / 2, b = c(0, 0, 1, -1))), adjust = "sidak"),
    trends = tests(pairs(emtrends(logged, "g", "x", delta.var = 1e-7))))
  control <- contrast(emmeans(doses, "dose"), "trt.vs.ctrl", ref = 2)
  out$dunnett <- sapply(abs(summary(control)$t.ratio), function(t) 1 - mvtnorm::pmvt(
    rep(-t, 3), rep(t, 3), df = doses$df.residual, corr = cov2cor(vcov(control)),
    algorithm = mvtnorm::GenzBretz(1e7, 1e-7)))
  out$delta <- unname(as.matrix(rbind(
    car::deltaMethod(rates, "-(Intercept) / x"), car::deltaMethod(rates, "exp(x + gb)^2 * sqrt(gb)"))[1:2]))
}
jsonlite::write_json(out, path, digits = 12)
