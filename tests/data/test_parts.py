"""Offsets, responses, absorbed effects, instruments and random terms, against pandas and patsy."""

import io
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import patsy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from linstat import DataError, FormulaError, LinstatError, load, ridge
from linstat.data.new_data import NewRowRequest, map_new, read_new
from linstat.data.prepare import Options, from_arrays, from_formula

EVERYTHING = ("offset", "absorbed", "instruments", "random", "responses", "binary")
N = 90


def table():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(N, 5)), columns=[*"yvxdz"])
    data = data.assign(t=rng.uniform(1, 2, N), a=rng.integers(9, size=N) * 10**12)
    data = data.assign(b=rng.choice([*"pqr"], N), g=rng.choice([*"klm"], N))
    data["ill"] = rng.choice(["no", "yes"], N)
    for row, name in enumerate(["z", "t", "b", "v"]):
        data.loc[row * 20, name] = np.nan
    return data


DATA = table()
LONGEST = "y + v ~ x + offset(log(t)) + (center(x) | g / b) + [d ~ z + g] | a + b^g"


def read(formula, data=DATA, **options):
    return from_formula(formula, data, Options(**{"takes": EVERYTHING} | options))


def split(data=DATA):
    parts = [data[:25], data[:0], data[25:26], data[26:]]
    return dd.from_map(lambda number: parts[number], range(4), meta=data[:0])


def flat(block):
    """Return all that a block has, as one matrix."""
    parts = [part for role in sorted(block.parts) for part in block.parts[role]]
    arrays = [block.x, block.y, block.offset, *(array for part in parts for array in part)]
    return np.column_stack([a for a in arrays if a is not None and len(a) == len(block)])


def everything(sample):
    return np.vstack(sample.reduce_blocks(lambda b: [flat(b)] if len(b) else [], list.__add__))


def test_every_part_is_read_under_one_mask():
    sample, used = read(LONGEST), DATA.dropna()
    design, block = sample.design, sample.rows().block()
    assert (design.predictors, design.endogenous) == (["x", "d"], (1,))
    assert_array_equal(block.y, used[["y", "v"]])
    assert_allclose(block.offset, np.log(used.t))
    assert_array_equal(block.parts["instruments"][0].x, patsy.dmatrix("z + g", used)[:, 1:])
    for role, names, keys in [
        ("absorbed", ["a", "b^g"], ["a", ["b", "g"]]),
        ("random", ["center(x) | g", "center(x) | g:b"], ["g", ["g", "b"]]),
    ]:
        assert [part.name for part in design.parts_of(role)] == names
        for part, values, key in zip(design.parts_of(role), block.parts[role], keys, strict=True):
            assert_array_equal(values.groups, used.groupby(key).ngroup())
            assert part.levels.tolist() == used.groupby(key).size().index.tolist()
    assert_allclose(block.parts["random"][1].x, np.c_[np.ones(86), used.x - DATA.x.mean()])
    joint = np.c_[np.ones(86), used[["x", "d", "y", "v"]]]
    r = sample.factor().about(np.zeros(4))
    assert_allclose(r.T @ r, joint.T @ joint)


@pytest.mark.parametrize("formula", [LONGEST, "ill ~ x + (0 + g || b)", "cbind(y, v - x) ~ 1 | a"])
def test_dask_gives_the_same_rows_and_codes(formula):
    lazy, eager = read(formula, split(), exposure="t"), read(formula, exposure="t")
    assert_allclose(everything(lazy), everything(eager))
    assert_allclose(lazy.factor().centred, eager.factor().centred, atol=1e-12)
    assert lazy.nobs == eager.nobs


@pytest.mark.parametrize(
    "formula", ["y ~ x | a | d ~ z", "y ~ [d ~ z] + x | a", "y ~ x + [d ~ z] - 1 | a"]
)
def test_spellings_of_instruments(formula):
    assert_array_equal(everything(read(formula)), everything(read("y ~ x + [d ~ z] | a")))


