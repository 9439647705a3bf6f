"""The bootstrap of rows or of clusters."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice, check_count, check_probability, random_generator
from linstat.data.design import Design
from linstat.data.frames import listing, plural
from linstat.data.rows import Rows
from linstat.data.sample import MemorySample, Sample
from linstat.exceptions import (
    ArgumentError,
    DataError,
    LinstatError,
    LinstatWarning,
    RankWarning,
    collecting_warnings,
    warn,
)
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.report.progress import progress_bar
from linstat.report.summary import summarise
from linstat.report.tables import Summary

# Takes how often each row or cluster is drawn, a line for each draw, and gives the coefficients.
Estimator = Callable[[Matrix], Matrix]

# The jackknife behind BCa leaves out single units up to this many, and else half as many groups.
_MOST_LEFT_OUT = 200
_BATCH_CELLS, _MOST_PRODUCTS = 200_000, 30_000_000


class Bootstrap:
    """The coefficients of a fit, estimated again on rows or clusters drawn with replacement."""

    def __init__(
        self, design: Design, params: Vector, draws: Matrix, left_out: Matrix, notes: list[str]
    ) -> None:
        self._design, self._params, self._notes = design, params, notes
        usable = _is_usable(draws, params)
        self._draws, self._failed = draws[usable], int(np.sum(~usable))
        self._left_out = left_out[_is_usable(left_out, params)]

    @property
    def params(self) -> Any:
        """The coefficients of the fit itself."""
        return self._design.label(self._params.copy())

    @property
    def draws(self) -> pd.DataFrame:
        """The coefficients of each draw that could be fitted."""
        return pd.DataFrame(self._draws.copy(), columns=self._design.index.view())

    @property
    def n_failed(self) -> int:
        """The number of draws left out, because they lost a level or had no finite estimate."""
        return self._failed

    @property
    def bse(self) -> Any:
        """The standard deviation of each coefficient's draws."""
        return self._design.label(self._draws.std(axis=0, ddof=1))

    def cov_params(self) -> Any:
        """Return the covariance of the draws."""
        return self._design.label(np.atleast_2d(np.cov(self._draws.T)))

    def conf_int(self, alpha: float = 0.05, method: str = "percentile") -> Any:
        """Return the ``1 - alpha`` intervals, in columns 0 and 1.

        A "percentile" interval has the draws' quantiles at ``Phi(z)``, for the normal quantiles z.
        "bca" corrects bias and skewness (Efron, 1987), with those at
        ``Phi(z0 + (z0 + z) / (1 - a (z0 + z)))``.
        """
        tail = check_probability("alpha", alpha) / 2
        levels = np.tile([tail, 1 - tail], (len(self._params), 1))
        if check_choice("method", method, ("percentile", "bca")) == "bca":
            levels = self._corrected(levels)
        ends = [
            np.quantile(draws, level, method="weibull")
            if np.isfinite(level).all()
            else level * np.nan
            for draws, level in zip(self._draws.T, levels, strict=True)
        ]
        is_extreme = np.minimum(levels, 1 - levels).min(axis=1) * (len(self._draws) + 1) < 1 - 1e-9
        if (
            doubtful := (is_extreme | np.isnan(levels[:, 0])) & (np.ptp(self._draws, axis=0) > 0)
        ).any():
            warn(
                f"The interval of {listing(map(repr, self._design.index[doubtful]))} reaches "
                f"past the most extreme of {len(self._draws):,} draws, so take more of them."
            )
        return (
            pd.DataFrame(ends, self._design.index.view())
            if self._design.labelled
            else np.array(ends)
        )

    def coef_table(self, alpha: float = 0.05, method: str = "percentile") -> pd.DataFrame:
        """Return each coefficient with its bootstrap error and interval."""
        lower, upper = np.asarray(self.conf_int(alpha, method)).T
        columns = {
            "coef": self._params,
            "se": np.asarray(self.bse),
            "ci_lower": lower,
            "ci_upper": upper,
        }
        return pd.DataFrame(columns, self._design.index.view())

    def summary(self, alpha: float = 0.05, method: str = "percentile") -> Summary:
        """Return `coef_table` as a printed table, with notes."""
        facts = [
            ("Dep. Variable", self._design.responses[0].name),
            ("Interval", method),
            ("Draws Used", len(self._draws)),
            ("Draws Failed", self._failed),
        ]
        return summarise(
            "Bootstrap Results", facts, self.coef_table(alpha, method), self._notes, alpha=alpha
        )

    def __repr__(self) -> str:
        return f"<Bootstrap of {plural(len(self._draws), 'draw')}; see .summary()>"

    def _corrected(self, levels: Matrix) -> Matrix:
        below = (np.sign(self._params - self._draws).mean(axis=0) + 1) / 2
        influence = self._left_out.sum(axis=0) / max(len(self._left_out), 1) - self._left_out
        unit = influence / np.where((size := column_norms(influence)) > 0, size, 1.0)
        bias, acceleration = special.ndtri(below)[:, None], (unit**3).sum(axis=0)[:, None] / 6
        with np.errstate(all="ignore"):
            z = bias + special.ndtri(levels)
            return np.asarray(special.ndtr(bias + z / np.maximum(1 - acceleration * z, 0)))


