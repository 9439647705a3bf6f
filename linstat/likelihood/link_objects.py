"""Links as objects, with the methods that statsmodels gives them, and reading a user's link."""

import re
from collections.abc import Collection, Sequence
from typing import Any, ClassVar

import numpy as np

from linstat.arguments import check_choice
from linstat.exceptions import ArgumentError
from linstat.likelihood.links import LINKS, Function
from linstat.linalg.types import Vector

# Other spellings, as they are without case or underscores.
_SPELLINGS = {"inversepower": "inverse", "1/mu^2": "inverse_squared", "cauchy": "cauchit"}
# Means that every link allows, at which a user's functions are compared with ours.
MEANS = np.array([0.01, 0.2, 0.45, 0.7, 0.99])


def _elementwise(function: Function, values: Any) -> Any:
    """Apply `function` to a number, an array or a pandas object, which keeps its labels."""
    with np.errstate(all="ignore"):
        result = np.asarray(function(np.asarray(values, dtype=np.float64)))
    return type(values)(result, *values.axes) if hasattr(values, "axes") else result[()]


class _Link:
    _name: ClassVar[str]

    def __call__(self, p: Any) -> Any:
        """Return the linear predictor that gives the mean `p`."""
        return _elementwise(LINKS[self._name].link, p)

    def inverse(self, z: Any) -> Any:
        """Return the mean at the linear predictor `z`."""
        return _elementwise(LINKS[self._name].mean, z)

    def deriv(self, p: Any) -> Any:
        """Return the derivative of the linear predictor at the mean `p`."""
        link = LINKS[self._name]
        return _elementwise(lambda mean: 1 / link.slope(link.link(mean)), p)

    def inverse_deriv(self, z: Any) -> Any:
        """Return the derivative of the mean at the linear predictor `z`."""
        return _elementwise(LINKS[self._name].slope, z)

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


def read_link(link: Any, family: str, names: Sequence[str]) -> str:
    """Name a link. An object is known by its values, since its arguments can change them."""
    if link is None:
        return names[0]
    if isinstance(link, type) or not callable(link):
        return read_name(f"The link of a {family} model", link, names)
    for name in names:
        known = LINKS[name]
        inverse = getattr(link, "inverse", known.mean)
        if agree(link, known.link, MEANS) and agree(inverse, known.mean, known.link(MEANS)):
            return name
    raise ArgumentError(
        f"The link of a {family} model must be one of {', '.join(map(repr, names))}, and this "
        f"{type(link).__name__} object computes none of them."
    )


def agree(given: Function, known: Function, values: Vector) -> bool:
    """Tell whether two functions have the same values."""
    return bool(np.allclose(given(values.copy()), known(values), rtol=1e-9, atol=0))


def read_name(what: str, given: object, names: Collection[str]) -> str:
    """Return which of `names` some text, a class or an object stands for."""
    text = given if isinstance(given, str) else getattr(given, "__name__", type(given).__name__)
    spellings = _SPELLINGS | {name.replace("_", ""): name for name in names}
    return check_choice(what, spellings.get(re.sub("[_. ]", "", text.lower()), text), names)
