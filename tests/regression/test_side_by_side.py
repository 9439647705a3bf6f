import csv
import io
import shutil
import subprocess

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
    assert table.drop("N").to_csv(header=False) == expected.to_csv(header=False)
    assert table.columns.tolist() == options.get("model_names", ["(1)", "(2)", "(3)"])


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
        "A: standard errors clustered by firm, 11 clusters.",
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
    assert list(csv.reader(io.StringIO(summary.as_csv())))[1] == ["", "'=1+1"]
    assert "<b>x</b>" in summary.as_text()


@pytest.mark.parametrize(
    "options",
    [
        {"float_format": "{:.2f}"},
        {"model_names": ["one"]},
        {"regressor_order": "value"},
        {"info_dict": {"N": 3}},
        {"labels": ["a"]},
        {"groups": ["a"]},
        {"drop": "value"},
        {"label": "a}b"},
    ],
)
def test_bad_arguments_are_named(fits, options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        summary_col(fits, **options)


def test_only_fits_are_accepted(fits):
    for wrong in ([], [fits[0].model]):
        with pytest.raises(ArgumentError, match="fitted linstat regressions"):
            summary_col(wrong)


def test_labels_reach_levels_interactions_responses_and_rows(firms):
    fit = ols("invest ~ value * C(firm)", firms).fit(cluster="year")
    words = {"invest": "Investment", "value": "Value", "firm": "Firm", "IBM": "I.B.M."}
    words |= {"N": "Rows", "year": "Year", "C(firm)[T.Chrysler]": "Cars"}
    summary = summary_col([fit, fit], labels=words, groups=["A", "A"], drop=["Intercept"])
    column, times = summary.tables[0]["(2)"], "\N{MULTIPLICATION SIGN}"
    assert column[f"Value {times} Firm = I.B.M."] == f"{fit.params['value:C(firm)[T.IBM]']:.4f}"
    assert {"Cars", f"Value {times} Cars", "Rows"} < set(column.index)
    assert "Intercept" not in column
    assert summary.as_csv().splitlines()[:3] == [",A,A", ",Investment,Investment", ",(1),(2)"]
    assert "clustered by Year, 20 clusters" in summary.notes[1]
    assert "colspan=2" in summary.as_html()
    assert "&minus;" in summary.as_html()
    assert summary.as_html().isascii()
    assert summary_col(fit, keep=["value", "Intercept"]).tables[0].index[2] == "Intercept"


@pytest.fixture(scope="module")
def families(firms):
    return [
        ols("invest ~ value", firms).fit(cov_type="HAC", cov_kwds={"maxlags": 3}),
        ols("invest ~ value | firm + year", firms).fit(cluster="firm"),
        linstat.iv("invest ~ [value ~ capital] | firm", firms).fit(),
        linstat.lmer("invest ~ value + (1 | firm)", firms).fit(),
        linstat.logit("I(invest > 50) ~ value", firms).fit(),
    ]


def test_each_family_brings_its_rows(families):
    summary = summary_col(families)
    table, (_, within, iv, mixed, _) = summary.tables[0], families
    assert table.loc["firm FE"].tolist() == ["", "Yes", "Yes", "", ""]
    assert table.loc["Within R-squared", "(2)"] == f"{within.rsquared_within:.4f}"
    assert table.loc["First-stage F, value", "(3)"] == f"{iv.first_stage()['F'].item():.1f}"
    assert table.loc["SD Residual", "(4)"] == f"{mixed.scale**0.5:.4f}"
    assert table.loc["Groups (firm)", "(4)"] == "11"
    assert "(1): HAC standard errors, Bartlett kernel with 3 lags." in summary.notes


def test_an_infinite_coefficient_has_no_error():
    rows = pd.DataFrame({"y": [0, 1, 0, 1, 1, 1, 1], "x": [0, 0, 0, 0, 0, 1, 1]})
    with pytest.warns(linstat.LinstatWarning):
        summary = summary_col(linstat.logit("y ~ x", rows).fit(), stars=True)
    assert summary.tables[0].loc["x", "y"] == "inf"
    assert "nan" not in summary.as_text()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_kind_of_table_compiles(tmp_path, firms, families):
    names = ["[a]_b^2", "5% & $#", "*{x}\\", "β ≥ é~<|>", "--"]
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(30, 5)) * [1, 1e8, 1, 1e-3, 1], columns=names)
    odd = linstat.OLS(pd.Series(rng.normal(size=30), name="y_%"), x).fit()
    words = {"invest": "Investment", "value": "Market value", "firm": "Firm", "year": "Year"}
    tables = [
        summary_col(families[:4], "%.3f", stars=True, labels=words, caption="Returns", label="t:1"),
        summary_col([odd] * 3, stars=True, groups=names[:1] + names[1:2] * 2, caption=names[1]),
        summary_col(families, "%.1f%%", names),
        odd.summary(),
        odd.summary2(),
        *(fit.summary() for fit in families),
        linstat.lasso("invest ~ value + capital", firms).fit(alpha=1).summary(),
        linstat.bayes("invest ~ value + capital", firms).fit().summary(),
        linstat.pca(x).fit().summary(),
    ]
    body = "\n\n".join(table.as_latex() for table in tables)
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{start}\n{body}\n\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace", check=False)
    assert run.returncode == 0, run.stdout[-1500:]


