"""statsmodels' link classes. They only name a link for `linstat.api.families`."""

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


class Identity:
    """``eta = mean``."""


class Log:
    """``eta = log(mean)``."""


class Logit:
    """``eta = log(mean / (1 - mean))``."""


class Probit:
    """``mean = Phi(eta)``."""


class CLogLog:
    """``eta = log(-log(1 - mean))``."""


class LogLog:
    """``eta = -log(-log(mean))``."""


class Cauchy:
    """``eta = tan(pi (mean - 1/2))``."""


class InversePower:
    """``eta = 1 / mean``."""


class InverseSquared:
    """``eta = 1 / mean^2``."""


class Sqrt:
    """``eta = sqrt(mean)``."""


# The spellings of older code.
identity, log, logit, probit, cloglog, sqrt = Identity, Log, Logit, Probit, CLogLog, Sqrt
inverse_power = InversePower
