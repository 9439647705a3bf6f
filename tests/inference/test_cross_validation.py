"""Cross-validation from factors, against refitting on the rows of every split."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, TimeSeriesSplit

from linstat import ConvergenceWarning, LinstatError
from linstat.data.prepare import Options, from_arrays, from_formula
from linstat.tuning.folds import _shuffled, make_folds
from linstat.tuning.search import Scores

LAMS = (3.0, 0.1)


def ridge_slopes(x, y):
    return np.array([np.linalg.solve(x.T @ x + lam * np.eye(x.shape[1]), x.T @ y) for lam in LAMS])


def score(sample, cv):
    intercept = sample.design.intercept

    def fit(train):
        r = train.centred if intercept else train.uncentred
        return ridge_slopes(r[:, :-1], r[:, -1])

    return make_folds(sample, cv).score(fit, intercept=intercept)


def refit(x, y, w, pairs, intercept):
    squares, totals = [], []
    for train, test in pairs:
        a, b = (intercept * np.average(v[train], axis=0, weights=w[train]) for v in (x, y))
        roots = np.sqrt(w[train])
        slopes = ridge_slopes((x[train] - a) * roots[:, None], (y[train] - b) * roots)
        squares.append((y[test] - b - slopes @ (x[test] - a).T) ** 2 @ w[test])
        totals.append(w[test].sum())
    means = np.array(squares) / np.array(totals)[:, None]
    mse = np.average(means, axis=0, weights=totals)
    return mse, np.sqrt(np.average((means - mse) ** 2, axis=0, weights=totals) / (len(means) - 1))


@pytest.mark.parametrize("shape", [(90, 4), (30, 20), (20, 45)])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["labels", "loo", "kfold", "time", "shuffle", "pairs"])
def test_equals_refitting(shape, intercept, kind):
    rng = np.random.default_rng(0)
    x, w = rng.normal(1, 1, shape), rng.uniform(0.2, 3, shape[0])
    y = x[:, 0] + rng.normal(size=len(x))
    labels = np.arange(len(x)) % 4
    cv, pairs = {
        "labels": (labels.astype(str), GroupKFold(4).split(x, groups=labels)),
        "loo": ("loo", KFold(len(x)).split(x)),
        "kfold": (KFold(3), KFold(3).split(x)),
        "time": (TimeSeriesSplit(3), TimeSeriesSplit(3).split(x)),
        "shuffle": (ShuffleSplit(3, random_state=1), ShuffleSplit(3, random_state=1).split(x)),
        "pairs": (KFold(5).split(x), KFold(5).split(x)),
    }[kind]
    scores = score(from_arrays(y, x, Options(weights=w), intercept=intercept), cv)
    assert_allclose([scores.mse, scores.se], refit(x, y, w, pairs, intercept), rtol=1e-9)


def test_a_level_in_one_fold_is_exactly_constant_without_it():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"y": rng.normal(size=60), "x": rng.normal(size=60), "g": "a"})
    data["fold"] = np.arange(60) % 3
    data.loc[[1, 4], "g"] = "b"
    folds = make_folds(from_formula("y ~ g + x", data, Options()), "fold")
    assert [train.centred[:, 0].any() for train, _ in folds.splits()] == [True, False, True]


@pytest.mark.parametrize("width", [3, 70])
def test_offsets_cost_no_digits(width):
    rng = np.random.default_rng(2)
    x, y = rng.integers(0, 99, (60, width)) / 8, rng.integers(0, 99, 60) / 8
    plain, moved = (
        score(from_arrays(y + offset, x + offset, Options(), intercept=True), 5).mse
        for offset in (0, 1e12)
    )
    assert_allclose(moved, plain, rtol=1e-9)


def test_long_ill_conditioned_data_keep_their_small_direction():
    rng = np.random.default_rng(3)
    x = rng.normal(size=(90_000, 1)) + 1e-7 * rng.normal(size=(90_000, 2))
    sample = from_arrays(rng.normal(size=90_000), x, Options(), intercept=True)
    whole = make_folds(sample, 4).whole
    assert whole.nobs == 90_000
    assert_allclose(whole.r.diagonal(), sample.factor().r.diagonal(), rtol=1e-8)


def test_folds_are_balanced_and_do_not_depend_on_partitions():
    n = 20_003
    rows = from_arrays(np.zeros(n), np.arange(n), Options(), intercept=True).rows()
    whole = _shuffled(7, n, 5, rows)
    cuts = [0, 0, 11, 8197, 9000, n, n]
    parts = [
        _shuffled(7, n, 5, replace(rows, numbers=rows.numbers[a:b], start=a))
        for a, b in pairwise(cuts)
    ]
    assert_array_equal(np.concatenate(parts), whole)
    assert np.ptp(np.bincount(whole)) == 1
    assert (whole != _shuffled(7, n, 6, rows)).mean() > 0.8


def test_rules_and_the_edge():
    scores = Scores(np.array([9, 3.4, 3.2, 3, np.nan]), np.full(5, 0.5))
    assert (scores.choose("min"), scores.choose("1se")) == (3, 1)
    assert scores.warn_at_edge("k", range(5), "Less.", "More.") == []
    falling = Scores(np.array([2.0, 1.0]), np.ones(2))
    assert falling.warn_at_edge("k", [1, 2], "Less.", None) == []
    with pytest.warns(ConvergenceWarning, match="k = 2, the edge.*More"):
        falling.warn_at_edge("k", [1, 2], None, "More.")


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        (1, "at least 2"),
        (2.5, "whole number"),
        (True, "whole number"),
        (9, "more folds"),
        ("one", "same fold"),
        ("gap", "missing"),
        ("absent", "absent"),
        ([1, 2], "cv"),
        (GroupKFold(2), "labels themselves"),
        ([([0, 1], [8])], "positions among the 8"),
        ([([0, 1], [1])], "also trains"),
    ],
)
def test_bad_cv(cv, message):
    data = pd.DataFrame({"y": range(8), "x": range(8), "one": 1, "gap": [1, 2, 1, None] * 2})
    with pytest.raises(LinstatError, match=message):
        make_folds(from_formula("y ~ x", data, Options()), cv)
