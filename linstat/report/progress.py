"""The progress bar of a long fit."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from linstat.arguments import check_choice

_PATIENCE_SECONDS = 2.0


@contextmanager
def progress_bar(
    progress: bool | None, description: str, total: int | None = None
) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step.

    `progress` is the user's argument: True shows a bar at once and False never. None shows one
    after two seconds, if someone is watching.
    """
    check_choice("progress", progress, (None, True, False))
    wanted = _is_watched() if progress is None else progress
    due = time.monotonic() + (0 if progress else _PATIENCE_SECONDS)
    bar: Any = None
    steps = 0

    def step() -> None:
        nonlocal bar, steps
        steps += 1
        if bar is not None:
            bar.update()
        elif wanted and time.monotonic() >= due:
            from tqdm import tqdm

            bar = tqdm(desc=description, total=total, initial=steps, leave=False)

    try:
        yield step
    finally:
        if bar is not None:
            bar.close()


def _is_watched() -> bool:
    # A stand-in for stderr, such as one that writes to a log, need only have write and flush.
    return "ipykernel" in sys.modules or bool(getattr(sys.stderr, "isatty", bool)())
