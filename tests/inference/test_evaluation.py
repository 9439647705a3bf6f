"""Held-out scores, and levels that the fitted rows lack."""

import io

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from sklearn import metrics

import linstat
from linstat import ArgumentError, DataError, datasets, ols

PENGUINS = datasets.load("penguins")
TRAIN, TEST = PENGUINS.query("year < 2009"), PENGUINS.query("year == 2009")
FORMULA = "body_mass_g ~ flipper_length_mm + bill_depth_mm + island + sex"
FAMILIES = ["ols", "mle", "bayes", "ridge", "lasso", "pls"]


def lazy(frame):
    return dd.from_pandas(frame, npartitions=3)


def expected_scores(observed, predicted):
    known = observed.notna() & predicted.notna()
    pair = observed[known], predicted[known]
    functions = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    return [*(function(*pair) for function in functions), (pair[1] - pair[0]).mean()]


@pytest.mark.filterwarnings("ignore::linstat.ConvergenceWarning")
@pytest.mark.parametrize("family", FAMILIES)
def test_scores_are_scikit_learns_also_on_dask_and_without_the_rows(family):
    fit = getattr(linstat, family)(FORMULA, TRAIN).fit()
    fit.save(file := io.BytesIO(), remove_data=True)
    expected = expected_scores(TEST.body_mass_g, fit.predict(TEST))
    with_empty = lazy(PENGUINS).query("year == 2009 or year < 0")
    for scores in (fit.evaluate(TEST), fit.evaluate(with_empty), linstat.load(file).evaluate(TEST)):
        assert scores.index.tolist() == ["rmse", "mae", "r2", "bias"]
        assert_allclose(scores, expected)
        assert scores.attrs["nobs"] == len(TEST.dropna())


def test_the_response_is_scored_as_the_formula_has_it_or_as_given():
    fit = ols("np.log(body_mass_g) ~ flipper_length_mm", TRAIN).fit()
    observed = np.log(TEST.body_mass_g)
    expected = expected_scores(observed, fit.predict(TEST))
    assert_allclose(fit.evaluate(TEST), expected)
    assert_allclose(fit.evaluate(TEST[["flipper_length_mm"]], observed[::-1]), expected)


def test_a_fit_to_arrays():
    columns, old, new = ["bill_depth_mm", "flipper_length_mm"], TRAIN.dropna(), TEST.dropna()
    named = linstat.Ridge(old.body_mass_g, old[columns]).fit(1)
    bare = linstat.Ridge(old.body_mass_g.values, old[columns].values).fit(1)
    expected = expected_scores(new.body_mass_g, named.predict(new))
    assert_allclose(named.evaluate(new), expected)
    assert_allclose(bare.evaluate(new[columns].values, new.body_mass_g.values), expected)
    with pytest.raises(DataError, match="endog="):
        bare.evaluate(new[columns].values)


def test_what_cannot_be_scored_says_why():
    fit = ols(FORMULA, TRAIN).fit()
    for frame in (TEST, lazy(TEST)):
        with pytest.raises(DataError, match="lack the response, 'body_mass_g'"):
            fit.evaluate(frame.drop(columns="body_mass_g"))
    with pytest.raises(DataError, match="No row can be scored"):
        fit.evaluate(TEST.assign(body_mass_g=np.nan))
    with pytest.raises(ArgumentError, match="no such path"):
        fit.evaluate(TEST, path=True)
    with pytest.raises(ArgumentError, match="unseen"):
        fit.predict(TEST, unseen="mean")


@pytest.mark.parametrize(
    "terms", ["island + sex", "0 + island * bill_depth_mm", "C(island, Poly) * sex"]
)
def test_unseen_levels(terms):
    fit, new = ols(f"body_mass_g ~ {terms}", TRAIN).fit(), TEST.astype({"island": object})
    strange = pd.Series(np.arange(len(new)) % 3 == 0, new.index)
    new.loc[strange, "island"] = "Anvers"
    with pytest.raises(DataError, match=r"'Anvers'.*unseen="):
        fit.predict(new)
    shares = TRAIN.island[fit.resid.index].value_counts(normalize=True)
    mean = sum(share * fit.predict(TEST.assign(island=name)) for name, share in shares.items())
    for unseen, filler in {"nan": np.nan, "average": mean}.items():
        expected = fit.predict(TEST).mask(strange, filler)
        assert_allclose(fit.predict(new, unseen=unseen), expected)
        assert_allclose(fit.predict(lazy(new), unseen=unseen).compute(), expected)
        assert_allclose(
            fit.evaluate(new, unseen=unseen), expected_scores(new.body_mass_g, expected)
        )


def test_the_plot_shows_the_new_rows():
    fit, known = ols(FORMULA, TRAIN).fit(), TEST.dropna()
    for frame in (TEST, lazy(TEST)):
        ax = fit.plot_predicted(frame).axes[0]
        assert_allclose(ax.collections[0].get_offsets().T, [known.body_mass_g, fit.predict(known)])
        assert f"{fit.evaluate(TEST)['rmse']:.3g}" in ax.get_title()
    pyplot.close("all")


def test_generalised_linear_fits_add_their_own_scores():
    fit, known = (
        linstat.logit("sex ~ bill_depth_mm + C(year > 2007) + species", TRAIN).fit(),
        TEST.dropna(),
    )
    y, chance = known.sex == "male", fit.predict(known)
    expected = [*expected_scores(1.0 * y, chance), 2 * metrics.log_loss(y, chance)]
    expected += [metrics.accuracy_score(y, chance > 0.5), metrics.roc_auc_score(y, chance)]
    for frame in (TEST, lazy(TEST)):
        assert_allclose(fit.evaluate(frame), expected)
    assert_allclose(fit.plot_predicted(TEST).axes[0].collections[0].get_offsets().T, [y, chance])
    assert fit.evaluate(TEST).index.tolist()[4:] == ["deviance", "accuracy", "auc"]

    counts = linstat.poisson("body_mass_g ~ species", TRAIN, exposure=TRAIN.flipper_length_mm).fit()
    means = counts.predict(known, exposure=known.flipper_length_mm)
    scores = counts.evaluate(known, exposure=known.flipper_length_mm)
    assert_allclose(scores["deviance"], metrics.mean_poisson_deviance(known.body_mass_g, means))
    with pytest.raises(DataError, match="-1"):
        counts.evaluate(known.assign(body_mass_g=-1), exposure=1)


def test_counts_of_trials_rank_as_their_single_outcomes_do():
    groups = pd.DataFrame({"x": [0, 1, 2, 3, 4], "s": [1, 2, 2, 5, 0], "f": [4, 3, 1, 1, 0]})
    fit = linstat.glm("cbind(s, f) ~ x", groups[:4], family="binomial").fit()
    scores = fit.evaluate(groups)
    assert_allclose(scores["deviance"], fit.deviance / 4)
    weights = np.r_[groups.s, groups.f]
    assert_allclose(
        scores["auc"],
        metrics.roc_auc_score(np.repeat([1, 0], 5), np.tile(groups.x, 2), sample_weight=weights),
    )
