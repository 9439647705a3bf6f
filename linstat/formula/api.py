"""The formula functions, for ``import linstat.formula.api as smf``."""

from linstat.models.gls import gls
from linstat.models.ols import ols, wls

__all__ = ["gls", "ols", "wls"]
