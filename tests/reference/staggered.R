# Writes staggered.csv and staggered.json. Run in this folder; needs fixest, did and plm.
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
  holes$lat <- 40 + 6 * sin(holes$id)
  holes$lon <- 10 * cos(7 * holes$id)
  holes$count <- round(abs(holes$y))
  near <- vcov_conley(lat = "lat", lon = "lon", cutoff = 150, distance = "spherical")
  out$conley <- list(
    ols = table(feols(y ~ x + u, holes, weights = ~w, vcov = near)),
    absorbed = table(feols(y ~ x + u | state + year, holes, vcov = near)),
    iv = table(feols(y ~ 1 | x ~ u, holes, vcov = near)),
    poisson = table(fepois(count ~ x + u | year, holes, vcov = near, glm.tol = 1e-12))
  )
  # Theorem 3 of Borusyak, Jaravel and Spiess (2024), with dense matrices; the leads are fixest's.
  study <- function(data, terms, w, cluster) {
    since <- ifelse(data$first > 0, data$year - data$first, -1)
    on <- since >= 0
    z <- model.matrix(reformulate(c(terms, "factor(id)", "factor(year)")), data)
    inverse <- solve(crossprod(z[!on, ], w[!on] * z[!on, ]))
    tau <- drop(data$y - z %*% inverse %*% crossprod(z[!on, ], (w * data$y)[!on]))
    cell <- paste(data$first, data$year)
    residual <- tau - on * ave(w^2 * tau, cell) / ave(w^2, cell)
    average <- function(rows) {
      v <- w * rows / sum(w * rows)
      estimate <- sum(v * tau)
      v[!on] <- -w[!on] * z[!on, ] %*% inverse %*% crossprod(z, v)
      c(estimate, sqrt(sum(rowsum(v * residual, cluster)^2)))
    }
    data$since <- since
    leads <- feols(xpd(y ~ i(since, ref = -1) + .[terms] | id + year), data[!on, ], weights = w[!on],
      cluster = cluster[!on], ssc = ssc(K.adj = FALSE, G.adj = FALSE))
    after <- t(sapply(0:4, function(at) average(since == at)))
    list(overall = average(on), period = rbind(table(leads)[1:4, ], after),
      cohort = t(sapply(c(2003, 2005, 2006), function(at) average(on & data$first == at))))
  }
  out$imputation <- list(
    plain = study(d, "1", d$w^0, d$id),
    full = study(holes, "x", holes$w^0, holes$state),
    weighted = study(d, "1", d$w, d$id)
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
