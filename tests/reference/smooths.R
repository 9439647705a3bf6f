# Writes smooths.csv and smooths.json: Rscript tests/reference/smooths.R
suppressMessages(library(mgcv))
set.seed(11)
n <- 300
d <- data.frame(x = runif(n), z = rnorm(n), u = rlnorm(n), hour = runif(n, 0, 24),
  g = sample(c("a", "b", "c"), n, TRUE), site = sample(20, n, TRUE), w = runif(n, 0.5, 3),
  trials = sample(8, n, TRUE))
d <- transform(d, x = round(x, 4), z = round(z, 4), u = round(u, 4), hour = round(hour, 3), w = round(w, 3))
eta <- with(d, sin(5 * x) + 0.4 * z + 0.3 * log(u) + 0.5 * (g == "b") * (1 + cos(6 * x)) +
  0.4 * cos(hour * pi / 12) + rnorm(20, 0, 0.4)[site] + 0.6 * x * z)
d$y <- round(eta + rnorm(n, 0, 0.8), 4)
d$flag <- rbinom(n, 1, plogis(1.3 * eta - 0.5))
d$hits <- rbinom(n, d$trials, plogis(eta))
d$count <- rnbinom(n, mu = d$w * exp(0.7 * eta), size = 4)
d$size <- round(rgamma(n, 2, 2 / exp(0.6 * eta)), 5)
d$claim <- round(d$size * rpois(n, 1.2), 5)
write.csv(d, "tests/reference/smooths.csv", row.names = FALSE, quote = FALSE)
d <- transform(d, g = factor(g), site = factor(site))

cr <- function(text) {
  text <- gsub("(s|te)\\(([^)]*)\\)", "\\1(\\2, bs = 'cr')", text)
  as.formula(gsub("(bs = '(cc|re)'), bs = 'cr'", "\\1", text))
}
answer <- function(text, family = gaussian(), weights = NULL, subset = 1:n, ...) {
  d <- d[subset, ]
  d$prior <- if (is.null(weights)) 1 else weights
  fit <- gam(cr(text), family, d, weights = prior, method = "REML",
    control = gam.control(scale.est = "pearson"), ...)
  table <- summary(fit)$s.table
  link <- predict(fit, d[1:40, ], se.fit = TRUE, unconditional = TRUE)
  list(edf = I(unname(table[, "edf"])), df = I(unname(table[, "Ref.df"])),
    pvalue = I(unname(table[, "p-value"])), linear = as.vector(link$fit), se = as.vector(link$se.fit),
    deviance = deviance(fit), parameters = min(sum(fit$edf2), sum(fit$edf1)),
    leverage = as.vector(fit$hat[1:40]))
}
both <- "~ s(x) + s(z) + g"
found <- list(
  gaussian = answer("y ~ s(x) + s(z) + s(u) + g"),
  weighted = answer("y ~ s(x, k = 20) + z", weights = d$w),
  by_factor = answer("y ~ s(x, by = g) + g + z"),
  by_number = answer("y ~ s(x) + s(x, by = z)"),
  cyclic = answer("y ~ s(hour, bs = 'cc') + s(x) + z"),
  period = answer("y ~ s(hour, k = 6, bs = 'cc') + s(x) + z", knots = list(hour = c(0, 24))),
  tensor = answer("y ~ te(x, z) + g"),
  random = answer("y ~ s(x) + z + s(site, bs = 're')"),
  binary = answer(paste("flag", both), binomial()),
  probit = answer(paste("flag", both), binomial("probit")),
  trials = answer(paste("cbind(hits, trials - hits)", both), binomial()),
  poisson = answer(paste("count", both, "+ offset(log(w))"), poisson()),
  quasipoisson = answer(paste("count", both), quasipoisson()),
  negative_binomial = answer(paste("count", both), nb()),
  gamma = answer(paste("size", both), Gamma("log")),
  tweedie = answer(paste("claim", both), Tweedie(1.5, "log")),
  binary_tensor = answer("flag ~ te(x, z) + s(site, bs = 're')", binomial()),
  few_binary = answer("flag ~ s(x) + s(u)", binomial(), subset = 1:50),
  few_gamma = answer("size ~ s(x) + s(u)", Gamma("log"), subset = 1:50)
)
jsonlite::write_json(found, "tests/reference/smooths.json", digits = I(6), auto_unbox = TRUE)
