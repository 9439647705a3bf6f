"""Errors with a variance for each level of a factor, a correlation within groups, or both.

A few parameters choose the whitener, and any linear fit to the whitened rows gives the likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.frames import is_dask
from linstat.data.new_data import new_frame
from linstat.data.periods import periods, series_positions
from linstat.data.sample import MemorySample, Sample
from linstat.exceptions import ConvergenceWarning, DataError, LimitError, warn
from linstat.inference.working import solve_sample
from linstat.linalg.solution import Solution
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.linalg.whitening import (
    Autoregressive,
    Exchangeable,
    WeightedCorrelation,
    Weights,
    Whitener,
    in_sequence,
)
from linstat.report.cells import format_label
from linstat.report.tables import Table
from linstat.stored import stored

_MOST_LEVELS, _MOST_CELLS = 30, 40


@stored("error_structure")
@dataclass(frozen=True, eq=False)
class ErrorStructure:
    """Each row's group, time and cell. A cell is a set of rows that share a variance.

    `labels` names the cells, and `columns` are those of the frame that do. Times with no regular
    step count in units of `step`.
    """

    correlation: str | None
    groups: Indices | None
    times: Any
    cells: Indices | None
    labels: pd.Index
    columns: list[str]
    step: float | None = None

    @classmethod
    def of(
        cls,
        sample: Sample,
        correlation: str | None,
        groups: Indices | None,
        time: Any,
        variance: Any,
    ) -> "ErrorStructure":
        """Check the arguments against the rows."""
        given = {"variance": variance, "time": time if correlation == "unstructured" else None}
        given = {what: each for what, each in given.items() if each is not None}
        keys = pd.DataFrame({what: sample.values(each, what).array for what, each in given.items()})
        if len(given) > 1 and keys.groupby("time", observed=True)["variance"].nunique().max() == 1:
            keys, given = keys[["time"]], {"time": time}
        names = [each if isinstance(each, str) else what for what, each in given.items()]
        cells, labels = np.zeros(sample.nobs, np.intp), pd.Index([])
        if given:
            grouped = keys.set_axis(names, axis=1).groupby(names, observed=True)
            cells, counts = np.asarray(grouped.ngroup(), np.intp), grouped.size()
            labels = counts.index
            _check_cells(counts, _MOST_CELLS if correlation == "unstructured" else _MOST_LEVELS)
        times, step = None, None
        if correlation == "unstructured" or time is not None:
            assert groups is not None
            values = sample.values(time, "time")
            times, step = (
                (pd.factorize(values)[0], None)
                if "time" in given
                else counted_times(values, groups)
            )
            series_positions(groups, pd.factorize(times, sort=True)[0], 0)
        columns = [each for each in given.values() if isinstance(each, str)]
        return cls(
            correlation, groups, times, cells, labels, columns * (len(columns) == len(given)), step
        )

    @property
    def count(self) -> int:
        """The number of parameters of any but an unstructured covariance."""
        return max(len(self.labels) - 1, 0) + (self.correlation is not None)

    def rho(self, at: Vector) -> float:
        """Return the correlation, which for uneven times is that of one `step`."""
        assert self.groups is not None
        lowest = -1.0 if self.step is None else 0.0
        if self.correlation == "exchangeable":
            lowest = -1 / (np.bincount(self.groups).max() - 1)
        return float(lowest + (1 - lowest) * special.expit(np.clip(at[-1], -18, 18)))

    def variances(self, at: Vector) -> Vector:
        """Return the variance of each cell, such that the rows' mean is 1."""
        assert self.cells is not None
        variances = np.exp(np.r_[0, np.clip(at[: max(len(self.labels) - 1, 0)], -60, 60)])
        return np.asarray(variances / variances[self.cells].mean())

    def whitener(self, at: Vector) -> Whitener:
        """Return the errors' covariance at some parameters."""
        weights = 1 / self.variances(at)[self.cells]
        if self.groups is None or self.correlation is None:
            return Weights(weights)
        if self.correlation == "exchangeable":
            return WeightedCorrelation(weights, Exchangeable(self.rho(at), self.groups))
        return WeightedCorrelation(weights, Autoregressive(self.rho(at), self.groups, self.times))

    def nests(self, other: "ErrorStructure | None") -> bool:
        """Tell whether this structure can give every covariance that the other can."""
        if other is None:
            return True
        if self.cells is None or other.cells is None:
            return self.correlation == other.correlation and self.labels.equals(other.labels)
        has_pairs = self.correlation in (other.correlation, "unstructured") and _splits(
            self.groups, other.groups
        )
        return (other.correlation is None or has_pairs) and _splits(other.cells, self.cells)

    def __without_rows__(self) -> "ErrorStructure":
        return replace(self, groups=None, times=None, cells=None)


