"""statsmodels' link classes, for `linstat.api.families`."""

from linstat.likelihood.link_objects import (
    Cauchy,
    CLogLog,
    Identity,
    InversePower,
    InverseSquared,
    Log,
    Logit,
    LogLog,
    Probit,
    Sqrt,
)

__all__ = [
    "CLogLog",
    "Cauchy",
    "Identity",
    "InversePower",
    "InverseSquared",
    "Log",
    "LogLog",
    "Logit",
    "Probit",
    "Sqrt",
]


# The spellings of older code.
identity, log, logit, probit, cloglog, sqrt = Identity, Log, Logit, Probit, CLogLog, Sqrt
inverse_power = InversePower
