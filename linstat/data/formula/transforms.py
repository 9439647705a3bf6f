"""Transforms that learn from the fitted rows and then treat new rows the same way.

Each has three steps, so that it can learn over partitions: `summarise` some rows, `learn` a state
of plain data from the summaries, and `apply` the state. None of them ever sees a missing value.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from linstat.arguments import check_count
from linstat.exceptions import DataError, LimitError
from linstat.linalg.types import Matrix, Vector

MAX_BASIS = 10_000
# A basis is held whole, so past this many columns its cells are limited too.
_WIDE_BASIS, _WIDE_CELLS = 1_000, 20_000_000
# Orthogonalising costs the square of the degree for every row.
MAX_DEGREE = 100


class Transform(ABC):
    """The interface. `options` are the arguments that follow the data."""

    @abstractmethod
    def bind(self, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Return the data argument and the options of a call."""

    def summarise(self, x: Any, options: dict[str, Any], *, whole: bool) -> Any:
        """Return what `learn` needs of these rows: something small, unless they are the `whole`."""
        return x

    @abstractmethod
    def learn(self, summaries: list[Any], options: dict[str, Any]) -> Any:
        """Return the state."""

    @abstractmethod
    def apply(self, state: Any, x: Any) -> Matrix:
        """Return the transformed rows."""


def needs_all_rows(what: str, advice: str) -> DataError:
    """Return the error for a transform that cannot learn over partitions."""
    return DataError(f"{what} cannot be computed over the partitions of a Dask frame. {advice}")


def numbers(x: Any, *, one_column: bool = False) -> Matrix:
    """Return a transform's data argument as finite floats."""
    values = np.asarray(x)
    if values.dtype.kind not in "biuf":
        raise TypeError("it needs numbers")
    values = values.astype(np.float64, copy=False)
    if one_column and values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if not 1 <= values.ndim <= 2 - one_column:
        raise TypeError("it needs one column of the frame")
    if np.isinf(values).any():
        raise ValueError("it was given an infinite value")
    return values


def check_basis_size(name: str, size: Any, minimum: int = 1) -> int:
    """Return a basis's size if it is whole and within the limit."""
    size = check_count(
        name, int(size) if isinstance(size, float) and size % 1 == 0 else size, minimum
    )
    if size > MAX_BASIS:
        raise LimitError(f"{name}={size:,} would make more than {MAX_BASIS:,} columns.")
    return int(size)


def check_basis_cells(rows: int, columns: int) -> None:
    """Refuse a wide basis that the rows cannot determine, or that would fill the memory."""
    if columns > _WIDE_BASIS and (columns > rows or rows * columns > _WIDE_CELLS):
        raise LimitError(
            f"the basis would have {columns:,} columns for {rows:,} rows. Its limit is "
            f"{MAX_BASIS:,} columns, and past {_WIDE_BASIS:,} it is no more columns than rows and "
            f"{_WIDE_CELLS:,} cells. Lower df."
        )


class Standardize(Transform):
    """``standardize(x, center=True, rescale=True, ddof=0)``, as in patsy."""

    def bind(
        self, x: Any, center: bool = True, rescale: bool = True, ddof: int = 0
    ) -> tuple[Any, dict[str, Any]]:
        return numbers(x), {"center": center, "rescale": rescale, "ddof": ddof}

    def summarise(self, x: Any, options: dict[str, Any], *, whole: bool) -> Any:
        deviations = x - x[0]
        mean = deviations.mean(axis=0)
        return len(x), x[0], mean, ((deviations - mean) ** 2).sum(axis=0)

    def learn(self, summaries: list[Any], options: dict[str, Any]) -> Any:
        counts, origins, means, squares = map(np.array, zip(*summaries, strict=True))
        means = means + (origins - origins[0])
        mean = counts @ means / counts.sum()
        spread = squares.sum(axis=0) + counts @ (means - mean) ** 2
        if options["rescale"] and not np.all(spread > 0):
            raise ValueError("a constant cannot be scaled")
        scale = np.sqrt(spread / (counts.sum() - options["ddof"])) if options["rescale"] else 1.0
        return {"centre": origins[0] + mean if options["center"] else 0.0, "scale": scale}

    def apply(self, state: Any, x: Any) -> Matrix:
        return np.asarray((x - state["centre"]) / state["scale"])


