import csv
import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.iolib.summary2 import summary_col as their_summary_col

import linstat
from linstat import ArgumentError, DataWarning, RankWarning, datasets, ols, summary_col

FORMULAS = ["invest ~ value", "invest ~ value + capital + C(firm)", "value ~ capital + year"]


@pytest.fixture(scope="module")
def firms():
    return datasets.load("grunfeld").astype({"firm": object})


@pytest.fixture(scope="module")
def fits(firms):
    return [ols(formula, firms).fit() for formula in FORMULAS]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stars": True, "float_format": "%.2f", "model_names": ["a", "b", "c"]},
        {"regressor_order": ["capital", "value"], "drop_omitted": True},
        {"include_r2": False, "info_dict": {"AIC": lambda fit: f"{fit.aic:.1f}"}},
        {"info_dict": {"OLS": {"Df": lambda fit: int(fit.df_model)}, "Other": len}},
    ],
)
def test_cells_equal_statsmodels_with_n_added(firms, fits, options):
    theirs = their_summary_col([smf.ols(each, firms).fit() for each in FORMULAS], **options)
    table, expected = summary_col(fits, **options).tables[0], theirs.tables[0]
    assert table.loc["N"].tolist() == ["220"] * 3
    assert table.drop("N").to_csv() == expected.to_csv()


def test_a_users_own_count_replaces_n(fits):
    table = summary_col(fits, info_dict={"Rows": lambda fit: fit.nobs}).tables[0]
    assert table.index[-3:].tolist() == ["R-squared", "R-squared Adj.", "Rows"]


def test_fixed_effects_hide_levels_but_not_slopes(firms):
    fits = {name: ols(f"invest ~ {name}", firms).fit() for name in ("value", "value * firm")}
    table = summary_col(fits, fixed_effects=["firm"], fe_absent="No").tables[0]
    assert table.loc["firm FE"].to_dict() == {"value": "No", "value * firm": "Yes"}
    assert "firm[T.IBM]" not in table.index
    assert "value:firm[T.IBM]" in table.index


def test_order_takes_terms_and_warns_of_strangers(fits):
    with pytest.warns(DataWarning, match="'captial'"):
        table = summary_col(fits, regressor_order=["firm", "captial"]).tables[0]
    assert table.index[0] == "C(firm)[T.Atlantic Refining]"


def test_tiny_and_aliased_coefficients_are_not_shown_as_zero(firms):
    with pytest.warns(RankWarning):
        fit = ols("invest ~ big + value", firms.assign(big=firms["value"] * 1e9)).fit()
    column = summary_col(fit).tables[0]["invest"]
    assert float(column["big"]) == pytest.approx(fit.params["big"], rel=1e-3, abs=0)
    assert column["value"] == "aliased"


def test_families_mix_and_the_notes_tell_them_apart(firms):
    formula = "invest ~ value + capital"
    lasso = linstat.lasso(formula, firms).fit(alpha=1)
    fits = {
        "A": ols("invest ~ 0 + value", firms).fit(cov_type="cluster", cov_kwds={"groups": "firm"}),
        "B": linstat.ridge(formula, firms).fit(alpha=1),
        "C": lasso,
        "D": lasso.debiased(),
        "E": linstat.bayes(formula, firms).fit(),
        "F": linstat.pls(formula, firms).fit(n_components=1),
        "G": linstat.mle(formula, firms).fit(),
    }
    summary = summary_col(fits, stars=True)
    row = summary.tables[0].loc["value"]
    assert row.str.rstrip("*").tolist() == [f"{each.params['value']:.4f}" for each in fits.values()]
    assert row.index[row.str.endswith("*")].tolist() == ["A", "D", "G"]
    assert summary.notes[2:4] == [
        "A: cluster standard errors, 11 clusters.",
        "A: no constant, so R-squared is uncentred.",
    ]
    assert [note[0] for note in summary.notes[4:]] == list("BCDEF")


def test_names_stay_text_in_every_format():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(9, 3)), columns=["<b>x</b>", "a|b", "5%&"])
    summary = summary_col(linstat.OLS(rng.normal(size=9), x).fit(), model_names=["=1+1"])
    assert "&lt;b&gt;x" in summary.as_html()
    assert r"5\%\&" in summary.as_latex()
    assert r"a\|b" in summary.as_markdown()
    assert next(csv.reader(io.StringIO(summary.as_csv()))) == ["", "'=1+1"]
    assert "<b>x</b>" in summary.as_text()


@pytest.mark.parametrize(
    "options",
    [
        {"float_format": "{:.2f}"},
        {"model_names": ["one"]},
        {"regressor_order": "value"},
        {"info_dict": {"N": 3}},
    ],
)
def test_bad_arguments_are_named(fits, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        summary_col(fits, **options)


def test_only_fits_are_accepted(fits):
    for wrong in ([], [fits[0].model]):
        with pytest.raises(ArgumentError, match="fitted linstat regressions"):
            summary_col(wrong)
