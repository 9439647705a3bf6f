"""statsmodels' names, for ``import linstat.api as sm``."""

from linstat import datasets
from linstat.api import families, graphics, stats, tools
from linstat.api.graphics import qqplot
from linstat.data.constant import add_constant
from linstat.formula import api as formula
from linstat.loading import load
from linstat.models.glm.model import GLM, Logit, NegativeBinomial, Poisson, Probit
from linstat.models.gls import GLS
from linstat.models.mixed.model import MixedLM
from linstat.models.ols import OLS, WLS

__all__ = [
    "GLM",
    "GLS",
    "OLS",
    "WLS",
    "Logit",
    "MixedLM",
    "NegativeBinomial",
    "Poisson",
    "Probit",
    "add_constant",
    "datasets",
    "families",
    "formula",
    "graphics",
    "load",
    "qqplot",
    "stats",
    "tools",
]
