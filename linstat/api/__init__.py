"""statsmodels' names, for ``import linstat.api as sm``."""

from functools import partial
from typing import TYPE_CHECKING

from linstat import datasets, ported
from linstat.api import cov_struct, families, graphics, nonparametric, robust, stats, tools
from linstat.api.graphics import qqplot
from linstat.api.manova import MANOVA
from linstat.data.constant import add_constant
from linstat.formula import api as formula
from linstat.loading import load
from linstat.models.gee.model import GEE
from linstat.models.glm.model import GLM, Logit, NegativeBinomial, Poisson, Probit
from linstat.models.gls.model import GLS
from linstat.models.least_squares.model import OLS, WLS
from linstat.models.mixed.model import MixedLM
from linstat.models.multinomial.model import MNLogit
from linstat.models.quantile.model import QuantReg
from linstat.models.robust.model import RLM
from linstat.models.zeros.model import ZeroInflatedNegativeBinomialP, ZeroInflatedPoisson

__all__ = [
    "GEE",
    "GLM",
    "GLS",
    "MANOVA",
    "OLS",
    "RLM",
    "WLS",
    "Logit",
    "MNLogit",
    "MixedLM",
    "NegativeBinomial",
    "Poisson",
    "Probit",
    "QuantReg",
    "ZeroInflatedNegativeBinomialP",
    "ZeroInflatedPoisson",
    "add_constant",
    "cov_struct",
    "datasets",
    "families",
    "formula",
    "graphics",
    "load",
    "nonparametric",
    "qqplot",
    "robust",
    "stats",
    "tools",
]


if not TYPE_CHECKING:
    __getattr__ = partial(ported.find, "", asked=__name__)
