# Writes workflow.json. Run from the top of the repository: Rscript tests/reference/workflow.R
suppressPackageStartupMessages({
  library(car); library(emmeans); library(lmtest); library(sandwich); library(clubSandwich); library(nlme)
})

set.seed(4)
n <- 90
d <- data.frame(
  a = sample(c("p", "q", "r"), n, TRUE, c(0.45, 0.3, 0.25)), b = sample(c("u", "v", "w"), n, TRUE),
  c = sample(c("no", "yes"), n, TRUE), x = round(runif(n, 1, 9), 2), z = round(rnorm(n), 2),
  flag = rbinom(n, 1, 0.3), w = round(runif(n, 0.3, 4), 2), cl = rep(1:15, each = 6)
)
d$y <- with(d, round(0.4 * x + (a == "q") + 0.5 * (b == "w") * z + rnorm(15)[cl] + rnorm(n) * sqrt(x) / 2, 3))
d$full <- !(d$a == "r" & d$b == "v")
gap <- d[d$full, ]

formulas <- c(
  "y ~ x + a * b", "y ~ a:x + z + a + x", "y ~ a * b * c + z", "y ~ a + a:b + x",
  "y ~ a * poly(x, 2) + z", "y ~ 0 + a * b + x", "y ~ x * z * c"
)
by_term <- function(table, columns) {
  table <- as.data.frame(table)
  setNames(lapply(seq_len(nrow(table)), function(i) unname(unlist(table[i, columns]))), rownames(table))
}
classical <- c("Df", "Sum Sq", "F value", "Pr(>F)")
summed <- function(formula, data, ...) {
  old <- options(contrasts = c("contr.sum", "contr.poly"))
  on.exit(options(old))
  do.call(lm, list(as.formula(formula), data, ...))
}
tables <- function(formula, weights) {
  fit <- summed(formula, d, weights = weights)
  list(by_term(anova(fit), classical), by_term(Anova(fit, type = 2), classical), by_term(Anova(fit, type = 3), classical))
}
robust <- function(formula) {
  fit <- summed(formula, d)
  lapply(2:3, function(type) by_term(suppressMessages(Anova(fit, type = type, white.adjust = "hc3")), c("Df", "F", "Pr(>F)")))
}

means <- function(grid) unname(as.matrix(as.data.frame(summary(grid))[, c("emmean", "SE", "df", "lower.CL", "upper.CL")]))
differences <- function(grid, adjust) {
  table <- as.data.frame(summary(pairs(grid, adjust = adjust), infer = TRUE))
  unname(as.matrix(table[, c("estimate", "SE", "df", "t.ratio", "p.value", "lower.CL", "upper.CL")]))
}
quiet <- function(...) suppressMessages(emmeans(...))
crossed <- lm(y ~ a * b + log(x) + flag + a:z, d)
weighted <- lm(y ~ a * b + poly(x, 2), d, weights = w)
empty <- lm(y ~ x + a * b, gap)
correlated <- gls(y ~ a + x, d, corCompSymm(form = ~ 1 | cl))

small <- lm(y ~ x, d); middle <- lm(y ~ x + a, d); large <- lm(y ~ poly(x, 2) + a * z, d)
plain <- lm(y ~ a + x + z, d)
htz <- function(fit, columns) {
  unlist(Wald_test(fit, constrain_zero(columns), vcovCR(fit, d$cl, "CR2"), test = "HTZ")[c("Fstat", "df_num", "df_denom", "p_val")])
}
both <- function(test) unname(c(test$statistic, test$p.value))
ar1 <- function(formula) do.call(gls, list(formula, quote(d), corAR1(form = ~ 1 | cl), method = "ML"))
ratio <- function(first, second) unlist(anova(first, second)[2, c("L.Ratio", "p-value")])
outliers <- outlierTest(lm(y ~ a + x + z, d, weights = w), cutoff = Inf, n.max = 3)

