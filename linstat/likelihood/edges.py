"""Maxima on the edge of the mean's range, as under an identity, square-root or log-binomial link.

The likelihood repels most rows from an edge, but not a row whose response lies on it. Those rows
give linear constraints, and each Newton step is a quadratic programme. Few constraints bind, so a
pass over the rows finds the worst violated ones and the programme is solved again. It is a
least-distance problem, which non-negative least squares solves (Lawson and Hanson).

Distances are in units of a typical eta.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from linstat.likelihood.glm import Likelihood, Limit
from linstat.linalg.block import Block, Reducer
from linstat.linalg.triangular import column_norms, invert
from linstat.linalg.types import Matrix, Vector

# A row this far past an edge is on it, but for rounding error.
_TOLERANCE = 1e-11
# On the edge itself a row's weight is infinite, so an estimate is kept this far inside.
OFF_EDGE = 1e-10
_NEAR_EDGE = 1e-8
# The share of a typical row's information that makes a linear deviance convex.
_LEAST_CURVATURE = 1e-4
# Curvature across a constraint changes no step along it, and hides any concavity there.
STIFF = 100.0
_MOST_ROUNDS = 200

# Gives the working columns, the response and the offset of a block's rows.
Columns = Callable[[Block], tuple[Matrix, Vector, Vector]]


@dataclass(frozen=True, eq=False)
class Edges:
    """The finite ends of eta, for a `likelihood` and the `mean` of a response."""

    likelihood: Likelihood
    mean: float

    @property
    def information(self) -> float:
        """That of a row at the `mean`."""
        mean = np.array([self.mean])
        return float(self.likelihood.derivatives(mean, self.likelihood.link.link(mean))[1][0])

    def unit(self, edge: Limit) -> float:
        link = self.likelihood.link
        return float(abs(link.link(np.array(self.mean))) + abs(edge.eta)) if link.has_units else 1.0

    def distance(self, edge: Limit, eta: Vector) -> Vector:
        """Return how far inside an edge each row is."""
        return (edge.eta - eta) * (edge.side / self.unit(edge))

    def count(self, y: Vector, eta: Vector, within: float = _NEAR_EDGE) -> int:
        """Count the rows that are on an edge."""
        edges = self.likelihood.edges
        return int(sum(edge.reaches(y) @ (self.distance(edge, eta) < within) for edge in edges))

    def clip(self, y: Vector, eta: Vector) -> Vector:
        """Return eta with the rows on an edge just inside it, or NaN if they cannot be there."""
        for edge in self.likelihood.edges:
            if len(on := np.flatnonzero(np.abs(self.distance(edge, eta)) <= _TOLERANCE)):
                inside, eta = edge.eta - edge.side * 1e-14 * self.unit(edge), eta.copy()
                eta[on] = np.where(edge.reaches(y[on]), inside, np.nan)
        return eta

    def curvature(
        self, y: Vector, eta: Vector, score: Vector, expected: Vector, *, convex: bool
    ) -> Vector:
        """Return the observed information, kept from zero. The expected one can be infinite."""
        reach, reaches = np.full(len(y), np.inf if self.likelihood.link.has_units else 1.0), 0 * y
        is_on = np.zeros(len(y), bool)
        for edge in self.likelihood.edges:
            distance, reaches = self.distance(edge, eta), reaches + edge.reaches(y)
            is_on |= distance <= _TOLERANCE
            own = np.maximum(distance, 1e-2 * edge.reaches(y)) * self.unit(edge)
            own = np.maximum(own, 1e-8 * np.abs(eta))
            reach = np.where(own <= np.abs(reach), -edge.side * own, reach)
        observed, typical = self.likelihood.curvature(y, eta, score, reach), self.information
        least = _LEAST_CURVATURE * np.where(reaches, typical, np.minimum(expected, typical))
        observed[is_on] = STIFF * typical
        raised = np.maximum(observed, least)
        return raised if convex else np.where(observed < -least, observed, raised)


class Constraints:
    """Keeps the rows that can reach an edge `margin` inside it, and any `others` that far.

    Steps are along the columns of `free`, if it is given. `metric` is the triangle of the columns.
    """

    def __init__(
        self,
        read: Reducer,
        columns: Columns,
        edges: Edges,
        metric: Matrix,
        free: Matrix | None,
        margin: float = 0.0,
        others: float = -np.inf,
    ) -> None:
        self._read, self._scan = read, partial(_violated, columns, edges, margin, others)
        self._root = invert(metric)
        self._free = self._root if free is None else self._root @ np.linalg.qr(metric @ free)[0]
        # Each row is [a b], for a @ coefficients <= b.
        self._known = np.empty((0, len(metric) + 1))

    def step(
        self, start: Vector, r: Matrix, effects: Vector, *, is_inside: bool = True
    ) -> Vector | None:
        """Return the allowed step with the least ``|r @ step - effects|``, if any is allowed."""
        for _ in range(_MOST_ROUNDS):
            normals, bounds = self._known[:, :-1], self._known[:, -1]
            room = bounds - normals @ start
            room = np.maximum(room, 0.0) if is_inside else room + _TOLERANCE / 10
            along = normals @ self._free
            can_move = column_norms(along.T) > 1e-10 * column_norms((normals @ self._root).T)
            if (room[~can_move] < -_TOLERANCE / 4).any():
                return None
            found = _least_squares(r @ self._free, effects, along[can_move], room[can_move])
            if found is None:
                return None
            step = np.asarray(self._free @ found)
            violated = self._read(partial(self._scan, start + step), _worst_of_both)[:, :-1]
            known = np.unique(np.vstack([self._known, violated]), axis=0)
            if len(known) == len(self._known):
                return step
            self._known = known
        return None


def _violated(
    columns: Columns, edges: Edges, margin: float, others: float, coefficients: Vector, block: Block
) -> Matrix:
    """Return rows [a b excess] for the constraints that the coefficients violate most."""
    z, y, offset = columns(block)
    eta, found = z @ coefficients + offset, []
    for edge in edges.likelihood.edges:
        margins = np.where(edge.reaches(y), margin, others)
        excess = margins - edges.distance(edge, eta)
        at = np.flatnonzero(excess > _TOLERANCE * 0.9)
        at = at[_worst(excess[at], z.shape[1])]
        bounds = edges.distance(edge, offset[at]) - margins[at]
        found.append(np.column_stack([z[at] * (edge.side / edges.unit(edge)), bounds, excess[at]]))
    return np.vstack(found)


def _worst(excess: Vector, rank: int) -> Vector:
    # Rows of a discrete design repeat, and one of each is enough.
    return np.unique(excess, return_index=True)[1][-(2 * rank + 20) :]


def _worst_of_both(left: Matrix, right: Matrix) -> Matrix:
    both = np.vstack([left, right])
    return both[_worst(both[:, -1], both.shape[1])]


def _least_squares(x: Matrix, y: Vector, normals: Matrix, room: Vector) -> Vector | None:
    """Minimise ``|x @ w - y|`` with ``normals @ w <= room``; None if no w is allowed."""
    from scipy.optimize import nnls

    if not x.shape[1]:
        return np.empty(0)
    q, r = np.linalg.qr(x)
    root, y = np.linalg.inv(r), q.T @ y
    turned = normals @ root
    lengths = column_norms(turned.T)
    excess = (turned @ y - room) / lengths
    if excess.max(initial=0) <= 0:
        return np.asarray(root @ y)
    dual = np.vstack([-turned.T / lengths, excess / excess.max()])
    try:
        weights, residual = nnls(dual, np.eye(len(dual))[-1], maxiter=50 * len(room) + 100)
    except (RuntimeError, np.linalg.LinAlgError):
        return None
    if residual < 1e-7:
        return None
    # The dual says which constraints bind. Solving on their face keeps them to the last digit.
    binds = weights > 0
    left, values, right = np.linalg.svd(normals[binds])
    rank = int(np.sum(values > 1e-10 * values[0]))
    on_face = right[:rank].T @ (room[binds] @ left[:, :rank] / values[:rank])
    face = right[rank:].T
    return np.asarray(on_face + face @ np.linalg.lstsq(r @ face, y - r @ on_face, rcond=1e-15)[0])
