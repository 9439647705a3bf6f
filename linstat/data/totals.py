"""Noticing a spreadsheet's row of totals, from a few columns and a few likely rows."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from linstat.data.frames import listing, name_rows
from linstat.exceptions import warn
from linstat.linalg.types import Indices, Vector

# Totals are often rounded.
_CLOSE, _EXACT = 1e-3, 1e-9
_FEWEST_ROWS = 6


@dataclass(frozen=True)
class Totals:
    """By column, its sum and sum of squares; and the labels and values of the `suspects`.

    They are the first and last rows, and the row where the last column is largest.
    """

    count: int
    sums: dict[str, tuple[float, float]]
    suspects: list[tuple[pd.Index, int, dict[str, float]]]

    @classmethod
    def of(cls, columns: dict[str, Vector], index: pd.Index, kept: Indices | None) -> "Totals":
        """Sum a few columns over all rows, since a total counts them all."""
        names, chosen = list(columns), dict(columns)
        if not chosen or not len(index):
            return cls(0, {}, [])
        sums = {}
        with np.errstate(all="ignore"):
            for name, values in chosen.items():
                if kept is not None and (gaps := np.isnan(values)).any():
                    values = chosen[name] = np.where(gaps, 0.0, values)
                sums[name] = float(values.sum()), float(np.einsum("i,i", values, values))
        rows = sorted({0, len(index) - 1, int(chosen[names[-1]].argmax())})
        if kept is not None:
            rows = [row for row in rows if row in kept[np.searchsorted(kept, row) :][:1]]
        suspects = [(index, row, {k: v.item(row) for k, v in chosen.items()}) for row in rows]
        return cls(len(index), sums, suspects)

    def portable(self) -> "Totals":
        """Return the same without the whole index, to be sent to another process."""
        suspects = [(index.take([row]), 0, values) for index, row, values in self.suspects]
        return Totals(self.count, self.sums, suspects)

    def merge(self, other: "Totals") -> "Totals":
        """Return the totals of both sets of rows."""
        sums = self.sums | other.sums
        for name in self.sums.keys() & other.sums.keys():
            (a, b), (c, d) = self.sums[name], other.sums[name]
            sums[name] = a + c, b + d
        return Totals(self.count + other.count, sums, self.suspects + other.suspects)

    def notes(self) -> list[str]:
        """Warn of a row whose numbers are the sums of the others."""
        for index, row, values in self.suspects if self.count >= _FEWEST_ROWS else ():
            evidence = {name: self._evidence(name, value) for name, value in values.items()}
            if sum(evidence.values()) >= 2:
                names = listing(repr(name) for name, weight in evidence.items() if weight)
                message = (
                    f"In {names}, {name_rows(index[row : row + 1])} holds the sum of all other "
                    "rows. If it is a row of totals, drop it before fitting."
                )
                return [warn(message)]
        return []

    def _evidence(self, name: str, value: float) -> int:
        """Return 2 if one column is proof enough that `value` is its total, and 1 if it is half."""
        total, squares = self.sums[name]
        miss = abs(total - 2 * value)
        if not miss < _CLOSE * abs(value):
            return 0
        others, is_exact = squares - value * value, miss < _EXACT * abs(value)
        # Small counts, and sums of both signs, often match by chance. So do doublings, whose last
        # square is three times the sum of the others.
        if value % 1 == 0 and abs(value) < 10:
            return 0
        if value * value > 3.1 * others:
            # One modest count can match by chance, so any other columns must bear it out.
            is_modest = value % 1 == 0 and abs(value) < 100 and len(self.sums) > 1
            return 1 + (is_exact and not is_modest)
        return int(is_exact and value * value > 4 * others / self.count)