def _splits(coarse: Indices | None, fine: Indices | None) -> bool:
    if coarse is None or fine is None or len(coarse) != len(fine):
        return False
    return bool(pd.Series(coarse).groupby(fine).nunique().max() == 1)


def _check_cells(counts: pd.Series, most: int) -> None:
    names = " and ".join(map(repr, counts.index.names))
    if len(counts) > most:
        raise LimitError(
            f"A variance for each value of {names} would be {len(counts):,} variances, and the "
            f"limit is {most}. Merge some values; for a known variance of each row, give weights=."
        )
    if counts.min() < 2:
        raise DataError(
            f"Only one row has {names} at {counts.idxmin()!r}, so that has no variance."
        )


def counted_times(times: pd.Series, groups: Indices) -> tuple[Any, float | None]:
    """Return whole steps; or else times in units of their median gap, and that gap in days."""
    try:
        return periods(times, groups), None
    except DataError:
        if times.dtype.kind not in "fmM":
            raise
    values = times - times.min()
    values = (values if values.dtype.kind == "f" else values / pd.Timedelta(days=1)).to_numpy(
        np.float64
    )
    gaps = in_sequence(groups, values)[1]
    step = float(np.median(gaps[gaps > 0])) if gaps.any() else 1.0
    return values / step, step


def periods_by_place(sample: MemorySample, groups: Any, codes: Indices) -> Indices | None:
    """Return the periods that rows have by their order in the frame; None if there is no gap."""
    if sample.positions is None:
        return None
    places = sample.places_within(groups, codes)
    gaps = in_sequence(codes, places)[1]
    step = max(int(np.gcd.reduce(gaps)), 1)
    if gaps.max(initial=0) <= step:
        return None
    if step not in gaps:
        raise DataError(
            "No two rows used are neighbours in the frame, so their order does not show how far "
            "apart they are. Give time=, or groups= if the frame holds several series."
        )
    return places // step


class Fitted(NamedTuple):
    """A fit to whitened rows: its `deviance` less every determinant of X and S, and its `scale`."""

    deviance: float
    solution: Solution
    scale: float


def estimate_structure(
    sample: MemorySample,
    structure: ErrorStructure,
    fit: Callable[[MemorySample], Fitted],
    *,
    restricted: bool,
) -> tuple[Vector, Matrix, list[str]]:
    """Return the best parameters, their `Satterthwaite.changes`, and any warnings."""
    from scipy.optimize import minimize

    plain, rows = solve_sample(sample), sample.rows()
    functions = plain.basis.design_rows(plain.r)

    def evaluate(at: Vector) -> tuple[float, Matrix]:
        whitener = structure.whitener(at)
        deviance, solution, scale = fit(sample.with_rows(correlation=whitener))
        if solution.rank != plain.rank:
            return np.inf, functions
        q = solution.orthonormal(solution.working(functions))
        return deviance + whitener.log_det() - 2 * restricted * np.linalg.slogdet(q)[
            1
        ], q * np.sqrt(scale)

    assert structure.cells is not None
    sizes = np.bincount(structure.cells)
    squares = (
        np.bincount(structure.cells, rows.gather(lambda block: plain.whitened(block)[1]) ** 2)
        / sizes
    )
    if squares.min() <= 1e-20 * squares.max():
        raise DataError(
            f"The fit is exact at {structure.labels[int(squares.argmin())]!r}: it has no variance."
        )
    start = np.r_[np.log(squares[1:] / squares[0]), [0.5] if structure.correlation else []]
    units, least = 1 / np.sqrt(np.r_[sizes[1:], len(rows) / 4][: len(start)]), evaluate(start)[0]
    options: Any = {"method": "BFGS", "options": {"gtol": 1e-4, "eps": 1e-4}}

    def rise(x: Vector) -> float:
        return evaluate(start + units * x)[0] - least

    found = minimize(rise, 0 * start, **options)
    at = start + units * found.x
    for _ in range(8):
        gradient, hessian, slopes = _differences(evaluate, at)
        bends, axes = np.linalg.eigh(hessian)
        axes = axes[:, bends > 1e-2] / np.sqrt(bends[bends > 1e-2])
        at = at - np.clip(axes @ (gradient @ axes), -1, 1)
        if np.sum((gradient @ axes) ** 2) < 1e-5:
            break
    notes = []
    is_zero = structure.step is not None and structure.rho(at) < 0.01
    if axes.shape[1] + is_zero < len(at):
        message = (
            "The likelihood has no peak in the errors' correlation or variances: one is at the "
            "edge of its range, or makes no difference. The standard errors are unreliable; "
            "simplify them."
        )
        notes.append(warn(message, ConvergenceWarning))
    return at, np.tensordot(np.sqrt(2) * axes.T, slopes, 1), notes


