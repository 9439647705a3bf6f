"""The natural cubic spline of a smooth, in the coordinates that make its penalty diagonal.

A spline is given by its values at the knots, which fix its second derivatives there (Wood, 2017,
section 5.3). The values are rotated so that column 0 is the constant, column 1 the straight line
unless the spline is cyclic, and the others ever more wiggly.
"""

from dataclasses import dataclass

import numpy as np

from linstat.exceptions import warn
from linstat.linalg.types import Matrix, Vector
from linstat.stored import stored


@stored("cubic_basis")
@dataclass(frozen=True, eq=False)
class CubicBasis:
    """The basis along the design's `variable`, which has a `name`.

    `mixture` has each column's values at the `knots` and then its second derivatives there, and
    `roughness` its integrated squared second derivative. Both take the knots' range as 1.
    """

    variable: int
    name: str
    knots: Vector
    cyclic: bool
    mixture: Matrix
    roughness: Vector

    @classmethod
    def at(cls, variable: int, name: str, knots: Vector, cyclic: bool) -> "CubicBasis":
        """Return the basis with these knots."""
        steps, count = np.diff(knots) / (knots[-1] - knots[0]), len(knots) - cyclic
        jumps, overlaps = np.zeros((2, count, count))
        for left, step in enumerate(steps):
            ends = np.ix_(*[[left, (left + 1) % count]] * 2)
            jumps[ends] += np.array([[-1, 1], [1, -1]]) / step
            overlaps[ends] += np.array([[2, 1], [1, 2]]) * step / 6
        inner = slice(None) if cyclic else slice(1, -1)
        jumps, overlaps = jumps[inner], overlaps[inner, inner]
        line = (knots - knots.mean()) / (knots[-1] - knots[0])
        flat = np.ones((count, 1)) if cyclic else np.column_stack([np.ones(count), line])
        # The penalty's root keeps the smooth directions when knots are spaced very unevenly.
        _, sizes, axes = np.linalg.svd(np.linalg.solve(np.linalg.cholesky(overlaps), jumps))
        bent = slice(count - flat.shape[1] - 1, None, -1)
        values = np.column_stack([flat / np.linalg.norm(flat, axis=0), axes[bent].T])
        values *= np.where(np.exp(np.arange(count) / count) @ values**3 < 0, -1, 1)
        curvatures = np.zeros_like(values)
        curvatures[inner] = np.linalg.solve(overlaps, jumps @ values)
        curvatures[:, : flat.shape[1]] = 0.0
        at_knots = np.arange(len(knots)) % count
        mixture = np.vstack([values[at_knots], curvatures[at_knots]])
        roughness = np.r_[np.zeros(flat.shape[1]), sizes[bent] ** 2]
        return cls(variable, name, knots, cyclic, mixture, roughness)

    def weights(self, x: Vector, *, slope: bool = False) -> Matrix:
        """Return what multiplies `mixture` to give the columns or their slopes, shape (2k, m)."""
        knots, (low, high) = self.knots, self.knots[[0, -1]]
        is_outside = bool(len(x)) and (x.min() < low or x.max() > high)
        if is_outside and self.cyclic:
            x, is_outside = low + (x - low) % (high - low), False
        if is_outside:
            warn(
                f"Some values of {self.name!r} lie outside the range {low:g} to {high:g} on which "
                "its smooth was fitted. There it is continued as a straight line."
            )
        # For few knots, counting beats a binary search, whose branches cannot be predicted.
        left = (x >= knots[1:-1, None]).view(np.uint8).sum(axis=0, dtype=np.uint8).astype(np.intp)
        step = np.diff(knots).take(left)
        along = (x - knots.take(left)) / step
        b = along.clip(0, 1) if is_outside else along
        a, sixth = 1 - b, (step / (high - low)) ** 2 / 6
        four = [a, b, (a * a - 1) * a * sixth, (b * b - 1) * b * sixth]
        if slope or is_outside:
            rates = [-1.0, 1.0, (1 - 3 * a * a) * sixth, (3 * b * b - 1) * sixth]
            four = [
                rate / step if slope else value + (along - b) * rate
                for value, rate in zip(four, rates, strict=True)
            ]
        weights, places = np.zeros((2 * len(knots), len(x))), left * len(x) + np.arange(len(x))
        for row, values in zip((0, 1, len(knots), len(knots) + 1), four, strict=True):
            weights[row:].reshape(-1)[places] = values
        return weights
