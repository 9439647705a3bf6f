"""The well-conditioned coordinates in which least squares is solved.

When the design spans a constant, whether as an intercept, a constant column or a full set of
dummies, the working columns are ``Z = [1, X - shift]``, so offsets cost no digits. Otherwise they
are the columns of X. Aliased columns are left out either way.
"""

from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from linstat.linalg.factor import Factor
from linstat.linalg.rank import Echelon, eliminate, rounding_noise
from linstat.linalg.triangular import column_norms, triangle
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.stored import stored

# Spans of columns, as a start and a stop, each with those that stand for a reference level.
References: TypeAlias = tuple[tuple[int, int, Indices], ...]


@stored("basis")
@dataclass(frozen=True, eq=False)
class Basis:
    """The map between a design's columns and the working columns Z.

    Attributes
    ----------
    intercept : bool
        Whether the design's first column is an intercept that blocks leave out.
    unit : Vector or None
        Coefficients with ``X @ unit = 1``, if there are any.
    columns, aliased : Indices
        The predictors that are in Z, and those that the data do not determine.
    shift : Vector
        The shift of every predictor; zeros if there is no `unit`.
    relations, tolerance : Matrix, Vector
        Each shifted aliased column as a combination of Z, and how far off it may be.
    """

    intercept: bool
    unit: Vector | None
    columns: Indices
    aliased: Indices
    shift: Vector
    relations: Matrix
    tolerance: Vector

    @property
    def constant(self) -> int:
        """1 if Z starts with a constant column, else 0."""
        return int(self.unit is not None)

    @property
    def rank(self) -> int:
        """The number of working columns."""
        return self.constant + len(self.columns)

    @property
    def width(self) -> int:
        """The number of the design's columns, the intercept too."""
        return self.intercept + len(self.shift)

    @property
    def constant_columns(self) -> list[int]:
        """The place of the intercept, or of the one column that stands in for it, if any."""
        places = [] if self.unit is None else np.flatnonzero(self.unit).tolist()
        return places if len(places) == 1 else []

    def kept(self, x: Matrix) -> Matrix:
        """Return the columns of `x` that are in Z."""
        return x if len(self.columns) == x.shape[1] else x[:, self.columns]

    def rows(self, x: Matrix) -> Matrix:
        """Return Z for a block's predictors."""
        return self._working(x, None if self.intercept else self._level(x))

    def contrasts(self, contrasts: Matrix) -> Matrix:
        """Return Z for rows that have an entry for every coefficient, the intercept too."""
        return self._working(contrasts[:, self.intercept :], self._level(contrasts))

    def design_rows(self, z: Matrix) -> Matrix:
        """Return the estimable contrasts whose working rows are `z`: the inverse of `contrasts`."""
        level, rows = z[:, : self.constant].sum(axis=1), np.zeros((len(z), self.width))
        rows[:, self.columns + self.intercept] = z[:, self.constant :]
        rows[:, self.aliased + self.intercept] = z @ self.relations
        rows[:, self.intercept :] += np.outer(level, self.shift)
        if self.unit is not None:
            others = np.r_[self.columns, self.aliased] + self.intercept
            (last,) = np.setdiff1d(np.arange(self.width), others)
            rows[:, last] = 0.0
            rows[:, last] = (level - rows @ self.unit) / self.unit[last]
        return rows

    @property
    def origin(self) -> Vector:
        """Z at the point X = 0, for a basis that has a constant."""
        return np.concatenate([[1.0], -self.shift[self.columns]])

    def lift(self, working: Matrix, at_origin: Vector | None = None) -> Matrix:
        """Map columns of working coefficients to the design's; aliased ones get zero.

        `at_origin` is ``origin @ working``, if that is known to more digits.
        """
        lifted = np.zeros((self.intercept + len(self.shift), working.shape[1]))
        lifted[self.columns + self.intercept] = working[self.constant :]
        if self.unit is not None:
            lifted += self.unit[:, None] * (
                self.origin @ working if at_origin is None else at_origin
            )
        return lifted

    def determined(self, x: Matrix, z: Matrix, reach: Vector) -> Mask:
        """Tell which rows obey the relations that made columns aliased.

        `reach` is the length of each row in orthonormal coordinates.
        """
        aliased = x[:, self.aliased]
        if self.unit is not None:
            aliased = aliased - z[:, :1] * self.shift[self.aliased]
        departure = np.abs(aliased - z @ self.relations)
        return np.asarray((departure <= reach[:, None] * self.tolerance).all(axis=1))

    def departures(self, contrasts: Matrix, z: Matrix, reach: Vector, r: Matrix) -> Matrix:
        """Return how far each contrast is from obeying each aliased column's relation.

        `r` has the cross-products of Z, which give the departures a common unit.
        """
        own = contrasts[:, self.aliased + self.intercept]
        level = z[:, : self.constant].sum(axis=1, keepdims=True) * self.shift[self.aliased]
        departures = own - level - z @ self.relations
        noise = reach[:, None] * self.tolerance + 1e-13 * (np.abs(own) + np.abs(level))
        departures[np.abs(departures) <= noise] = 0.0
        units = column_norms(r @ self.relations)
        return np.asarray(departures / np.where(units > 0, units, 1.0))

    def _level(self, rows: Matrix) -> Vector | None:
        """Return how much of the constant each row holds: 1 for data, 0 for a difference."""
        if self.unit is None:
            return None
        level = rows @ self.unit
        noise = 1e-13 * (np.abs(rows) @ np.abs(self.unit))
        return np.where(np.abs(level - np.rint(level)) <= noise, np.rint(level), level)

    def _working(self, x: Matrix, level: Vector | None) -> Matrix:
        if self.unit is None:
            return self.kept(x)
        z = np.empty((len(x), self.rank), order="F")
        z[:, 0] = 1.0 if level is None else level
        shift = self.shift[self.columns]
        np.subtract(self.kept(x), shift if level is None else z[:, :1] * shift, out=z[:, 1:])
        return z


