"""Tweedie (tests/reference/tweedie.R), families that users define, and alpha as a parameter."""

import io
import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import linstat
from linstat import ArgumentError, DataError, RankWarning, StorageError, glm, negativebinomial
from linstat.api.families import Family, Poisson, Tweedie
from tests.regression.test_glm import DATA

R = json.loads((Path(__file__).parents[1] / "reference/tweedie.json").read_text())
CLAIMS = pd.DataFrame(R["data"])


@pytest.mark.parametrize("power", list(R["cases"]))
def test_tweedie_matches_r(power):
    fit = glm("y ~ x", CLAIMS, family=Tweedie(var_power=float(power)), weights="w").fit()
    for member, expected in R["cases"][power].items():
        assert_allclose(getattr(fit, member), expected, rtol=1e-6, err_msg=member)


@pytest.mark.parametrize(("power", "eql"), [(1.3, False), (2, False), (1.7, True)])
def test_tweedie_matches_statsmodels(power, eql):
    family = sm.families.Tweedie(var_power=power, eql=eql)
    data = CLAIMS if power < 2 and not eql else CLAIMS[CLAIMS.y > 0]
    fit = glm("y ~ x", data, family=family).fit(scale=1.3)
    theirs = smf.glm("y ~ x", data, family=family).fit(scale=1.3, tol=1e-14)
    for member in ("params", "bse", "deviance", "llf", "resid_deviance", "resid_anscombe"):
        assert_allclose(getattr(fit, member), getattr(theirs, member), rtol=1e-5, err_msg=member)


@pytest.mark.parametrize("dispersion", [2, 0.0205, 0.0195, 1e-4])
def test_the_tweedie_density_integrates_to_its_cdf(dispersion):
    # The series takes strides below a dispersion of 0.02.
    family, y = Tweedie(var_power=1.5), np.linspace(0.9, 1.1, 401)
    mu, phi = np.ones(401), np.full(401, dispersion)
    area = integrate.simpson(np.exp(family.log_density(y, mu, phi)), x=y)
    assert area == pytest.approx(np.ptp(family.cdf(y, mu, phi)), rel=1e-8)


def test_tweedie_quantile_residuals_are_normal():
    rng = np.random.default_rng(0)
    mean = np.exp(x := rng.normal(size=20_000))
    y = rng.gamma(rng.poisson(np.sqrt(mean)), np.sqrt(mean))
    fit = glm("y ~ x", {"x": x, "y": y}, family="tweedie").fit()
    assert stats.kstest(fit.resid_quantile(), "norm").pvalue > 0.05
    assert "tweedie (power 1.5)" in str(fit.summary())


@pytest.mark.parametrize("power", [1.2, 1.9])
def test_a_tweedie_level_of_zeros_is_separated(power):
    data, family = CLAIMS.assign(y=CLAIMS.y * (CLAIMS.w != 3)), Tweedie(var_power=power)
    with pytest.warns(RankWarning, match="separation"):
        fit = glm("y ~ x + C(w)", data, family=family).fit()
    rest = glm("y ~ x + C(w)", data[data.w != 3], family=family).fit()
    assert fit.params["C(w)[T.3]"] == -np.inf
    assert fit.params["x"] == pytest.approx(rest.params["x"])


class Amounts(Family):
    def variance(self, mu):
        return mu**2

    def unit_deviance(self, y, mu):
        return 2 * (y / mu - 1 - np.log(y / mu))

    def log_density(self, y, mu, dispersion):
        return stats.gamma.logpdf(y, 1 / dispersion, scale=mu * dispersion)

    def cdf(self, y, mu, dispersion):
        return stats.gamma.cdf(y, 1 / dispersion, scale=mu * dispersion)


class Clumps(Family):
    includes_bounds, is_discrete, has_dispersion = True, True, False

    def __init__(self, k):
        self.k = k

    def variance(self, mu):
        return mu + mu**2 / self.k

    def unit_deviance(self, y, mu):
        return 2 * (special.rel_entr(y, mu) - special.rel_entr(y + self.k, mu + self.k))

    def log_density(self, y, mu, dispersion):
        return stats.nbinom.logpmf(y, self.k, self.k / (self.k + mu))

    def cdf(self, y, mu, dispersion):
        return stats.nbinom.cdf(y, self.k, self.k / (self.k + mu))


