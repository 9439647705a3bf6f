"""What a family supplies. Each thing that users do with a fit is one function of these.

``Estimates``
    `Coordinates` with a covariance and labels; see `linstat.inference.estimates`.
`Predictor`
    The mean of each row, and its Jacobian.
`Scores`
    Each row's part in the estimating equations, and in their derivative.
`Refit`
    The deviance under constraints. With ``llf`` and the fit to other rows, it is all that
    likelihood-ratio tests, profiles and the bootstrap need.

A linear function of the parameters has three forms. Its *contrast* has a weight for each parameter.
Its row *z* has one for each working coefficient, in which offsets cost no digits. Its row *q* is in
orthonormal coordinates, where the classical covariance is a multiple of the identity.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.design import Design
from linstat.data.sample import Sample
from linstat.data.survey import sampling_weights
from linstat.linalg.block import Block
from linstat.linalg.types import Indices, Mask, Matrix, Vector

if TYPE_CHECKING:
    from linstat.inference.estimates import (
        Covariance,
        CovarianceRequest,
        Equation,
        Estimates,
        Linear,
    )


class Coordinates(Protocol):
    """A fit's parameters. Least squares' ``Solution`` and ``Stacked`` are the two kinds."""

    @property
    def rank(self) -> int:
        """The number of working coefficients."""

    @property
    def coefficients(self) -> Vector:
        """The working coefficients."""

    @property
    def root(self) -> Matrix:
        """The map from rows z to rows q."""

    @property
    def r(self) -> Matrix:
        """The map back."""

    @property
    def aliased(self) -> Indices:
        """The places of the parameters that the data do not determine."""

    @property
    def constant_columns(self) -> list[int]:
        """The place among the design's columns of the intercept, or of its stand-in."""

    def params(self) -> Vector:
        """Return the parameters, NaN where they are aliased."""

    def coefficient_rows(self) -> Matrix:
        """Return the row q of each parameter."""

    def working(self, contrasts: Matrix) -> Matrix:
        """Return the rows z of some contrasts."""

    def value(self, z: Matrix) -> Vector:
        """Return the estimates of the functions with rows `z`."""

    def orthonormal(self, z: Matrix) -> Matrix:
        """Return their rows q."""

    def along(self, q: Matrix) -> Vector:
        """Return the estimates of the functions with rows `q`."""

    def is_bounded(self, q: Matrix) -> Mask:
        """Tell which functions have a finite estimate."""

    def determined(self, contrasts: Matrix, z: Matrix, q: Matrix) -> Mask:
        """Tell which have the same value whichever columns are taken as aliased."""

    def departures(self, contrasts: Matrix, z: Matrix, q: Matrix) -> Matrix:
        """Return how far each is from that, in a column for each aliased one."""


class Predictor(ABC):
    """The mean of each row, or the probability of each of its `outcomes`. It goes to workers."""

    @property
    def outcomes(self) -> list[Any] | None:
        """The labels of the k columns of `mean`, unless there is only one."""
        return None

    @property
    def range_link(self) -> str:
        """The link that maps the range of the mean onto all numbers. Intervals are made there."""
        return "identity"

    def predicting(self, which: str) -> "Predictor":
        """Return the predictor of the quantity that a user names."""
        check_choice("which", which, ("mean",))
        return self

    @abstractmethod
    def mean(self, block: Block) -> Matrix:
        """Return the means, shape (m, k)."""

    @abstractmethod
    def jacobian(self, block: Block) -> Matrix:
        """Return their derivatives in the working coefficients, shape (m, k, rank)."""

    def weights(self, block: Block) -> Vector:
        """Return how many observations each row stands for in an average."""
        sampled = sampling_weights(block)
        return np.ones(len(block)) if sampled is None else sampled

    def total(self, block: Block, weights: Vector) -> Matrix:
        """Return for each outcome the weighted sum of the mean, and then of its derivatives."""
        gradient = np.tensordot(weights, self.jacobian(block), 1)
        return np.column_stack([weights @ self.mean(block), gradient])

    def with_errors(
        self, estimates: "Estimates", values: Vector, gradients: Matrix, cells: pd.DataFrame
    ) -> "Linear":
        """Return averages with their errors. `cells` has the groups that each was taken over."""
        return estimates.at(values, estimates.coordinates.orthonormal(gradients))


class RowScores(NamedTuple):
    """The `scores` of some rows, shape (m, rank), as a new array.

    `information` gives two arrays of shape (m, j, rank). A row's information is ``left.T @ right``.
    """

    scores: Matrix
    information: Callable[[], tuple[Matrix, Matrix]]

    def leverage(self) -> Vector:
        """Return the trace of each row's information."""
        return np.asarray(np.einsum("ijk,ijk->i", *self.information()))


class Scores(ABC):
    """The estimating equations, row by row, in orthonormal coordinates. It goes to workers."""

    @property
    @abstractmethod
    def coordinates(self) -> Coordinates:
        """The fit's own, in which the rows' information sums to the identity."""

    @property
    @abstractmethod
    def classical(self) -> "Covariance":
        """The covariance if the model's variances are right."""

    @property
    @abstractmethod
    def nobs(self) -> int:
        """The number of observations."""

    @property
    def df_resid(self) -> int:
        """That, less the number of parameters."""
        return self.nobs - self.coordinates.rank

    @property
    def leverage_noise(self) -> float:
        """How close to 1 a leverage must be to count as 1."""
        return 1e-9

    @property
    def bread(self) -> Matrix | None:
        """The inverse derivative of the equations, where that is not the identity."""
        return None

    @property
    def prior(self) -> Matrix | None:
        """What a penalty adds to the covariance of the scores, if the fit has one."""
        return None

    def names(self, design: Design) -> list[Any]:
        """Return the names of the parameters."""
        return design.names

    def rows(self, sample: Sample, request: "CovarianceRequest | None" = None) -> Sample:
        """Return the rows that `of` reads, or raise if their scores cannot serve the `request`."""
        return sample

    @abstractmethod
    def of(self, block: Block) -> RowScores:
        """Return the scores of a block. A row with a "frequency" in its extras has their sum."""


class Refit(ABC):
    """The deviance of a fit, as a function of its working coefficients."""

    @property
    @abstractmethod
    def coordinates(self) -> Coordinates:
        """The fit's own."""

    @property
    @abstractmethod
    def geometry(self) -> Coordinates:
        """Those of least squares on the same columns, which a flat likelihood cannot spoil."""

    @property
    @abstractmethod
    def equations(self) -> "Sequence[Equation]":
        """The fit's equations, in `geometry`."""

    @property
    @abstractmethod
    def weight(self) -> float:
        """The sum of the weights in `geometry`."""

    @property
    @abstractmethod
    def least(self) -> float:
        """The deviance at the estimates."""

    @abstractmethod
    def restricted(self, q: Matrix, origin: Vector | None = None) -> float:
        """Return the least deviance where rows `q` of `geometry` are as at `origin`, or are zero.

        It is infinite if no such point is possible, and NaN if the search fails.
        """
