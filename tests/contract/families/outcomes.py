import numpy as np
from scipy.special import logit

from linstat import hurdle, mnlogit, ordinal, tobit, zeroinflated
from tests.contract.case import Case

CASES = {
    "ordinal": Case(ordinal, "rating ~ {}", link=lambda chances: -logit(chances[:, 0])),
    "mnlogit": Case(mnlogit, "rating ~ {}", {"reference": "x"}, link=np.log, slope="z:z"),
    "zeroinflated": Case(
        zeroinflated, "catch ~ {}", {"zero": "~ u"}, link=np.log, is_concave=False
    ),
    "hurdle": Case(
        hurdle,
        "catch ~ {}",
        {"zero": "~ u", "family": "negative_binomial"},
        link=np.log,
        is_concave=False,
    ),
    "tobit": Case(
        tobit,
        "hours ~ {}",
        {"left": -1, "right": 3},
        link=np.asarray,
        latent={"which": "latent"},
        is_concave=False,
    ),
}
