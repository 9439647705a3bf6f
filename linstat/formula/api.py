"""The formula functions, for ``import linstat.formula.api as smf``."""

from linstat.regression.generalized import gls
from linstat.regression.least_squares import ols, wls

__all__ = ["gls", "ols", "wls"]
