"""The import path ``statsmodels.stats``."""

from linstat.api.stats import *
from linstat.stats import (
    anova,
    api,
    diagnostic,
    multicomp,
    multitest,
    outliers_influence,
    sandwich_covariance,
    stattools,
)
