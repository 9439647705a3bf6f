# Writes staggered.csv and staggered.json. Run in this folder; needs fixest, did, didimputation, plm.
# Each part is skipped if its package is missing, and keeps the values that are in the file.
library(jsonlite)
set.seed(32)
d <- expand.grid(year = 2001:2007, id = 1:90)[2:1]
each <- function(values) values[d$id]
d$first <- each(rep(c(2003, 2005, 2006, 0, 2005, 0), 15))
d$state <- each(sample(rep(1:18, 5)))
d$u <- each(round(rnorm(90), 3)) + 0.25 * (d$first == 2005)
d$x <- round(rnorm(630) + d$u, 3)
d$w <- each(round(runif(90, 0.5, 3), 2))
since <- ifelse(d$first > 0, d$year - d$first, -1)
d$y <- round(each(rnorm(90)) + 0.2 * (d$year - 2000) * (1 + d$u) + d$x / 2 +
  (since >= 0) * (1 + since + (d$first == 2003)) + rnorm(630), 3)
d$kept <- as.integer(runif(630) < 0.85 | d$year == 2001)
write.csv(d, "staggered.csv", row.names = FALSE)
out <- if (file.exists("staggered.json")) read_json("staggered.json", simplifyVector = TRUE) else list()
has <- function(name) requireNamespace(name, quietly = TRUE)
holes <- d[d$kept == 1, ]
bare <- function(table) unname(as.matrix(table))

if (has("did")) {
  library(fixest)
  study <- function(fit) list(
    overall = bare(aggregate(fit, "att"))[1:2], period = bare(coeftable(fit))[, 1:2],
    cohort = bare(aggregate(fit, "cohort"))[, 1:2]
  )
  out[["sun-abraham"]] <- list(
    plain = study(feols(y ~ sunab(first, year) | id + year, d, cluster = ~id)),
    full = study(feols(y ~ x + sunab(first, year) | id + year, holes, weights = ~w, cluster = ~state))
  )
  study <- function(...) {
    cells <- did::att_gt("y", "year", "id", "first", data = d, base_period = "universal", bstrap = FALSE, cband = FALSE, ...)
    by <- lapply(c("simple", "dynamic", "group"), function(type) did::aggte(cells, type, bstrap = FALSE, cband = FALSE))
    table <- function(each) cbind(each$att.egt, each$se.egt)[each$att.egt != 0, ]
    list(overall = c(by[[1]]$overall.att, by[[1]]$overall.se), period = table(by[[2]]), cohort = table(by[[3]]))
  }
  out[["callaway-santanna"]] <- list(
    plain = study(control_group = "notyettreated"),
    never = study(control_group = "nevertreated", anticipation = 1),
    full = study(control_group = "notyettreated", xformla = ~ u + x, weightsname = "w")
  )
  table <- function(fit) bare(coeftable(fit))[, 1:2]
  holes$since <- ifelse(holes$first > 0, holes$year - holes$first, -1000)
  out$fixest <- list(
    lags = table(feols(y ~ l(x, 1) + f(x, 1) + d(x, 2) | id, holes, panel.id = ~ id + year, cluster = ~id)),
    i = table(feols(y ~ i(year, u, ref = 2004) | id + year, holes, cluster = ~id)),
    slopes = table(feols(y ~ x + I(x^2) | id[year], holes, vcov = "iid", fixef.tol = 1e-10)),
    clustered = table(feols(y ~ x + I(x^2) | id[year] + year, holes, cluster = ~id, fixef.tol = 1e-10))
  )
}
if (has("didimputation")) {
  study <- function(data, ...) {
    run <- function(...) didimputation::did_imputation(data, "y", "first", "year", "id", ...)
    table <- function(found) bare(found[order(as.numeric(found$term)), c("estimate", "std.error")])
    list(overall = bare(run(...)[, c("estimate", "std.error")])[1, ], period = table(run(..., horizon = TRUE, pretrends = -5:-2)))
  }
  out$imputation <- list(
    plain = study(d),
    full = study(holes, first_stage = ~ x | id + year, cluster_var = "state"),
    weighted = study(d, wname = "w")
  )
}
if (has("plm")) {
  library(plm)
  p <- pdata.frame(d, c("id", "year"))
  p$z <- sin(d$year * d$id)
  robust <- phtest(y ~ x + z, p, method = "aux", vcov = function(fit) vcovHC(fit, type = "HC0"))
  pooled <- pFtest(plm(y ~ x + z, p, effect = "twoways"), plm(y ~ x + z, p, model = "pooling"))
  out$plm <- lapply(
    list(hausman = phtest(y ~ x + z, p), robust = robust, pooled = pooled),
    function(test) unname(c(test$statistic, test$p.value))
  )
}
write_json(out, "staggered.json", digits = 12, auto_unbox = TRUE)
