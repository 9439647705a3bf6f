"""The conditional logit: the likelihood of each set's responses, given how many are successes.

The denominator is the chance that independent trials have that total, which is a coefficient of the
polynomial ``prod (1 - p + p z)``. The usual recursion over a set's rows builds every coefficient.
Here the one that is needed is read off from the polynomial's values at roots of unity. That is
exact, takes trials as powers, and needs only sums over rows, in any order and on any worker.

An effect for each set cancels, so it is chosen to make the total a likely one. Nothing can then
overflow, and in a large set all but about twenty of the values are below rounding error.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError
from linstat.inference.absorbed import nested_factors, sums_by_level
from linstat.inference.covariance.request import CLUSTERED
from linstat.inference.covariance.survey import check_groups
from linstat.inference.estimates import Covariance, CovarianceRequest
from linstat.inference.mean_rule import Means
from linstat.inference.protocols import RowScores, Scores
from linstat.inference.working import classical
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.irls import Proposal, Stopping, iterate
from linstat.linalg.absorbing import groups_of
from linstat.linalg.block import Block, add_each
from linstat.linalg.solution import Solution
from linstat.linalg.triangular import cholesky, invert
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.models.glm.absorbed.rule import AbsorbedMeanRule

# Terms under exp(-this) of the sum are left out.
_DIGITS = 38.0
_MOST_SHIFTS = 200
Complex = NDArray[np.complex128]


@dataclass(frozen=True, eq=False)
class _Chances:
    """Independent trials with the log-odds ``q @ values`` plus each set's effect and the offset.

    q is the swept columns in the orthonormal coordinates of the `rule`.
    """

    rule: AbsorbedMeanRule
    values: Vector
    effects: Vector

    def rows(self, block: Block) -> tuple[Matrix, Vector]:
        q = self.rule.solution.unwhitened(self.rule.effects.sweep(block))
        eta = q @ self.values + self.effects[groups_of(block)[0]]
        return q, eta if block.offset is None else eta + block.offset

    def moments(self, block: Block) -> Matrix:
        """Return what sums to the expected total less the actual one, and to its variance."""
        y, trials = self.rule.likelihood.observed(block)
        score, information = self.rule.likelihood.derivatives(y, self.rows(block)[1])
        return np.column_stack([-trials * score, trials * information])


def _centred(sample: Sample, chances: _Chances) -> tuple[_Chances, Vector]:
    """Move the effects until each set's total is near its mean, and return its variance too."""
    effects = chances.effects
    low, high, reach = effects - np.inf, effects + np.inf, 2.0
    for _ in range(_MOST_SHIFTS):
        excess, variance = sums_by_level(sample, chances.moments)[0].T
        if not (is_off := np.abs(excess) > 0.4).any():
            break
        low, high = np.where(excess < 0, effects, low), np.where(excess > 0, effects, high)
        tried = effects - np.clip(excess / np.maximum(variance, 1e-9), -reach, reach)
        with np.errstate(invalid="ignore"):
            tried = np.where((low < tried) & (tried < high), tried, (low + high) / 2)
        effects, reach = np.where(is_off, tried, effects), 2 * reach
        chances = replace(chances, effects=effects)
    return chances, variance


@dataclass(frozen=True, eq=False)
class _Nodes:
    """The roots of unity at which each set's polynomial is needed, but for 1 and the conjugates.

    A set has `counts` of them, at multiples of its `angles`. Sets are ranked by that count, so the
    table of each multiple has a row for just the first so many `places`.
    """

    chances: _Chances
    angles: Vector
    counts: Indices
    places: Indices

    @classmethod
    def of(cls, chances: _Chances, variance: Vector, larger: Vector) -> "_Nodes":
        """Choose them for totals that have a `variance`, and are at most `larger` from an end."""
        # Bernstein's bound on the totals that a polynomial of this degree would confuse.
        enough = _DIGITS / 3 + np.sqrt(_DIGITS**2 / 9 + 2 * _DIGITS * variance) + 1
        half = np.ceil(np.minimum(larger, enough) / 2)
        angles = 2 * np.pi / (2 * half + 1)
        widest = np.arccos(np.maximum(1 - _DIGITS / np.maximum(variance, 1.0), -1))
        counts = np.minimum(half, np.ceil(widest / angles)).astype(np.intp)
        return cls(chances, angles, counts, np.argsort(np.argsort(-counts, kind="stable")))

    @property
    def sizes(self) -> list[int]:
        return [int(np.sum(self.counts > at)) for at in range(self.counts.max())]

    def each(self, block: Block) -> Iterator[tuple[int, Indices | slice, Indices, Complex]]:
        """Yield for each multiple the rows that have it, their sets' places, and the root."""
        sets = groups_of(block)[0]
        counts, places, first = self.counts[sets], self.places[sets], np.exp(1j * self.angles[sets])
        root, fewest = first, counts.min(initial=len(self.counts) + 99)
        for at in range(counts.max(initial=0)):
            rows = slice(None) if at < fewest else np.flatnonzero(counts > at)
            yield at, rows, places[rows], root[rows]
            root = root * first


