"""The import path ``statsmodels.genmod.cov_struct``."""

from linstat.api.cov_struct import Autoregressive, Exchangeable, Independence, Unstructured

__all__ = ["Autoregressive", "Exchangeable", "Independence", "Unstructured"]