def resample(
    sample: Sample,
    params: Vector,
    refit: Solution | Callable[[Sample], Vector],
    known: list[str],
    draws: int,
    cluster: Any,
    random_state: Any,
    progress: bool | None,
) -> Bootstrap:
    """Bootstrap a fit that `refit` makes again, or that is the least-squares solution `refit`.

    Warnings that are `known` from the fit itself are not given again.
    """
    rows, generator = sample.rows("bootstrap"), random_generator(random_state)
    if rows.correlation is not None:
        raise DataError(
            "Drawing rows would break the correlation that this fit models. Bootstrap an ols fit "
            "by clusters instead."
        )
    if np.isinf(params).any():
        raise DataError("Infinite coefficients cannot be bootstrapped. Fit with method='firth'.")
    units, count = np.arange(len(rows)), len(rows)
    if isinstance(cluster, list | tuple) and all(isinstance(name, str) for name in cluster):
        if len(cluster) == 1:
            cluster = cluster[0]
        elif len(cluster) != count:
            raise ArgumentError("The bootstrap draws clusters of one kind. Name one column.")
    if cluster is not None:
        given = sample.attach(cluster=cluster).rows().extras["cluster"]
        units, labels = pd.factorize(pd.Series(given, copy=False))
        count = len(labels)
    if count < 2:
        raise DataError("The bootstrap needs at least two rows or clusters to draw from.")
    trouble: list[LinstatWarning] = []
    if isinstance(refit, Solution):
        estimate, batch = (
            _reweighting(rows, refit, units, count),
            1 + _BATCH_CELLS // max(count, refit.rank**2),
        )
    else:
        estimate, batch = partial(_refitting, sample, units, refit, len(params), trouble), 1
    groups = generator.permutation(count) % (
        count if count <= _MOST_LEFT_OUT else _MOST_LEFT_OUT // 2
    )
    found, starts = [], range(0, check_count("draws", draws, 2), batch)
    with progress_bar(progress, "Bootstrap", len(starts)) as step:
        for start in starts:
            counts = np.empty((min(batch, draws - start), count))
            for line in counts:
                line[:] = np.bincount(generator.integers(count, size=count), minlength=count)
            found.append(estimate(counts))
            step()
    values, notes = (
        np.vstack(found),
        [f"Each draw takes {count:,} {'rows' if cluster is None else 'clusters'}, with repeats."],
    )
    failed = int(np.sum(~_is_usable(values, params)))
    trouble = [each for each in trouble if str(each) not in known]
    cause = (
        f" The commonest trouble was: {Counter(map(str, trouble)).most_common(1)[0][0]}"
        if trouble
        else ""
    )
    if failed > draws - 2:
        raise DataError(
            f"{failed:,} of {draws:,} draws lost a level or could not be fitted.{cause}"
        )
    if failed or trouble:
        lost = (
            f"{failed:,} of {draws:,} draws lost a level or had no finite estimate, and are left "
            "out, which may make the intervals too narrow."
        )
        notes.append(warn((lost if failed else "Some draws gave warnings.") + cause, RankWarning))
    each = np.arange(groups.max() + 1)
    left_out = [estimate(1.0 * (groups != each[at : at + batch, None])) for at in each[::batch]]
    return Bootstrap(sample.design, params, values, np.vstack(left_out), notes)


def _is_usable(draws: Matrix, params: Vector) -> Mask:
    return np.asarray(np.isfinite(draws[:, np.isfinite(params)]).all(axis=1))


def _refitting(
    sample: Sample,
    units: Indices,
    refit: Callable[[Sample], Vector],
    width: int,
    trouble: list[LinstatWarning],
    counts: Matrix,
) -> Matrix:
    assert isinstance(sample, MemorySample)
    drawn = sample.drawn(np.repeat(np.arange(len(units)), counts[0, units].astype(np.intp)))
    factors = (v for v in sample.design.variables if v.levels)
    if all(
        np.bincount(drawn.held.codes[v.slot], minlength=len(v.levels or ())).all() for v in factors
    ):
        try:
            with collecting_warnings(trouble):
                return refit(drawn)[None]
        except LinstatError as error:
            trouble.append(LinstatWarning(str(error)))
    return np.full((1, width), np.nan)


def _reweighting(rows: Rows, solution: Solution, units: Indices, count: int) -> Estimator:
    """Return least squares under any counts: with orthonormal q, it moves by ``(q'Wq)^-1 q'We``."""
    both, rank = rows.gather(lambda block: np.column_stack(solution.whitened(block))), solution.rank
    first, second = np.triu_indices(rank + 1)
    products = None
    if len(rows) * len(first) < _MOST_PRODUCTS:
        products = np.empty((count, len(first)), order="F")
        for column, a, b in zip(products.T, first, second, strict=True):
            column[:] = np.bincount(units, both[:, a] * both[:, b])

    def estimate(counts: Matrix) -> Matrix:
        grams = np.empty((len(counts), rank + 1, rank + 1))
        if products is None:
            for gram, weights in zip(grams, counts, strict=True):
                scaled = both * np.sqrt(weights[units])[:, None]
                gram[:] = scaled.T @ scaled
        else:
            grams[:, first, second] = grams[:, second, first] = counts @ products
        inner = grams[:, :-1, :-1]
        singular = np.linalg.eigvalsh(inner)[:, 0] < 100 * solution.leverage_noise
        inner[singular] = np.eye(rank)
        moves = np.linalg.solve(inner, grams[:, :-1, -1:])[..., 0] @ solution.coefficient_rows().T
        return np.where(singular[:, None], np.nan, solution.params() + moves)

    return estimate
