"""Newton's method for the slopes and the absorbed effects together.

One pass gives the exact score and the sums by level, from which the effects are eliminated. That
only steers, so it is solved roughly; where it would cancel, the rows are swept as in least squares.

A maximum on the edge of the mean's range is reached from inside: the rows that can lie there get a
logarithmic barrier, which is lowered until it is negligible.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.inference.absorbed import absorb, add_by_level, level_counts
from linstat.inference.working import WorkingSample
from linstat.likelihood.edges import Edges
from linstat.likelihood.family import RowTerms
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.irls import Proposal, Stopping, iterate
from linstat.linalg.absorbing import TOLERANCE, Crossing, Dummies, groups_of
from linstat.linalg.block import Block, add_each
from linstat.linalg.types import Mask, Matrix, Vector

# The largest last change in any eta. What remains after it is about its square.
_TOLERANCE, _STILL = 1e-6, 1e-5
_ROUGH, _ROUGH_AFAR, _LEAST_WITHIN = 1e-6, 1e-4, 1e-6
_LEAST_INFORMATION, _LEAST_CURVATURE = 1e-100, 1e-3
# A row whose score is below this is predicted perfectly, as far as any sum can tell.
_NEGLIGIBLE = 1e-9
# A search that takes longer than this is examined for separation.
_USUAL_STEPS, _LONGEST_STEP = 8, 5.0
_BARRIERS = 10.0 ** -np.arange(2, 10)


class Eta(NamedTuple):
    """``(x - centre) @ slopes`` plus a value from each of the `tables`; without the offset."""

    centre: Vector
    slopes: Vector
    tables: list[Vector]

    def at(self, block: Block) -> Vector:
        """Return the value in each row."""
        eta = (block.x - self.centre) @ self.slopes
        for table, groups in zip(self.tables, groups_of(block), strict=True):
            eta += table.take(groups)
        return np.asarray(eta)

    def with_offset(self, block: Block) -> Vector:
        """Return that plus the offset."""
        return self.at(block) if block.offset is None else self.at(block) + block.offset

    def plus(self, step: "Eta", share: float = 1.0) -> "Eta":
        """Add a `share` of a step."""
        tables = [a + share * b for a, b in zip(self.tables, step.tables, strict=True)]
        return Eta(self.centre, self.slopes + share * step.slopes, tables)

    def raised(self, by: Vector | float) -> "Eta":
        """Add to the effects of the factor that has most levels."""
        tables, at = list(self.tables), self.finest
        tables[at] = tables[at] + by
        return self._replace(tables=tables)

    @property
    def finest(self) -> int:
        """The factor that has most levels."""
        return int(np.argmax(list(map(len, self.tables))))


@dataclass(frozen=True)
class Terms:
    """The terms of rows whose response has this `mean`, behind a `barrier` at any edge."""

    likelihood: Likelihood
    mean: float
    barrier: float = 0.0

    def at(self, y: Vector, eta: Vector, *, is_near: bool) -> RowTerms:
        """Return the terms of each row, with an information that is the observed if `is_near`."""
        likelihood = self.likelihood
        deviance, score, information = likelihood.terms(y, eta)
        if self.barrier:
            edges = Edges(likelihood, self.mean)
            information = edges.curvature(y, eta, score, information, convex=True)
            for edge in likelihood.edges:
                height = self.barrier * edges.information * edges.unit(edge) ** 2
                reaches, gap = edge.reaches(y), eta - edge.eta
                deviance = deviance - 2 * height * reaches * np.log(edges.distance(edge, eta))
                score = score + height * reaches / gap
                information = information + height * reaches / gap**2
        elif not likelihood.is_canonical:
            # Far off, either information can be the one that makes a level's step overshoot.
            least = _LEAST_CURVATURE * information if is_near else information
            information = np.fmax(likelihood.curvature(y, eta, score), least)
        return RowTerms(deviance, score, information)

    def of(self, eta: Eta | None, is_near: bool, block: Block) -> tuple[float, Vector, Vector]:
        """Return the deviance, and each row's score and the information that steers.

        Without `eta` each row starts near its own response, and steps from an eta of zero.
        """
        likelihood, (y, weights) = self.likelihood, self.likelihood.observed(block)
        if eta is not None:
            at = eta.with_offset(block)
        elif likelihood.is_poisson and likelihood.is_canonical:
            # A step lowers a log mean by at most 1, so small levels must not start near the mean.
            at = np.log(y + min(self.mean, 1.0) / 4)
        elif likelihood.family.includes_bounds:
            at = likelihood.link.link((y + self.mean) / 2)
        else:
            at = likelihood.starting_eta(y, weights, self.mean)
        if eta is None:
            deviance, score, information = likelihood.terms(y, at)
            score = score + information * (at if block.offset is None else at - block.offset)
        else:
            with np.errstate(all="ignore"):
                deviance, score, information = self.at(y, at, is_near=is_near)
        information = np.maximum(information, _LEAST_INFORMATION)
        return float(weights @ deviance), weights * score, weights * information

    def working(self, eta: Eta | None, is_near: bool, block: Block) -> Block:
        """Return the rows whose regression is the step."""
        _, score, information = self.of(eta, is_near, block)
        return replace(block, y=score / information, weights=information)

    def deviance(self, eta: Eta, block: Block) -> float:
        """Return the deviance alone."""
        y, weights = self.likelihood.observed(block)
        with np.errstate(all="ignore"):
            return float(weights @ self.at(y, eta.with_offset(block), is_near=False).deviance)


class Sums(NamedTuple):
    """The products of ``[Wx score]`` with x, and their sums by level; x is the free columns."""

    deviance: float
    pearson: float
    gram: Matrix
    by_level: list[Matrix]
    crossing: Crossing

    def merge(self, other: "Sums") -> "Sums":
        """Return the sums over the rows of both."""
        by_level, crossing = add_each(self.by_level, other.by_level), self.crossing
        gram, deviance = self.gram + other.gram, self.deviance + other.deviance
        return Sums(
            deviance, self.pearson + other.pearson, gram, by_level, crossing.merge(other.crossing)
        )


def _sums(
    terms: Terms, eta: Eta | None, is_near: bool, centre: Vector, free: Matrix | None, rows: Rows
) -> Sums:
    sizes, width = level_counts(rows.design), len(centre) if free is None else free.shape[1]
    by_level, weights = [np.zeros((width + 1, size)) for size in sizes], np.empty(len(rows))
    total, pearson, gram = 0.0, 0.0, np.zeros((width + 1, width))
    with np.errstate(all="ignore"):
        for block in rows.blocks():
            deviance, score, information = terms.of(eta, is_near, block)
            x = block.x - centre if free is None else (block.x - centre) @ free
            values = np.empty((width + 1, len(block)))
            np.multiply(x.T, information, out=values[:-1])
            values[-1], weights[block.start - rows.start :][: len(block)] = score, information
            total, gram = total + deviance, gram + values @ x
            pearson += float(score @ (score / information))
            add_by_level(by_level, block, values)
    return Sums(
        total, pearson, gram, by_level, Crossing.of(rows.groups("absorbed"), sizes, weights)
    )


class Point(NamedTuple):
    """An `eta` with its sums, which are of the observed information if it `is_near` the end."""

    eta: Eta | None
    objective: float
    sums: Sums
    is_near: bool = False


class End(NamedTuple):
    """The `eta` at which a search ended, and its last `step`. One that failed has used all."""

    eta: Eta
    step: Eta
    converged: bool
    steps: int


class _Moves(NamedTuple):
    """The largest moves of a step: `outward`, to a response that is never reached, and `inward`.

    Those that are `felt` leave out the rows that are already predicted perfectly.
    """

    outward: float
    inward: float
    felt: float
    felt_inward: float


def _moves(terms: Terms, eta: Eta, step: Eta, block: Block) -> Vector:
    likelihood, y = terms.likelihood, terms.likelihood.observed(block)[0]
    at, move, sides = eta.with_offset(block), step.at(block), likelihood.sides(y)
    size, outward = np.abs(move), sides * move
    if likelihood.edges:
        room = np.min([np.abs(at - edge.eta) for edge in likelihood.edges], axis=0)
        if terms.barrier == _BARRIERS[-1]:
            # So near an edge, rounding error is a fair share of the room that is left.
            room = np.clip(
                1e-3 * Edges(likelihood, terms.mean).unit(likelihood.edges[0]), room, 3e5 * room
            )
        size /= room if likelihood.link.has_units else np.minimum(room, 1.0)
    inward = size * (outward <= 0)
    least = _NEGLIGIBLE * min(abs(terms.mean), 1.0)
    is_felt = (sides == 0) | (np.abs(likelihood.derivatives(y, at)[0]) > least)
    return np.asarray(np.max([outward, inward, size * is_felt, inward * is_felt], 1, initial=0))


def _far(likelihood: Likelihood) -> float:
    """Return half a separated row's step, which is less where the link has a thin tail."""
    return 0.5 if likelihood.link_name in ("log", "logit", "cauchit") else 0.02


