"""The influence of each row on any fit, by one step from its estimates."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.labelled import Array, Frame
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.inference.estimates import Estimates
from linstat.inference.protocols import Scores
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector

_COLUMNS = {"leverage": "hat_diag", "scaled": "standard_resid", "cooks": "cooks_d"}


@dataclass(frozen=True, eq=False)
class Hat:
    """Each row's `leverage`, which sums to `rank`, and its `residual` in standard deviations.

    `changes` gives, before the allowance for leverage, what each row adds to the estimates: in
    orthonormal coordinates of variance 1, which `rows` maps to the parameters `names`. Cook's
    distance is their length if `by_changes`, and else follows from the residual.
    """

    leverage: RowFunction
    residual: RowFunction
    rank: float
    changes: RowFunction | None = None
    rows: Matrix = field(default_factory=lambda: np.empty((0, 0)))
    names: Sequence[Any] = ()
    by_changes: bool = True

    @classmethod
    def of(cls, scores: Scores, residual: RowFunction, estimates: Estimates) -> "Hat":
        """Return that of a fit's estimating equations."""
        coordinates, size = scores.coordinates, np.sqrt(estimates.covariance.scale or np.nan)
        rows = size * estimates.coefficient_rows
        rows[~coordinates.is_bounded(rows)] = rows[coordinates.aliased] = np.nan
        leverage, changes = partial(_leverage, scores), partial(_changes, scores, size)
        rank = scores.nobs - scores.df_resid
        return cls(leverage, residual, rank, changes, rows, estimates.index.tolist())

    def measures(self, block: Block) -> dict[str, Matrix]:
        """Return each row's leverage, studentised residual, Cook's distance and ``dfbeta``."""
        leverage, rank = self.leverage(block), self.rank or np.nan
        slack = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
        scaled = self.residual(block) / np.sqrt(slack)
        found = {
            "leverage": leverage,
            "scaled": scaled,
            "cooks": scaled**2 * leverage / slack / rank,
        }
        if self.changes is not None:
            changes = self.changes(block) / slack[:, None]
            found["dfbeta"] = changes @ self.rows.T
            if self.by_changes:
                found["cooks"] = np.einsum("ij,ij->i", changes, changes) / rank
        return found


def _leverage(scores: Scores, block: Block) -> Vector:
    return np.clip(scores.of(block).leverage() + block.absorbed_leverage, 0, 1)


def _changes(scores: Scores, size: float, block: Block) -> Matrix:
    own = scores.of(block).scores / size
    return own if scores.bread is None else own @ scores.bread


class OneStepInfluence:
    """Leverage h, the studentised residual t, Cook's distance and the change in each coefficient.

    The changes are one Newton step from the fit towards that without the row, with any scale,
    variances or penalty held. Members are arrays, or lazy Dask collections for a Dask frame.

    Examples
    --------
    >>> from linstat import datasets, rlm
    >>> fit = rlm("STACKLOSS ~ .", datasets.load("stackloss")).fit()
    >>> int(fit.get_influence().summary_frame()["cooks_d"].idxmax())
    20
    """

    def __init__(self, sample: Sample, hat: Hat) -> None:
        self._sample, self._hat = sample, hat

    @property
    def hat_matrix_diag(self) -> Array:
        """The leverage of each row."""
        return self._values("hat_diag")

    @property
    def resid_studentized_internal(self) -> Array:
        """Each residual over its standard error."""
        return self._values("standard_resid")

    resid_studentized = resid_studentized_internal

    @property
    def cooks_distance(self) -> tuple[Array, Array]:
        """Cook's distances, and their upper tail areas under F(rank, n - rank)."""
        distances, rank = self._values("cooks_d"), self._hat.rank
        return distances, special.fdtrc(rank, self._sample.nobs - rank, distances)

    @property
    def dfbeta(self) -> Array:
        """The coefficients with each row less those without it, a column for each."""
        return self.dfbetas * self._errors

    @property
    def dfbetas(self) -> Array:
        """`dfbeta` over the coefficients' classical standard errors."""
        if self._hat.changes is None:
            raise AttributeError(
                "A fit that shrinks its coefficients has no dfbeta. Use bootstrap()."
            )
        return self._values(list(self._frame.columns[len(_COLUMNS) :]))

    def summary_frame(self) -> Frame:
        """Return the measures as a frame with a row for each row used."""
        return self._frame.copy()

    def __repr__(self) -> str:
        return f"<Influence of {self._sample.nobs:,} rows; see .summary_frame()>"

    @property
    def _errors(self) -> Vector:
        return column_norms(self._hat.rows.T)

    @derived
    def _frame(self) -> Any:
        columns = [*_COLUMNS.values(), *(f"dfb_{name}" for name in self._hat.names)]
        table = self._sample.per_row(partial(_table, self._hat, self._errors), columns)
        return pd.DataFrame(table, columns=columns) if isinstance(table, np.ndarray) else table

    def _values(self, columns: str | list[str]) -> Any:
        chosen = self._frame[columns]
        return chosen if self._sample.is_lazy else chosen.to_numpy(copy=True)


def _table(hat: Hat, errors: Vector, block: Block) -> Matrix:
    measures = hat.measures(block)
    changes = [measures["dfbeta"] / errors] if "dfbeta" in measures else []
    return np.column_stack([*(measures[name] for name in _COLUMNS), *changes])


def scaled_residuals(residuals: RowFunction, scale: float, block: Block) -> Vector:
    """Return `residuals` over their standard deviations; `scale` is the variance at weight 1."""
    return np.asarray(residuals(block) / np.sqrt((scale or np.nan) * block.whitener.variances()))
