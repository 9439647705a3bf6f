"""The centred and scaled least-squares problem to which a penalty is added."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from linstat.linalg.factor import Factor
from linstat.linalg.rank import rounding_noise
from linstat.linalg.rule import LinearRule
from linstat.linalg.solution import solve
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.stored import stored


@stored("centring")
@dataclass(frozen=True, eq=False)
class Centring:
    """The means of ``[X y]`` as `shift` + `rest`, which together keep every digit of an offset.

    Without an intercept both are zero.
    """

    shift: Vector
    rest: Vector
    intercept: bool

    @property
    def means(self) -> Vector:
        """The mean of each predictor."""
        return np.asarray(self.shift[:-1] + self.rest[:-1])

    def centre(self, x: Matrix) -> Matrix:
        """Return a centred copy of the predictors."""
        centred = x - self.shift[:-1]
        centred -= self.rest[:-1]
        return np.asarray(centred)

    def params(self, slopes: Matrix) -> Matrix:
        """Return each row of `slopes` with its intercept before it, if there is one."""
        if not self.intercept:
            return slopes
        # Exact products are slow, and most slopes of a wide path are zero.
        used = np.flatnonzero(slopes.any(axis=0))
        columns = np.append(used, -1)
        short = Centring(self.shift[columns], self.rest[columns], True)
        return np.column_stack([[short.rule(row).params()[0] for row in slopes[:, used]], slopes])

    def rule(self, slopes: Matrix) -> LinearRule:
        """Return the rule with these slopes, or columns of them, that passes through the means."""
        level = self.shift[-1] + (self.rest[-1] - self.rest[:-1] @ slopes)
        return LinearRule(self.shift[:-1], level, slopes, self.intercept)


@dataclass(frozen=True, eq=False)
class Problem:
    """Short arrays with the cross-products of the data, under weights that sum to `nobs`.

    Attributes
    ----------
    x, y : Matrix, Vector
        Centred if there is an intercept. A `constant` column of `x` is exactly zero.
    scale : Vector
        What each column was divided by, so slopes are coefficients of `x` over `scale`.
    factors : Vector
        Each column's share of the penalty.
    """

    x: Matrix
    y: Vector
    scale: Vector
    factors: Vector
    constant: Mask
    centring: Centring
    nobs: int
    mean_weight: float

    @classmethod
    def of(
        cls, factor: Factor, factors: Vector, *, intercept: bool, standardize: bool
    ) -> "Problem":
        """Centre and scale by what `factor` itself says, as each fold of a split must."""
        spread = column_norms(factor.centred)
        flat = spread <= rounding_noise(spread, factor.r[0, 0] * factor.mean)
        scale = np.ones(len(factors))
        if standardize:
            scale = np.where(flat[:-1], 1.0, spread[:-1] / factor.r[0, 0])
        if intercept:
            r, centring = (
                factor.centred,
                Centring(factor.shift, factor.r[0, 1:] / factor.r[0, 0], True),
            )
        else:
            r, centring = factor.uncentred, Centring(0 * factor.shift, 0 * factor.shift, False)
            flat = (flat & np.append(standardize & (factors > 0), False)) | ~r.any(axis=0)
        if not len(r):
            r = np.zeros((1, len(flat)))
        gains = np.where(flat, 0.0, np.sqrt(factor.nobs) / factor.r[0, 0])
        x = np.multiply(r[:, :-1], gains[:-1] / scale, order="F")
        y, mean_weight = r[:, -1] * gains[-1], factor.weight / factor.nobs
        return cls(x, y, scale, factors, flat[:-1], centring, factor.nobs, mean_weight)

    @property
    def size(self) -> int:
        """The number of dimensions that the response varies in."""
        return self.nobs - self.centring.intercept

    def sums_of_squares(self, slopes: Vector) -> tuple[float, float]:
        """Return the residual and total sums of squares, for `slopes` in the data's units."""
        resid = self.y - self.x @ (slopes * self.scale)
        return float(resid @ resid), float(self.y @ self.y)


def with_constant(factor: Factor) -> Factor:
    """Return the factor with a column of ones before the predictors, to be penalised."""
    return Factor(np.insert(factor.r, 1, 0.0, axis=1), np.append(1.0, factor.shift), factor.nobs)


def rule_with_constant(coef: Vector) -> LinearRule:
    """Return the rule for coefficients of the columns of `with_constant`."""
    return LinearRule(np.zeros(len(coef) - 1), float(coef[0]), coef[1:], True)


def centred_total(factor: Factor, terms: Iterable[slice]) -> float | None:
    """Return the response's centred squares, if the predictors stand in for an intercept.

    The weights are scaled to sum to the rows. Columns as many as the rows span anything, so of
    those only one of the `terms` that adds up to a constant counts, as a factor's dummies do.
    """
    width = len(factor.shift) - 1
    if factor.nobs > width:
        spans = bool(solve(factor.select(np.arange(width + 1)), False).basis.constant)
    else:
        totals = ((factor.centred[:, at].sum(axis=1), factor.mean[at].sum()) for at in terms)
        spans = any(np.linalg.norm(c) < 1e-12 * abs(m) * factor.r[0, 0] for c, m in totals)
    return (
        float(np.sum(factor.centred[:, -1] ** 2)) * factor.nobs / factor.weight if spans else None
    )
