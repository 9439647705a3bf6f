"""Files as spreadsheets save them, read with plain read_csv: the clean answer or the cause."""

import io

import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linstat import DataWarning, LinstatError, datasets, ols

FORMULA = "body_mass_g ~ bill_length_mm + species"
DATA = datasets.load("penguins")
CLEAN = DATA.to_csv(index=False)
BLANK = "," * (DATA.shape[1] - 1) + "\n"


def fit(text, **options):
    return ols(FORMULA, pd.read_csv(io.StringIO(text), **options)).fit()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN + 3 * BLANK,
        CLEAN.replace("\n", "\n" + BLANK, 5),
        CLEAN.replace("\n", "\r\n\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", ",,\n"),
        DATA.to_csv(),
    ],
    ids=["empty rows after", "empty rows within", "blank lines", "BOM", "empty columns", "index"],
)
def test_harmless_untidiness(text):
    assert_allclose(fit(text).params, ols(FORMULA, DATA).fit().params, rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        (DATA.to_csv(index=False, sep=";"), {}, "wrong separator.*sep=';'"),
        (DATA.to_csv(index=False, sep=";", decimal=","), {}, "wrong separator.*sep=';'"),
        (DATA.to_csv(index=False, sep="\t"), {}, "wrong separator"),
        (DATA.to_csv(index=False, sep=";", decimal=","), {"sep": ";"}, "decimal=','"),
        (DATA.to_csv(index=False, decimal=","), {}, "decimal=','"),
        ("Penguins of Palmer" + BLANK + BLANK + CLEAN, {}, "wrong header row"),
        (BLANK + CLEAN, {}, "wrong header row"),
        (DATA.add_suffix(" ").to_csv(index=False), {}, "stray spaces"),
        (DATA.rename(columns=str.upper).to_csv(index=False), {}, "Did you mean 'BODY_MASS_G'"),
        (DATA.to_csv(index=False, na_rep="-"), {}, r"na_values=\['-'\]"),
        (DATA.to_csv(index=False, float_format="{:,.1f}".format), {}, "with thousands=','"),
        (CLEAN + CLEAN, {}, "numbers stored as text"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_the_cause_is_named(text, options, cause):
    with pytest.raises(LinstatError, match=cause):
        fit(text, **options)


def test_rows_that_end_in_a_separator_move_every_column():
    header, _, rows = CLEAN.partition("\n")
    text = header + "\n" + rows.replace("\n", ",\n")
    with pytest.warns(DataWarning, match="index_col=False"):
        ols("flipper_length_mm ~ bill_length_mm", pd.read_csv(io.StringIO(text)))
    assert_allclose(fit(text, index_col=False).params, fit(CLEAN).params)
