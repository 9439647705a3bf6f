"""What holds in every cell of the table of families and follow-ups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from linstat import glm, logit
from tests.contract.case import DATA, TERMS, cases, first, fit_of

pytestmark = pytest.mark.filterwarnings("ignore::linstat.exceptions.LinstatWarning")
TESTED = [name for name in cases() if not fit_of(name).capabilities()["t_test"]]


def kinds(case):
    return (None, "default", *case.robust) if case.robust else (None,)


@pytest.mark.parametrize(
    ("family", "kind"),
    [(name, kind) for name in TESTED for kind in kinds(cases()[name])],
)
def test_tests_of_one_slope_agree(family, kind):
    case = cases()[family]
    options = {} if kind in (None, "default") else {"cov_type": kind}
    options |= {"cluster": DATA.firm // 2} if kind and kind[:2] != "HC" else {}
    fit = first(case.fit(**options))
    pvalue = fit.coef_table()["pvalue"][case.slope]
    assert fit.t_test(case.slope).pvalue == pytest.approx(pvalue)
    assert fit.wald_test(case.slope).pvalue == pytest.approx(pvalue)
    assert fit.delta_method(case.slope)["pvalue"].item() == pytest.approx(pvalue)
    if fit.capabilities()["anova"]:
        return
    line = fit.anova(3).loc["z"]
    if line["df"] == 1 and "deviance" not in line:
        assert line.filter(regex="pvalue|PR").item() == pytest.approx(pvalue)
    if case.link is None:
        assert fit.marginal_effects("z")["pvalue"].item() == pytest.approx(pvalue)


def answers(fit):
    fit, found = first(fit), {}
    reasons = fit.capabilities()
    for name, call in {
        "marginal_effects": lambda: fit.marginal_effects("g"),
        "adjusted_differences": lambda: fit.adjusted_differences("g"),
        "anova": lambda: fit.anova(2),
        "leverage": lambda: fit.leverage.sort_index(),
        "aic": lambda: fit.aic,
    }.items():
        if not reasons[name]:
            found[name] = call()
    return found


@pytest.mark.parametrize("family", list(cases()))
@pytest.mark.parametrize("change", ["order", "units"])
def test_order_and_units_change_nothing(family, change):
    case, data = cases()[family], DATA.sample(frac=1, random_state=0)
    if change == "units":
        # gls chooses its degrees of freedom by those of every coefficient, the intercept's too.
        origin = 0 if family == "gls" else 2**26
        data = DATA.assign(z=DATA.z * (2**20 if case.invariant_to_units else 1) + origin)
    found = answers(case.fit(data=data))
    for name, expected in answers(fit_of(family)).items():
        assert_allclose(found[name], expected, 2e-5, 1e-7, err_msg=name)


def counted_and_repeated(kind, **options):
    rows = DATA.loc[DATA.index.repeat(DATA.n)]
    if kind == "trials":
        rows = rows.assign(hits=rows.groupby(level=0).cumcount() < rows.hits)
        models = logit(f"cbind(hits, n - hits) ~ {TERMS}", DATA), logit(f"hits ~ {TERMS}", rows)
    else:
        formula = f"{ {'binomial': 'flag', 'poisson': 'count', 'gamma': 'size'}[kind] } ~ {TERMS}"
        link = {"link": "log"} if kind == "gamma" else {}
        models = (
            glm(formula, DATA, family=kind, freq_weights="n", **link),
            glm(formula, rows, family=kind, **link),
        )
    return [model.fit(**options) for model in models]


@pytest.mark.parametrize("kind", ["trials", "binomial", "poisson", "gamma"])
@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.coef_table(),
        lambda fit: fit.anova(2),
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.marginal_effects("g", comparison="ratio", pairs="all"),
        lambda fit: fit.marginal_effects("x", elasticity="eyex", by="g"),
        lambda fit: fit.average_predictions(by="g"),
        lambda fit: fit.adjusted_means("g", scale="response"),
        lambda fit: fit.adjusted_means("z", at={"z": 0}, weights="observed"),
        lambda fit: fit.get_margeff(at="median").summary_frame(),
        lambda fit: fit.get_margeff(at="mean", dummy=True).summary_frame(),
        lambda fit: fit.predict({"x": 0, "z": 0, "g": "new"}, unseen="average"),
    ],
)
def test_frequencies_and_trials_are_repeated_rows(kind, call):
    counted, repeated = counted_and_repeated(kind)
    assert_allclose(call(counted), call(repeated), rtol=1e-6)


@pytest.mark.parametrize("options", [{"cov_type": "HC3"}, {"cov_type": "CR2", "cluster": "firm"}])
def test_frequencies_are_repeated_rows_in_a_sandwich(options):
    counted, repeated = counted_and_repeated("poisson", **options)
    pd.testing.assert_frame_equal(counted.coef_table(), repeated.coef_table(), rtol=1e-6)


def test_the_bootstrap_draws_the_observations_behind_frequencies():
    counted, repeated = (fit.bootstrap(150).bse for fit in counted_and_repeated("binomial"))
    assert np.abs(np.log(counted / repeated)).max() < 0.25
