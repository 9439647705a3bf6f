"""Time and peak memory of one call."""

import gc
import statistics
import threading
import time
from dataclasses import dataclass
from typing import Any

import psutil

BUDGET_SECONDS, SLOW_SECONDS, MOST_RUNS = 3.0, 4.0, 300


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


def measure(run, data, renew, self_timed=False):
    """Return the median time after a first run, which pays for imports. A slow call runs twice."""
    start = time.perf_counter()
    first = watched(run, renew(data), self_timed)
    if time.perf_counter() - start > 3 * SLOW_SECONDS:
        return first
    second = watched(run, renew(data), self_timed)
    times, deadline = [], time.perf_counter() + BUDGET_SECONDS
    while second.seconds < SLOW_SECONDS and len(times) < MOST_RUNS:
        times.append(timed(run, renew(data), self_timed)[1])
        if len(times) >= 3 and time.perf_counter() > deadline:
            break
    seconds = statistics.median(times or [second.seconds])
    return Measured(second.answer, seconds, second.extra_memory, second.peak_memory)
