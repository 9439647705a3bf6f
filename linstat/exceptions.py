"""The errors and warnings that linstat raises."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType


class LinstatError(Exception):
    """Base of every error that linstat raises on purpose."""


class FormulaError(LinstatError, ValueError):
    """A formula cannot be parsed or evaluated."""


class DataError(LinstatError, ValueError):
    """The data cannot support what was asked."""


class ArgumentError(LinstatError, ValueError):
    """An argument has a value that linstat cannot use."""


class UnavailableError(ArgumentError, AttributeError):
    """A fit cannot give what was asked, for the reason that its ``capabilities()`` has."""


class LimitError(LinstatError, ValueError):
    """The work would pass one of the documented size limits."""


class StorageError(LinstatError, ValueError):
    """A fit cannot be saved, or a file cannot be loaded."""


class LinstatWarning(UserWarning):
    """Base of every warning that linstat gives."""


class DataWarning(LinstatWarning):
    """Something in the data probably is not what was meant."""


class RankWarning(LinstatWarning):
    """The data do not determine a coefficient, a prediction or a test."""


class ConvergenceWarning(LinstatWarning):
    """A search stopped before its optimum, or found it at the edge of its range."""


_COLLECTED: ContextVar[list[LinstatWarning] | None] = ContextVar("collected", default=None)


@contextmanager
def collecting_warnings(messages: list[LinstatWarning]) -> Iterator[None]:
    """Put what this thread would `warn` of into `messages`, and leave the filters alone."""
    token = _COLLECTED.set(messages)
    try:
        yield
    finally:
        _COLLECTED.reset(token)


@contextmanager
def each_warning_once() -> Iterator[list[str]]:
    """Hold back what this thread would `warn` of, and then give each distinct warning once.

    The list that it yields then has their messages.
    """
    held: list[LinstatWarning] = []
    messages: list[str] = []
    with collecting_warnings(held):
        yield messages
    for message, category in dict.fromkeys((str(each), type(each)) for each in held):
        messages.append(warn(message, category))


def warn(message: str, category: type[LinstatWarning] = DataWarning) -> str:
    """Warn at the user's own line, and return the message for a summary's notes."""
    if (collected := _COLLECTED.get()) is not None:
        collected.append(category(message))
        return message
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    level = 1
    while frame is not None and _is_ours(frame):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
    return message


def _is_ours(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return package in ("linstat", "functools", "contextlib")