def _logs(nodes: _Nodes, rows: Rows) -> list[Vector]:
    """Return the binomial deviance, and for each multiple the log of each set's term."""
    likelihood, deviance = nodes.chances.rule.likelihood, np.zeros(1)
    tables = [np.zeros((2, size)) for size in nodes.sizes]
    for block in rows.blocks():
        (y, trials), eta = likelihood.observed(block), nodes.chances.rows(block)[1]
        deviance += trials @ likelihood.terms(y, eta).deviance
        # In terms of the less likely outcome, whose chance keeps its digits.
        chance, sign = special.expit(-np.abs(eta)), np.where(eta > 0, -trials, trials)
        turn = nodes.angles[groups_of(block)[0]] * trials * ((eta > 0) - y)
        for at, some, places, root in nodes.each(block):
            p, fall = chance[some], 1 - root.real
            np.add.at(tables[at][0], places, trials[some] * np.log1p(-2 * p * (1 - p) * fall) / 2)
            angle = sign[some] * np.arctan2(p * root.imag, 1 - p * fall)
            np.add.at(tables[at][1], places, angle + (at + 1) * turn[some])
    return [deviance, *tables]


class _Given(NamedTuple):
    """The distribution of the responses given their totals: the `shares` of each multiple."""

    nodes: _Nodes
    shares: list[Complex]

    def rows(self, block: Block) -> tuple[Matrix, Vector, Vector, list[Complex]]:
        """Return q, the residuals, the first part of the variances, and each multiple's changes.

        The changes are of each row's expected successes, as the polynomial is moved from 1.
        """
        likelihood, (q, eta) = self.nodes.chances.rule.likelihood, self.nodes.chances.rows(block)
        (y, trials), p, rest = likelihood.observed(block), special.expit(eta), special.expit(-eta)
        spread, changes = p * rest, []
        gain, square = np.zeros((2, len(block)))
        for at, some, places, root in self.nodes.each(block):
            change = spread[some] * (root - 1) / (rest[some] + p[some] * root)
            weighted = self.shares[at][places] * change
            gain[some] += weighted.real
            square[some] += (weighted * change).real
            changes.append(trials[some] * change)
        residuals = trials * (y * rest - (1 - y) * p - gain)
        return q, residuals, trials * (spread + (rest - p) * gain - square), changes

    def sums(self, rows: Rows) -> list[Matrix]:
        """Return the score, the rows' own information, and the changes in each set's sum of q."""
        rank = len(self.nodes.chances.values)
        score, gram = np.zeros(rank), np.zeros((rank, rank))
        tables = [np.zeros((rank, size), np.complex128) for size in self.nodes.sizes]
        for block in rows.blocks():
            q, residuals, variances, changes = self.rows(block)
            score, gram = score + residuals @ q, gram + (q.T * variances) @ q
            for (at, some, places, _), change in zip(self.nodes.each(block), changes, strict=True):
                for sums, column in zip(tables[at], q.T, strict=True):
                    np.add.at(sums, places, change * column[some])
        return [score, gram, *tables]


class ConditionalPoint(NamedTuple):
    """Minus twice the log-likelihood, but for a constant, with its score and information.

    `tables` has the changes of `_Given.sums`, and `means` their mean in each set.
    """

    objective: float
    score: Vector
    information: Matrix
    given: _Given
    tables: list[Matrix]
    means: Matrix

    @property
    def values(self) -> Vector:
        """The coefficients, in orthonormal coordinates."""
        return self.given.nodes.chances.values


