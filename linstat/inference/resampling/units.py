"""What a bootstrap draws: units that are independent, as far as the fit's covariance assumes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.data.design import Part
from linstat.data.frames import listing
from linstat.data.rows import PartRows
from linstat.data.sample import MemorySample, Sample, crossing
from linstat.exceptions import DataError
from linstat.inference.covariance.request import BY_PERIOD, CLUSTERED, read_request
from linstat.inference.estimates import Covariance
from linstat.linalg.types import Indices, Vector


@dataclass(frozen=True, eq=False)
class Units:
    """Each row's unit, among `count` of them.

    With several `ways` of clustering, a unit is a crossing, each way has its cluster, and the ways
    are drawn apart (Owen, 2007). A unit with `frequencies` stands for so many observations.
    """

    codes: Indices
    count: int
    described: str
    ways: Sequence[Indices] = ()
    frequencies: Vector | None = None

    def __post_init__(self) -> None:
        if self.count < 2:
            raise DataError("The bootstrap needs at least two rows or clusters to draw from.")

    @classmethod
    def of_rows(cls, count: int, frequencies: Vector | None = None) -> "Units":
        """Return single rows, or the observations that they stand for."""
        total = count if frequencies is None else round(frequencies.sum())
        return cls(np.arange(count), count, f"{total:,} rows", frequencies=frequencies)

    @classmethod
    def of_clusters(cls, labels: Sequence[Any], name: str = "clusters") -> "Units":
        """Return the clusters of one way or several."""
        ways = [pd.factorize(pd.Series(each, copy=False))[0] for each in labels]
        codes, first = crossing([pd.Series(each) for each in ways])
        described = f"{listing(f'{each.max() + 1:,}' for each in ways)} {name}"
        return cls(codes, len(first), described, [each[first] for each in ways] if ways[1:] else ())

    @property
    def whole(self) -> Vector | float:
        """How often each unit is in the data."""
        return 1.0 if self.frequencies is None else self.frequencies

    def draw(self, generator: np.random.Generator) -> Vector:
        """Return how often each unit is drawn."""
        if (counts := self.frequencies) is not None:
            return 1.0 * generator.multinomial(round(counts.sum()), counts / counts.sum())
        if not self.ways:
            return _counts(generator, self.count)
        return np.asarray(np.prod([_counts(generator, w.max() + 1)[w] for w in self.ways], axis=0))

    def sample(self, sample: MemorySample, counts: Vector) -> MemorySample:
        """Return the rows of a draw. Each copy of a unit has its own random and nested effects."""
        if self.frequencies is not None:
            return sample.drawn(np.flatnonzero(counts)).with_rows(weights=counts[counts > 0])
        repeats = counts[self.codes].astype(np.intp)
        drawn = sample.drawn(np.repeat(np.arange(len(repeats)), repeats))
        own = [each.part for each in sample.held.parts if self._is_copied(each)]
        if not own:
            return drawn
        copies = np.arange(drawn.nobs) - np.repeat(np.cumsum(repeats) - repeats, repeats)
        return _regrouped(drawn, copies, own)

    def _is_copied(self, rows: PartRows) -> bool:
        if rows.part.role != "absorbed":
            return rows.part.role == "random"
        owners = np.empty(len(rows.part.levels), np.intp)
        owners[rows.groups] = self.codes
        return bool((owners[rows.groups] == self.codes).all())


def _counts(generator: np.random.Generator, count: int) -> Vector:
    return 1.0 * np.bincount(generator.integers(count, size=count), minlength=count)


def _regrouped(sample: MemorySample, copies: Indices, chosen: list[Part]) -> MemorySample:
    parts = {each.part: each for each in sample.held.parts}
    for each in map(parts.__getitem__, chosen):
        assert each.part.grouping is not None
        groups, distinct = pd.factorize(each.groups * (copies.max() + 1) + copies)
        grouping = replace(each.part.grouping, levels=pd.RangeIndex(len(distinct)))
        part = replace(each.part, grouping=grouping)
        parts[each.part] = replace(each, part=part, groups=groups)
    own = tuple(parts[part].part if part in parts else part for part in sample.design.parts)
    sample = sample.redesigned(replace(sample.design, parts=own, singletons=None))
    return sample.with_rows(parts=tuple(parts.values()))


def given_units(sample: Sample, cluster: Any) -> Units:
    """Return the clusters that the user names."""
    request = read_request(sample, cluster=cluster)
    return Units.of_clusters([each.codes for each in request.labels.values()])


def units_of_covariance(sample: Sample, covariance: Covariance) -> Units | None:
    """Return the clusters or runs of periods within which a covariance allows correlation."""
    request, kind = covariance.request, covariance.kind
    if kind == "conley":
        raise DataError(
            "This fit allows correlation between nearby rows, which draws of single rows would "
            "lose. Give regions to draw, as cluster=."
        )
    if kind not in (*CLUSTERED, *BY_PERIOD, "HAC", "hac-panel"):
        return None
    if request is None:
        raise DataError(
            f"This fit has {kind} errors, but was saved by a release that did not keep their "
            "groups. Give cluster=, or fit again."
        )
    labels = sample.attach(**request.labels).rows().extras
    if kind in CLUSTERED:
        return Units.of_clusters([labels[way] for way in request.labels])
    # Blocks some times longer than the lags keep most of the correlation (Carlstein, 1986).
    runs = labels.get("time", np.arange(sample.nobs))
    lags = request.options.get("maxlags", int(np.ptp(runs) ** (1 / 3)))
    runs = (runs - runs.min()) // (2 * lags + 1)
    if "groups" in labels:
        runs = crossing([pd.Series(labels["groups"]), pd.Series(runs)])[0]
    return Units.of_clusters([runs], "blocks of periods")
