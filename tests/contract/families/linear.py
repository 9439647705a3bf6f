from linstat import gls, iv, lmer, mle, ols, quantreg, rlm, wls
from tests.contract.case import Case

CLUSTERED = ("cluster", "CR2", "CR3")


def instrumented(formula, data, **options):
    response, terms = formula.split("~")
    return iv(f"{response} ~ {terms.replace('x + ', '')} + [x ~ u + v]", data, **options)


EXACT = {"linear": True, "one_step": 1e-8}
CASES = {
    "ols": Case(ols, **EXACT),
    "wls": Case(wls, model={"weights": "w"}, **EXACT),
    "gls": Case(
        gls,
        model={"correlation": "exchangeable", "groups": "firm", "weights": "w"},
        options={"method": "ml"},
        robust=CLUSTERED,
        on_dask=False,
    ),
    "mle": Case(mle, model={"weights": "w"}, **EXACT),
    "ols, absorbed": Case(ols, "y ~ {} | firm", {"weights": "w"}, **EXACT),
    "ols, several": Case(ols, "y + y2 ~ {}", **EXACT),
    "iv": Case(instrumented),
    "lmer": Case(lmer, "y ~ {} + (1 | firm)", {"weights": "w"}, {"method": "ml"}, robust=CLUSTERED),
    "rlm": Case(rlm, model={"weights": "w"}, one_step=0.5),
    "quantreg": Case(quantreg, model={"weights": "w"}, options={"q": 0.45}, one_step=None),
    "quantreg, several": Case(quantreg, options={"q": [0.43, 0.71]}, one_step=None),
}
