"""Hat matrices, influence and sampling laws against dense algebra, refits and simulation."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import linstat
from linstat import GLS, gls, mle, ols, wls

N = 18
BETA = np.array([1.0, -0.5, 2.0])
ROWS = np.arange(N)


@pytest.fixture
def data():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"x": rng.normal(size=N), "z": rng.normal(size=N), "g": ROWS % 4})
    noise = rng.normal(size=N) + rng.normal(size=4)[frame.g]
    frame = frame.assign(w=rng.uniform(0.2, 5, N), y=1 - 0.5 * frame.x + 2 * frame.z + noise)
    return frame.set_axis([f"r{row}" for row in ROWS])


@pytest.fixture(params=["ols", "wls", "variances", "dense", "ar1", "exchangeable"])
def case(request, data):
    """A fit, and its S as a dense matrix."""
    kind, formula = request.param, "y ~ x + z"
    if kind == "ols":
        return ols(formula, data).fit(), np.eye(N)
    if kind == "wls":
        return wls(formula, data, weights="w").fit(), np.diag(1 / data.w)
    if kind == "variances":
        return gls(formula, data, sigma=data.w[::-1]).fit(), np.diag(data.w)
    if kind == "dense":
        sigma = 0.6 ** abs(ROWS - ROWS[:, None]) + np.diag(data.w)
        labelled = pd.DataFrame(sigma, data.index, data.index).iloc[::-1, ::-1]
        return gls(formula, data, sigma=labelled).fit(), sigma
    fit = gls(formula, data, correlation=kind, groups="g").fit()
    lags = abs(ROWS // 4 - ROWS[:, None] // 4)
    together = ROWS[:, None] % 4 == ROWS % 4
    return fit, together * fit.rho ** (lags if kind == "ar1" else lags > 0)


def dense_fit(x, y, sigma):
    inverse = np.linalg.inv(sigma)
    unscaled = np.linalg.inv(x.T @ inverse @ x)
    params = unscaled @ x.T @ inverse @ y
    resid = y - x @ params
    return params, resid @ inverse @ resid / (len(y) - x.shape[1]), unscaled


def test_fit_and_hat_matrix(case):
    fit, sigma = case
    x, y = fit.model.exog, fit.model.endog
    params, scale, unscaled = dense_fit(x, y, sigma)
    assert_allclose(fit.params, params, rtol=1e-11)
    assert_allclose(fit.cov_params(), scale * unscaled, rtol=1e-11)
    hat = x @ unscaled @ x.T @ np.linalg.inv(sigma)
    assert_allclose(fit.hat_matrix, hat, atol=1e-13)
    assert_allclose(fit.hat_matrix @ y, fit.fittedvalues, atol=1e-12)
    assert_allclose(fit.hat_block(["r5", "r2"], slice(3, 6)), hat[[5, 2], 3:6], atol=1e-13)
    assert_allclose(fit.leverage.sum(), 3)
    assert_allclose(fit.wresid @ fit.wresid, fit.ssr)
    if fit._method != "reml":
        law = stats.multivariate_normal(x @ params, fit.ssr / N * sigma)
        assert_allclose(fit.llf, law.logpdf(y))


def test_influence_equals_refits(case):
    fit, sigma = case
    x, y, found = fit.model.exog, fit.model.endog, fit.get_influence()
    params, scale, unscaled = dense_fit(x, y, sigma)
    for row in ROWS:
        rest = row != ROWS
        others = sigma[np.ix_(rest, rest)]
        params_i, scale_i, unscaled_i = dense_fit(x[rest], y[rest], others)
        change = params - params_i
        assert_allclose(found.params_not_obsi[row], params_i)
        assert_allclose(found.sigma2_not_obsi[row], scale_i)
        assert_allclose(found.dfbetas[row], change / np.sqrt(scale_i * np.diag(unscaled)))
        cooks = change @ np.linalg.solve(unscaled, change) / (3 * scale)
        assert_allclose(found.cooks_distance[0][row], cooks)
        ratio = np.linalg.det(scale_i * unscaled_i) / np.linalg.det(scale * unscaled)
        assert_allclose(found.cov_ratio[row], ratio)
        errors = y - x @ params_i
        guess = sigma[row, rest] @ np.linalg.solve(others, errors[rest])
        assert_allclose(found.resid_press[row], errors[row] - guess)
        shifted = GLS(y, np.column_stack([x, ~rest]), sigma).fit()
        assert_allclose(found.resid_studentized_external[row], shifted.tvalues[-1])


@pytest.mark.parametrize("name", ["coef", "fitted", "resid", "response"])
def test_laws_equal_their_formulas(case, name):
    fit, sigma = case
    x = fit.model.exog
    unscaled = dense_fit(x, fit.model.endog, sigma)[2]
    mean, cov, rank = {
        "coef": (BETA, unscaled, 3),
        "fitted": (x @ BETA, x @ unscaled @ x.T, 3),
        "resid": (np.zeros(N), sigma - x @ unscaled @ x.T, N - 3),
        "response": (x @ BETA, sigma, N),
    }[name]
    law = getattr(fit, f"{name}_distribution")(beta=BETA, sigma2=2.5)
    assert law.rank == rank
    assert_allclose(law.mean, mean)
    assert_allclose(law.cov, 2.5 * cov, atol=1e-12)
    assert_allclose(law.var, 2.5 * np.diag(cov))
    draws = law.rvs(20_000, random_state=1)
    assert draws.equals(law.rvs(20_000, random_state=1))
    spread = np.outer(law.std, law.std)
    assert_allclose(draws.cov() / spread, 2.5 * cov / spread, atol=0.04)
    reference = stats.multivariate_normal(mean, 2.5 * cov, allow_singular=True)
    assert_allclose(law.logpdf(draws.iloc[:5, ::-1]), reference.logpdf(draws.iloc[:5]))
    assert np.isinf(law.logpdf(draws.iloc[0] + 0.01 * np.cos(ROWS[: len(mean)]))) == (
        rank < len(mean)
    )
    label = law.mean.index[1]
    assert_allclose(law.marginal(label).interval(0.9), law.interval(0.9).loc[label])


def test_simulated_fits_follow_the_laws_and_intervals_cover(data):
    rng = np.random.default_rng(0)
    start = wls("y ~ x + z", data, weights="w").fit()
    x, weights, runs = start.model.exog, data.w.to_numpy(), 1500
    responses = start.response_distribution(BETA, 4.0).rvs(runs, rng).to_numpy()
    new = np.array([[1, 0.5, -1.0]])
    params, fitted, resid, covered = [], [], [], []
    for y in responses:
        fit = linstat.WLS(y, x, weights).fit()
        params.append(fit.params), fitted.append(fit.fittedvalues), resid.append(fit.resid)
        prediction = fit.get_prediction(new, weights=0.5)
        ends = np.vstack([fit.conf_int(), prediction.conf_int(), prediction.conf_int(obs=True)])
        truth = [*BETA, *new @ BETA, *new @ BETA + rng.normal() * np.sqrt(4 / 0.5)]
        covered.append((ends[:, 0] < truth) & (truth < ends[:, 1]))
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=3 * np.sqrt(0.95 * 0.05 / runs))
    for name, values in {"coef": params, "fitted": fitted, "resid": resid}.items():
        law = getattr(start, f"{name}_distribution")(BETA, 4.0)
        distances = 2 * (law.logpdf(law.mean) - law.logpdf(np.array(values)))
        assert stats.kstest(distances, stats.chi2(law.rank).cdf).pvalue > 0.01


def test_default_laws_use_the_estimates_and_the_chosen_covariance(data):
    fit = ols("y ~ x + z", data).fit(cov_type="HC3")
    assert_allclose(fit.coef_distribution().mean, fit.params)
    assert_allclose(fit.coef_distribution().cov, fit.cov_params())
    assert_allclose(fit.fitted_distribution().std, fit.get_prediction().se_mean)
    x = fit.model.exog
    assert_allclose(fit.get_prediction().var_pred_mean, np.diag(x @ fit.cov_params().values @ x.T))


def test_an_aliased_columns_effect_moves_to_the_others(data):
    with pytest.warns(linstat.RankWarning):
        fit = ols("y ~ x + I(2 * x + 3)", data).fit()
    law = fit.coef_distribution(beta=[1, 1, 1], sigma2=1)
    assert_allclose(law.mean, [4, 3, np.nan])
    assert np.isfinite(law.logpdf(law.rvs()))


def test_large_laws_need_no_square_matrix():
    rng = np.random.default_rng(0)
    fit = ols("y ~ x", {"x": rng.normal(size=200_000), "y": rng.normal(size=200_000)}).fit()
    law = fit.resid_distribution()
    assert_allclose(law.var, fit.scale * (1 - fit.leverage))
    assert_allclose(law.logpdf(fit.resid), -fit.df_resid / 2 * (np.log(2 * np.pi * fit.scale) + 1))
    assert fit.hat_block(slice(3), slice(None)).shape == (3, 200_000)


def test_likelihood_and_its_derivatives(data):
    model = mle("y ~ x + z", data)
    fit, x, y = model.fit(), model.exog, model.endog
    assert_allclose(fit.scale, np.mean(fit.resid**2))
    best = np.r_[fit.params, fit.scale]
    errors = np.sqrt(np.diag(np.linalg.inv(-model.hessian(best))))
    assert_allclose(np.r_[fit.bse, fit.scale_se], errors)
    assert_allclose(model.score(best), 0, atol=1e-11)
    assert_allclose(fit.conf_int()[1], fit.params + stats.norm.ppf(0.975) * fit.bse)
    assert_allclose(model.loglike(BETA, 2.0), stats.norm(x @ BETA, 2**0.5).logpdf(y).sum())
    for point, scale in ((BETA, None), (BETA, 2.0), (np.r_[BETA, 2.0], None)):
        steps = 1e-5 * np.eye(len(point))
        for function, derivative in ((model.loglike, model.score), (model.score, model.hessian)):
            slopes = [
                (function(point + h, scale) - function(point - h, scale)) / 2e-5 for h in steps
            ]
            assert_allclose(derivative(point, scale), slopes, rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"correlation": "exchangeable"}, "needs groups"),
        ({"groups": "g"}, "needs correlation"),
        ({"correlation": "ar2"}, "must be one of"),
        ({"correlation": "ar1", "sigma": "w"}, "not both"),
        ({"correlation": "ar1", "groups": ROWS}, "at least two rows"),
    ],
)
def test_gls_refuses(data, options, message):
    with pytest.raises(linstat.LinstatError, match=message):
        gls("y ~ x", data, **options).fit()


def test_a_correlation_that_the_formula_absorbs_is_refused(data):
    with pytest.raises(linstat.DataError, match="same at every correlation"):
        gls("y ~ x + C(g)", data, correlation="exchangeable", groups="g").fit()
