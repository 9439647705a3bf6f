import numpy as np
from scipy.special import logit as log_odds
from scipy.special import ndtri

from linstat import glm, logit, negativebinomial, poisson, probit
from tests.contract.case import Case

CASES = {
    "logit": Case(logit, "flag ~ {}", link=log_odds),
    "probit": Case(probit, "flag ~ {}", link=ndtri),
    "poisson": Case(poisson, "count ~ {}", link=np.log),
    "poisson, absorbed": Case(poisson, "count ~ {} | firm", link=np.log, one_step=0.5),
    "logit, conditional": Case(
        logit,
        "cbind(hits, n - hits) ~ {} | firm",
        link=log_odds,
        apart=("marginal_effects", "average_predictions", "leverage", "adjusted_means", "evaluate"),
        one_step=0.5,
    ),
    "probit, absorbed": Case(probit, "flag ~ {} | n", {}, {"method": "ml"}, link=ndtri),
    "negativebinomial, absorbed": Case(
        negativebinomial,
        "count ~ {} | firm",
        link=np.log,
        one_step=0.5,
        apart=("anova", "compare_lr_test"),
    ),
    "negativebinomial": Case(negativebinomial, "count ~ {}", link=np.log),
    "glm, gamma": Case(glm, "size ~ {}", {"family": "gamma", "link": "log"}, link=np.log),
}
