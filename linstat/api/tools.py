"""The names of ``statsmodels.tools``."""

from linstat.data.constant import add_constant

__all__ = ["add_constant"]
