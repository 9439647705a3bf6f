"""The import path ``statsmodels.tools.sm_exceptions``."""

from linstat.exceptions import ConvergenceWarning

__all__ = ["ConvergenceWarning"]
