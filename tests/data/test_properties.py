import warnings

import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from linstat import LinstatError, ols

pytestmark = pytest.mark.filterwarnings("ignore::linstat.LinstatWarning")


def frame(seed, n=90):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.integers(1, 100, n).astype(float),
            "z": rng.integers(-50, 50, n).astype(float),
            "g": rng.permutation(np.resize(list("cab"), n)).astype(object),
            "h": pd.Categorical(rng.permutation(np.resize(["v", "u"], n)), ["v", "u"]),
            "k": rng.permutation(np.resize([10, 2, 7, 3], n)),
            "b": rng.permutation(np.resize([True, False], n)),
        }
    )


ATOMS = st.sampled_from(
    """x z g h b k C(k) C(g,Sum) C(k,Poly) C(g,Helmert) C(k,Diff) C(g,Treatment('b'))
    C(g,Sum(omit='a')) C(k,levels=[7,3,2,10]) C(g,[[1,2],[0,1],[5,3]]) np.log(x) I(x*z) I(z>0)
    center(x) standardize(z) bs(x,df=4) bs(z,knots=[0],degree=1) cr(x,df=3) cc(z,df=3)
    cr(z,df=3,constraints='center') te(cr(x,df=3),cr(z,df=3)) Q('x') center(np.log(x))""".split()
)


@st.composite
def formulas(draw):
    def joined(atoms):
        if len(atoms) == 1:
            return atoms[0]
        cut = draw(st.integers(1, len(atoms) - 1))
        operator = draw(st.sampled_from("++++:*/"))
        power = "**2" if operator == "+" and draw(st.integers(0, 5)) == 0 else ""
        return f"({joined(atoms[:cut])} {operator} {joined(atoms[cut:])}){power}"

    atoms = draw(
        st.lists(ATOMS, min_size=1, max_size=4, unique_by=lambda a: "x" if a == "Q('x')" else a)
    )
    ending = draw(st.sampled_from(["", "", " - 1", " + 0", f" - {atoms[0]}"]))
    return joined(atoms) + ending


@settings(max_examples=200)
@given(formulas())
def test_the_design_is_patsys(formula):
    data, new = frame(0), frame(0).iloc[::-7]
    expected = patsy.dmatrix(formula, data)
    model = ols(f"y ~ {formula}", data)
    assert model.exog_names == expected.design_info.column_names
    assert_allclose(model.exog, expected, rtol=1e-11, atol=1e-11)
    fit = model.fit()
    assert_allclose(fit.predict(new), fit.fittedvalues[new.index], atol=1e-7)


@settings(max_examples=100)
@given(
    st.lists(st.lists(st.sampled_from("abcde"), min_size=1, unique=True), min_size=1, max_size=4),
    st.sampled_from("01"),
)
def test_high_order_interactions_are_coded_as_by_patsy(terms, intercept):
    data = {name: np.arange(32) >> bit & 1 == 1 for bit, name in enumerate("abcde")}
    formula = " + ".join([intercept, *map(":".join, terms)])
    expected = patsy.dmatrix(formula, data).design_info.column_names
    assert ols(f"y ~ {formula}", data | {"y": np.arange(32.0)}).exog_names == expected


def test_an_interaction_of_a_dozen_factors():
    data = pd.DataFrame(np.eye(13)).add_prefix("v")
    term = ":".join(f"C({name})" for name in data.columns[1:])
    assert len(ols(f"v0 ~ {term}", data).exog_names) == 2**12


def answers(fit):
    table = fit.get_influence().summary_frame().sort_index()
    slopes = fit.tvalues[["x", "z", "g[T.b]"]].abs()
    return np.r_[slopes, fit.rsquared, fit.fvalue, table["cooks_d"], table["hat_diag"]]


@given(
    seed=st.integers(0, 1000),
    units=st.tuples(*[st.integers(-60, 60)] * 3),
    offsets=st.tuples(*[st.integers(-(10**12), 10**12)] * 2),
    cov_type=st.sampled_from(["nonrobust", "HC3", "cluster", "CR2"]),
)
def test_order_units_and_offsets_change_nothing(seed, units, offsets, cov_type):
    data = frame(seed).assign(firm=np.arange(90) % 15)
    options = {"groups": "firm"} if cov_type in ("cluster", "CR2") else None
    expected = answers(ols("y ~ x + z + g", data).fit(cov_type=cov_type, cov_kwds=options))
    moved = data.assign(
        y=data.y * 2.0 ** units[0],
        x=(data.x + offsets[0]) * 2.0 ** units[1],
        z=(data.z + offsets[1]) * 2.0 ** units[2],
    )
    moved = moved.sample(frac=1, random_state=seed).iloc[:, ::-1]
    found = answers(ols("y ~ g + z + x", moved).fit(cov_type=cov_type, cov_kwds=options))
    assert_allclose(found, expected, rtol=1e-9)


@given(st.sampled_from(["int8", "Int16", "float32", "Float64", "object"]), formulas())
def test_dtypes_change_nothing(dtype, formula):
    data = frame(1)
    narrow = data.astype({"x": int, "z": int}).astype({"x": dtype, "z": dtype, "b": "boolean"})
    assert_allclose(ols(f"y ~ {formula}", narrow).exog, ols(f"y ~ {formula}", data).exog)


WORDS = "** C( I( Q( log( poly( bs( ns( df= np. 9e999 99 lambda None center( .shift( Sum"
PIECES = st.sampled_from([*"xzgyb.+-*:/()[]~,`'\"^|01 2=\n\\#µ\x00{%", *WORDS.split()])


@settings(max_examples=1500)
@given(
    st.sampled_from(["", "y ~ ", "y ~ x + ", "y ~ I(x "]),
    st.lists(PIECES, max_size=9) | st.text(max_size=9),
)
def test_any_text_gives_a_fit_or_a_linstat_error(start, pieces):
    text = start + "".join(pieces)
    text += ")" * (text.count("(") - text.count(")"))
    try:
        with warnings.catch_warnings(action="ignore"):
            fit = ols(text, DATA).fit()
    except LinstatError as error:
        assert str(error)  # noqa: PT017
    else:
        assert fit.nobs == len(fit.resid)


DATA = frame(2, 24)
