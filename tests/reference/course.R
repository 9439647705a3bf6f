# Writes course.json: Rscript tests/reference/course.R
suppressMessages({library(MASS); library(leaps); library(jsonlite)})
set.seed(4)
n <- 70
d <- as.data.frame(round(matrix(rnorm(n * 12), n) + rnorm(n), 3))
d$g <- sample(letters[1:3], n, TRUE)
d$y <- round(with(d, (9 + .6 * V1 + .4 * V2 - .3 * V5 + .3 * V1 * V3 + .5 * (g == "b") + rnorm(n))^2), 2)
whole <- y ~ V1 * V3 + V2 * g + V4 + V5 + V6 + V7
walk <- function(direction, k) {
  start <- if (direction == "forward") y ~ 1 else whole
  fit <- step(lm(start, d), list(lower = ~1, upper = whole), direction = direction, k = k, trace = 0)
  fit$anova[["Resid. Dev"]]
}
directions <- c(both = "both", backward = "backward", forward = "forward")
subsets <- summary(regsubsets(y ~ . - g, d, nvmax = 12))
profile <- boxcox(lm(y ~ V1 + V2 + g, d), lambda = seq(-2, 2, 1e-4), plotit = FALSE)
write_json(list(
  data = as.list(d),
  aic = lapply(directions, walk, 2), bic = lapply(directions, walk, log(n)),
  rss = subsets$rss, cp = subsets$cp, adjr2 = subsets$adjr2,
  chosen = names(which(subsets$which[which.min(subsets$bic), ]))[-1],
  power = profile$x[which.max(profile$y)],
  interval = range(profile$x[profile$y > max(profile$y) - qchisq(.95, 1) / 2]),
  profile = profile$y[seq(1, 40001, 10000)]
), "tests/reference/course.json", digits = NA, auto_unbox = TRUE)
