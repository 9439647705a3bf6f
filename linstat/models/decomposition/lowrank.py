"""Low-rank fits to a table as it comes: with gaps, constant columns, empty rows and units."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from linstat.exceptions import DataError
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.models.decomposition.cells import Cells, NaturalSubspace, SubspaceFit
from linstat.models.decomposition.descent import Search
from linstat.models.decomposition.families import family_of
from linstat.stored import stored

# Cells, the number of components, and m or the penalty.
Kernel = Callable[[Cells, int, float, Search], SubspaceFit]

# The natural parameter of a column that is all 0 or all 1. Its mean is off by 1.5e-8.
_EDGE = 18.0


@dataclass(frozen=True)
class Observations:
    """Values `x`, shape (n, p), with NaN in the gaps.

    `weights` has shape (n, 1) or (n, p), and `offset` one value a row.
    """

    x: Matrix
    weights: Matrix | None = None
    offset: Vector | None = None

    @property
    def counted(self) -> Mask:
        """Where the cells are that have a value and a weight."""
        present = ~np.isnan(self.x)
        return present if self.weights is None else present & (self.weights > 0)

    def without(self, hidden: Mask) -> "Observations":
        """Return the table with more gaps."""
        return replace(self, x=np.where(hidden, np.nan, self.x))

    def take(self, rows: Mask) -> "Observations":
        """Return the table of some rows."""
        weights, offset = (None if a is None else a[rows] for a in (self.weights, self.offset))
        return Observations(self.x[rows], weights, offset)


@stored("column_coding")
@dataclass(frozen=True)
class ColumnCoding:
    """How columns reach a kernel: only the `varying` ones, as ``(x - origin) / scale``.

    Origin and scale are 0 and 1 except in Gaussian columns. The origin of a constant column is
    its natural parameter.
    """

    families: tuple[str, ...]
    varying: Mask
    origin: Vector
    scale: Vector

    def cells(self, data: Observations) -> Cells:
        """Return the varying columns of `data`, ready for a kernel."""
        keep = self.varying
        x = np.compress(keep, data.x, axis=1)
        if "gaussian" in self.families:
            x -= self.origin[keep]
            x /= self.scale[keep]
        weights = data.weights
        if weights is not None:
            weights = np.broadcast_to(
                weights if weights.shape[1] == 1 else weights[:, keep], x.shape
            )
        if (gaps := np.isnan(x)).any():
            x[gaps] = 0
            weights = np.where(gaps, 0.0, 1.0 if weights is None else weights)
        families = tuple(name for name, kept in zip(self.families, keep, strict=True) if kept)
        return Cells(x, families, weights, data.offset)

    def widen(self, values: Matrix) -> Matrix:
        """Return `values` of the varying columns with zeros for the constant ones."""
        wide = np.zeros((len(self.varying), *values.shape[1:]))
        wide[self.varying] = values
        return wide


@stored("low_rank")
@dataclass(frozen=True)
class LowRank:
    """A fitted subspace, and what is known of the fit without its rows.

    `deviances` has a row for the first 0, 1, ..., k components, and a column for each variable.
    Its first row is the null model's.
    """

    coding: ColumnCoding
    subspace: NaturalSubspace
    deviances: Matrix
    score_variance: Vector
    trace: Vector
    converged: bool

    @property
    def mean(self) -> Vector:
        """The main effects, in the units of the data where those are Gaussian."""
        coding = self.coding
        return np.asarray(coding.origin + coding.scale * coding.widen(self.subspace.mean))

    @property
    def loadings(self) -> Matrix:
        """The loadings of all the columns."""
        return self.coding.widen(self.subspace.loadings)

    def score(self, data: Observations) -> Matrix:
        """Return the scores of any rows."""
        return self.subspace.score(self.coding.cells(data))

    def expected(self, scores: Matrix, offset: Vector | None) -> Matrix:
        """Return the mean of every cell of rows with these scores."""
        theta = self.mean + scores @ (self.loadings.T * self.coding.scale)
        if offset is not None:
            counts = self.coding.varying & (np.asarray(self.coding.families) == "poisson")
            theta += np.outer(offset, counts)
        return family_of(self.coding.families).mean(theta)


def learn_coding(data: Observations, families: tuple[str, ...], dispersed: bool) -> ColumnCoding:
    """Find the constant columns and centre the Gaussian ones; if `dispersed`, scale them too."""
    counted, names = data.counted, np.asarray(families)
    low = data.x.min(axis=0, where=counted, initial=np.inf)
    high = data.x.max(axis=0, where=counted, initial=-np.inf)
    varying = low < high
    if data.offset is not None:
        varying |= (names == "poisson") & (high > 0)
    if not varying.any():
        raise DataError("Every column is constant, so there is nothing for components to explain.")
    level = np.where(varying | np.isinf(low), 0.0, low)
    origin = np.where(varying, 0.0, family_of(families).capped_natural(level[None], _EDGE)[0])
    scale = np.ones(len(names))
    if (real := varying & (names == "gaussian")).any():
        weights = (counted if data.weights is None else counted * data.weights)[:, real]
        span = (high - low)[real]
        # Working within the range spares the mean from offsets and the squares from overflow.
        unit = np.where(counted[:, real], (data.x[:, real] - low[real]) / span, 0.0)
        centre = np.average(unit, axis=0, weights=weights)
        origin[real] = low[real] + span * centre
        if dispersed:
            scale[real] = span * np.sqrt(np.average((unit - centre) ** 2, axis=0, weights=weights))
    return ColumnCoding(families, varying, origin, scale)


def solve_table(
    kernel: Kernel,
    data: Observations,
    coding: ColumnCoding,
    count: int,
    tuning: float,
    search: Search,
) -> tuple[Cells, SubspaceFit]:
    """Run `kernel` on the rows that count, then score the others as new rows."""
    cells = coding.cells(data)
    idle = cells.row_weights == 0
    if not idle.any():
        return cells, kernel(cells, count, tuning, search)
    fitted = kernel(cells.take(~idle), count, tuning, search)
    offset = None if data.offset is None else data.offset[idle]
    scores = np.empty((len(idle), count))
    scores[~idle] = fitted.scores
    scores[idle] = fitted.subspace.score(coding.cells(Observations(data.x[idle], None, offset)))
    return cells, replace(fitted, scores=scores)


def fit_table(
    kernel: Kernel,
    data: Observations,
    coding: ColumnCoding,
    count: int,
    tuning: float,
    search: Search,
) -> tuple[LowRank, Matrix]:
    """Return the fit of `count` components, and the scores of every row."""
    cells, fitted = solve_table(kernel, data, coding, count, tuning, search)
    subspace, scores = fitted.subspace, fitted.scores
    centre = cells.row_weights @ scores
    centred, mean = scores - centre, subspace.mean + subspace.loadings @ centre
    deviances = [cells.null_deviance]
    for first in range(1, count + 1):
        part = centred[:, :first], subspace.loadings[:, :first]
        # Leaving components out of an exponent also lowers the mean, which is no fault of the rest.
        level = mean if first == count else cells.keeping_totals(mean, *part)
        deviances.append(cells.column_deviance(level, *part))
    fit = LowRank(
        coding,
        subspace,
        coding.widen(np.column_stack(deviances)).T,
        cells.row_weights @ centred**2,
        fitted.trace,
        fitted.converged,
    )
    return fit, scores
