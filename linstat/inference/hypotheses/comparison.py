"""Comparing nested fits: whether one restricts another, in which directions, and the tests."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.frames import name_rows
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.inference.estimates import Estimates
from linstat.inference.hypotheses.anova import along, directions, source, tests_frame
from linstat.linalg.block import block_length
from linstat.linalg.solution import Solution
from linstat.linalg.types import Indices, Matrix

NOT_NESTED = (
    "The fits are not nested: the smaller one has a column that the larger one cannot make. "
    "Compare such fits by aic or bic."
)


def removed_directions(
    sample: Sample, estimates: Estimates, other: Sample, restricted: Solution, *, same_errors: bool
) -> Matrix:
    """Return the orthonormal rows q of the larger fit that the `restricted` one sets to zero.

    Without `same_errors` the covariance of the errors is not compared.
    """
    if sample.nobs != other.nobs:
        raise _different_rows(sample, other)
    if len({frozenset(p.name for p in s.design.parts_of("absorbed")) for s in (sample, other)}) > 1:
        raise DataError(
            "The fits absorb different effects. To test a factor, fit it as a predictor, as in "
            "C(year), and absorb the same in both."
        )
    if restricted.rank > estimates.solution.rank:
        raise DataError(
            "The restricted fit has more coefficients than the other. Swap them: write "
            "full.compare_f_test(restricted), or anova_lm(restricted, full)."
        )
    if not (sample.in_memory and other.in_memory):
        return _by_name(sample, estimates, other, restricted)
    rows, others = sample.rows(), other.rows()
    if not _close(rows.numbers[:, -1], others.numbers[:, -1]):
        if not rows.index.equals(others.index):
            raise _different_rows(sample, other)
        raise DataError("The fits have different responses, so no test can compare them.")
    probe = 2 + np.sin(np.arange(len(rows)))
    if same_errors and not _close(rows.whitener.whiten(probe), others.whitener.whiten(probe)):
        raise DataError(
            "The fits have different weights, sigma or correlation. Fit both with the same."
        )
    return _by_rows(rows, estimates.solution, others, restricted)


def _close(first: Matrix, second: Matrix) -> bool:
    return bool(np.allclose(first, second, rtol=1e-15, atol=1e-12 * np.ptp(first)))


def _different_rows(sample: Sample, other: Sample) -> DataError:
    detail = ", or the same rows in another order"
    if sample.nobs != other.nobs:
        detail = f" ({sample.nobs:,} and {other.nobs:,})"
    if sample.in_memory and other.in_memory:
        odd = sample.rows().index.symmetric_difference(other.rows().index, sort=False)
        detail = f": only one of them has {name_rows(odd)}" if len(odd) else detail
    return DataError(
        f"The fits use different rows{detail}. Drop the incomplete rows first, and fit both on "
        "what is left."
    )


def _by_rows(rows: Rows, full: Solution, others: Rows, restricted: Solution) -> Matrix:
    """Project the smaller fit's columns on the larger one's, and check that nothing is lost."""
    inside, lengths = np.zeros((full.rank, restricted.rank)), np.zeros(restricted.rank)
    step = block_length(len(rows.design.predictors)) if rows.correlation is None else len(rows)
    for start in range(0, len(rows), step):
        block = rows.block(start, start + step)
        q = block.whitener.whiten(restricted.unwhitened(others.block(start, start + step)))
        inside += block.whitener.whiten(full.unwhitened(block)).T @ q
        lengths += np.einsum("ij,ij->j", q, q)
    lost = 1 - np.einsum("ij,ij->j", inside, inside) / lengths
    if (lost > 10 * (full.leverage_noise + restricted.leverage_noise)).any():
        raise DataError(NOT_NESTED)
    removed = np.linalg.qr(inside, mode="complete")[0].T[restricted.rank :]
    # Exactly zero, or else the mean of the response would leak in.
    removed[:, : restricted.basis.constant] = 0.0
    return removed


def _by_name(sample: Sample, estimates: Estimates, other: Sample, restricted: Solution) -> Matrix:
    """Drop columns by name, and check that doing so gives the smaller fit's sums of squares."""
    full, index = estimates.solution, sample.design.index
    if not other.design.index.isin(index).all():
        raise DataError(
            "Without their rows in memory, fits can be compared only if each column of the "
            "smaller one is in the larger one under the same name. Use f_test on the larger fit."
        )
    removed, _ = directions(full, np.eye(len(index))[~index.isin(other.design.index)])
    extra, total = float(np.sum(along(estimates, removed) ** 2)), restricted.rss + restricted.ess
    agreement = [full.rss + extra - restricted.rss]
    if full.basis.constant == restricted.basis.constant:
        agreement.append(full.rss + full.ess - total)
    allowed = 1e-9 * restricted.rss + 1e-12 * total + full.noise**2
    if len(removed) != full.rank - restricted.rank or np.abs(agreement).max() > allowed:
        raise DataError(
            "The fits differ in their rows, response or weights: dropping columns from the larger "
            "one does not give the smaller one. Fit both on the same data."
        )
    return removed


def successive(removed: Sequence[Matrix]) -> list[Matrix]:
    """Return the directions that each fit adds to the one before, given those that each lacks."""
    if any(len(wider) < len(narrower) for wider, narrower in itertools.pairwise(removed)):
        raise DataError("Give the fits in order, from the fewest coefficients to the most.")
    return [between(*pair) for pair in itertools.pairwise(removed)]