@dataclass(frozen=True, eq=False)
class ConditionalProblem:
    """The conditional likelihood of a `sample`, in the coordinates of another fit's `rule`."""

    sample: Sample
    rule: AbsorbedMeanRule
    larger: Vector
    max_steps: int = 100

    @classmethod
    def of(cls, sample: Sample, rule: AbsorbedMeanRule) -> "ConditionalProblem":
        """Count the `larger` of each set's successes and failures."""
        (totals,) = sums_by_level(sample, partial(_outcomes, rule.likelihood))
        return cls(sample, rule, np.rint(totals).max(axis=1))

    @property
    def has_one_total(self) -> bool:
        """Whether all sets have as many successes."""
        (totals,) = sums_by_level(self.sample, partial(_outcomes, self.rule.likelihood))
        return bool(np.ptp(totals[:, 0]) < 0.5)

    def evaluate(self, values: Vector, before: ConditionalPoint | None = None) -> ConditionalPoint:
        """Return the sums at some coefficients."""
        if before is None:
            effects = self.rule.effects.tables[0][: len(self.larger), -1]
            chances = _Chances(self.rule, values, effects + self.rule.effects.shift[-1])
        else:
            chances = replace(before.given.nodes.chances, values=values)
        nodes = _Nodes.of(*_centred(self.sample, chances), self.larger)
        deviance, *logs = self.sample.reduce(partial(_logs, nodes), add_each)
        terms, totals = [2 * np.exp(each[0] + 1j * each[1]) for each in logs], 1 + 0 * self.larger
        for each in terms:
            totals[: len(each)] += each.real
        given = _Given(nodes, [each / totals[: len(each)] for each in terms])
        score, information, *tables = self.sample.reduce(given.sums, add_each)
        means = np.zeros((len(values), len(totals)))
        for share, table in zip(given.shares, tables, strict=True):
            weighted = table * share
            means[:, : len(share)] += weighted.real
            information = information + (weighted @ table.T).real
        log_chance = np.log(totals).sum() + np.log(nodes.angles / (2 * np.pi)).sum()
        objective = float(deviance[0] + 2 * log_chance)
        return ConditionalPoint(
            objective, score, information - means @ means.T, given, tables, means
        )

    def maximise(
        self, start: Vector, free: Matrix | None = None
    ) -> tuple[ConditionalPoint, bool, int]:
        """Search along `free`. Return the point, whether it converged, and the steps taken."""
        axes = np.eye(len(start)) if free is None else free

        def propose(point: ConditionalPoint) -> Proposal[Vector]:
            inner = axes.T @ point.information @ axes
            step = axes @ np.linalg.solve(inner + 1e-13 * np.eye(len(inner)), point.score @ axes)
            return Proposal(step, float(np.linalg.norm(step)))

        def advance(point: ConditionalPoint, step: Vector, share: float) -> ConditionalPoint | None:
            # Far out the likelihood is nearly linear, and Newton's step is far too long.
            most = 10 + float(np.linalg.norm(point.values))
            share *= min(1.0, most / float(np.linalg.norm(step)))
            with np.errstate(all="ignore"):
                trial = self.evaluate(point.values + share * step, point)
            return trial if np.isfinite(trial.objective) else None

        # The step is in standard errors.
        stopping = Stopping(1e-8, self.max_steps, noise=1e-5, slack=1e-12)
        end = iterate(propose, advance, self.evaluate(start), stopping)
        return end.point, end.converged, end.steps

    def solution(self, point: ConditionalPoint) -> Solution | None:
        """Return the coordinates in which the information at `point` is the identity."""
        own = self.rule.solution
        if (inner := cholesky(point.information) if own.rank else own.r) is None:
            return None
        r = inner @ own.r
        return replace(own, coefficients=own.root @ point.values, r=r, root=invert(r))


@dataclass(frozen=True, eq=False)
class ConditionalMeans(Means):
    """Each fitted row's chance, given its set's total. Unlike a fitted chance, it has no bias."""

    likelihood: Likelihood
    point: ConditionalPoint

    def linear(self, block: Block) -> Vector:
        """Return its log-odds."""
        (y, trials), residuals = self.likelihood.observed(block), self.point.given.rows(block)[1]
        chance = y - residuals / np.where(trials > 0, trials, 1.0)
        return np.asarray(special.logit(np.clip(chance, 1e-12, 1 - 1e-12)))


