"""statsmodels' ``sm.robust``."""

from linstat.api import norms

__all__ = ["norms"]