def test_each_quantile_gets_a_column(firms):
    table = summary_col(linstat.quantreg("invest ~ value", firms).fit([0.25, 0.5])).tables[0]
    assert table.loc["Quantile"].tolist() == ["0.25", "0.5"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_a_summary_fits_the_width_of_an_article(tmp_path):
    penguins = linstat.datasets.load("penguins")
    body = linstat.ols("body_mass_g ~ flipper_length_mm + species", penguins).fit().summary()
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{start}\n{body.as_latex()}\n\\end{{document}}")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace", check=True)
    assert "Overfull" not in run.stdout


_RNG = np.random.default_rng(1)
TRIAL = pd.DataFrame(_RNG.normal(size=(90, 4)), columns=list("xzuy")).assign(
    arm=list("abc") * 30, site=np.arange(90) // 15, half=np.arange(90) % 2, w=_RNG.uniform(1, 2, 90)
)
TRIAL["p"] = TRIAL.x + TRIAL.z + TRIAL.u


def frame_of(*formulas, **options):
    return summary_col([ols(formula, TRIAL).fit() for formula in formulas], **options).tables[0]


@pytest.mark.parametrize(
    "pair",
    [
        ("y ~ x * z", "y ~ z * x"),
        ("y ~ arm * C(site) * x", "y ~ x * C(site) * arm"),
        ("y ~ C(arm, Sum) * poly(x, 2)", "y ~ poly(x, 2) * C(arm, Sum)"),
        ("y ~ x | site^arm", "y ~ x | arm^site"),
    ],
)
@pytest.mark.parametrize("labels", [None, {"z:x": "Both", "arm^site": "Cell", "arm": "Arm"}])
def test_one_model_spelt_in_two_ways_has_one_set_of_rows(pair, labels):
    table = frame_of(*pair, labels=labels, fe_absent="No")
    assert table["(1)"].tolist() == table["(2)"].tolist()
    assert len(table) == len(frame_of(pair[0]))


def test_either_spelling_chooses_and_labels_a_row():
    table = frame_of("y ~ x * z", "y ~ z * x", keep=["z:x"], labels={"z:x": "Both"})
    assert table.index[:3].tolist() == ["Both", "", "R-squared"]
    table = frame_of("y ~ x | site^arm", "y ~ x + C(site):arm", fixed_effects=["arm^site"])
    assert table.loc["arm^site FE"].tolist() == ["Yes", "Yes"]