def choose_basis(
    factor: Factor, intercept: bool, error: Vector | float = 0.0, references: References = ()
) -> tuple[Basis, Echelon]:
    """Find the working columns for a factor of ``[1 X y]``, deciding rank in column order.

    Within a span of the `references`, those columns are left out before any other.
    """
    r, shift = factor.r[:, :-1], factor.shift[:-1]
    spread = column_norms(r)
    noise = rounding_noise(spread, r[0, 0] * np.concatenate([[0.0], shift]))
    noise[1:] += error
    echelon = _references_first(r, noise, eliminate(r, noise), references)
    columns, aliased = echelon.kept[1:] - 1, echelon.dropped - 1
    relations = echelon.relations
    tolerance = 1e-8 * spread[echelon.dropped] + 8 * echelon.slack
    if intercept:
        unit = np.zeros(len(shift) + 1)
        unit[0] = 1.0
        return Basis(True, unit, columns, aliased, shift, relations, tolerance), echelon
    # What each dependent column adds to the unshifted columns before it: a multiple of 1.
    relations = np.where(_negligible(echelon, spread), 0.0, relations)
    constants = shift[aliased] + relations[0] - shift[columns] @ relations[1:]
    closeness = echelon.inverse[0] - shift[columns] @ echelon.inverse[1:]
    for position, column in enumerate(aliased):
        distance = 1 / np.linalg.norm(closeness[: 1 + np.searchsorted(columns, column)])
        if abs(constants[position]) * distance > echelon.slack[position]:
            unit = np.zeros(len(shift))
            unit[columns], unit[column] = -relations[1:, position], 1.0
            unit /= constants[position]
            rest = np.arange(len(aliased)) != position
            basis = Basis(
                False, unit, columns, aliased[rest], shift, relations[:, rest], tolerance[rest]
            )
            return basis, echelon
    return Basis(False, None, columns, aliased, 0 * shift, relations[1:], tolerance), echelon


def _references_first(r: Matrix, noise: Vector, found: Echelon, references: References) -> Echelon:
    """Scan again with the reference columns last in their span, if that has lost a column."""
    plain = np.arange(len(noise))
    order = plain.copy()
    for start, stop, columns in references:
        span = plain[start + 1 : stop + 1]
        if np.isin(found.dropped, span).any():
            order[span] = np.r_[np.setdiff1d(span, columns + 1), columns + 1]
    if (order == plain).all():
        return found
    dropped = np.sort(order[eliminate(triangle(r[:, order]), noise[order]).dropped])
    order = np.r_[np.setdiff1d(plain, dropped), dropped]
    final = eliminate(triangle(r[:, order]), noise[order])
    if not np.array_equal(order[final.dropped], dropped):
        return found
    return replace(final, kept=order[final.kept], dropped=dropped)


def _negligible(echelon: Echelon, spread: Vector) -> Mask:
    """Mark the terms of each relation that are rounding error, which a shift would magnify."""
    uncertainty = column_norms(echelon.inverse.T)[:, None] * echelon.slack
    size = np.abs(echelon.relations)
    negligible = (size <= uncertainty) & (size * spread[echelon.kept, None] <= echelon.slack)
    negligible[0] = False
    return np.asarray(negligible)
