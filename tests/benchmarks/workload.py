"""What a benchmark module declares. Each module has a list `WORKLOADS`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Peer:
    """Another package doing the same work. `speedup` is the target: its time over linstat's.

    `run(data)` returns the numbers to compare. A peer that is `self_timed`, such as R in another
    process, returns (numbers, seconds). `needs` names a module, or an R package as "R:glmnet".
    """

    name: str
    run: Callable[[Any], Any]
    speedup: float | None = None
    tolerance: float = 1e-8
    needs: str | None = None
    self_timed: bool = False


def relative_difference(ours, theirs):
    ours, theirs = np.asarray(ours, float).ravel(), np.asarray(theirs, float).ravel()
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


@dataclass(frozen=True)
class Workload:
    """`make(scale)` builds the data, with `scale` times the usual rows; it is not timed.

    `run(data)` goes from the frame to finished numbers. `matrix(data)` gives the array whose
    cross-product is the floor. `disagreement(ours, theirs)` must stay under a peer's tolerance.
    `scales`, such as (0.1, 1), asks for the growth of time and memory over ten times the rows.
    """

    name: str
    make: Callable[[float], Any]
    run: Callable[[Any], Any]
    peers: list[Peer] = field(default_factory=list)
    matrix: Callable[[Any], np.ndarray] | None = None
    disagreement: Callable[[Any, Any], float] = relative_difference
    scales: tuple[float, float] | None = None
    # Called before each run, untimed, to give it data that it has not seen.
    renew: Callable[[Any], Any] = lambda data: data
    # Targets: linstat's time over the floor's, and its extra memory in bytes.
    floor_multiple: float | None = None
    memory_limit: float | None = None
