import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import linstat
from linstat import ConvergenceWarning, LinstatError, RankWarning, ppca


def table(rows=200, columns=8, count=3, missing=0.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((rows, count)) @ rng.standard_normal((count, columns))
    x += 5 + 0.3 * rng.standard_normal(x.shape)
    x[rng.random(x.shape) < missing] = np.nan
    return pd.DataFrame(x).add_prefix("v")


@pytest.mark.parametrize("shape", [(200, 8), (12, 30)])
def test_complete_rows_get_the_closed_form(shape):
    data = table(*shape)
    fit = ppca(data).fit(2)
    values = np.linalg.eigvalsh(data.cov(ddof=0))[::-1]
    assert fit.noise_variance == pytest.approx(values[2:].mean())
    lengths = np.diag(values[:2] - values[2:].mean())
    assert_allclose(fit.loadings.T @ fit.loadings, lengths, atol=1e-10)
    llf = stats.multivariate_normal(data.mean(), fit.cov).logpdf(data).sum()
    free = 3 * shape[1]
    expected = [llf, 2 * free - 2 * llf, np.log(shape[0]) * free - 2 * llf]
    assert [fit.llf, fit.aic, fit.bic] == pytest.approx(expected)


def test_rows_with_gaps_follow_the_conditional_normal_law():
    data = table(60, missing=0.15)
    fit = ppca(data).fit(3)
    mean, cov, loadings = fit.mean.to_numpy(), fit.cov.to_numpy(), fit.loadings.to_numpy()
    imputed, spread, llf = fit.impute(), fit.score_std(), 0
    for label, row in zip(data.index, data.to_numpy(), strict=True):
        seen = ~np.isnan(row)
        inverse = np.linalg.inv(cov[np.ix_(seen, seen)])
        pull = inverse @ (row - mean)[seen]
        assert_allclose(imputed.loc[label], mean + cov[:, seen] @ pull)
        assert_array_equal(imputed.loc[label][seen], row[seen])
        assert_allclose(fit.scores.loc[label], loadings[seen].T @ pull, atol=1e-10)
        posterior = np.eye(3) - loadings[seen].T @ inverse @ loadings[seen]
        assert_allclose(spread.loc[label] ** 2, np.diag(posterior))
        llf += stats.multivariate_normal(mean[seen], cov[np.ix_(seen, seen)]).logpdf(row[seen])
    assert fit.llf == pytest.approx(llf)
    assert_frame_equal(fit.impute(data.iloc[:, ::-1]), imputed)
    assert_frame_equal(fit.transform(data), fit.scores)


@pytest.mark.parametrize(
    "options", [{}, {"missing": 0.1}, {"rows": 30, "columns": 100}, {"columns": 20, "count": 12}]
)
def test_bic_finds_the_number_of_components(options):
    fit = ppca(table(**options)).fit()
    assert fit.n_components == options.get("count", 3)
    assert fit.bic == fit.bic_results["bic"].min()


def test_bic_compares_the_counts_given():
    model = ppca(table(missing=0.1))
    fit = model.fit([4, 2])
    assert fit.bic_results["bic"].tolist() == [model.fit(2).bic, model.fit(4).bic]


def test_offsets_units_and_empty_rows_change_nothing():
    data = table(missing=0.1)
    fit = ppca(data).fit(3)
    moved = ppca(data.reindex(range(203)) * 1000 + 1e9).fit(3)
    assert_allclose(moved.loadings, 1000 * fit.loadings, atol=0.05)
    assert moved.bic + 2 * moved.llf == pytest.approx(fit.bic + 2 * fit.llf)
    assert_allclose(moved.impute().iloc[-1], moved.mean, rtol=1e-15)
    assert "wholly missing: 3 rows" in str(moved.summary())


def test_draws_have_the_fitted_law_and_are_repeatable():
    fit = ppca(table()).fit(2)
    draws = fit.rvs(40_000)
    assert_allclose(draws.mean(), fit.mean, atol=0.05)
    assert_allclose(draws.cov(), fit.cov, atol=0.03 * fit.cov.max().max())
    assert fit.rvs(3).equals(fit.rvs(3))
    assert not fit.rvs(3).equals(fit.rvs(3, random_state=1))


def test_an_early_stop_warns_and_stays_in_the_summary():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        fit = ppca(table(missing=0.3)).fit(3, max_iter=1)
    assert not fit.converged
    assert "not converged" in str(fit.summary())


def test_a_column_that_is_hardly_observed_warns():
    data = table()
    data.loc[2:, "v4"] = np.nan
    with pytest.warns(RankWarning, match="'v4'"):
        ppca(data).fit(2, tol=1e-6)


def test_bic_that_never_turns_warns():
    with pytest.warns(ConvergenceWarning, match="BIC still fell at 6"):
        ppca(table(12, 40, count=9)).fit()


def test_no_room_for_noise_is_an_error():
    with pytest.raises(LinstatError, match="rank of the data is 8"):
        ppca(table()).fit(8)
    with pytest.raises(LinstatError, match="rank 1"):
        ppca(table()[["v0"]]).fit()
    exact = np.outer(np.arange(20.0), [1, 2, 3, 5])
    exact[3, 1] = np.nan
    with pytest.raises(LinstatError, match="fitted exactly"):
        ppca(exact).fit(1)


def test_a_fit_saved_without_rows_still_imputes():
    data, file = table(missing=0.1), io.BytesIO()
    fit = ppca(data).fit([2, 3])
    fit.save(file, remove_data=True)
    loaded = linstat.load(file)
    assert str(loaded.summary()) == str(fit.summary())
    assert_frame_equal(loaded.impute(data), fit.impute())
