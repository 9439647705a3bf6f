# Writes panel.csv, a simulated unbalanced panel, and panels.json, what fixest and clubSandwich make
# of it. Run from the project's root. Without fixest or clubSandwich, the other's values are kept.
set.seed(16)
d <- expand.grid(year = 2001:2008, firm = 1:36)
d <- d[runif(nrow(d)) > 0.15 & !(d$firm == 7 & d$year > 2001), ]
n <- nrow(d)
d$state <- ceiling(sqrt(d$firm * 4))
d$sector <- d$firm %% 3
d$boss <- sample(15, n, TRUE)
shock <- function(g) rnorm(max(g))[g]
d$w <- runif(n, 0.5, 3)
for (name in c("z1", "z2", "z3", "u")) d[[name]] <- rnorm(n) + shock(d$state * 8 + d$year - 2000) / 2
d$x <- rnorm(n) + shock(d$firm) + shock(d$year)
d$d <- d$z1 + d$z2 / 2 + d$u + d$x / 3 + shock(d$firm)
d$e <- d$z3 - d$z2 + rnorm(n) + d$u / 2
d$y <- d$x / 5 + d$d / 4 + d$u * (1 + abs(d$x) / 2) + shock(d$firm) + shock(d$year) + shock(d$boss)
d$count <- rpois(n, d$w * exp(d$x / 3 + shock(d$firm) + d$u / 3)) * (d$firm != 11)
d$u <- NULL
d <- round(d[sample(n), ], 4)
write.csv(d, "tests/reference/panel.csv", row.names = FALSE)

path <- "tests/reference/panels.json"
out <- if (file.exists(path)) jsonlite::read_json(path) else list()
if (requireNamespace("fixest", quietly = TRUE)) {
  library(fixest)
  errors <- list(iid = "iid", HC1 = "hetero", firm = ~firm, state = ~state, year = ~year,
                 `firm year` = ~ firm + year, `firm year boss` = ~ firm + year + boss)
  tables <- function(fit) lapply(errors, function(v) {
    unname(unclass(coeftable(summary(fit, vcov = v, vcov_fix = FALSE)))[, c(1, 2, 4), drop = FALSE])
  })
  formulas <- c("y ~ x + d", "y ~ x + d | firm", "y ~ x + d | firm + year", "y ~ x + d | firm + year + boss",
                "y ~ x | d ~ z1 + z2", "y ~ x | firm + year | d ~ z1 + z2", "y ~ x | firm | d + e ~ z1 + z2 + z3")
  out$fixest <- list()
  for (f in formulas) for (weighted in c(FALSE, TRUE)) {
    fit <- feols(as.formula(f), d, weights = if (weighted) ~w, fixef.rm = "singleton", fixef.tol = 1e-11)
    case <- list(formula = f, weighted = weighted, names = sub("fit_|[()]", "", sub(")", "", names(coef(fit)), fixed = TRUE)),
                 tables = tables(fit), r2 = unname(r2(fit, c("r2", "wr2"))), nobs = nobs(fit))
    if (isTRUE(fit$is_iv) || isTRUE(fit$iv)) case$first <- unname(sapply(fit$iv_first_stage, function(s) {
      wald(s, "^z", vcov = ~state, print = FALSE)$stat
    }))
    out$fixest <- c(out$fixest, list(case))
  }
  fit <- feols(y ~ x + d | firm + year, d, fixef.rm = "singleton", fixef.tol = 1e-11, panel.id = ~ firm + year)
  out$DK <- unname(se(fit, vcov = DK(2)))
  out$NW <- unname(se(fit, vcov = NW(2) ~ ssc(adj = FALSE, cluster.adj = FALSE)))
  fit <- fepois(count ~ x + d | firm + year, d, offset = ~ log(w), fixef.rm = "perfect_fit", glm.tol = 1e-12, fixef.tol = 1e-11)
  out$poisson <- list(tables = tables(fit), nobs = nobs(fit), llf = as.numeric(logLik(fit)), deviance = deviance(fit))
}
if (requireNamespace("clubSandwich", quietly = TRUE)) {
  out$CR2 <- list()
  for (by in c("state", "year")) for (weighted in c(FALSE, TRUE)) {
    kept <- d[d$firm != 7, ]
    fit <- lm(y ~ x + d + factor(firm) + factor(year), kept, weights = if (weighted) w)
    test <- clubSandwich::coef_test(fit, "CR2", cluster = kept[[by]], coefs = c("x", "d"))
    out$CR2 <- c(out$CR2, list(list(cluster = by, weighted = weighted, se = test$SE, df = test$df_Satt)))
  }
}
jsonlite::write_json(out, path, digits = 12, auto_unbox = TRUE)
