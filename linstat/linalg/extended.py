"""Arithmetic with about twice the digits of float64, on any platform.

Matrix products follow Ozaki, Ogita, Oishi and Rump (2012): the operands are cut into slices so
short that BLAS multiplies and sums them without rounding.
"""

import math

import numpy as np

from linstat.linalg.types import Matrix, Vector


def two_sum(a: Matrix, b: Matrix | float) -> tuple[Matrix, Matrix]:
    """Return the rounded a + b and its exact rounding error."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def two_product(a: Matrix, b: Matrix) -> tuple[Matrix, Matrix]:
    """Return the rounded a * b and its exact rounding error."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error


def exact_dot(a: Vector, b: Vector, *addends: float) -> float:
    """Return a'b plus the addends, rounded once."""
    product, error = two_product(a, b)
    return math.fsum([*product.tolist(), *error.tolist(), *addends])


class Sliced:
    """A matrix ``high + low``, ready for products that are right to about 90 bits."""

    def __init__(self, high: Matrix, low: Matrix | float = 0.0) -> None:
        self._bits = (52 - max(*high.shape, 1).bit_length()) // 2
        self._scale = _power_above(high)
        self._slices = _slices(high, low, self._scale, self._bits)

    def times(self, high: Matrix, low: Matrix | float = 0.0) -> tuple[Matrix, Matrix]:
        """Return the product with ``high + low``, as a rounded value and its error."""
        scale = self._scale if high.ndim == 1 else self._scale[:, None]
        return self._product(self._slices, high * scale, low * scale)

    def transposed_times(self, high: Vector, low: Vector | float) -> tuple[Vector, Vector]:
        """Return the transpose's product with a vector, as a rounded value and its error."""
        product, error = self._product([piece.T for piece in self._slices], high, low)
        return product * self._scale, error * self._scale

    def _product(self, a: list[Matrix], high: Matrix, low: Matrix | float) -> tuple[Matrix, Matrix]:
        scale = _power_above(high)
        b = _slices(high, low, scale, self._bits)
        total, error = two_sum(a[0] @ b[0], a[0] @ b[1] + a[1] @ b[0])
        error += a[0] @ b[2] + a[1] @ (b[1] + b[2]) + a[2] @ (high / scale)
        total, error = two_sum(total, error)
        return total * scale, error * scale


def _halves(a: Matrix) -> tuple[Matrix, Matrix]:
    spread = a * (2.0**27 + 1)
    high = spread - (spread - a)
    return high, a - high


def _power_above(a: Matrix) -> Vector:
    """Return for each column a power of two that bounds it, so that scaling is exact."""
    return np.asarray(np.ldexp(1.0, np.frexp(np.abs(a).max(axis=0, initial=0.0))[1]))


def _slices(high: Matrix, low: Matrix | float, scale: Vector, bits: int) -> list[Matrix]:
    """Cut into two slices on grids of 2^-bits and 2^-2bits, and the rest."""
    rest = high / scale
    pieces = []
    for grid in (bits, 2 * bits):
        rounder = 1.5 * 2.0 ** (52 - grid)
        piece = rest + rounder
        piece -= rounder
        rest -= piece
        pieces.append(piece)
    rest += low / scale
    return [*pieces, rest]
