"""The rows of docs/differences.rst on generalised linear and mixed models, in their order."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as theirs
from numpy.testing import assert_allclose
from scipy import stats

import linstat.api as ours
from linstat import ArgumentError, ConvergenceWarning, glm, ols, poisson
from tests.regression.test_glm import DATA as D

pytestmark = pytest.mark.filterwarnings("ignore:::statsmodels", "ignore:weights are not taken")
X = ours.add_constant(D[["x", "z"]])
COUNTS = pd.DataFrame({"hits": D.hits, "misses": D.trials - D.hits})


def both(y, family, link=None, *, fit=None, **more):
    """Return linstat's fit and statsmodels'."""
    fits = []
    for api in (ours, theirs):
        given = getattr(api.families, family)(link and getattr(api.families.links, link)())
        fits.append(api.GLM(y, X, given, **more).fit(tol=1e-13, **fit or {}))
    return fits


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-5)


def test_an_estimated_dispersion():
    fit, other = both(D["size"], "Gamma", "Log")
    assert (fit.pvalues > other.pvalues).all()
    close(fit.model.fit(use_t=False).conf_int(), other.conf_int())
    assert abs(fit.llf - other.llf) > 1e-3
    close(fit.model.fit(scale=fit.scale).llf, other.llf)


def test_alpha():
    with pytest.warns(Warning, match="alpha"):
        fit, other = both(D.clumped, "NegativeBinomial")
    close(ours.GLM(D.clumped, X, ours.families.NegativeBinomial(alpha=1)).fit().bse, other.bse)
    close(
        [*fit.params, fit.alpha],
        theirs.NegativeBinomial(D.clumped, X).fit(method="newton", disp=0).params,
    )


def test_the_null_likelihood():
    fit, other = both(D["size"], "Gaussian")
    close(
        [fit.llnull, fit.pseudo_rsquared()],
        [ols("size ~ 1", D).fit().llf, ols("size ~ x + z", D).fit().rsquared],
    )
    close(other.llnull, stats.norm.logpdf(D["size"], D["size"].mean(), fit.scale**0.5).sum())


@pytest.mark.parametrize("scale", ["X2", "dev"])
def test_a_scale_leaves_the_likelihood_of_counts(scale):
    fit, other = both(D.clumped, "Poisson", fit={"scale": scale})
    close([fit.llf, other.llf * other.scale], stats.poisson.logpmf(D.clumped, fit.mu).sum())


def test_trials():
    fit, other = both(COUNTS, "Binomial")
    shares, other_shares = both(D.hits / D.trials, "Binomial", var_weights=D.trials)
    close([fit.aic, shares.aic], other.aic)
    assert other_shares.aic > other.aic + 1
    close(fit.resid_response * D.trials, other.resid_response)
    close(fit.resid_working * D.trials**2, other.resid_working)
    fit, other = both(COUNTS, "Binomial", fit={"scale": "X2"})
    close(fit.scale, other.pearson_chi2 / other.df_resid)
    assert other.scale < fit.scale / 2


def test_frequencies():
    fit, other = both(D["count"], "Poisson", freq_weights=D.w)
    rows = D.index.repeat(D.w)
    long = theirs.GLM(D["count"][rows], X.loc[rows], theirs.families.Poisson()).fit()
    for read in (lambda f: f.pseudo_rsquared(), lambda f: f.get_margeff().margeff):
        close(read(fit), read(long))
        assert not np.allclose(read(other), read(long), rtol=1e-3)


def test_the_bread_is_the_expected_information():
    fit, other = both(D["size"], "Gamma", "Log", fit={"cov_type": "HC0"})
    scores = other.model.score_obs(other.params.to_numpy(), scale=1)
    for each, observed in ((fit, False), (other, True)):
        bread = np.linalg.inv(other.model.hessian(other.params.to_numpy(), 1, observed))
        close(each.cov_params(), bread @ scores.T @ scores @ bread)


def test_hc1_has_its_correction():
    fit, other = both(D["count"], "Poisson", fit={"cov_type": "HC1"})
    close(fit.cov_params(), other.cov_params() * fit.nobs / fit.df_resid)


def test_effects_and_predictions_have_the_exposure():
    fit, other = both(D["count"], "Poisson", exposure=D.t)
    close(fit.get_margeff().margeff, fit.mu.mean() * fit.params[1:])
    close(other.get_margeff().margeff, (fit.mu / D.t).mean() * fit.params[1:])
    close(fit.get_prediction().predicted_mean, other.mu)


def test_effects_at_zero():
    fit, other = both(D["count"], "Poisson")
    b, options = fit.params, {"at": "zero", "atexog": {1: 0.5}}
    close(fit.get_margeff(**options).margeff, np.exp(b["const"] + b["x"] / 2) * b[1:])
    close(other.get_margeff(**options).margeff, fit.get_margeff("zero").margeff)
    close(fit.get_margeff("zero", dummy=True).margeff, fit.get_margeff("zero").margeff)


def test_fitted_values_are_means():
    other = theirs.Poisson(D["count"], X).fit(disp=0)
    close(ours.Poisson(D["count"], X).fit().fittedvalues, np.exp(other.fittedvalues))


def test_the_null_model_without_a_constant():
    close(poisson("count ~ 0 + x", D).fit().llnull, stats.poisson.logpmf(D["count"], 1).sum())
    other = theirs.GLM(D["count"], D.x, theirs.families.Poisson()).fit()
    close(glm("count ~ 1", D, family="poisson").fit().llf, other.llnull)


def test_the_aic_of_a_mixed_fit():
    y = D["size"] + D.firm
    fit, other = (api.MixedLM(y, X, D.firm).fit(reml=False) for api in (ours, theirs))
    close(fit.aic + 2, other.aic)


def test_a_maximum_on_an_edge():
    with pytest.warns(ConvergenceWarning, match="edge"):
        fit = glm(
            "y ~ x", {"y": [0, 0, 1, 4, 6], "x": range(5)}, family="poisson", link="identity"
        ).fit()
    close(fit.conf_int(), fit.conf_int(method="profile"))
    assert not np.allclose(fit.conf_int(), fit.conf_int(method="wald"), 0.05)


def test_tweedie_conventions():
    fit = glm("size ~ x + z", D, family="tweedie").fit()
    other = theirs.GLM(D["size"], X, theirs.families.Tweedie(var_power=1.5)).fit(tol=1e-13)
    close(fit.params, other.params)
    close(fit.llf, other.family.loglike(D["size"], other.mu, scale=other.deviance / len(D)))
    assert ours.families.Tweedie().var_power == theirs.families.Tweedie().var_power == 1
    with pytest.raises(ArgumentError, match="var_power"):
        glm("size ~ x", D, family=ours.families.Tweedie(var_power=0.5))
