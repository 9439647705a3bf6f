import numpy as np

from linstat import gam
from tests.contract.case import Case

# A refit moves the knots, and any penalty that is not held: tests/additive has what that spoils.
CASES = {
    "gam": Case(
        gam,
        "y ~ {} + s(u)",
        options={"penalties": 1e-3},
        linear=True,
        one_step=0,
        apart=("aic", "compare_lr_test", "design"),
    ),
    "gam, poisson": Case(
        gam,
        "count ~ {} + s(u, k=5)",
        {"family": "poisson"},
        link=np.log,
        one_step=0,
        apart=("aic", "anova", "compare_lr_test", "compare_f_test", "design", "hat_matrix"),
    ),
}
