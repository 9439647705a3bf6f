"""Copying numeric columns into one column-major matrix, without the unusable rows.

This is the only copy that is made of the data, and it is what frees a fit from later edits to the
frame. Its cost is that of moving memory, so large tables are cut into pieces for several threads.
"""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from linstat.linalg.threads import map_in_threads
from linstat.linalg.types import Indices, Mask, Matrix, Vector

_PIECE_CELLS = 2**18
# Rows turned from row-major at a time; more would leave the cache before their last column.
_TURNED_ROWS = 600
# A column this long repays a call of its own.
_LONG = 1000
# The squares of larger values, and of values below its inverse, do not fit in float64.
LARGEST = 1e150


class Strip(NamedTuple):
    """Columns of floats, which fill the matrix from column `slot` on."""

    slot: int
    values: Matrix

    @property
    def slots(self) -> slice:
        """The columns that it fills."""
        return slice(self.slot, self.slot + self.values.shape[1])


class Copier:
    """Finds the cells that are not finite, and then copies the rows that the caller keeps."""

    def __init__(
        self, sources: list[Strip], count: int, width: int, fetched: Iterable[Strip] | None = None
    ) -> None:
        """Take strips that are `fetched` one at a time, since each may be a copy itself."""
        self._count, self._width, self._cells = count, width, count * width
        self._own: Matrix | None = None
        self._suspects: Mask | None = None
        if self._cells <= _PIECE_CELLS or fetched is not None:
            self._own = np.empty((count, width), order="F")
            for source in chain(sources, fetched or ()):
                self._own[:, source.slots] = source.values
        elif any(abs(source.values.strides[0]) > 8 for source in sources):
            self._own = self._turned(_rejoined(sources))
        elif len(sources) * _LONG < self._cells and not any(
            _has_flaws(values[: _LONG - 1]).any() for _, values in sources
        ):
            # Rows are unlikely to be dropped, so they can be checked as they are copied.
            self._own = self._copied(self._cut(sources))
        self._pieces = self._cut(sources if self._own is None else [Strip(0, self._own)])

    def flaws(self) -> tuple[dict[int, Mask], dict[int, Mask]]:
        """Return which rows are NaN and which pass `LARGEST`, by slot, for slots that have any."""
        missing, huge, suspects = {}, {}, self._suspects
        pieces = [each for each in self._pieces if suspects is None or suspects[each.slots].any()]
        for found in map_in_threads(_flaws, pieces, sum(each.values.size for each in pieces)):
            for slot, is_nan, is_huge in found:
                if is_nan.any():
                    missing[slot] = is_nan
                if is_huge.any():
                    huge[slot] = is_huge
        return missing, huge

    def column(self, slot: int) -> Vector:
        """Return one slot's values in all rows, before they are copied."""
        (piece,) = [each for each in self._pieces if each.slot <= slot < each.slots.stop]
        return piece.values[:, slot - piece.slot]

    def copy(self, kept: Indices | None) -> Matrix:
        """Return the `kept` rows, or all, in memory that nothing else shares. Call it once."""
        if self._own is not None and kept is None:
            return self._own
        count = self._count if kept is None else len(kept)
        numbers = (
            np.empty((count, self._width), order="F") if self._own is None else self._own[:count]
        )

        def move(piece: Strip) -> None:
            target = numbers[:, piece.slots]
            if kept is None:
                target[:] = piece.values
            elif self._own is None:
                # Only without its check of bounds does take write straight to `out`.
                piece.values.T.take(kept, axis=1, out=target.T, mode="clip")
            else:
                target[:] = piece.values.T.take(kept, axis=1).T

        map_in_threads(move, self._pieces, self._cells)
        return numbers

    def _cut(self, sources: list[Strip]) -> list[Strip]:
        step = max(1, _PIECE_CELLS // max(self._count, 1))
        return [
            Strip(slot + start, values[:, start : start + step])
            for slot, values in sources
            for start in range(0, values.shape[1], step)
        ]

    def _copied(self, pieces: list[Strip]) -> Matrix:
        numbers = np.empty((self._count, self._width), order="F")

        def move(piece: Strip) -> Mask:
            target, found = numbers[:, piece.slots], []
            for start in range(0, self._count, step := _PIECE_CELLS // 8):
                target[start : start + step] = piece.values[start : start + step]
                found.append(_has_flaws(target[start : start + step]))
            return np.asarray(np.any(found, axis=0))

        self._suspects = np.concatenate(map_in_threads(move, pieces, self._cells))
        return numbers

    def _turned(self, sources: list[Strip]) -> Matrix:
        numbers = np.empty((self._count, self._width), order="F")
        step = _TURNED_ROWS * (10 if self._count > 40 * _TURNED_ROWS else 1)

        def turn(start: int) -> Mask:
            for source in sources:
                length = step if source.values.shape[1] == 1 else _TURNED_ROWS
                for first in range(start, min(start + step, self._count), length):
                    rows = slice(first, first + length)
                    numbers[rows, source.slots] = source.values[rows]
            # They are still in the cache, so this spares a pass over the memory.
            return _has_flaws(numbers[start : start + step])

        self._suspects = np.logical_or.reduce(
            map_in_threads(turn, range(0, self._count, step), self._cells), axis=0
        )
        return numbers


def _has_flaws(values: Matrix) -> Mask:
    with np.errstate(all="ignore"):
        if values.strides[0] == 8 and len(values) > _LONG:
            squares = np.array([np.dot(column, column) for column in values.T])
        else:
            squares = np.einsum("ij,ij->j", values, values)
        return np.asarray(~(squares < LARGEST**2))


def _flaws(piece: Strip) -> list[tuple[int, Mask, Mask]]:
    return [
        (piece.slot + at, np.isnan(piece.values[:, at]), np.abs(piece.values[:, at]) > LARGEST)
        for at in np.flatnonzero(_has_flaws(piece.values)).tolist()
    ]


def _rejoined(sources: list[Strip]) -> list[Strip]:
    """Join neighbouring columns of one row-major array, which pandas hands out one by one."""
    runs: list[list[Strip]] = []
    for source in sources:
        if runs and _is_next_column(runs[-1][-1], source):
            runs[-1].append(source)
        else:
            runs.append([source])
    joined = []
    for run in runs:
        slot, values = run[0]
        if len(run) > 1:
            values = as_strided(values, (len(values), len(run)), (values.strides[0], 8))
        joined.append(Strip(slot, values))
    return joined


def _is_next_column(left: Strip, right: Strip) -> bool:
    a, b = left.values, right.values
    return (
        right.slot == left.slot + 1
        and a.shape[1] == b.shape[1] == 1
        and a.strides[0] == b.strides[0]
        and a.ctypes.data + 8 == b.ctypes.data
    )
