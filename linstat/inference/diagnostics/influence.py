"""The hat matrix, and what leaving out each row would do to a fit, in closed form."""

from collections.abc import Callable
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_probability
from linstat.data.frames import choose_subset, is_dask
from linstat.data.labelled import Array, Frame
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError
from linstat.inference.absorbed import hat_between
from linstat.inference.distributions import check_dense
from linstat.inference.estimates import two_sided
from linstat.inference.hypotheses.multiplicity import adjusted_pvalues, method_name
from linstat.inference.working import classical
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.linalg.whitening import Whitener


class Deletion:
    """The deletion statistics of one block's rows. A row of leverage 1 has NaN for most.

    With correlated errors, whitening mixes the rows. Deleting row i then acts like deleting an
    independent row whose q and residual are row i of ``S^-1 [X e]`` over ``sqrt(S^-1[i, i])``,
    and `pull` is that row's leverage. Otherwise `pull` equals `leverage`.
    """

    def __init__(self, solution: Solution, block: Block) -> None:
        self._solution, self._block = solution, block
        self._scale = classical(solution).scale
        self.q, self.resid = solution.whitened(block)
        self.leverage = self.pull = _leverage(self.q, block)
        self._rank = solution.nobs - solution.df_resid
        if block.correlation is not None:
            rows = block.whitener.whiten_transposed(np.column_stack([self.q, self.resid]))
            rows /= self._precision_roots[:, None]
            self.q, self.resid = rows[:, :-1], rows[:, -1]
            self.pull = np.einsum("ij,ij->i", self.q, self.q)
        self.slack = np.where(1 - self.pull > solution.leverage_noise, 1 - self.pull, np.nan)

    @cached_property
    def _precision_roots(self) -> Vector:
        return np.broadcast_to(np.sqrt(self._block.whitener.precisions()), len(self._block))

    @cached_property
    def odds(self) -> Vector:
        """``h / (1 - h)``."""
        return np.asarray(self.pull / self.slack)

    @cached_property
    def variance(self) -> Vector:
        """The estimated variance of each whitened residual."""
        return np.asarray(self._scale * self.slack)

    @cached_property
    def internal(self) -> Vector:
        """The residual over its standard error."""
        return np.asarray(self.resid / np.sqrt(self.variance if self._scale else np.nan))

    @cached_property
    def scale_without(self) -> Vector:
        """The error variance estimated without each row."""
        if self._solution.known_scale is not None:
            return np.full(len(self.resid), self._scale)
        rss, df = self._solution.rss * bool(self._scale), self._solution.df_resid - 1
        left = rss - self.resid**2 / self.slack
        # What is left after cancelling this many digits is rounding error.
        return np.asarray(np.where(left <= 1e-14 * rss, 0.0, left) / (df if df > 0 else np.nan))

    @cached_property
    def external(self) -> Vector:
        """The residual over its standard error as estimated without that row."""
        with np.errstate(divide="ignore", invalid="ignore"):
            if (deviance := self._block.extras.get("deviance")) is None:
                return np.asarray(self.internal * np.sqrt(self._scale / self.scale_without))
            # Williams (1987): the root of the fall in deviance when the row is left out.
            fall = deviance + self.resid**2 * self.odds
            return np.asarray(np.sign(self.resid) * np.sqrt(fall / self.scale_without))

    @cached_property
    def cooks(self) -> Vector:
        """Cook's distance."""
        return np.asarray(self.internal**2 * self.odds / (self._rank or np.nan))

    @property
    def cooks_pvalue(self) -> Vector:
        """The upper tail of Cook's distance under F(rank, n - rank)."""
        return np.asarray(special.fdtrc(self._rank, self._solution.df_resid, self.cooks))

    @property
    def dffits(self) -> Vector:
        """The change in a row's own fitted value, in standard errors estimated without it."""
        return np.asarray(self.external * np.sqrt(self.odds))

    @property
    def dffits_internal(self) -> Vector:
        """The same change, in standard errors estimated with it."""
        return np.asarray(self.internal * np.sqrt(self.odds))

    @property
    def press(self) -> Vector:
        """The error of predicting each row from the others, in the response's units."""
        return np.asarray(self.resid / self.slack / self._precision_roots)

    @property
    def fit_change(self) -> Vector:
        """The change in a row's own fitted value."""
        return np.asarray(self.press * self.pull)

    @property
    def cov_ratio(self) -> Vector:
        """The determinant of the coefficients' covariance without each row, over that with it."""
        ratio = self.scale_without / (self._scale or np.nan)
        return np.asarray(ratio**self._rank / self.slack)

    @cached_property
    def _coefficient_rows(self) -> Matrix:
        basis = self._solution.basis
        rows = self._solution.coefficient_rows()
        rows[~self._solution.is_bounded(rows)] = np.nan
        rows[basis.aliased + basis.intercept] = np.nan
        return rows

    @property
    def dfbeta(self) -> Matrix:
        """The coefficients with each row less those without it."""
        return np.asarray((self._coefficient_rows @ self.q.T * (self.resid / self.slack)).T)

    @property
    def dfbetas(self) -> Matrix:
        """`dfbeta` in standard errors estimated without the row."""
        rows = self._coefficient_rows
        unit = rows / column_norms(rows.T)[:, None]
        with np.errstate(invalid="ignore"):
            return np.asarray((unit @ self.q.T * (self.external / np.sqrt(self.slack))).T)

    def table(self) -> Matrix:
        """Return the columns of `Influence.summary_frame`."""
        singles = [self.cooks, self.internal, self.leverage, self.dffits_internal, self.external]
        return np.vstack([self.dfbetas.T, *singles, self.dffits]).T