def curvature_test(sample: Sample, point: ConditionalPoint, slopes: Vector) -> tuple[float, float]:
    """Return F, and its p-value, for adding the square and the cube of ``x @ slopes``.

    It is a score test whose variance is that of the sets' own scores.
    """
    centre = float(sample.sum_blocks(partial(_index_sum, slopes))) / sample.nobs
    (scores,) = sums_by_level(sample, partial(_scores_with_powers, point, slopes, centre))
    own, added = scores[:, :-2], scores[:, -2:]
    net = added - own @ np.linalg.lstsq(own, added, rcond=None)[0]
    axes, lengths, _ = np.linalg.svd(net, full_matrices=False)
    # The powers of a predictor that takes two values are nothing new.
    kept = lengths > 1e-6 * (np.linalg.norm(added) + np.linalg.norm(own @ point.values))
    if not kept.any():
        return np.nan, np.nan
    statistic = float(np.sum(axes[:, kept].sum(axis=0) ** 2))
    return statistic / kept.sum(), float(special.chdtrc(kept.sum(), statistic))


def _index_sum(slopes: Vector, block: Block) -> Vector:
    return np.asarray(np.sum(block.x @ slopes))


def _scores_with_powers(
    point: ConditionalPoint, slopes: Vector, centre: float, block: Block
) -> Matrix:
    q, residuals, *_ = point.given.rows(block)
    index = block.x @ slopes - centre
    return np.asarray(np.column_stack([q, index**2, index**3]) * residuals[:, None])


def _outcomes(likelihood: Likelihood, block: Block) -> Matrix:
    y, trials = likelihood.observed(block)
    return np.column_stack([y * trials, (1 - y) * trials])


@dataclass(frozen=True, eq=False)
class ConditionalScores(Scores):
    """Each row's part in its set's score at a `point`. Only whole sets are independent."""

    solution: Solution
    point: ConditionalPoint

    @property
    def coordinates(self) -> Solution:
        """Those of the conditional information."""
        return self.solution

    @property
    def classical(self) -> Covariance:
        """The inverse of that."""
        return classical(self.solution)

    @property
    def nobs(self) -> int:
        """The number of observations."""
        return self.solution.nobs

    def rows(self, sample: Sample, request: CovarianceRequest | None = None) -> Sample:
        """Return the rows, unless the `request` would split the sets."""
        if request is not None and request.kind == "survey":
            check_groups(sample, sample.rows().groups("absorbed")[0], "Or give method='corrected'.")
        elif request is not None and not (
            request.kind in CLUSTERED
            and nested_factors(sample.attach(**request.labels), list(request.labels))
        ):
            name = sample.design.parts_of("absorbed")[0].name
            raise ArgumentError(
                "Given their total, the rows of a set depend on one another, so robust errors of "
                f"a conditional logit need clusters that hold whole sets. Give cluster={name!r} "
                "or a coarser column, alone or in a list; or fit with method='corrected'."
            )
        return sample

    def pearson(self, block: Block) -> Vector:
        """Return each row's residual over its standard deviation, given the set's total."""
        y, trials = self.point.given.nodes.chances.rule.likelihood.observed(block)
        residuals = self.point.given.rows(block)[1]
        mean = y - residuals / trials
        return np.asarray(residuals / np.sqrt(np.maximum(trials * mean * (1 - mean), 1e-16)))

    def of(self, block: Block) -> RowScores:
        """Return q times the residuals, and q with its row's covariance with the set's sum of q."""
        given, nodes = self.point.given, self.point.given.nodes
        q, residuals, variances, changes = given.rows(block)
        turn = nodes.chances.rule.solution.r @ self.solution.root

        def information() -> tuple[Matrix, Matrix]:
            right, means = q * variances[:, None], self.point.means
            for (at, some, places, _), change in zip(nodes.each(block), changes, strict=True):
                gaps = self.point.tables[at][:, places] - means[:, places]
                right[some] += (gaps * (given.shares[at][places] * change)).real.T
            return (q @ turn)[:, None], (right @ turn)[:, None]

        return RowScores((q @ turn) * residuals[:, None], information)
