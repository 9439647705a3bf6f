"""Using the threads that BLAS may use, without competing with BLAS or with Dask.

The wheels of numpy and scipy each carry a BLAS, whose threads keep spinning after a call. On small
matrices, turning from one to the other costs several times the work.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import scipy.linalg

# Below this range BLAS uses one thread anyway; above it, its threads repay the competition.
_FEWEST_CELLS, _MOST_CELLS = 2_000, 400_000
# Fewer cells do not repay starting threads, and a few threads fill the memory bus.
_THREADED_CELLS, _MOST_THREADS = 2_000_000, 4

T = TypeVar("T")
R = TypeVar("R")


def map_in_threads(function: Callable[[T], R], items: Sequence[T], cells: int) -> list[R]:
    """Apply a `function` too narrow for BLAS's threads to `items`, of so many `cells` in all.

    BLAS's thread count is the limit, so whatever restrains BLAS, Dask included, restrains this.
    In `function`, use ``np.dot`` for a product of under 500 cells: ``@`` would hold the GIL.
    """
    allowed = [] if cells < _THREADED_CELLS else _libraries(None).info()
    count = min(
        max((each["num_threads"] for each in allowed), default=1), _MOST_THREADS, len(items)
    )
    if count < 2:
        return [function(item) for item in items]
    bounds = [len(items) * part // count for part in range(count + 1)]
    unclaimed, results = iter(list(pairwise(bounds))), {}

    def work() -> None:
        for start, stop in unclaimed:
            results[start] = [function(item) for item in items[start:stop]]

    with serial_blas(), ThreadPoolExecutor(count - 1) as pool:
        helpers = []
        # A pool refuses work once the main thread has ended. This thread then does it all.
        with suppress(RuntimeError):
            for _ in range(count - 1):
                helpers.append(pool.submit(work))
        work()
    for helper in helpers:
        helper.result()
    return [result for start in bounds[:-1] for result in results[start]]


def serial_scipy(cells: int) -> AbstractContextManager[None]:
    """Give scipy one thread for the while, if it is to work on about so many `cells`."""
    if not _FEWEST_CELLS < cells < _MOST_CELLS:
        return nullcontext()
    return _one_thread(_libraries(scipy.__file__))


def serial_blas() -> AbstractContextManager[None]:
    """Give every BLAS one thread for the while, because other threads fill the cores."""
    return _one_thread(_libraries(None))


@functools.cache
def _libraries(package_file: str | None) -> Any:
    """Return the BLAS libraries that came with one package, or else all of them."""
    from threadpoolctl import ThreadpoolController

    loaded = ThreadpoolController().select(user_api="blas")
    home = "" if package_file is None else str(Path(package_file).resolve().parent)
    paths = [library["filepath"] for library in loaded.info()]
    return loaded.select(filepath=[path for path in paths if path.startswith(home)])


def _one_thread(libraries: Any) -> AbstractContextManager[None]:
    # The limit is the whole process's. Set by one thread only, it is always restored in order.
    is_main = threading.current_thread() is threading.main_thread()
    limit: AbstractContextManager[None] = libraries.limit(limits=1) if is_main else nullcontext()
    return limit
