from scipy.special import logit

from linstat import bayes, elastic_net, lasso, pcr, pls, ridge
from tests.contract.case import Case

WEIGHTED = {"weights": "w"}
CASES = {
    "bayes": Case(
        bayes,
        model=WEIGHTED | {"prior_sd": 0.5, "sigma2": 2},
        linear=True,
        invariant_to_units=False,
    ),
    "ridge": Case(ridge, model=WEIGHTED, options={"alpha": 0.1}, linear=True),
    "lasso": Case(lasso, model=WEIGHTED, options={"alpha": 0.05}, linear=True),
    "elastic_net": Case(elastic_net, options={"alpha": 0.1, "l1_ratio": 0.4}, linear=True),
    "lasso, binomial": Case(
        lasso, "flag ~ {}", {"family": "binomial"}, {"alpha": 0.01}, link=logit
    ),
    "pcr": Case(
        pcr, model=WEIGHTED | {"standardize": True}, options={"n_components": 2}, linear=True
    ),
    "pls": Case(pls, model=WEIGHTED | {"standardize": True}, options={"n_components": 2}),
}
