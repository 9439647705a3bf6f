"""Counting the steps of the fit that is running, without each solver being handed a counter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Steps:
    """What to call at each `step`, and the `passes` over a Dask frame so far."""

    step: Callable[[], None]
    passes: int = 0


_RUNNING: ContextVar[Steps | None] = ContextVar("linstat_steps", default=None)


def is_counting() -> bool:
    """Tell whether a fit is running in this thread."""
    return _RUNNING.get() is not None


@contextmanager
def counting(step: Callable[[], None]) -> Iterator[Steps]:
    """Count this thread's steps for the while."""
    token = _RUNNING.set(steps := Steps(step))
    try:
        yield steps
    finally:
        _RUNNING.reset(token)


def tick(*, is_pass: bool = False) -> None:
    """Note one step of a search, or one pass over a Dask frame."""
    if (steps := _RUNNING.get()) is not None:
        steps.passes += is_pass
        steps.step()