def running(likelihood: Likelihood, step: Eta, wanted: bool, rows: Rows) -> Mask:
    """Mark the rows that a `step` takes far towards their bound; unless `wanted`, the others."""

    def outward(block: Block) -> Vector:
        return np.asarray(likelihood.sides(likelihood.observed(block)[0]) * step.at(block))

    return np.asarray((rows.gather(outward) > _far(likelihood)) == wanted)


def _extremes(rows: Rows) -> Matrix:
    each = [
        [block.x.max(axis=0, initial=-np.inf), -block.x.min(axis=0, initial=np.inf)]
        for block in rows.blocks()
    ]
    return np.asarray(np.max(each, axis=0))


def _larger(left: Matrix, right: Matrix) -> Matrix:
    return np.asarray(np.maximum(left, right))


def _first_means(rows: Rows) -> Matrix:
    x = rows.block(0, 1000).x
    return np.asarray(x.mean(axis=0, keepdims=True)) if len(x) else x


def _level_extremes(eta: Eta, rows: Rows) -> Matrix:
    found = np.full((2, len(eta.tables[eta.finest])), -np.inf)
    values, groups = rows.gather(eta.with_offset), rows.groups("absorbed")[eta.finest]
    np.maximum.at(found[0], groups, -values)
    np.maximum.at(found[1], groups, values)
    return found