@pytest.mark.parametrize(
    ("exogenous", "instruments"), [("0 + x", "g"), ("g", "g:b"), ("g + z", "z:g"), ("0 + b", "g")]
)
def test_instruments_add_what_the_exogenous_terms_lack(exogenous, instruments):
    used = DATA.dropna()
    sample = read(f"y ~ {exogenous} | d ~ {instruments}", used)
    block = sample.rows().block()
    ours = np.c_[sample.design.with_intercept(block.x)[:, :-1], block.parts["instruments"][0].x]
    theirs = patsy.dmatrix(f"{exogenous} + {instruments}", used)
    assert np.linalg.matrix_rank(np.c_[ours, theirs]) == np.linalg.matrix_rank(ours)
    assert ours.shape == theirs.shape


def test_random_terms():
    parts = read("y ~ (1 | g) + x + (0 + x | g) + (x + b || a:g) - 1").design.parts
    assert [(part.design.names, part.correlated) for part in parts] == [
        (["Intercept"], True),
        (["x"], True),
        (["Intercept", "b[T.q]", "b[T.r]", "x"], False),
    ]


def test_offsets_are_summed_and_follow_new_rows():
    sample = read("y ~ x + offset(d) + offset(2 * x)", offset=DATA.z[::-1], exposure="t")
    expected = DATA.d + 2 * DATA.x + DATA.z + np.log(DATA.t)
    assert_allclose(sample.rows().offset, expected.dropna())
    with pytest.raises(DataError, match="pass offset="):
        read_new(sample.design, DATA)
    for data in DATA, split():
        found = map_new(
            sample.design, data, lambda block: block.offset, requested=NewRowRequest(offset="z")
        )
        assert_allclose(np.asarray(found), expected)
    new = read_new(
        sample.design, DATA[["x", "d"]], requested=NewRowRequest(offset=DATA.z, exposure=1)
    )
    assert_allclose(new.gather(lambda block: block.offset), DATA.d + 2 * DATA.x + DATA.z)


def test_new_rows_need_only_the_parts_that_are_wanted():
    design = read(LONGEST).design
    new = pd.DataFrame({"x": 1.0, "d": 2.0, "t": 1.0, "a": [1e12, 5], "b": "r", "g": "k"})
    with pytest.raises(DataError, match="'a' has the level 5"):
        read_new(design, new)
    rows = read_new(
        design, new, requested=NewRowRequest(("absorbed", "random"), new_groups=True)
    ).rows
    assert_array_equal(rows.groups("absorbed"), [[1, -1], [6, 6]])
    assert_allclose(rows.block().parts["random"][0].x[:, 1], 1 - DATA.x.mean())
    assert not read_new(design, new[["x", "d"]], requested=NewRowRequest(())).rows.parts


def test_two_level_responses():
    turned = pd.Categorical(DATA.ill, ["yes", "unused", "no"])
    for data, levels in (DATA, ["no", "yes"]), (DATA.assign(ill=turned), ["yes", "no"]):
        options = Options(takes=["binary"])
        arrays = from_arrays(data.ill, data[["x"]], options, intercept=True)
        for sample in read("ill ~ x", data), arrays:
            assert sample.design.response_levels == levels
            assert_array_equal(sample.rows().y, DATA.ill == levels[1])


def test_several_responses_as_arrays():
    y = DATA[["y", "d"]]
    for endog, exog in (
        (y, DATA[["x"]]),
        (y.to_numpy(), DATA.x),
        (split()[["y", "d"]], split()[["x"]]),
    ):
        sample = from_arrays(endog, exog, Options(takes=["counts"]), intercept=True)
        assert_array_equal(everything(sample), DATA[["x", "y", "d"]])