result <- list(
  data = d,
  anova = sapply(formulas, tables, weights = NULL, simplify = FALSE),
  weighted_anova = sapply(formulas, tables, weights = d$w, simplify = FALSE),
  robust_anova = sapply(formulas[-6], robust, simplify = FALSE),
  empty_anova = list(
    by_term(anova(empty), classical), by_term(suppressMessages(Anova(empty, type = 2)), classical),
    by_term(drop1(summed("y ~ x + a * b", gap), . ~ ., test = "F")[-1, ], c("Df", "Sum of Sq", "F value", "Pr(>F)"))
  ),
  gls_anova = by_term(anova(correlated)[-1, ], c("numDF", "F-value", "p-value")),
  nested = unname(as.matrix(anova(small, middle, large))),
  nested_robust = unlist(waldtest(middle, lm(y ~ x + a * z, d), vcov = function(fit) vcovHC(fit, "HC3"))[2, 3:4]),
  likelihood_ratio = unlist(lrtest(middle, large)[2, 4:5]),
  ar1_ratio = ratio(ar1(y ~ x), ar1(y ~ x + a)),
  rho_ratio = ratio(gls(y ~ x + a, d, method = "ML"), ar1(y ~ x + a)),
  hypothesis = unlist(linearHypothesis(plain, c("aq = 2*ar + 0.5", "x + z = 1"))[2, c("F", "Pr(>F)")]),
  htz = htz(plain, 2:3),
  htz_weighted = htz(lm(y ~ a + x + z, d, weights = w), 2:3),
  means = list(
    crossed = means(quiet(crossed, "a")),
    cells = means(quiet(crossed, c("b", "a"))),
    at = means(quiet(crossed, "a", at = list(x = 2, z = c(0, 3), b = c("u", "w")))),
    flag = means(quiet(crossed, "flag")),
    weighted = means(quiet(weighted, "b")),
    robust = means(quiet(crossed, "a", vcov. = vcovHC(crossed, "HC3"))),
    empty = means(quiet(empty, "a")),
    gls = means(quiet(correlated, "a", mode = "df.error"))[, 1:2],
    cr2 = unname(as.matrix(as.data.frame(linear_contrast(plain, vcovCR(plain, d$cl, "CR2"), quiet(plain, "a")@linfct))[, c("Est", "SE", "df", "CI_L", "CI_U")]))
  ),
  differences = c(
    sapply(c("tukey", "holm", "bonferroni", "sidak", "none"), differences, grid = quiet(crossed, "a"), simplify = FALSE),
    list(by = differences(quiet(crossed, "a", by = "b"), "tukey"), empty = differences(quiet(empty, "a"), "none"))
  ),
  vif = by_term(suppressMessages(vif(lm(y ~ a + poly(x, 2) + z * b, d, weights = w))), 1:3),
  outliers = list(rows = as.integer(names(outliers$rstudent)) - 1, values = unname(cbind(outliers$rstudent, outliers$p))),
  checks = list(
    RESET = both(resettest(plain)),
    "Breusch-Pagan" = both(bptest(plain)),
    White = both(bptest(plain, ~ (a + x + z)^2 + I(x^2) + I(z^2), data = d)),
    "Durbin-Watson" = both(dwtest(plain, alternative = "two.sided", exact = FALSE)),
    "Breusch-Godfrey" = both(bgtest(plain, 3))
  ),
  original_pagan = both(bptest(plain, studentize = FALSE)),
  weighted_pagan = both(bptest(lm(y ~ a + x + z, d, weights = w))),
  aic = c(AIC(plain), AIC(ar1(y ~ x + a))),
  ml_sigma = ar1(y ~ x + a)$sigma,
  gls_cr2 = unname(sqrt(diag(as.matrix(vcovCR(ar1(y ~ x + a), d$cl, "CR2"))))),
  p_adjust = sapply(c("holm", "hochberg", "hommel", "BH", "BY"), p.adjust, p = c(0.04, 0.001, 0.3, 0.012, 0.02, 0.7), simplify = FALSE)
)
jsonlite::write_json(result, "tests/reference/workflow.json", digits = NA, dataframe = "columns", na = "null")
