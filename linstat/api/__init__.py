"""statsmodels' names, for ``import linstat.api as sm``."""

from linstat import datasets
from linstat.api import graphics, stats, tools
from linstat.api.graphics import qqplot
from linstat.data.constant import add_constant
from linstat.formula import api as formula
from linstat.loading import load
from linstat.models.gls import GLS
from linstat.models.ols import OLS, WLS

__all__ = [
    "GLS",
    "OLS",
    "WLS",
    "add_constant",
    "datasets",
    "formula",
    "graphics",
    "load",
    "qqplot",
    "stats",
    "tools",
]
