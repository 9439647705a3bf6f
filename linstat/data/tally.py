"""Which rows were left out, and why."""

from collections import Counter
from dataclasses import dataclass

from linstat.data.frames import listing, plural
from linstat.exceptions import DataError, warn


@dataclass(frozen=True)
class Tally:
    """Row counts. `missing` is by column; `undefined` by the term that had no value."""

    total: int
    used: int
    zero_weights: int
    missing: Counter[str]
    undefined: Counter[str]

    def merge(self, other: "Tally") -> "Tally":
        """Return the tally of both sets of rows."""
        return Tally(
            self.total + other.total,
            self.used + other.used,
            self.zero_weights + other.zero_weights,
            self.missing + other.missing,
            self.undefined + other.undefined,
        )

    def check(self, missing: str, advice: str = "") -> None:
        """Raise if no row is left, or if there are gaps and `missing` is "raise"."""
        if not self.total:
            raise DataError("The data have no rows.")
        gaps = self.missing + self.undefined
        if empty := [name for name, count in gaps.items() if count == self.total]:
            raise DataError(
                f"Every value of {listing(map(repr, empty))} is missing or undefined. Leave it "
                "out, or check how the data were read."
            )
        if gaps and missing == "raise":
            advice = advice or "Fill the gaps, or pass missing='drop' to leave those rows out."
            raise DataError(f"Values are missing in {_by_column(gaps)}. {advice}")
        if not self.used and self.zero_weights:
            raise DataError("All weights are zero, so no row counts.")
        if not self.used:
            raise DataError(f"No row is complete: values are missing in {_by_column(gaps)}.")

    def notes(self) -> list[str]:
        """Say what was dropped, warning of terms that were undefined."""
        notes = []
        if dropped := self.total - self.used - self.zero_weights:
            notes.append(
                f"{dropped:,} of {plural(self.total, 'row')} {'was' if dropped == 1 else 'were'} "
                f"dropped for missing values in {_by_column(self.missing + self.undefined)}."
            )
        if self.zero_weights:
            notes.append(f"Not counted, for zero weight: {plural(self.zero_weights, 'row')}.")
        return notes + self.warn_undefined("Those rows count as missing.")

    def warn_undefined(self, consequence: str) -> list[str]:
        """Warn of each term that had no value although its columns did."""
        return [
            warn(
                f"{name} is undefined in {plural(count, 'row')}, as when a value lies outside "
                f"a function's domain. {consequence}"
            )
            for name, count in self.undefined.items()
        ]


def _by_column(counts: Counter[str]) -> str:
    return listing((f"{name} ({count:,})" for name, count in counts.most_common()), 10)
