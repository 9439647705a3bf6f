"""Whether the columns of one fit span those of another, and in which directions they add."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from linstat.data.frames import name_rows
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import DataError
from linstat.inference.directions import directions
from linstat.inference.estimates import Equation
from linstat.linalg.block import block_length
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix

NOT_NESTED = (
    "The fits are not nested: the smaller one has a column that the larger one cannot make. "
    "Compare such fits by aic or bic."
)
SAME_MODEL = "The two fits are the same model, so there is no restriction to test."


@dataclass(frozen=True, eq=False)
class Span:
    """The rows of one equation of a fit, and their least-squares solution."""

    sample: Sample
    solution: Solution


def removed_directions(larger: Span, smaller: Span, *, same_errors: bool = True) -> Matrix:
    """Return the orthonormal rows q of the `larger` solution that the `smaller` one sets to zero.

    Without `same_errors` the covariance of the errors is not compared.
    """
    sample, full, other, restricted = (
        larger.sample,
        larger.solution,
        smaller.sample,
        smaller.solution,
    )
    if sample.nobs != other.nobs:
        raise _different_rows(sample, other)
    if len({frozenset(p.name for p in s.design.parts_of("absorbed")) for s in (sample, other)}) > 1:
        raise DataError(
            "The fits absorb different effects. To test a factor, fit it as a predictor, as in "
            "C(year), and absorb the same in both."
        )
    if restricted.rank > full.rank:
        raise DataError(
            "The restricted fit has more coefficients than the other. Swap them: write "
            "full.compare_f_test(restricted), or anova_lm(restricted, full)."
        )
    if not (sample.in_memory and other.in_memory):
        return _by_name(sample, full, other, restricted)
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
    return _by_rows(rows, full, others, restricted)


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


def _by_name(sample: Sample, full: Solution, other: Sample, restricted: Solution) -> Matrix:
    """Drop columns by name, and check that doing so gives the smaller fit's sums of squares."""
    index = sample.design.index
    if not other.design.index.isin(index).all():
        raise DataError(
            "Without their rows in memory, fits can be compared only if each column of the "
            "smaller one is in the larger one under the same name. Use f_test on the larger fit."
        )
    removed, _ = directions(full, np.eye(len(index))[~index.isin(other.design.index)])
    extra, total = float(np.sum(full.along(removed) ** 2)), restricted.rss + restricted.ess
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


def in_equation(span: Span, equation: Equation, q: Matrix) -> Matrix:
    """Return an equation's rows q for the functions that have the rows `q` in its `span`."""
    if equation.coordinates is span.solution:
        return q
    contrasts = equation.contrasts(span.solution.basis.design_rows(q @ span.solution.r))
    return equation.coordinates.orthonormal(equation.coordinates.working(contrasts))
