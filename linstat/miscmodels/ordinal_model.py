"""The import path ``statsmodels.miscmodels.ordinal_model``."""

from linstat.models.ordinal.model import OrderedModel

__all__ = ["OrderedModel"]