def _differences(
    evaluate: Callable[[Vector], tuple[float, Matrix]], at: Vector
) -> tuple[Vector, Matrix, Matrix]:
    """Return the deviance's two derivatives, and the relative slopes of the covariance."""
    step, (centre, root) = 2e-3, evaluate(at)
    steps, back = step * np.eye(len(at)), np.linalg.inv(root)
    (up, above), (down, below) = (
        zip(*(evaluate(at + side * each) for each in steps), strict=True) for side in (1, -1)
    )
    hessian = np.diag(np.add(up, down) - 2 * centre)
    for a, b in combinations(range(len(at)), 2):
        both = sum(evaluate(at + side * (steps[a] + steps[b]))[0] - centre for side in (1, -1))
        hessian[a, b] = hessian[b, a] = (both - hessian[a, a] - hessian[b, b]) / 2
    high, low = back @ np.array(above), back @ np.array(below)
    slopes = (high @ high.swapaxes(1, 2) - low @ low.swapaxes(1, 2)) / (2 * step)
    return np.subtract(up, down) / (2 * step), hessian / step**2, slopes


@stored("estimated_errors")
@dataclass(frozen=True, eq=False)
class EstimatedErrors:
    """The relative `covariance` of the cells, any `rho` for one unit of time, and their `count`."""

    structure: ErrorStructure
    covariance: Matrix
    rho: float | None
    count: int

    @classmethod
    def at(cls, structure: ErrorStructure, at: Vector) -> "EstimatedErrors":
        """Take the estimates of `estimate_structure`."""
        rho = structure.rho(at) ** (1 / (structure.step or 1)) if structure.correlation else None
        return cls(structure, np.diag(structure.variances(at)), rho, len(at))

    def frame(self, scale: float) -> pd.DataFrame:
        """Return the covariance of the cells. Between those of a `variance` factor it is NaN."""
        labels = self.structure.labels if len(self.structure.labels) else pd.Index(["all"])
        is_known = np.eye(len(labels), dtype=bool) | (self.structure.correlation == "unstructured")
        return pd.DataFrame(
            np.where(is_known, scale * self.covariance, np.nan), labels.view(), labels.view()
        )

    def table(self, scale: float) -> list[Table]:
        """Return the cells' standard deviations for a summary, with any correlations."""
        if not len(labels := self.structure.labels):
            return []
        frame, sizes = self.frame(scale), np.sqrt(scale * self.covariance.diagonal())
        shown = (frame / np.outer(sizes, sizes)).where(np.tri(len(frame), k=-1, dtype=bool))
        shown.columns = pd.Index(
            [
                f"corr {', '.join(map(format_label, each if isinstance(each, tuple) else [each]))}"
                for each in labels.to_flat_index()
            ]
        )
        shown = shown.dropna(axis=1, how="all")
        shown.insert(0, "sd", sizes)
        return [Table(shown.astype(object).where(shown.notna(), ""), "Errors")]

    def weights(self, sample: Sample, exog: Any, weights: Any) -> Any:
        """Return the weights of new rows with their cells' variances, if they have the columns."""
        columns = self.structure.columns
        if exog is None or is_dask(exog) or weights is not None or not columns:
            return weights
        frame = new_frame(sample.design, exog)
        needed = [*columns, sample.weight_column] if sample.weighted else columns
        if not all(name in frame for name in needed):
            return None
        keys = (
            pd.MultiIndex.from_frame(frame[columns]) if columns[1:] else pd.Index(frame[columns[0]])
        )
        variances = np.append(self.covariance.diagonal(), np.nan)[
            self.structure.labels.get_indexer(keys)
        ]
        return (frame[sample.weight_column].to_numpy() if sample.weighted else 1) / variances
