"""Iteratively reweighted least squares: the one loop that proposes, halves and stops.

A solver gives two functions. `propose` solves the weighted problem at a point, be it dense,
absorbed or penalised. `advance` evaluates the point that lies some share of the way along that
step, or returns None if it is impossible.

Progress is the change in eta, which does not depend on units.
"""

from collections.abc import Callable, Generator
from typing import Generic, NamedTuple, Protocol, TypeVar

# A change this small is taken even if the objective rises, which is then rounding error.
SAFE_MOVE = 1e-5
_MOST_HALVINGS = 40


class HasObjective(Protocol):
    """A point of a search."""

    @property
    def objective(self) -> float:
        """What is to be made least: the deviance, with any penalty."""


P = TypeVar("P", bound=HasObjective)
S = TypeVar("S")
Request = TypeVar("Request")
Answer = TypeVar("Answer")


class Proposal(NamedTuple, Generic[S]):
    """A `step` that changes eta by `move`. If it `drifts`, only eta has yet to converge."""

    step: S
    move: float
    drifts: bool = False


class Stopping(NamedTuple):
    """When a search ends.

    It has converged at a move within `tolerance`, or at one under `noise` that is no less than the
    last. `slack` is the share of the objective that an inexact solver may add to it.
    """

    tolerance: float
    max_steps: int
    noise: float = 0.0
    slack: float = 0.0


class Outcome(NamedTuple, Generic[P, S]):
    """The last `point`, and the last `step` proposed, which if it `converged` is yet to be added.

    A search that failed has used all its `steps`.
    """

    point: P
    step: S
    converged: bool
    steps: int


def search(
    propose: Callable[[P], Proposal[S]],
    advance: Callable[[P, S, float], Generator[Request, Answer, P | None]],
    point: P,
    stopping: Stopping,
) -> Generator[Request, Answer, Outcome[P, S]]:
    """Descend from `point`. What `advance` asks is passed on, so that searches can share a pass."""
    last = float("inf")
    for steps in range(1, stopping.max_steps + 1):
        step, move, drifts = propose(point)
        if move <= stopping.tolerance or last <= move < stopping.noise:
            return Outcome(point, step, True, steps)
        if drifts:
            return Outcome(point, step, False, steps)
        highest = point.objective + stopping.slack * abs(point.objective)
        for halving in range(_MOST_HALVINGS):
            trial = yield from advance(point, step, 0.5**halving)
            if trial is not None and (trial.objective <= highest or move < SAFE_MOVE):
                break
        else:
            break
        point, last = trial, move
    return Outcome(point, step, False, stopping.max_steps)


def iterate(
    propose: Callable[[P], Proposal[S]],
    advance: Callable[[P, S, float], P | None],
    point: P,
    stopping: Stopping,
) -> Outcome[P, S]:
    """Run `search` for a solver that reads its own rows."""

    def at_once(point: P, step: S, share: float) -> Generator[None, None, P | None]:
        yield from ()
        return advance(point, step, share)

    try:
        next(search(propose, at_once, point, stopping))
    except StopIteration as end:
        outcome: Outcome[P, S] = end.value
    return outcome
