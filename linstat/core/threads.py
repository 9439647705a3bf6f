"""Keeping BLAS threads from competing with each other, or with Dask's.

The wheels of numpy and scipy each carry a BLAS, whose threads keep spinning after a call. On small
matrices, turning from one to the other costs several times the work.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import scipy.linalg

# Below this range BLAS uses one thread anyway; above it, its threads repay the competition.
_FEWEST_CELLS, _MOST_CELLS = 2_000, 400_000
_LIMITING = threading.Lock()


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


@contextmanager
def _one_thread(libraries: Any) -> Iterator[None]:
    # The limit is global, so only one caller at a time may set and restore it.
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with libraries.limit(limits=1):
            yield
    finally:
        _LIMITING.release()
