"""Time and peak memory of one call."""

import gc
import threading
import time
import tracemalloc
from dataclasses import dataclass
from typing import Any

import psutil

BUDGET_SECONDS, SLOW_SECONDS = 3.0, 10.0
FEWEST_RUNS, MOST_RUNS = 3, 2000


@dataclass(frozen=True)
class Measured:
    answer: Any
    seconds: float
    extra_memory: float
    peak_memory: float


def timed(run, data, self_timed):
    start = time.perf_counter()
    answer = run(data)
    return answer if self_timed else (answer, time.perf_counter() - start)


def watched(run, data, self_timed):
    """Run once while a thread samples the resident memory."""
    gc.collect()
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def sample():
        while not done.wait(0.002):
            sizes.append(process.memory_info().rss)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        answer, seconds = timed(run, data, self_timed)
    finally:
        done.set()
        thread.join()
    return Measured(answer, seconds, max(sizes) - sizes[0], max(sizes))


def allocated(run, data):
    """Return the peak of Python's and numpy's allocations, which reused memory cannot hide."""
    tracemalloc.start()
    try:
        run(data)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure(run, data, renew, self_timed=False, trace=False):
    """Return the best time after a first run, which pays for imports and compilation."""
    start = time.perf_counter()
    first = watched(run, renew(data), self_timed)
    if time.perf_counter() - start > SLOW_SECONDS and not trace:
        return first
    times, deadline = [], time.perf_counter() + BUDGET_SECONDS
    while len(times) < FEWEST_RUNS or (len(times) < MOST_RUNS and time.perf_counter() < deadline):
        times.append(timed(run, renew(data), self_timed)[1])
    extra = allocated(run, renew(data)) if trace else first.extra_memory
    return Measured(first.answer, min(times), extra, first.peak_memory)
