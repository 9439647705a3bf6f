"""Steps for ``preprocess=``, which `pca`, `pcr`, `pls` and `continuum` apply along each row.

They stay with the fit, so new rows are given raw.

Examples
--------
>>> from linstat import datasets, pls
>>> from linstat.preprocess import SNV, SavitzkyGolay
>>> meat, steps = datasets.load("tecator"), [SNV(), SavitzkyGolay(11, 2, deriv=1)]
>>> fit = pls("fat ~ . - water - protein", meat[:172], preprocess=steps).fit(n_components=10)
>>> round(float(fit.evaluate(meat[172:])["rmse"]), 1)
2.1
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from linstat.arguments import check_count
from linstat.data.spectra import Step
from linstat.exceptions import ArgumentError, DataError
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Matrix, Vector
from linstat.stored import stored

__all__ = ["MSC", "SNV", "SavitzkyGolay"]


@stored("snv")
@dataclass(frozen=True)
class SNV(Step):
    """The standard normal variate: each row becomes ``(x - mean(x)) / sd(x)``, with divisor p - 1.

    Examples
    --------
    >>> from linstat.preprocess import SNV
    >>> SNV()([[1.0, 3.0, 5.0]])
    array([[-1.,  0.,  1.]])
    """

    def __call__(self, rows: Matrix) -> Matrix:
        """Return the changed rows."""
        centred = _centred("SNV", rows)
        return np.asarray(
            centred * (np.sqrt(centred.shape[1] - 1) / column_norms(centred.T))[:, None]
        )


@stored("msc")
@dataclass(frozen=True, eq=False)
class MSC(Step):
    """Multiplicative scatter correction: fit ``x = a + b * reference``, and take ``(x - a) / b``.

    Parameters
    ----------
    reference : array, optional
        By default the mean of the fitted rows, which all folds of a cross-validation share.

    Examples
    --------
    >>> from linstat.preprocess import MSC
    >>> MSC([1, 2, 4])([[12.0, 14.0, 18.0]]).round(6)
    array([[1., 2., 4.]])
    """

    reference: Vector | None = field(default=None, repr=False)

    def learned(self, width: int, mean: Callable[[], Vector]) -> Self:
        """Return the step with its reference."""
        reference = mean() if self.reference is None else np.array(self.reference, dtype=float)
        if reference.shape != (width,) or not 0 < np.ptp(reference) < np.inf:
            raise ArgumentError(
                f"MSC needs a reference of {width} finite values that are not all the same."
            )
        return replace(self, reference=reference)

    def __call__(self, rows: Matrix) -> Matrix:
        """Return the changed rows."""
        centred = _centred("MSC", rows)
        reference = np.mean(rows, axis=0) if self.reference is None else np.asarray(self.reference)
        shape = reference - reference.mean()
        return np.asarray(centred * (shape @ shape / (centred @ shape))[:, None] + reference.mean())


@stored("savitzky_golay")
@dataclass(frozen=True)
class SavitzkyGolay(Step):
    """Smooth or differentiate by local polynomials, as `scipy.signal.savgol_filter` does.

    Parameters
    ----------
    window : int
        The odd number of neighbouring columns in each fit. The ends use the first and last window.
    order : int
        The degree of the polynomials, below `window`.
    deriv : int
        The derivative to take, per column; at most `order`.

    Examples
    --------
    >>> from linstat.preprocess import SavitzkyGolay
    >>> SavitzkyGolay(3, 2, deriv=1)([[1.0, 4.0, 9.0, 16.0]]).round(6)
    array([[2., 4., 6., 8.]])
    """

    window: int
    order: int
    deriv: int = 0

    is_local: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if check_count("window", self.window, 3) % 2 == 0:
            raise ArgumentError(f"window must be odd, to have a centre, not {self.window}.")
        if check_count("order", self.order, 0) >= self.window:
            raise ArgumentError(f"order={self.order} must be below window={self.window}.")
        if check_count("deriv", self.deriv, 0) > self.order:
            raise ArgumentError(
                f"deriv={self.deriv} is above order={self.order}, so it would be zero."
            )

    def learned(self, width: int, mean: Callable[[], Vector]) -> Self:
        """Return the step, if its window fits."""
        if self.window > width:
            raise ArgumentError(
                f"window={self.window} is wider than the spectrum, which has {width} columns."
            )
        return self

    def __call__(self, rows: Matrix) -> Matrix:
        """Return the changed rows."""
        from scipy.signal import savgol_filter

        return np.asarray(savgol_filter(rows, self.window, self.order, self.deriv, axis=1))


def _centred(name: str, rows: Matrix) -> Matrix:
    rows = np.asarray(rows, dtype=float)
    if (np.ptp(rows, axis=1) <= 64 * EPS * np.abs(rows[:, 0])).any():
        raise DataError(
            f"A row has the same value in every column, so {name} cannot scale it. Leave it out."
        )
    return np.asarray(rows - rows.mean(axis=1, keepdims=True))