def test_contrasts_with_different_references_have_a_row_each():
    for term, name in [("arm", "arm[T.c]"), ("C(arm, Poly)", "C(arm, Poly).Linear")]:
        fits = [ols(f"y ~ {term}", rows).fit() for rows in (TRIAL, TRIAL[TRIAL.arm != "a"])]
        table = summary_col(fits).tables[0]
        assert (table[table.index.str.startswith(name)] != "").values.tolist() == [[1, 0], [0, 1]]
    table = frame_of("y ~ arm", "y ~ C(arm, Treatment('b'))", labels={"arm": "Arm"})
    assert {"Arm = b", "Arm = c (vs a)", "Arm = c (vs b)"} < set(table.index)


@pytest.mark.parametrize(
    ("make", "row", "expected"),
    [
        (lambda m: linstat.iv("y ~ [p ~ x + z]", TRIAL).fit(m), "Method", ["2SLS", "LIML"]),
        (lambda m: linstat.lmer("y ~ x + (1 | site)", TRIAL).fit(m), "Method", ["REML", "ML"]),
        (lambda m: linstat.gls("y ~ x", TRIAL, correlation="ar1").fit(m), "Method", ["REML", "ML"]),
        (lambda w: linstat.iv("y ~ [p ~ x]", TRIAL, weights=w or None).fit(), "Weights", ["", "w"]),
        (lambda f: linstat.glm("w ~ x", TRIAL, family=f).fit(), "Family", ["gamma", "gaussian"]),
        (lambda g: linstat.glm("w ~ x", TRIAL, link=g).fit(), "Link", ["log", "identity"]),
        (lambda n: linstat.rlm("y ~ x", TRIAL).fit(n), "Norm", ["huber", "mm"]),
        (
            lambda c: linstat.gls("y ~ x", TRIAL, correlation=c, groups="site").fit(),
            "Correlation",
            ["ar1", "exchangeable"],
        ),
        (
            lambda m: linstat.logit("half ~ x", TRIAL).fit(method="irls" if m == "ml" else m),
            "Method",
            ["ML", "Firth"],
        ),
    ],
)
def test_fits_that_were_estimated_differently_are_told_apart(make, row, expected):
    fits = [make(each.lower()) for each in expected]
    assert summary_col(fits).tables[0].loc[row].tolist() == expected
    assert row not in summary_col([fits[0], fits[0]]).tables[0].index


def test_reml_is_named_beside_least_squares():
    fits = [ols("y ~ x", TRIAL).fit(), linstat.lmer("y ~ x + (1 | site)", TRIAL).fit()]
    assert summary_col(fits).tables[0].loc["Method"].tolist() == ["", "REML"]


def test_levels_of_stars():
    fit = ols("y ~ x + z + u", TRIAL).fit()
    low, middle, high = fit.pvalues[1:].sort_values().items()
    levels = [(middle[1] + high[1]) / 2, (low[1] + middle[1]) / 2]
    for stars, marks in [({"b": levels[1], "+": levels[0]}, ["b", "+"]), (levels, ["**", "*"])]:
        cells = summary_col(fit, stars=stars).tables[0]["y"]
        assert [cells[name].lstrip("-.0123456789") for name, _ in (low, middle, high)] == [
            *marks,
            "",
        ]
    assert "* p<.05, ** p<.001" in summary_col(fit, stars={"*": 0.05, "**": 0.001}).notes
    for stars in (0.05, "yes", {"*": 5}, {0.05: "*"}, [0.05, 0.05]):
        with pytest.raises(ArgumentError, match="stars"):
            summary_col(fit, stars=stars)


def test_a_level_with_a_newline_gets_its_label():
    fit = ols("y ~ arm", TRIAL.replace({"arm": {"c": "c\nd"}})).fit()
    assert r"Arm = c\nd" in summary_col(fit, labels={"arm": "Arm"}).tables[0].index
