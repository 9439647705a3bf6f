"""The Tweedie family.

For a power between 1 and 2 the response is the sum of a Poisson number of gamma amounts, so its
density and its distribution function are series over that number.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from linstat.arguments import check_choice, check_positive
from linstat.exceptions import ArgumentError
from linstat.likelihood.families import Gamma, InverseGaussian, PowerVariance, Tails
from linstat.likelihood.family import Family
from linstat.linalg.types import Indices, Vector

_CLOSED_FORMS: dict[float, Family] = {2: Gamma(), 3: InverseGaussian()}


class Tweedie(PowerVariance):
    """``V = mu ** var_power``, by default with the log link.

    Parameters
    ----------
    link : str or link object, optional
        "log", "identity", "sqrt", "inverse" or "inverse_squared".
    var_power : float
        At least 1. Between 1 and 2 the response is positive or exactly zero. Those powers, 2 and
        3 have a likelihood and quantile residuals; any other has only a deviance.
    eql : bool
        Take the extended quasi-likelihood as the likelihood. It is NaN if any response is zero.
    check_link : bool
        Accepted for statsmodels' sake. The link is always checked.

    Examples
    --------
    >>> from linstat import glm
    >>> from linstat.api.families import Tweedie
    >>> rain = {"mm": [0, 2.5, 0, 5.5, 0, 9, 4, 11], "site": list("aaaabbbb")}
    >>> fit = glm("mm ~ site", rain, family=Tweedie(var_power=1.5)).fit()
    >>> fit.coef_table(exponentiate=True)["coef"].round(6).tolist()
    [2.0, 3.0]
    """

    def __init__(
        self,
        link: object = None,
        var_power: float = 1.0,
        eql: bool = False,
        check_link: bool = True,
    ) -> None:
        super().__init__(link)
        self.var_power = check_positive("var_power", var_power, or_zero=True)
        self.eql = bool(check_choice("eql", eql, (False, True)))
        if self.var_power < 1:
            raise ArgumentError(
                f"var_power must be at least 1, not {var_power!r}. For 0, use family='gaussian'."
            )

    @property
    def includes_bounds(self) -> bool:  # type: ignore[override]
        return self.var_power < 2

    @property
    def has_cdf(self) -> bool:
        return 1 < self.var_power < 2 or self.var_power in _CLOSED_FORMS

    @property
    def has_likelihood(self) -> bool:
        return self.eql or self.has_cdf

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        # As Box-Cox transforms, which keep their digits as the power nears 1 or 2.
        power, ratio = self.var_power, np.where(y > 0, y / mu, 1.0)
        half = ratio * special.boxcox(ratio, 1 - power) - special.boxcox(ratio, 2 - power)
        if power < 2:
            half = np.where(y > 0, half, 1 / (2 - power))
        return np.asarray(2 * mu ** (2 - power) * half)

    def saturated(self, y: Vector, size: Vector) -> Vector:
        positive = np.where(y > 0, y, 1.0)
        if self.eql:
            return np.where(y > 0, super().saturated(positive, size), np.nan)
        if self.var_power in _CLOSED_FORMS:
            return _CLOSED_FORMS[self.var_power].saturated(y, size)
        rate, total = self._rate(positive, size), np.zeros(len(y))
        amount = rate * self._shape
        for rows, shape, log_weight in self._series(rate):
            log_gamma = shape * np.log(amount[rows]) - amount[rows] - special.gammaln(shape)
            total[rows] += np.exp(log_weight + log_gamma)
        with np.errstate(divide="ignore"):
            return np.where(y > 0, np.log(total / positive), 0.0)

    def tails(self, y: Vector, mu: Vector, size: Vector) -> Tails:
        if self.var_power in _CLOSED_FORMS:
            return _CLOSED_FORMS[self.var_power].tails(y, mu, size)
        rate = self._rate(np.maximum(mu, 1e-150), size)
        amount, zero = y / np.maximum(mu, 1e-150) * rate * self._shape, np.exp(-rate)
        below, above = zero * (y > 0), np.zeros(len(y))
        for rows, shape, log_weight in self._series(rate):
            below[rows] += np.exp(log_weight) * special.gammainc(shape, amount[rows])
            above[rows] += np.exp(log_weight) * special.gammaincc(shape, amount[rows])
        return below, above, zero * (y == 0)

    @property
    def _shape(self) -> float:
        """That of each gamma amount."""
        return (2 - self.var_power) / (self.var_power - 1)

    def _rate(self, mu: Vector, size: Vector) -> Vector:
        """Return the mean number of amounts."""
        return np.asarray(size * mu ** (2 - self.var_power) / (2 - self.var_power))

    def _series(self, rate: Vector) -> Iterator[tuple[Indices, Vector, Vector]]:
        """Yield rows, the gamma shape of their next number of amounts, and its log chance."""
        reach = 9 * np.sqrt(rate)
        # Far from zero the terms are a smooth bell, which a few for each standard deviation sum.
        stride = np.where(rate > 100, np.ceil(np.sqrt(rate / (1 + self._shape)) / 3), 1.0)
        count, rows = np.maximum(np.floor(rate - reach), 1), np.arange(len(rate))
        while len(rows := rows[count[rows] <= rate[rows] + reach[rows] + 12]):
            at, mean = count[rows], rate[rows]
            log_chance = at * np.log(mean) - mean - special.gammaln(at + 1)
            yield rows, at * self._shape, log_chance + np.log(stride[rows])
            count[rows] += stride[rows]
