"""Tests and checks under the names of ``statsmodels.stats``."""

from functools import partial
from typing import TYPE_CHECKING

from linstat import ported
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
from linstat.api.multiple import MultiComparison, fdrcorrection, multipletests, pairwise_tukeyhsd
from linstat.api.specification import (
    compare_cox,
    compare_j,
    lilliefors,
    linear_harvey_collier,
    linear_rainbow,
    wls_prediction_std,
)
from linstat.models.least_squares import anova_lm

__all__ = [
    "MultiComparison",
    "OLSInfluence",
    "acorr_breusch_godfrey",
    "anova_lm",
    "compare_cox",
    "compare_j",
    "durbin_watson",
    "fdrcorrection",
    "het_breuschpagan",
    "het_goldfeldquandt",
    "het_white",
    "jarque_bera",
    "lilliefors",
    "linear_harvey_collier",
    "linear_rainbow",
    "linear_reset",
    "multipletests",
    "omni_normtest",
    "pairwise_tukeyhsd",
    "variance_inflation_factor",
    "wls_prediction_std",
]


if not TYPE_CHECKING:
    __getattr__ = partial(ported.find, "stats", asked=__name__)
