"""Tests and checks under the names of ``statsmodels.stats``."""

import sys

from linstat.api.diagnostics import (
    OLSInfluence,
    acorr_breusch_godfrey,
    durbin_watson,
    het_breuschpagan,
    het_goldfeldquandt,
    het_white,
    jarque_bera,
    linear_reset,
    omni_normtest,
    variance_inflation_factor,
)
from linstat.models.least_squares import anova_lm

__all__ = [
    "OLSInfluence",
    "acorr_breusch_godfrey",
    "anova_lm",
    "durbin_watson",
    "het_breuschpagan",
    "het_goldfeldquandt",
    "het_white",
    "jarque_bera",
    "linear_reset",
    "omni_normtest",
    "variance_inflation_factor",
]

# Ported code spells out statsmodels' submodules, as in sm.stats.diagnostic.het_white.
anova = diagnostic = outliers_influence = stattools = sys.modules[__name__]
