# Writes least_squares.json. Run from the project's root: Rscript tests/reference/least_squares.R
suppressMessages({library(sandwich); library(clubSandwich); library(nlme); library(splines)})

penguins <- read.csv("datasets/penguins.csv", na.strings = c("", "NA"))
firms <- read.csv("datasets/grunfeld.csv")
# An unbalanced panel, with weights.
firms <- firms[(seq_len(nrow(firms)) %% 7 != 0) & !(firms$firm == "IBM" & firms$year > 1937), ]
firms$w <- 1 / firms$value
new_firms <- data.frame(value = c(100, 2500), capital = c(10, 900), w = c(0.01, 0.0004))
shown <- 1:12

describe <- function(fit, new, weights = 1) {
  s <- summary(fit)
  list(
    coef = unname(coef(s)), conf = unname(confint(fit)), sigma = s$sigma, r2 = s$r.squared,
    adj = s$adj.r.squared, f = unname(s$fstatistic[1]), llf = c(logLik(fit)),
    influence = unname(influence.measures(fit)$infmat[shown, ]),
    rstandard = unname(rstandard(fit)[shown]), rstudent = unname(rstudent(fit)[shown]),
    dfbeta = unname(dfbeta(fit)[shown, ]), press = sum(rstandard(fit, type = "predictive")^2),
    confidence = unname(predict(fit, new, interval = "confidence")),
    prediction = unname(predict(fit, new, interval = "prediction", weights = weights))
  )
}

robust <- function(fit) {
  cr2 <- vcovCR(fit, firms$firm, "CR2")
  tests <- coef_test(fit, cr2)
  joint <- Wald_test(fit, constrain_zero(2:3), cr2, test = "HTZ")
  lapply(list(
    HC0 = vcovHC(fit, "HC0"), HC1 = vcovHC(fit, "HC1"), HC2 = vcovHC(fit, "HC2"),
    HC3 = vcovHC(fit, "HC3"), HAC = NeweyWest(fit, lag = 3, prewhite = FALSE),
    cluster = vcovCL(fit, cluster = firms$firm),
    twoway = vcovCL(fit, cluster = firms[c("firm", "year")]),
    CR2 = as.matrix(cr2), df = tests$df_Satt, p = tests$p_Satt,
    joint = c(joint$Fstat, joint$df_denom, joint$p_val)
  ), unname)
}

correlated <- function(structure, method, formula = invest ~ value + capital) {
  control <- glsControl(tolerance = 1e-12, msTol = 1e-14, opt = "nlminb")
  fit <- gls(formula, firms, correlation = structure, method = method, control = control)
  list(
    rho = unname(coef(fit$modelStruct$corStruct, unconstrained = FALSE)),
    coef = unname(summary(fit)$tTable), llf = c(logLik(fit)), sigma = fit$sigma
  )
}

plain <- lm(invest ~ value + capital, firms)
weighted <- lm(invest ~ value + capital, firms, weights = w)
fixed <- lm(invest ~ value + capital + firm, firms)
fixed_tests <- coef_test(fixed, "CR2", cluster = firms$firm, coefs = 2:3)
# One firm holds nearly all the information about this column.
firms$spike <- ifelse(firms$firm == "Chrysler", firms$capital, firms$value / 1e5)
spiked <- lm(invest ~ value + spike, firms)
new_penguins <- data.frame(flipper_length_mm = c(170, 201.5, 240), species = "Gentoo", sex = "male")
x <- firms$capital
new_x <- c(-50, 3, 700, 3000)

values <- list(
  penguins = describe(lm(body_mass_g ~ species + flipper_length_mm, penguins), new_penguins),
  through_origin = describe(lm(invest ~ 0 + value + capital, firms), new_firms),
  weighted = describe(weighted, new_firms, new_firms$w),
  aliased = unname(coef(lm(body_mass_g ~ species * island, penguins))),
  robust = list(plain = robust(plain), weighted = robust(weighted), spiked = robust(spiked)),
  fixed_effects = list(se = fixed_tests$SE, df = fixed_tests$df_Satt),
  gls = list(
    ar1_reml = correlated(corAR1(form = ~ 1 | firm), "REML"),
    ar1_ml = correlated(corAR1(form = ~ 1 | firm), "ML"),
    exchangeable_reml = correlated(corCompSymm(form = ~ 1 | firm), "REML"),
    exchangeable_ml = correlated(corCompSymm(form = ~ 1 | firm), "ML"),
    one_series = correlated(corAR1(), "REML")
  ),
  bases = lapply(list(
    "poly(capital, 4)" = poly(x, 4), "ns(capital, df=4)" = ns(x, df = 4),
    "ns(capital, knots=[100, 500])" = ns(x, knots = c(100, 500)),
    "ns(capital, df=3, intercept=True)" = ns(x, df = 3, intercept = TRUE)
  ), function(basis) list(
    fitted = unname(basis[shown, ]), new = unname(predict(basis, new_x)[, ])
  ))
)
jsonlite::write_json(values, "tests/reference/least_squares.json", digits = I(17),
                     auto_unbox = TRUE, na = "null")