@dataclass(frozen=True, eq=False)
class Problem:
    """The deviance of a `sample`, less ``2 pull @ slopes``.

    The slopes move along the columns of `free`, if it is given. No column is further than `reach`
    from the centre of the `zero` eta.
    """

    sample: Sample
    terms: Terms
    zero: Eta
    reach: Vector
    max_steps: int = 100
    free: Matrix | None = None
    pull: Vector | None = None

    @classmethod
    def of(cls, sample: Sample, likelihood: Likelihood, mean: float) -> "Problem":
        """Set up the search on a sample whose response has this `mean`."""
        centre = sample.reduce(_first_means, lambda a, b: a if len(a) else b)[0]
        high, low = sample.reduce(_extremes, _larger)
        zero = Eta(centre, 0 * centre, [np.zeros(size) for size in level_counts(sample.design)])
        terms = Terms(likelihood, mean, float(_BARRIERS[-1]) * likelihood.has_edge)
        return cls(sample, terms, zero, np.maximum(high - centre, low + centre))

    def under(self, likelihood: Likelihood) -> "Problem":
        """Return the same problem under another likelihood."""
        return replace(self, terms=replace(self.terms, likelihood=likelihood))

    def deviance(self, eta: Eta) -> float:
        """Return the deviance, without any barrier or pull."""
        return replace(self, terms=replace(self.terms, barrier=0.0), pull=None).objective(eta)

    def objective(self, eta: Eta) -> float:
        """Return what is to be made least."""
        deviance = self.sample.reduce_blocks(partial(self.terms.deviance, eta), float.__add__)
        return deviance - self._pulled(eta)

    def evaluate(self, eta: Eta | None, is_near: bool = False) -> Point | None:
        """Return the sums at `eta`, or None if it is impossible."""
        summed = partial(_sums, self.terms, eta, is_near, self.zero.centre, self.free)
        sums = self.sample.reduce(summed, Sums.merge)
        if not np.isfinite(sums.deviance):
            return None
        objective = np.inf if eta is None else sums.deviance - self._pulled(eta)
        return Point(eta, objective, sums, is_near)

    def maximise(self, start: Eta | None = None) -> End | None:
        """Return where the search ends and its last step, or None if it has no possible start.

        It stops early, without having converged, at a step that shows separation.
        """
        steps, end = 0, None
        for barrier in _BARRIERS if self.terms.barrier else [0.0]:
            stage = replace(self, terms=replace(self.terms, barrier=float(barrier)))
            tolerance = _TOLERANCE if barrier == self.terms.barrier else 0.3
            if end is None and start is not None:
                start = self._inside(start)
                if start is None:
                    return None
            if (end := _Search(stage).run(start, tolerance)) is None:
                return None
            start, steps = end.eta, steps + end.steps
            if not end.converged:
                return end
        assert end is not None
        return end._replace(steps=steps)

    def step(self, point: Point) -> Eta:
        """Return Newton's step."""
        rough = _ROUGH if point.is_near else _ROUGH_AFAR
        return self._by_sums(point.sums, rough) or self._by_sweeping(point)

    def _by_sums(self, sums: Sums, rough: float) -> Eta | None:
        products, score = sums.gram[:-1], sums.gram[-1]
        if not (np.isfinite(sums.gram).all() and (products.diagonal() > 1e-280).all()):
            return None
        sizes = np.sqrt(products.diagonal())
        pairs = zip(sums.by_level, sums.crossing.totals, strict=True)
        length = np.sqrt(sum(own[-1] @ (own[-1] / totals) for own, totals in pairs))
        allowed = np.append(rough * sizes, rough * length + TOLERANCE * np.sqrt(sums.pearson))
        tables = Dummies(sums.crossing).solve([each.T for each in sums.by_level], allowed)
        taken = np.sum([a @ b for a, b in zip(sums.by_level, tables, strict=True)], axis=0)
        within = (products - taken[:-1, :-1]) / sizes / sizes[:, None]
        if np.linalg.eigvalsh(within).min(initial=1) < _LEAST_WITHIN:
            return None
        change = np.linalg.solve(within, (score - taken[:-1, -1] + self._free_pull) / sizes) / sizes
        slopes = change if self.free is None else self.free @ change
        return Eta(self.zero.centre, slopes, [each @ np.append(-change, 1) for each in tables])

    def _by_sweeping(self, point: Point) -> Eta:
        working = partial(self.terms.working, point.eta, point.is_near)
        absorption = absorb(WorkingSample(self.sample, working), counts_rank=False)
        if self.free is None:
            slopes = np.nan_to_num(absorption.solve(self.sample.design).params())
        else:
            q, r = np.linalg.qr(absorption.factor.centred[:, :-1] @ self.free)
            effects = absorption.factor.centred[:, -1] @ q + np.linalg.solve(r.T, self._free_pull)
            slopes = self.free @ np.linalg.solve(r, effects)
        effects, mix = absorption.effects, np.append(-slopes, 1)
        step = Eta(self.zero.centre, slopes, [table @ mix for table in effects.tables])
        return step.raised((effects.shift - np.append(self.zero.centre, 0)) @ mix)

    @property
    def _free_pull(self) -> Vector:
        pull = self.zero.slopes if self.pull is None else self.pull
        return pull if self.free is None else pull @ self.free

    def _pulled(self, eta: Eta) -> float:
        return 0.0 if self.pull is None else 2 * float(self.pull @ eta.slopes)

    def _inside(self, eta: Eta) -> Eta | None:
        """Move each level of the finest factor off the edges, if its rows can fit between them."""
        likelihood = self.terms.likelihood
        if not likelihood.edges:
            return eta
        below, above = self.sample.reduce(partial(_level_extremes, eta), _larger)
        low, high = sorted(limit.eta for limit in likelihood.limits)
        least, most = low + below, high - above
        if (least >= most).any():
            return None
        edges = Edges(likelihood, self.terms.mean)
        margin = np.minimum(0.05 * edges.unit(likelihood.edges[0]), (most - least) / 4)
        inside = np.clip(0.0, least + margin, most - margin)
        is_inside = (least < 0) & (most > 0) & (not self.terms.barrier)
        return eta.raised(np.where(is_inside, 0.0, inside))

    def flat(self, slopes: Vector) -> Eta:
        """Return the eta with these slopes whose effects all give the plain mean."""
        level = float(self.terms.likelihood.link.link(np.array(self.terms.mean)))
        return self.zero._replace(slopes=slopes).raised(level)

    def first_eta(self, step: Eta, share: float) -> Eta | None:
        """Return a `share` of the way from the plain mean to the first `step`, within range."""
        return self._inside(
            self.zero.plus(self.flat(self.zero.slopes), 1 - share).plus(step, share)
        )


