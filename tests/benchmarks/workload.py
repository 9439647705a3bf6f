"""What a benchmark module declares. Each module has a list `WORKLOADS`."""

import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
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


def untold(run):
    """Return `run` as a yardstick of time alone: it does other work, so its answer differs."""

    def timed_only(data):
        run(data)

    return timed_only


def relative_difference(ours, theirs):
    ours, theirs = np.asarray(ours, float).ravel(), np.asarray(theirs, float).ravel()
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


@dataclass(frozen=True)
class Workload:
    """`make(scale)` builds the data, with `scale` times the usual rows; it is not timed.

    `run(data)` goes from the frame to finished numbers. `matrix(data)` gives the array whose
    cross-product is the floor. `disagreement(ours, theirs)` must stay under a peer's tolerance.
    `scales`, such as (0.1, 1), asks for the growth of time and memory over ten times the `size`,
    of which the job needs these `powers`.
    """

    name: str
    make: Callable[[float], Any]
    run: Callable[[Any], Any]
    peers: list[Peer] = field(default_factory=list)
    matrix: Callable[[Any], np.ndarray] | None = None
    disagreement: Callable[[Any, Any], float] = relative_difference
    scales: tuple[float, float] | None = None
    size: str = "rows"
    powers: tuple[float, float] = (1, 1)
    # Called before each run, untimed, to give it data that it has not seen.
    renew: Callable[[Any], Any] = lambda data: data
    # Targets: linstat's time over the floor's, and its extra memory in bytes.
    floor_multiple: float | None = None
    memory_limit: float | None = None


def in_r(code):
    """Return a self-timed peer from R `code` that defines run(d) for the numeric frame d."""

    def run(data):
        with tempfile.TemporaryDirectory() as folder:
            numbers, script = Path(folder, "numbers"), Path(folder, "run.R")
            data.to_numpy(float).T.tofile(numbers)
            script.write_text(_R_SCRIPT.format(code))
            command = ["Rscript", script, numbers, ",".join(data)]
            subprocess.run(command, check=True, capture_output=True)
            output = np.fromfile(numbers)
        return output[1:], output[0]

    return run


_R_SCRIPT = """
arguments <- commandArgs(TRUE)
names <- strsplit(arguments[2], ",")[[1]]
values <- readBin(arguments[1], "double", file.size(arguments[1]) / 8)
d <- as.data.frame(matrix(values, ncol = length(names), dimnames = list(NULL, names)))
{}
invisible(run(d[1:5000, ]))
seconds <- system.time(answer <- run(d))[["elapsed"]]
writeBin(c(seconds, as.numeric(as.matrix(answer))), arguments[1])
"""
