"""Links as objects, with the methods that statsmodels gives them."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

from linstat.likelihood.links import LINKS, Function


def elementwise(function: Function, values: Any) -> Any:
    """Apply `function` to a number, an array or a pandas object, which keeps its labels."""
    with np.errstate(all="ignore"):
        result = np.asarray(function(np.asarray(values, dtype=np.float64)))
    if isinstance(values, pd.DataFrame):
        return pd.DataFrame(result, values.index, values.columns)
    return pd.Series(result, values.index) if isinstance(values, pd.Series) else result[()]


class _Link:
    _name: ClassVar[str]

    def __call__(self, p: Any) -> Any:
        """Return the linear predictor that gives the mean `p`."""
        return elementwise(LINKS[self._name].link, p)

    def inverse(self, z: Any) -> Any:
        """Return the mean at the linear predictor `z`."""
        return elementwise(LINKS[self._name].mean, z)

    def deriv(self, p: Any) -> Any:
        """Return the derivative of the linear predictor at the mean `p`."""
        link = LINKS[self._name]
        return elementwise(lambda mean: 1 / link.slope(link.link(mean)), p)

    def inverse_deriv(self, z: Any) -> Any:
        """Return the derivative of the mean at the linear predictor `z`."""
        return elementwise(LINKS[self._name].slope, z)

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class Identity(_Link):
    """``eta = mean``."""

    _name = "identity"


class Log(_Link):
    """``eta = log(mean)``."""

    _name = "log"


class Logit(_Link):
    """``eta = log(mean / (1 - mean))``."""

    _name = "logit"


class Probit(_Link):
    """``mean = Phi(eta)``."""

    _name = "probit"


class CLogLog(_Link):
    """``eta = log(-log(1 - mean))``."""

    _name = "cloglog"


class LogLog(_Link):
    """``eta = -log(-log(mean))``."""

    _name = "loglog"


class Cauchy(_Link):
    """``eta = tan(pi (mean - 1/2))``."""

    _name = "cauchit"


class InversePower(_Link):
    """``eta = 1 / mean``."""

    _name = "inverse"


class InverseSquared(_Link):
    """``eta = 1 / mean^2``."""

    _name = "inverse_squared"


class Sqrt(_Link):
    """``eta = sqrt(mean)``."""

    _name = "sqrt"


BY_NAME = {link._name: link for link in _Link.__subclasses__()}  # noqa: SLF001
