"""The import path ``statsmodels.discrete.conditional_models``."""

from linstat.models.glm.conditional_logit import ConditionalLogit

__all__ = ["ConditionalLogit"]
