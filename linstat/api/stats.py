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
from linstat.api.sandwich import (
    cov_cluster,
    cov_cluster_2groups,
    cov_hac,
    cov_hc0,
    cov_hc1,
    cov_hc2,
    cov_hc3,
    cov_nw_groupsum,
    cov_nw_panel,
    se_cov,
)
from linstat.api.specification import (
    compare_cox,
    compare_j,
    lilliefors,
    linear_harvey_collier,
    linear_rainbow,
    wls_prediction_std,
)
from linstat.models.least_squares.anova import anova_lm

cov_hac_simple = cov_hac

__all__ = [
    "MultiComparison",
    "OLSInfluence",
    "acorr_breusch_godfrey",
    "anova_lm",
    "compare_cox",
    "compare_j",
    "cov_cluster",
    "cov_cluster_2groups",
    "cov_hac",
    "cov_hac_simple",
    "cov_hc0",
    "cov_hc1",
    "cov_hc2",
    "cov_hc3",
    "cov_nw_groupsum",
    "cov_nw_panel",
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
    "se_cov",
    "variance_inflation_factor",
    "wls_prediction_std",
]


if not TYPE_CHECKING:
    __getattr__ = partial(ported.find, "stats", asked=__name__)
