"""Keeping scipy's BLAS threads from competing with numpy's.

Their wheels each carry a BLAS, whose threads keep spinning after a call. On small matrices,
turning from one to the other costs several times the work, and scipy's threads gain nothing.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import scipy

# Below this range BLAS uses one thread anyway; above it, its threads repay the competition.
_FEWEST_CELLS, _MOST_CELLS = 2_000, 400_000
_LIMITING = threading.Lock()


@functools.cache
def _scipys_own_blas() -> Any:
    from threadpoolctl import ThreadpoolController

    libraries, home = ThreadpoolController(), str(Path(scipy.__file__).resolve().parent)
    paths = [library["filepath"] for library in libraries.info()]
    return libraries.select(filepath=[path for path in paths if path.startswith(home)])


@contextmanager
def serial_scipy(cells: int) -> Iterator[None]:
    """Give scipy one thread for the while, if it is to work on about so many `cells`."""
    # The limit is global, so only one caller at a time may set and restore it.
    if not _FEWEST_CELLS < cells < _MOST_CELLS or not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with _scipys_own_blas().limit(limits=1):
            yield
    finally:
        _LIMITING.release()
