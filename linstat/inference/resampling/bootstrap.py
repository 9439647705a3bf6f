"""The bootstrap: of rows, of clusters, or of responses drawn from the fit."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice, check_probability
from linstat.data.design import Design
from linstat.data.frames import listing, plural
from linstat.data.labelled import Frame, Values
from linstat.data.rows import Rows
from linstat.data.sample import MemorySample, Sample
from linstat.exceptions import (
    DataError,
    LinstatError,
    LinstatWarning,
    RankWarning,
    collecting_warnings,
    warn,
)
from linstat.inference.resampling.units import Units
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
    def params(self) -> Values:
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
    def bse(self) -> Values:
        """The standard deviation of each coefficient's draws."""
        return self._design.label(self._draws.std(axis=0, ddof=1))

    def cov_params(self) -> Frame:
        """Return the covariance of the draws."""
        return self._design.label(np.atleast_2d(np.cov(self._draws.T)))

    def conf_int(self, alpha: float = 0.05, method: str = "percentile") -> Frame:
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


@dataclass(frozen=True, eq=False)
class Resampling:
    """The `params` of a fit, named by `design`, and what estimates them again on another sample.

    That is the solution itself, if they are least squares. Warnings that are `known` from the fit
    are not given again.
    """

    design: Design
    params: Vector
    refit: Solution | Callable[[Sample], Vector]
    known: list[str]
    draws: int
    generator: np.random.Generator
    progress: bool | None

    def of_units(self, sample: Sample, units: Units) -> Bootstrap:
        """Draw rows or clusters with replacement."""
        rows, count, trouble = sample.rows(), units.count, list[LinstatWarning]()
        if np.isinf(self.params).any():
            raise DataError(
                "Infinite coefficients cannot be bootstrapped. Leave out their terms, or fit a "
                "binomial or Poisson model with method='firth'."
            )
        if isinstance(self.refit, Solution):
            estimate = _reweighting(rows, self.refit, units.codes, count)
            batch = 1 + _BATCH_CELLS // max(count, self.refit.rank**2)
        else:
            estimate, batch = partial(self._of_counts, sample, units, trouble), 1
        groups = self.generator.permutation(count)
        groups %= count if count <= _MOST_LEFT_OUT else _MOST_LEFT_OUT // 2
        found, starts = [], range(0, self.draws, batch)
        with progress_bar(self.progress, "Bootstrap", len(starts)) as step:
            for start in starts:
                size = min(batch, self.draws - start)
                found.append(estimate(np.array([units.draw(self.generator) for _ in range(size)])))
                step()
        values, each = np.vstack(found), np.arange(groups.max() + 1)
        notes = [f"Each draw takes {units.described}, with repeats.", *self._notes(values, trouble)]
        kept = (units.whole * (groups != each[at : at + batch, None]) for at in each[::batch])
        return Bootstrap(self.design, self.params, values, np.vstack([*map(estimate, kept)]), notes)

    def of_responses(
        self, sample: Sample, draw: Callable[[np.random.Generator], Vector]
    ) -> Bootstrap:
        """Fit again to responses that `draw` simulates from the fitted model."""
        assert isinstance(sample, MemorySample)
        numbers, found, trouble = sample.held.numbers, [], list[LinstatWarning]()
        with progress_bar(self.progress, "Bootstrap", self.draws) as step:
            for _ in range(self.draws):
                numbers = numbers.copy(order="F")
                responses = draw(self.generator).reshape(len(numbers), -1)
                numbers[:, -responses.shape[1] :] = responses
                found.append(self._fitted(sample.with_rows(numbers=numbers), trouble))
                step()
        values = np.array(found)
        notes = ["Each draw is simulated from the fitted model.", *self._notes(values, trouble)]
        return Bootstrap(self.design, self.params, values, values[:0], notes)

    def _of_counts(
        self, sample: Sample, units: Units, trouble: list[LinstatWarning], counts: Matrix
    ) -> Matrix:
        assert isinstance(sample, MemorySample)
        drawn = units.sample(sample, counts[0])
        factors = (v for v in sample.design.variables if v.levels)
        if all(
            np.bincount(drawn.held.codes[v.slot], minlength=len(v.levels or ())).all()
            for v in factors
        ):
            return self._fitted(drawn, trouble)[None]
        return np.full((1, len(self.params)), np.nan)

    def _fitted(self, sample: Sample, trouble: list[LinstatWarning]) -> Vector:
        assert not isinstance(self.refit, Solution)
        try:
            with collecting_warnings(trouble):
                return self.refit(sample)
        except LinstatError as error:
            trouble.append(LinstatWarning(str(error)))
        return np.full(len(self.params), np.nan)

    def _notes(self, values: Matrix, trouble: list[LinstatWarning]) -> list[str]:
        """Warn of the draws that failed, and raise if nearly all did."""
        failed, draws = int(np.sum(~_is_usable(values, self.params))), self.draws
        said = Counter(str(each) for each in trouble if str(each) not in self.known)
        cause = f" The commonest trouble was: {said.most_common(1)[0][0]}" if said else ""
        if failed > draws - 2:
            raise DataError(
                f"{failed:,} of {draws:,} draws lost a level or could not be fitted.{cause}"
            )
        lost = (
            f"{failed:,} of {draws:,} draws lost a level or had no finite estimate, and are left "
            "out, which may make the intervals too narrow."
        )
        message = (lost if failed else "Some draws gave warnings.") + cause
        return [warn(message, RankWarning)] if failed or said else []


def _is_usable(draws: Matrix, params: Vector) -> Mask:
    return np.asarray(np.isfinite(draws[:, np.isfinite(params)]).all(axis=1))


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