class Center(Standardize):
    """``center(x)``."""

    def bind(self, x: Any) -> tuple[Any, dict[str, Any]]:  # type: ignore[override]
        return super().bind(x, rescale=False)


@dataclass(frozen=True)
class _Measure:
    """Weights at the points ``origin + nodes``."""

    origin: float
    nodes: Vector
    weights: Vector

    def recurrence(self, steps: int) -> tuple[Vector, Vector]:
        """Return the three-term recurrence of the orthonormal polynomials, as far as it goes."""
        basis = [np.sqrt(self.weights / self.weights.sum())]
        centres, norms = [], []
        for _ in range(steps):
            following = self.nodes * basis[-1]
            centres.append(basis[-1] @ following)
            for earlier in 2 * basis[::-1]:
                following -= (earlier @ following) * earlier
            norm = np.linalg.norm(following)
            if norm <= 1e-13 * np.abs(self.nodes).max():
                break
            norms.append(norm)
            basis.append(following / norm)
        return np.array(centres), np.array(norms)

    def condensed(self, size: int) -> "_Measure":
        """Return the Gauss rule of `size` points, which has the same moments below 2 * size."""
        centres, norms = self.recurrence(size)
        nodes, vectors = np.linalg.eigh(np.diag(centres) + np.diag(norms[: len(centres) - 1], -1))
        return _Measure(self.origin, nodes, self.weights.sum() * vectors[0] ** 2)


class Poly(Transform):
    """``poly(x, degree=1, raw=False)``: R's orthonormal polynomials."""

    def bind(self, x: Any, degree: int = 1, raw: bool = False) -> tuple[Any, dict[str, Any]]:
        if np.ndim(degree):
            raise TypeError("it takes one variable and a degree")
        options = {"degree": check_basis_size("degree", degree), "raw": raw}
        if options["degree"] > MAX_DEGREE:
            raise LimitError(
                f"the degree must be at most {MAX_DEGREE}. Use ns() for a flexible curve."
            )
        return numbers(x, one_column=True), options

    def summarise(self, x: Any, options: dict[str, Any], *, whole: bool) -> Any:
        origin = float(np.median(x[:1001]))
        measure = _Measure(origin, x - origin, np.ones(len(x)))
        return measure if whole else measure.condensed(options["degree"] + 1)

    def learn(self, summaries: list[Any], options: dict[str, Any]) -> Any:
        if options["raw"]:
            return options
        origin = summaries[0].origin
        nodes = np.concatenate([part.nodes + (part.origin - origin) for part in summaries])
        weights = np.concatenate([part.weights for part in summaries])
        centres, norms = _Measure(origin, nodes, weights).recurrence(options["degree"])
        if len(norms) < options["degree"]:
            raise ValueError(f"the degree must be below the {len(centres)} distinct values")
        return options | {"origin": origin, "centres": centres, "norms": norms, "n": weights.sum()}

    def apply(self, state: Any, x: Any) -> Matrix:
        if state["raw"]:
            return np.asarray(x[:, None] ** np.arange(1, state["degree"] + 1))
        x, norms = x - state["origin"], np.r_[0.0, state["norms"]]
        columns = [np.zeros(len(x)), np.full(len(x), state["n"] ** -0.5)]
        for k, centre in enumerate(state["centres"]):
            columns.append(((x - centre) * columns[-1] - norms[k] * columns[-2]) / norms[k + 1])
        return np.array(columns[2:]).T


@dataclass(frozen=True)
class Foreign(Transform):
    """The caller's own ``patsy.stateful_transform``. Its state cannot be saved."""

    make: type

    def bind(self, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        return (args, kwargs), {}

    def summarise(self, x: Any, options: dict[str, Any], *, whole: bool) -> Any:
        if not whole:
            raise needs_all_rows(self.make.__name__, "Compute the column before fitting.")
        return x

    def learn(self, summaries: list[Any], options: dict[str, Any]) -> Any:
        (args, kwargs), state = summaries[0], self.make()
        state.memorize_chunk(*args, **kwargs)
        state.memorize_finish()
        return state

    def apply(self, state: Any, x: Any) -> Matrix:
        return np.asarray(state.transform(*x[0], **x[1]))