def _measure(solution: Solution, read: Callable[[Deletion], Matrix], block: Block) -> Matrix:
    return read(Deletion(solution, block))


def _squared_press(solution: Solution, block: Block) -> float:
    deletion = Deletion(solution, block)
    return float(np.sum((deletion.resid / deletion.slack) ** 2))


class Influence:
    """Leverage, studentised residuals and deletion measures, with no refitting.

    With residual e, leverage h and rank r, the internally studentised residual is
    ``t = e / (s sqrt(1 - h))`` and Cook's distance is ``t**2 h / (r (1 - h))``. Members are
    arrays, as in statsmodels, or lazy Dask collections for a Dask frame.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> table = fit.get_influence().summary_frame()
    >>> int(table["cooks_d"].idxmax())
    39
    """

    def __init__(self, sample: Sample, solution: Solution) -> None:
        self._sample, self._solution = sample, solution

    @derived
    def hat_matrix_diag(self) -> Array:
        """The leverage of each row."""
        return self._values("leverage")

    @derived
    def hat_diag_factor(self) -> Array:
        """``h / (1 - h)``."""
        return self._values("odds")

    @derived
    def resid_studentized_internal(self) -> Array:
        """Each residual over its standard error: R's ``rstandard``."""
        return self._values("internal")

    resid_studentized = resid_studentized_internal

    @derived
    def resid_studentized_external(self) -> Array:
        """The same, with the error variance estimated without the row: R's ``rstudent``."""
        return self._values("external")

    @derived
    def resid_var(self) -> Array:
        """The estimated variance of each whitened residual."""
        return self._values("variance")

    @property
    def resid_std(self) -> Array:
        """The standard error of each whitened residual."""
        return self.resid_var**0.5

    @derived
    def resid_press(self) -> Array:
        """The error of predicting each row from the others."""
        return self._values("press")

    @derived
    def ess_press(self) -> float:
        """PRESS, the weighted sum of squares of `resid_press`."""
        return self._sample.reduce_blocks(partial(_squared_press, self._solution), float.__add__)

    @derived
    def influence(self) -> Array:
        """How much each row moves its own fitted value."""
        return self._values("fit_change")

    @derived
    def cooks_distance(self) -> tuple[Array, Array]:
        """Cook's distances, and their upper tail areas under F(r, n - r)."""
        return self._values("cooks"), self._values("cooks_pvalue")

    @derived
    def dffits(self) -> tuple[Any, float]:
        """DFFITS, and the customary threshold ``2 sqrt(r / n)``."""
        return self._values("dffits"), self._dffits_threshold

    @derived
    def dffits_internal(self) -> tuple[Any, float]:
        """DFFITS from the internally studentised residuals, and the threshold."""
        return self._values("dffits_internal"), self._dffits_threshold

    @derived
    def dfbeta(self) -> Array:
        """The coefficients with each row less those without it, a column for each."""
        return self._values("dfbeta", self._sample.design.index)

    @derived
    def dfbetas(self) -> Array:
        """`dfbeta` over the coefficients' standard errors as estimated without the row."""
        return self._values("dfbetas", self._sample.design.index)

    @property
    def params_not_obsi(self) -> Array:
        """The coefficients without each row."""
        return -self.dfbeta + self._solution.params()

    @derived
    def sigma2_not_obsi(self) -> Array:
        """The error variance estimated without each row."""
        return self._values("scale_without")

    @derived
    def cov_ratio(self) -> Array:
        """The determinant of the coefficients' covariance without each row, over that with it."""
        return self._values("cov_ratio")

    def summary_frame(self) -> Frame:
        """Return DFBETAS and the main measures as a frame with a row for each row used."""
        columns = [f"dfb_{name}" for name in self._sample.design.names]
        columns += ["cooks_d", "standard_resid", "hat_diag", "dffits_internal", "student_resid"]
        columns.append("dffits")
        table = self._sample.per_row(partial(_measure, self._solution, Deletion.table), columns)
        if isinstance(table, np.ndarray):
            return pd.DataFrame(table, self._sample.rows().index, columns)
        return table

    def __repr__(self) -> str:
        return f"<Influence of {self._sample.nobs:,} rows; see .summary_frame()>"

    @property
    def _dffits_threshold(self) -> float:
        return float(2 * np.sqrt(1 - self._solution.df_resid / self._solution.nobs))

    def _values(self, name: str, columns: pd.Index | None = None) -> Any:
        values = self._sample.per_row(partial(_measure, self._solution, attrgetter(name)), columns)
        return values if is_dask(values) else np.asarray(values)


