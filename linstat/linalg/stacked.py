"""The coordinates of a fit that has several linear predictors, each with a basis of its own."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from linstat.linalg.basis import Basis
from linstat.linalg.solution import is_bounded
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.stored import stored


def plain_basis(shift: Vector, *, intercept: bool) -> Basis:
    """Return the basis of columns that all have a coefficient, taken about `shift`."""
    count, none = len(shift), np.empty(0, np.intp)
    unit = np.eye(1, count + 1)[0] if intercept else None
    relations = np.empty((count + intercept, 0))
    return Basis(intercept, unit, np.arange(count), none, shift, relations, np.empty(0))


# That of a parameter which is the same in every row, such as a cut or a dispersion.
CONSTANT = plain_basis(np.empty(0), intercept=True)


@stored("stacked")
@dataclass(frozen=True, eq=False)
class Stacked:
    """The working `coefficients` of each of `bases` in turn.

    Attributes
    ----------
    root : Matrix
        ``root @ root.T`` is the inverse of the information, so a row z has ``q = z @ root``.
    report : Matrix or None
        Maps the coefficients of every basis's own columns, in turn, to the parameters that the
        user sees. None if they are the same.
    unbounded : Matrix or None
        Orthonormal rows q along which the estimate is infinite.
    """

    bases: list[Basis]
    coefficients: Vector
    root: Matrix
    report: Matrix | None = None
    unbounded: Matrix | None = None

    @property
    def rank(self) -> int:
        return len(self.coefficients)

    @cached_property
    def places(self) -> list[slice]:
        """Where each basis's working coefficients are."""
        return _runs([basis.rank for basis in self.bases])

    @cached_property
    def r(self) -> Matrix:
        return np.asarray(np.linalg.inv(self.root))

    @cached_property
    def aliased(self) -> Indices:
        pairs = zip(self.bases, self._columns, strict=True)
        own = np.concatenate([at.start + basis.aliased + basis.intercept for basis, at in pairs])
        return own if self.report is None else np.flatnonzero(self.report[:, own].any(axis=1))

    @property
    def constant_columns(self) -> list[int]:
        return self.bases[0].constant_columns

    def showing(self, predictors: range) -> "Stacked":
        """Return the same fit with, as parameters, each column's coefficient in some predictors."""
        columns = np.arange(self._columns[-1].stop)
        chosen = np.column_stack([columns[self._columns[at]] for at in predictors]).ravel()
        return replace(self, report=np.eye(len(columns))[chosen])

    def params(self) -> Vector:
        params = self._lift(self.coefficients[:, None])[:, 0]
        params[self.aliased] = np.nan
        return params

    def coefficient_rows(self) -> Matrix:
        return self._lift(self.root)

    def working(self, contrasts: Matrix) -> Matrix:
        pairs = zip(self.bases, self._split(contrasts), strict=True)
        return np.hstack([basis.contrasts(own) for basis, own in pairs])

    def value(self, z: Matrix) -> Vector:
        return np.asarray(z @ self.coefficients)

    def orthonormal(self, z: Matrix) -> Matrix:
        return np.asarray(z @ self.root)

    def along(self, q: Matrix) -> Vector:
        return np.asarray(q @ (self.r @ self.coefficients))

    def is_bounded(self, q: Matrix) -> Mask:
        return is_bounded(q, self.unbounded)

    def determined(self, contrasts: Matrix, z: Matrix, q: Matrix) -> Mask:
        return np.asarray(~self.departures(contrasts, z, q).any(axis=1))

    def departures(self, contrasts: Matrix, z: Matrix, q: Matrix) -> Matrix:
        each = zip(self.bases, self._split(contrasts), self.places, strict=True)
        return np.hstack(
            [np.empty((len(z), 0))]
            + [
                basis.departures(own, z[:, at], column_norms(q.T), self.r[:, at])
                for basis, own, at in each
                if len(basis.aliased)
            ]
        )

    @cached_property
    def _columns(self) -> list[slice]:
        return _runs([basis.width for basis in self.bases])

    def _split(self, contrasts: Matrix) -> list[Matrix]:
        own = contrasts if self.report is None else contrasts @ self.report
        return [own[:, at] for at in self._columns]

    def _lift(self, working: Matrix) -> Matrix:
        pairs = zip(self.bases, self.places, strict=True)
        own = np.vstack([basis.lift(working[at]) for basis, at in pairs])
        return own if self.report is None else self.report @ own


def _runs(sizes: list[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
