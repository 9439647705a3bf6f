"""The import path ``statsmodels.iolib``."""

from linstat.iolib import summary2