def between(wider: Matrix, narrower: Matrix) -> Matrix:
    """Return the orthonormal rows that `wider` spans beyond `narrower`, which it must contain."""
    overlap = wider @ narrower.T
    if (np.einsum("ij,ij->j", overlap, overlap) < 1 - 1e-9).any():
        raise DataError(NOT_NESTED)
    return np.asarray(np.linalg.qr(overlap, mode="complete")[0].T[len(narrower) :] @ wider)


class FComparison(NamedTuple):
    """The F test of a restricted fit."""

    statistic: float
    pvalue: float
    df_diff: int


class LRComparison(NamedTuple):
    """The likelihood-ratio test of a restricted fit."""

    statistic: float
    pvalue: float
    df_diff: int


@dataclass(frozen=True, eq=False)
class Compared:
    """A least-squares fit, and the `correlation` within `groups` if it estimated one."""

    sample: Sample
    estimates: Estimates
    correlation: str | None = None
    groups: Indices | None = None

    @property
    def ssr(self) -> float:
        """The residual sum of squares; zero if it is only rounding error."""
        solution = self.estimates.solution
        return 0.0 if solution.is_perfect else solution.rss


def compare_f(full: Compared, restricted: Compared) -> FComparison:
    """Return the Wald test, under the covariance of `full`, of what `restricted` leaves out."""
    line = nested_table([restricted, full], full.estimates, "F").iloc[1]
    return FComparison(float(line["F"]), float(line["Pr(>F)"]), _some(int(line["df_diff"])))


def compare_lr(full: Compared, restricted: Compared, gain: float, df: int) -> LRComparison:
    """Test a `gain` in log-likelihood from `df` more parameters, if the fits are nested."""
    sample = restricted.sample
    is_plain = not sample.weighted and sample.in_memory and sample.rows().correlation is None
    _removed(full, restricted, tests_rho=is_plain and full.correlation is not None)
    _some(df)
    if {fit.estimates.covariance.kind for fit in (full, restricted)} != {"nonrobust"}:
        warn(
            "The likelihood-ratio test ignores cov_type, and holds only if the classical errors "
            "do. compare_f_test uses the robust covariance."
        )
    statistic = float(np.maximum(2 * gain, 0.0))
    return LRComparison(statistic, float(special.chdtrc(df, statistic)), df)


def compare_lm(
    full: Compared, restricted: Compared, *, demean: bool, own_residuals: bool
) -> LRComparison:
    """Test whether the directions that `restricted` lacks explain its residuals."""
    removed, kind = _removed(full, restricted), full.estimates.covariance.kind
    if full.correlation or not (kind == "nonrobust" or kind.startswith("HC")):
        raise ArgumentError(
            "compare_lm_test takes independent errors, classical or HC. Use compare_f_test."
        )
    df, solution = _some(len(removed)), full.estimates.solution
    score = along(full.estimates, removed)
    variance = np.eye(df) * (restricted.ssr or np.nan) / solution.nobs
    if kind != "nonrobust":
        q, residuals = solution.whitened(full.sample.rows("A robust compare_lm_test").block())
        added = q @ removed.T
        scores = added * (residuals if own_residuals else residuals + added @ score)[:, None]
        scores -= demean * scores.mean(axis=0)
        variance = scores.T @ scores
    statistic = float(score @ np.linalg.solve(variance, score))
    return LRComparison(statistic, float(special.chdtrc(df, statistic)), df)


def _some(df: int) -> int:
    if not df:
        raise DataError("The two fits are the same model, so there is no restriction to test.")
    return df


def _removed(full: Compared, restricted: Compared, *, tests_rho: bool = False) -> Matrix:
    """Return the directions that `restricted` lacks. Each fit may have estimated its own rho."""
    estimated = full.correlation is not None and full.correlation == restricted.correlation
    same_groups = np.array_equal(np.asarray(full.groups), np.asarray(restricted.groups))
    solution, alike = restricted.estimates.solution, tests_rho or (estimated and same_groups)
    return removed_directions(
        full.sample, full.estimates, restricted.sample, solution, same_errors=not alike
    )


def nested_table(fits: Sequence[Compared], estimates: Estimates, test: str) -> pd.DataFrame:
    """Return the test of what each fit adds to the one before, under the largest one's errors."""
    largest = fits[-1]
    removed = [_removed(largest, fit) for fit in fits[:-1]]
    removed.append(np.empty((0, estimates.solution.rank)))
    sources = [
        source(estimates, f"what fit {number} adds", q)
        for number, q in enumerate(successive(removed), 1)
    ]
    table = tests_frame(estimates, sources, test).set_axis(range(1, len(fits)))
    table = table.reindex(range(len(fits))).fillna({"df": 0.0})
    # With an estimated correlation, sums of squares compare only at the largest fit's rho.
    at_one_rho = largest.ssr + table["sum_sq"][::-1].cumsum().shift(fill_value=0.0)[::-1]
    table.insert(0, "ssr", at_one_rho if largest.correlation else [fit.ssr for fit in fits])
    table.insert(0, "df_resid", [float(fit.estimates.solution.df_resid) for fit in fits])
    return table.rename(columns={"df": "df_diff", "sum_sq": "ss_diff", "pvalue": f"Pr(>{test})"})
