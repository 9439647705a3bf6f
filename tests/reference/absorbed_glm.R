# Writes absorbed_glm.csv and absorbed_glm.json. Needs fixest and jsonlite.
library(fixest)
set.seed(29)
sizes <- rep(c(2, 3, 5, 8, 12), 10)
d <- data.frame(set = rep(seq_along(sizes), sizes), year = sequence(sizes) %% 4)
n <- nrow(d)
effect <- rnorm(50)[d$set]
d$state <- d$set %% 12
d$x <- round(rnorm(n) + effect / 2, 3)
d$z <- rbinom(n, 1, 0.5)
d$shift <- round(runif(n, -0.5, 0.5), 2)
d$trials <- sample(1:4, n, TRUE)
eta <- effect + 0.2 * d$year + 0.6 * d$x - 0.5 * d$z
d$case <- rbinom(n, 1, plogis(eta - 0.5))
d$hits <- rbinom(n, d$trials, plogis(eta))
d$count <- rnbinom(n, mu = exp(eta + 0.5), size = 1.5)
d$size <- signif(rgamma(n, 3, 3 / exp(eta / 2)), 5)
write.csv(d, "absorbed_glm.csv", row.names = FALSE)

out <- list()
tight <- function(f, ...) f(..., data = d, fixef.tol = 1e-10, notes = FALSE)
absorbed <- function(fit) {
  errors <- function(...) se(fit, ..., ssc = ssc(K.adj = FALSE, G.adj = FALSE))[c("x", "z")]
  list(
    coef = coef(fit)[c("x", "z")], se = errors("iid"), clustered = errors(cluster = ~set),
    nobs = nobs(fit), llf = as.numeric(logLik(fit))
  )
}
for (link in c("logit", "probit", "cloglog")) {
  fit <- tight(feglm, case ~ x + z | set + year, family = binomial(link), glm.tol = 3e-13, glm.iter = 200)
  out[[link]] <- absorbed(fit)
}
out$gamma <- absorbed(
  tight(feglm, size ~ x + z | set + year, family = Gamma("log"), glm.tol = 3e-13, glm.iter = 200)
)
fit <- tight(fenegbin, count ~ x + z | set + year)
out$negbin <- c(absorbed(fit), alpha = 1 / unname(fit$theta))
jsonlite::write_json(out, "absorbed_glm.json", digits = 12, auto_unbox = TRUE, pretty = TRUE)
