# Writes factors.csv and factors.json, from factanal and psych. Run it in this folder.
suppressMessages({library(psych); library(jsonlite)})
set.seed(2)
n <- 300
f <- matrix(rnorm(2 * n), n) %*% chol(matrix(c(1, 0.4, 0.4, 1), 2))
pattern <- cbind(c(0.8, 0.7, 0.6, -0.6, 0.2, 0, 0, 0), c(0, 0, 0.2, 0, 0.5, 0.8, 0.7, 0.5))
z <- f %*% t(pattern) + matrix(rnorm(8 * n, sd = 0.65), n)
cuts <- list(c(-1.2, -0.4, 0.3, 1.1), c(-0.3, 0.4, 1, 1.6), c(-1.5, -0.8, 0, 0.9))
d <- as.data.frame(sapply(1:8, function(j) 1 + findInterval(z[, j], cuts[[1 + j %% 3]])))
names(d) <- paste0("q", 1:8)
plain <- function(x) unname(unclass(x)[, ])
ml <- function(...) factanal(d, 2, ..., control = list(opt = list(factr = 1)))
tight <- function(x) varimax(x, eps = 1e-14)
fit <- ml(rotation = "none")
out <- list(
  ml = list(loadings = plain(fit$loadings), uniquenesses = unname(fit$uniquenesses),
    test = unname(c(fit$STATISTIC, fit$PVAL, fit$dof))),
  varimax = plain(tight(fit$loadings)$loadings),
  promax = plain(promax(tight(fit$loadings)$loadings)$loadings),
  regression = unname(ml(rotation = "tight", scores = "regression")$scores[1:5, ]),
  bartlett = unname(ml(rotation = "tight", scores = "Bartlett")$scores[1:5, ]),
  minres = plain(fa(d, 2, fm = "uls", rotate = "none")$loadings),
  rmsea = unname(fa(d, 1, fm = "ml")$RMSEA[1:3]),
  kmo = unname(c(KMO(d)$MSA, KMO(d)$MSAi)),
  polychoric = unname(polychoric(d, correct = 0, smooth = FALSE)$rho),
  tetrachoric = unname(tetrachoric(1 * (d > 2), correct = 0, smooth = FALSE)$rho))
scale <- transform(d[1:5], q4 = 6 - q4)
a <- alpha(scale)
one <- factanal(scale, 1, control = list(opt = list(factr = 1)))
sds <- sapply(scale, sd)
true <- sum(one$loadings * sds)^2
out$reliability <- list(alpha = a$total$raw_alpha, standardized = a$total$std.alpha,
  item_rest = a$item.stats$r.drop, alpha_if_dropped = a$alpha.drop$raw_alpha,
  loading = plain(one$loadings), omega = true / (true + sum(one$uniquenesses * sds^2)))
write.csv(d, "factors.csv", row.names = FALSE, quote = FALSE)
write_json(out, "factors.json", digits = 10, auto_unbox = TRUE)