@pytest.mark.parametrize(
    ("formula", "own", "shipped"),
    [
        ("size ~ x + g", Amounts, sm.families.Gamma(sm.families.links.Log())),
        ("clumped ~ x + g", Clumps(2.0), sm.families.NegativeBinomial(alpha=0.5)),
    ],
)
def test_a_users_family_gets_everything(formula, own, shipped):
    fit, expected = (glm(formula, DATA, family=each).fit() for each in (own, shipped))
    fit.save(file := io.BytesIO())
    file.seek(0)
    for read in (
        lambda fit: fit.coef_table(),
        lambda fit: [fit.aic, fit.llnull],
        lambda fit: fit.anova(),
        lambda fit: fit.resid_quantile(),
        lambda fit: fit.resid_anscombe,
        lambda fit: fit.marginal_effects()["se"],
    ):
        assert_allclose(read(fit), read(expected), rtol=1e-6)
    assert_allclose(linstat.load(file).resid_deviance, expected.resid_deviance)
    assert_allclose(glm(formula, dd.from_pandas(DATA, 3), family=own).fit().bse, expected.bse)
    lassos = (linstat.lasso(formula, DATA, family=each).fit(0.02) for each in (own, shipped))
    assert_allclose(*(each.params for each in lassos), atol=1e-7)


def test_mistakes_in_a_family_are_named():
    class Halved(Amounts):
        def unit_deviance(self, y, mu):
            return super().unit_deviance(y, mu) / 2

    class Wider(Poisson):
        def variance(self, mu):
            return 2 * mu

    class Local(Amounts):
        pass

    with pytest.raises(ArgumentError, match="does not match its variance"):
        glm("size ~ x", DATA, family=Halved())
    with pytest.raises(ArgumentError, match="Family itself"):
        glm("count ~ x", DATA, family=Wider())
    with pytest.raises(StorageError, match="top level of a module"):
        glm("size ~ x", DATA, family=Local()).fit().save(io.BytesIO())
    with pytest.raises(DataError, match="must be positive"):
        glm("y ~ x", CLAIMS, family=Tweedie(var_power=2.5))
    with pytest.raises(ArgumentError, match="at least 1"):
        Tweedie(var_power=0.5)


def test_alpha_in_the_delta_method():
    fit = negativebinomial("clumped ~ x", DATA).fit()
    found = fit.delta_method(["1 / alpha", "x * alpha"])
    slope, error = fit.params["x"], fit.bse["x"]
    assert_allclose(found["estimate"], [1 / fit.alpha, slope * fit.alpha])
    expected = [fit.alpha_se / fit.alpha**2, np.hypot(slope * fit.alpha_se, error * fit.alpha)]
    assert_allclose(found["se"], expected)


@pytest.mark.parametrize("groups", [None, "firm"])
def test_a_robust_error_of_alpha_is_the_sandwich_of_its_scores(groups):
    settings = {"groups": groups, "use_correction": False}
    fit = negativebinomial("clumped ~ x", DATA).fit()
    fit = fit.get_robustcov_results(
        *(["cluster"] if groups else ["HC0"]), **settings if groups else {}
    )
    low, middle, high = (
        stats.nbinom.logpmf(DATA.clumped, 1 / alpha, 1 / (1 + alpha * fit.mu))
        for alpha in fit.alpha + np.array([-1e-4, 0, 1e-4])
    )
    scores = pd.Series((high - low) / 2e-4).groupby(DATA[groups] if groups else DATA.index).sum()
    expected = np.linalg.norm(scores) / np.sum((2 * middle - low - high) / 1e-8)
    assert_allclose(fit.delta_method(["alpha", "x"])["se"], [expected, fit.bse["x"]], rtol=1e-5)
    assert fit.alpha_se == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("cov_type", ["HC1", "HC3"])
def test_frequencies_repeat_rows_in_the_error_of_alpha(cov_type):
    counted = glm("clumped ~ x", DATA, family="negative_binomial", freq_weights="w")
    repeated = negativebinomial("clumped ~ x", DATA.loc[DATA.index.repeat(DATA.w)])
    assert_allclose(*(each.fit(cov_type=cov_type).alpha_se for each in (counted, repeated)))
