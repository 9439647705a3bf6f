"""Tests and checks under the names of ``statsmodels.stats``."""

from linstat.regression.comparison import anova_lm
from linstat.regression.diagnostics import (
    acorr_breusch_godfrey,
    durbin_watson,
    het_breuschpagan,
    het_white,
    jarque_bera,
    linear_reset,
    omni_normtest,
    variance_inflation_factor,
)

__all__ = [
    "acorr_breusch_godfrey",
    "anova_lm",
    "durbin_watson",
    "het_breuschpagan",
    "het_white",
    "jarque_bera",
    "linear_reset",
    "omni_normtest",
    "variance_inflation_factor",
]
