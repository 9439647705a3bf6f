import numpy as np
import pandas as pd
import patsy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from linstat import ArgumentError
from linstat.inference.hypotheses.constraints import read_constraints

NAMES = pd.Index(["x", "x2", "I(x ** 2)", "C(g, Sum)[S.a, b]:x", "2019"])


@pytest.mark.parametrize(
    "given",
    [
        "x",
        "x = x2 = 3",
        "(x = x2), (I(x ** 2) = 2), (x2 / 1829 = 1)",
        "((x = 1), (x + x2) * 2 = (3)), (x2)",
        "2 * (x - x2 / 4) + 1 = -I(x ** 2) * 1e-2, C(g, Sum)[S.a, b]:x = .5",
        ["x = 1", "x2 - -x"],
        {"x2": 2, 0: 1},
        [1, 0, 0, -1, 0],
        (np.eye(5)[:2], [1, 2]),
    ],
)
def test_equals_patsy(given):
    expected = patsy.DesignInfo(list(NAMES)).linear_constraint(given)
    for form in (given, expected):
        contrasts, nulls = read_constraints(form, NAMES)
        np.testing.assert_allclose(contrasts, expected.coefs)
        np.testing.assert_allclose(nulls, expected.constants.ravel())


def test_spacing_backticks_and_labels():
    contrasts, nulls = read_constraints("I(x**2) == 2019 + `2019`", NAMES)
    assert (contrasts.tolist(), nulls.tolist()) == ([[0, 0, 1, 0, -1]], [2019])
    backwards = pd.Series(range(5), NAMES)[::-1]
    assert read_constraints(backwards, NAMES)[0].tolist() == [[0, 1, 2, 3, 4]]


@given(st.text("ab-+*(),= []µ", min_size=1, max_size=8))
def test_a_name_may_hold_any_symbols(level):
    names = pd.Index(["g", f"g[T.{level}]"])
    contrasts, nulls = read_constraints(f"2*{names[1]} - g = 1", names)
    assert (contrasts.tolist(), nulls.tolist()) == ([[-1, 2]], [1])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("x3 = 0", "named 'x3'"),
        ("x * x2", "not linear"),
        ("1 / x", "not linear"),
        ("x / 0", "zero"),
        ("x > 0", "expected"),
        ("x 2", "expected"),
        ("(x", "not closed"),
        ("x =", "ends"),
        ("", "ends"),
        ("x = x", "involve a coefficient"),
        ([1, 0], "5 entries"),
        ([np.nan] * 5, "finite"),
        ((np.eye(5), [1, 2]), "5 numbers"),
    ],
)
def test_errors(given, message):
    with pytest.raises(ArgumentError, match=message):
        read_constraints(given, NAMES)