@dataclass
class _Search:
    """The steps of one search."""

    problem: Problem
    steps: int = 0
    move: float = np.inf

    def run(self, start: Eta | None, tolerance: float) -> End | None:
        if (point := self.problem.evaluate(start, start is not None)) is None:
            return None
        stopping = Stopping(tolerance, self.problem.max_steps, slack=1e-12)
        end = iterate(self._propose, self._advance, point, stopping)
        if (eta := end.point.eta) is None:
            return None
        return End(eta.plus(end.step, float(end.converged)), end.step, end.converged, end.steps)

    def _propose(self, point: Point) -> Proposal[Eta]:
        problem, likelihood = self.problem, self.problem.terms.likelihood
        step, self.steps, drifts = problem.step(point), self.steps + 1, False
        if point.eta is None:
            return Proposal(step, np.inf)
        of_slopes = float(np.abs(step.slopes) @ problem.reach)
        move = _bound(step, problem.reach)
        is_long = self.steps > _USUAL_STEPS and likelihood.can_separate and move > _TOLERANCE
        if likelihood.edges or is_long:
            measure = partial(_moves, problem.terms, point.eta, step)
            moves = _Moves(*problem.sample.reduce_blocks(measure, _larger))
            # A step that takes some rows outward and leaves the rest alone can be repeated for
            # ever, which proves separation (Correia, Guimaraes and Zylkin, 2020).
            is_one_way = moves.inward <= _STILL or moves.felt_inward <= _STILL < 1e-3 * of_slopes
            drifts = is_one_way and moves.outward > _far(likelihood) and problem.free is None
            move = moves.felt if likelihood.link.has_units else max(moves.felt, 1e-3 * of_slopes)
            move = max(move, moves.outward) if drifts else move
        elif likelihood.link.has_units:
            move /= _bound(point.eta, problem.reach) or 1.0
        # Where the curvature is not exact, more than the square of the step remains.
        is_slow = move > self.move / 100 and not (likelihood.is_canonical or problem.terms.barrier)
        self.move = move
        return Proposal(step, 30 * move if is_slow else move, drifts)

    def _advance(self, point: Point, step: Eta, share: float) -> Point | None:
        if point.eta is not None:
            if not self.problem.terms.likelihood.link.has_units:
                # One level could be thrown far off while the deviance of all still fell.
                most = _LONGEST_STEP + _bound(point.eta, self.problem.reach)
                share *= min(1.0, most / _bound(step, self.problem.reach))
            return self.problem.evaluate(point.eta.plus(step, share), self.move < 1)
        eta = self.problem.first_eta(step, share)
        return None if eta is None else self.problem.evaluate(eta)


def _bound(eta: Eta, reach: Vector) -> float:
    """Return a size that no row's eta exceeds."""
    return float(np.abs(eta.slopes) @ reach + sum(np.abs(table).max() for table in eta.tables))