def leverage(solution: Solution, block: Block) -> Vector:
    """Return the diagonal of the whitened model's projection."""
    return _leverage(block.whitener.whiten(solution.unwhitened(block)), block)


def _leverage(q: Matrix, block: Block) -> Vector:
    return np.asarray(np.minimum(np.einsum("ij,ij->i", q, q) + block.absorbed_leverage, 1.0))


def hat_block(
    sample: Sample, solution: Solution, rows: Any, columns: Any, what: str, whitened: bool
) -> Any:
    """Return the chosen rows and columns of H, or of the `whitened` model's projection."""
    held = sample.rows(what)
    down, across = _positions(rows, held), _positions(columns, held)
    check_dense(what, len(down), len(across), "leverage for the diagonal, or hat_block for a part")
    left, right = np.empty((len(down), solution.rank)), np.empty((len(across), solution.rank))
    for block in held.blocks():
        lefts, rights = (
            (block.start <= at) & (at < block.start + len(block)) for at in (down, across)
        )
        if lefts.any() or rights.any():
            u, whitener = solution.unwhitened(block), block.whitener
            if whitened:
                u, whitener = whitener.whiten(u), Whitener()
            left[lefts] = u[down[lefts] - block.start]
            right[rights] = whitener.whiten_transposed(whitener.whiten(u))[
                across[rights] - block.start
            ]
    hat = left @ right.T
    if solution.absorbed:
        hat += hat_between(sample, held, down, across, whitened)
    if not sample.design.labelled:
        return hat
    return pd.DataFrame(hat, held.index[down], held.index[across], copy=False)


def _positions(chosen: Any, rows: Rows) -> Indices:
    """Read a slice of whole numbers as positions, and anything else as labels or a mask."""
    everything = np.arange(len(rows))
    if isinstance(chosen, slice):
        if all(isinstance(end, int | np.integer | None) for end in (chosen.start, chosen.stop)):
            return everything[chosen]
        return choose_subset(chosen, rows.index, "hat_block")
    chosen = chosen if pd.api.types.is_list_like(chosen) else [chosen]
    index = rows.index if rows.design.labelled else pd.RangeIndex(len(rows))
    if pd.api.types.infer_dtype(chosen) == "integer" and not pd.api.types.is_numeric_dtype(index):
        if np.max(np.abs(np.add(chosen, 0.5))) > len(rows):
            raise ArgumentError(f"hat_block has only {len(rows):,} rows to choose from.")
        return everything.take(np.asarray(chosen, dtype=np.intp))
    return choose_subset(chosen, index, "hat_block")


def outlier_test(
    sample: Sample,
    solution: Solution,
    method: str,
    alpha: float,
    labels: Any,
    order: bool,
    cutoff: float | None,
) -> Any:
    """Test each externally studentised residual, allowing for the number of rows."""
    name = method_name("method", method, joint=False)
    check_probability("alpha", alpha)
    index = sample.rows("outlier_test").index
    if labels is not None and len(labels) != len(index):
        raise ArgumentError(f"labels must have an entry for each of the {len(index):,} rows used.")
    residuals = Influence(sample, solution).resid_studentized_external
    pvalues = two_sided(residuals, np.inf if solution.known_scale else solution.df_resid - 1)
    table = pd.DataFrame(
        np.column_stack([residuals, pvalues, adjusted_pvalues(pvalues, name)]),
        index=index.view() if labels is None else pd.Index(labels),
        columns=["student_resid", "unadj_p", f"{method}(p)"],
    )
    if order:
        table = table.iloc[np.argsort(-np.abs(residuals), kind="stable")]
    if cutoff is not None:
        table = table[table.iloc[:, -1].to_numpy() < cutoff]
    return table if sample.design.labelled or labels is not None else table.to_numpy(copy=True)