@pytest.mark.parametrize(
    "ids",
    [
        np.arange(20_000) // 2 * 0.5,
        pd.array(np.arange(20_000) // 2 + 2**62, "Int64"),
        pd.date_range("2000", periods=10_000, tz="UTC").repeat(2),
        pd.Categorical(np.char.zfill((np.arange(20_000) // 2).astype(str), 5)),
    ],
    ids=["floats", "large", "dates", "digits"],
)
def test_any_column_can_be_absorbed_with_any_number_of_levels(ids):
    data = pd.DataFrame({"y": np.arange(20_000.0) % 7, "id": ids})[::-1]
    sample = read("y ~ 1 | id", data)
    assert_array_equal(sample.rows().groups("absorbed")[0], np.arange(20_000)[::-1] // 2)
    assert read_new(sample.design, data[-3:]).rows.groups("absorbed")[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize("make", [lambda: DATA, split])
def test_narrowing_is_reading_fewer_rows(make):
    formula = "y ~ x + offset(d) + [v ~ z] | a + b^g"
    once = read(formula, make(), weights="t").narrow(lambda r: r.groups("absorbed")[0] != 2, "so")
    twice = once.narrow(lambda rows: rows.y > 0, "as negative")
    left = DATA[(DATA.a != 2 * 10**12) & (DATA.y > 0)].dropna()
    assert_array_equal(everything(twice), everything(direct := read(formula, left, weights="t")))
    assert_allclose(twice.factor().centred, direct.factor().centred)
    assert twice.design.parts_of("absorbed")[0].levels.tolist() == sorted(set(left.a))
    assert twice.notes[-1] == f"{once.nobs - len(left)} rows were dropped as negative."
    labels = twice.attach(cluster="b").reduce(lambda r: list(r.extras["cluster"]), list.__add__)
    assert labels == left.b.tolist()
    assert_array_equal(np.asarray(twice.per_row(lambda block: block.y)), left.y)
    assert twice.narrow(lambda rows: rows.y > 0, "again") is twice


def test_parts_are_saved():
    fit, file = ridge("y ~ x", DATA).fit(alpha=1.0), io.BytesIO()
    fit.model._sample = sample = read(LONGEST)
    fit.save(file)
    file.seek(0)
    for back in load(file).model._sample, pickle.loads(pickle.dumps(sample)):
        assert_array_equal(everything(back), everything(sample))
        assert_array_equal(*(flat(read_new(s.design, DATA).rows.block()) for s in (back, sample)))


def test_the_dot_leaves_out_what_has_another_role():
    sample = read("y ~ . + offset(log(t)) + (x | g) + [d ~ z] | a", reserved=["b", None, DATA.v])
    assert sample.design.predictors == ["ill[T.yes]", "v", "x", "d"]


@pytest.mark.parametrize(
    ("formula", "model"),
    [
        ("y ~ x + offset(t)", "glm and poisson"),
        ("y ~ x | a", "ols, wls, iv, and glm"),
        ("y ~ x | d ~ z", "iv fits"),
        ("y ~ x + [d ~ z]", "iv fits"),
        ("y ~ (x | g)", "Use lmer"),
        ("cbind(y, v) ~ x", "binomial glm"),
    ],
)
def test_a_part_that_is_not_taken_names_the_model_that_takes_it(formula, model):
    with pytest.raises(FormulaError, match=model):
        read(formula, takes=())


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ x + d + [d ~ z]", "'d' is both exogenous and endogenous"),
        ("y ~ x + [d ~ x]", "'x' is both a predictor and"),
        ("y ~ x + [d ~ d]", "its own instrument"),
        ("y ~ x + [d ~ y]", "on both sides"),
        ("y ~ x + [d ~ 1]", "terms on both sides"),
        ("y ~ x * [d ~ z]", "added to the predictors"),
        ("y ~ x:(1 | g)", "added to the predictors"),
        ("y ~ x:offset(t)", "term of its own"),
        ("y ~ x - offset(t)", "term of its own"),
        ("y ~ offset(poly(x, 2))", "one column"),
        ("y ~ x + offset(g)", "must be numeric"),
        ("y ~ x | a | b", "too many"),
        ("y ~ x || a", "too many"),
        ("y ~ x | a[[d]]", "For slopes alone"),
        ("y ~ x | .", "dot"),
        ("y ~ (1 | g) + (1 | g)", "twice"),
        ("y ~ x + (0 | g)", "lacks effects"),
        ("y - v ~ x", "one variable"),
        ("y * v ~ x", "one variable"),
        ("cbind(y, y) ~ x", "twice"),
        ("y + y ~ x", "twice"),
        ("g ~ x", "3 levels"),
        ("ill + y ~ x", "must be numeric"),
    ],
)
def test_mistakes(formula, cause):
    with pytest.raises(LinstatError, match=cause):
        read(formula)


def test_exposure_must_be_positive():
    with pytest.raises(DataError, match="positive, but 'x'"):
        read("y ~ d", exposure="x")


def test_the_callers_own_offset_function_is_a_predictor():
    fit = ridge("y ~ offset(x)", DATA, eval_env={"offset": abs})
    assert_array_equal(fit.exog[:, 1], DATA.x.abs())
