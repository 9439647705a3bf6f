"""Link functions g, with g(mean) = eta."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from linstat.linalg.types import Matrix, Vector

Function = Callable[[Vector], Vector]
_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


@dataclass(frozen=True)
class Link:
    """The `mean` at each eta, its derivative `slope`, and the way back.

    The eta of a link that `has_units` grows with the units of the response. `tails` gives the
    logarithms of the mean, of one less the mean and of the slope, where those would underflow.
    `means` is the range of the mean.
    """

    mean: Function
    slope: Function
    link: Function
    has_units: bool = False
    tails: Callable[[Vector], tuple[Vector, Vector, Vector]] | None = None
    means: tuple[float, float] = (0.0, np.inf)

    def ends(self, intervals: Matrix) -> Matrix:
        """Return the means at the ends of intervals for eta, shape (k, 2), in rising order."""
        with np.errstate(all="ignore"):
            if self.has_units and self is not LINKS["identity"]:
                # A power has no mean beyond zero, where the interval reaches 0 or infinity.
                intervals = np.where(intervals[:, 1:] > 0, np.maximum(intervals, 1e-320), intervals)
            return np.sort(self.mean(intervals), axis=1)

    def logs(self, eta: Vector) -> tuple[Vector, Vector, Vector]:
        """Return the three logarithms of `tails`; NaN where the mean is no probability."""
        if self.tails is not None:
            return self.tails(eta)
        mean = self.mean(eta)
        return np.log(mean), np.log1p(-mean), np.log(self.slope(eta))


def _of_tails(link: Function, tails: Callable[[Vector], tuple[Vector, Vector, Vector]]) -> Link:
    def slope(eta: Vector) -> Vector:
        return np.exp(tails(np.clip(eta, -1e100, 1e100))[2])

    return Link(lambda eta: np.exp(tails(eta)[0]), slope, link, tails=tails, means=(0.0, 1.0))


def _log(mean: Vector) -> Vector:
    with np.errstate(divide="ignore"):
        return np.log(mean)


def _logistic(eta: Vector) -> tuple[Vector, Vector, Vector]:
    success, failure = special.log_expit(eta), special.log_expit(-eta)
    return success, failure, success + failure


def _normal(eta: Vector) -> tuple[Vector, Vector, Vector]:
    return special.log_ndtr(eta), special.log_ndtr(-eta), -(eta**2) / 2 - _LOG_ROOT_TWO_PI


def _gumbel(eta: Vector) -> tuple[Vector, Vector, Vector]:
    capped = np.clip(eta, -700, 30)
    hazard = np.exp(capped)
    return np.where(eta < -700, eta, np.log(-np.expm1(-hazard))), -hazard, capped - hazard


def _mirrored_gumbel(eta: Vector) -> tuple[Vector, Vector, Vector]:
    success, failure, slope = _gumbel(-eta)
    return failure, success, slope


def _cauchy(eta: Vector) -> tuple[Vector, Vector, Vector]:
    with np.errstate(divide="ignore"):
        success, failure = (np.log(np.arctan2(1, side) / np.pi) for side in (-eta, eta))
    return success, failure, -np.log(np.pi * (1 + eta**2))


def _cauchy_quantile(mean: Vector) -> Vector:
    # The tangent of a rounded pi / 2 is finite, and would pass for an edge of the range.
    size = np.where((mean == 0) | (mean == 1), np.inf, 1.0)
    return np.asarray(size * np.tan(np.pi * (mean - 0.5)))


def _power(power: float) -> Link:
    def positive(eta: Vector) -> Vector:
        # A square root has no negative values, so such an eta has no mean.
        return eta if power == -1 else np.where(eta > 0, eta, np.nan)

    return Link(
        lambda eta: positive(eta) ** (1 / power),
        lambda eta: positive(eta) ** (1 / power - 1) / power,
        lambda mean: mean**power,
        has_units=True,
    )


LINKS = {
    "identity": Link(
        np.positive, np.ones_like, np.positive, has_units=True, means=(-np.inf, np.inf)
    ),
    "log": Link(np.exp, np.exp, _log),
    "logit": Link(
        special.expit,
        lambda eta: special.expit(eta) * special.expit(-eta),
        special.logit,
        tails=_logistic,
        means=(0.0, 1.0),
    ),
    "probit": _of_tails(special.ndtri, _normal),
    "cloglog": _of_tails(lambda mean: np.log(-np.log1p(-mean)), _gumbel),
    "loglog": _of_tails(lambda mean: -np.log(-np.log(mean)), _mirrored_gumbel),
    "cauchit": _of_tails(_cauchy_quantile, _cauchy),
    "inverse": _power(-1),
    "inverse_squared": _power(-2),
    "sqrt": _power(0.5),
}
