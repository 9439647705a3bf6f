import numpy as np

from linstat import glm, glmer, gls, lmer, metareg
from tests.contract.case import Case

ML, CLUSTERED = {"method": "ml"}, ("cluster", "CR2", "CR3")
CASES = {
    "glmer": Case(
        glmer,
        "count ~ {} + (1 | firm)",
        {"family": "poisson"},
        robust=(),
        link=np.log,
        one_step=0.5,
        on_dask=False,
    ),
    "gls, unstructured": Case(
        gls,
        model={"correlation": "unstructured", "groups": "pair", "time": "turn"},
        options=ML,
        robust=CLUSTERED,
        one_step=0.5,
        on_dask=False,
    ),
    "lmer, variances": Case(
        lmer,
        "y ~ {} + (1 | firm)",
        {"variance": "turn"},
        ML,
        robust=("CR2",),
        one_step=0.5,
        on_dask=False,
    ),
    "glm, exchangeable": Case(
        glm,
        "count ~ {}",
        {"family": "poisson", "correlation": "exchangeable", "groups": "pair"},
        robust=CLUSTERED,
        link=np.log,
        one_step=0.5,
        on_dask=False,
    ),
    "metareg": Case(metareg, model={"variance": "w"}, options=ML, on_dask=False),
}
