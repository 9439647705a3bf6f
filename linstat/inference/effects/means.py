"""Adjusted means and comparisons among them, on the scale of the fit or of the response."""

import itertools
import math
import string
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from linstat.arguments import listed
from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.exceptions import ArgumentError, LimitError
from linstat.inference.effects.grid import applied_function
from linstat.inference.estimates import Estimates, Linear, differences
from linstat.inference.hypotheses.multiplicity import (
    largest_t,
    method_name,
    pairwise_critical,
    pairwise_pvalues,
)
from linstat.inference.hypotheses.wald import explained, separately
from linstat.likelihood.links import LINKS
from linstat.linalg.types import Matrix, Vector

_LOG_BASES = {"log": np.e, "log2": 2.0, "log10": 10.0, "log1p": np.e}
_DEGREES = ("linear", "quadratic", "cubic", "quartic")


@dataclass(frozen=True)
class BackTransform:
    """The response is ``link.mean(stretch * inner.mean(eta)) - shift``."""

    link_name: str = "identity"
    stretch: float = 1.0
    shift: float = 0.0
    inner: str = "identity"

    @classmethod
    def of(cls, design: Design, link_name: str) -> "BackTransform":
        """Return the way back through the link, and then through the formula's left side."""
        response = design.responses[0]
        name, shift = applied_function(response) or ("", 0.0)
        if response.expression is None or (link_name != "identity" and not name):
            return cls(link_name)
        if name in _LOG_BASES:
            return cls("log", float(np.log(_LOG_BASES[name])), shift + (name == "log1p"), link_name)
        if name not in ("sqrt", "inverse", "logit"):
            raise ArgumentError(
                f"scale='response' cannot undo {response.name}. It knows logarithms, sqrt, logit "
                "and 1 / y. Transform the means and the ends of their intervals yourself."
            )
        return cls(name, 1.0, shift, link_name)

    @property
    def ratio_name(self) -> str | None:
        """What a difference becomes, if it has a meaning of its own."""
        if self.shift or self.inner != "identity":
            return None
        return {"log": "ratio", "logit": "odds_ratio"}.get(self.link_name)

    def apply(self, eta: Vector) -> tuple[Vector, Vector]:
        """Return the response and its derivative."""
        link, inner = LINKS[self.link_name], LINKS[self.inner]
        with np.errstate(all="ignore"):
            outer = self.stretch * inner.mean(eta)
            return link.mean(outer) - self.shift, self.stretch * link.slope(outer) * inner.slope(
                eta
            )

    def table(self, name: str, found: Linear, ends: Matrix) -> dict[str, Vector]:
        """Return the columns of estimates, with errors by the delta method."""
        value, slope = self.apply(found.value)
        ends = self.stretch * LINKS[self.inner].ends(ends)
        lower, upper = LINKS[self.link_name].ends(ends).T - self.shift
        errors = {"se": np.abs(slope) * found.se, "df": found.df}
        return {name: value, **errors, "ci_lower": lower, "ci_upper": upper}


@dataclass(frozen=True, eq=False)
class Means:
    """The cells of `index`: the fit there is ``rows @ params + offsets``."""

    estimates: Estimates
    index: pd.Index
    rows: Matrix
    offsets: Vector
    back: BackTransform

    def table(self, name: str, alpha: float) -> pd.DataFrame:
        """Return the estimate for each cell, under `name`, with its interval."""
        known = self.estimates.determined(self.rows)
        found = separately(self.estimates, self.rows, known, self.index.tolist())
        found = replace(found, value=found.value + self.offsets)
        return pd.DataFrame(self.back.table(name, found, found.intervals(alpha)), self.index)

    def compare(
        self, by: int, control: Any, contrasts: Any, adjust: str | None, alpha: float
    ) -> pd.DataFrame:
        """Compare the cells within each cell of the first `by` factors, as a family of its own."""
        cells = self.index.to_frame(index=False)
        size = len(cells.iloc[:, by:].drop_duplicates())
        if size < 2:
            raise ArgumentError("Differences need at least two levels.")
        levels = list(cells.iloc[:size, by:].itertuples(index=False, name=None))
        sign = " / " if self.back.ratio_name else " - "
        family = _family(levels, control, contrasts, sign)
        method = family.method if adjust is None else method_name("adjust", adjust, joint=True)
        if method == "tukey" != family.method:
            raise ArgumentError("Tukey's adjustment is for all pairs. Use 'dunnett' or 'holm'.")
        tables = []
        for start in range(0, len(cells), size):
            keys = cells.iloc[[start] * len(family.labels), :by].copy()
            keys.insert(by, "contrast", family.labels, allow_duplicates=True)
            index = (
                pd.MultiIndex.from_frame(keys) if by else pd.Index(family.labels, name="contrast")
            )
            columns = self._within(slice(start, start + size), family, method, alpha)
            tables.append(pd.DataFrame(columns, index))
        return pd.concat(tables)

    def letters(self, alpha: float) -> list[str]:
        """Return letters, one of which two cells share unless Tukey's test tells them apart."""
        pvalues = replace(self, back=BackTransform()).compare(0, None, None, None, alpha)["pvalue"]
        first, second = np.triu_indices(len(self.rows), 1)
        known = self.estimates.determined(self.rows)
        means = self.back.apply(self.estimates.functions(self.rows)[0] + self.offsets)[0]
        groups = {frozenset(np.flatnonzero(known).tolist())}
        for a, b in zip(first[pvalues < alpha], second[pvalues < alpha], strict=True):
            split = {g - {each} if {a, b} <= g else g for g in groups for each in (a, b)}
            groups = {group for group in split if not any(group < other for other in split)}
            if len(groups) > len(string.ascii_letters):
                raise LimitError("The means need more than 52 letters. Use adjusted_differences.")
        ordered = sorted(groups, key=lambda group: sorted(means[list(group)]))
        lettered = list(zip(string.ascii_letters, ordered, strict=False))
        return ["".join(mark for mark, g in lettered if cell in g) for cell in range(len(means))]

    def _within(
        self, part: slice, family: "_Family", method: str, alpha: float
    ) -> dict[str, Vector]:
        estimates, rows, offsets, back = (
            self.estimates,
            self.rows[part],
            self.offsets[part],
            self.back,
        )
        if back.link_name != "identity" and not back.ratio_name:
            # The tangent at each mean gives differences of the responses themselves.
            linear = estimates.functions(rows)[0]
            values, slopes = back.apply(linear + offsets)
            rows, offsets = rows * slopes[:, None], values - slopes * linear
        found = estimates.combinations(rows, family.weights)
        found = explained(
            estimates, replace(found, value=found.value + family.weights @ offsets), family.labels
        )
        known = ~np.isnan(found.value)
        if method == "dunnett":
            q = estimates.functions(family.weights[known] @ rows)[1]
            pvalues, reach = largest_t(found, estimates.between(q), alpha)
        else:
            means = max(len(np.unique(family.weights[known].indices)), 2)
            count = (
                means * (means - 1) // 2 if family.method == "tukey" else max(int(known.sum()), 1)
            )
            pvalues = pairwise_pvalues(found.statistics(), found.pvalues(), found.df, method, means)
            reach = pairwise_critical(alpha, found.df, method, means, count)
        ends = found.value[:, None] + np.outer(found.se * reach, [-1, 1])
        back = BackTransform("log", back.stretch) if back.ratio_name else BackTransform()
        *estimate, lower, upper = back.table(
            self.back.ratio_name or "difference", found, ends
        ).items()
        return dict([*estimate, ("tvalue", found.statistics()), ("pvalue", pvalues), lower, upper])


class _Family(NamedTuple):
    """Comparisons: their labels, their weights on the cells, and their usual adjustment."""

    labels: list[str]
    weights: "sparse.csr_array"
    method: str


def _family(levels: list[tuple[Any, ...]], control: Any, contrasts: Any, sign: str) -> _Family:
    size = len(levels)
    if contrasts is not None:
        if control is not None:
            raise ArgumentError("Give control or contrasts, not both.")
        named = contrasts
        if isinstance(contrasts, str) and contrasts == "poly":
            named = _polynomials(levels)
        elif isinstance(contrasts, str) and contrasts == "interaction":
            named = _interactions(levels, sign)
        if not isinstance(named, Mapping) or not named:
            raise ArgumentError(
                "contrasts must be 'poly', 'interaction', or a dict such as {'a - b': [1, -1, 0]}."
            )
        rows = [_weights(levels, label, weights) for label, weights in named.items()]
        return _Family(list(map(str, named)), sparse.csr_array(np.array(rows)), "none")
    first, second = np.triu_indices(size, 1)
    if control is not None:
        second = np.full(size - 1, _place(levels, control))
        first = np.delete(np.arange(size), second[0])
    names = [
        " ".join(f"{v:.15g}" if isinstance(v, float) else str(v) for v in cell) for cell in levels
    ]
    labels = [names[a] + sign + names[b] for a, b in zip(first, second, strict=True)]
    return _Family(
        labels, differences(first, second, size), "tukey" if control is None else "dunnett"
    )


def _place(levels: list[tuple[Any, ...]], level: Any) -> int:
    if (cell := tuple(listed(level))) not in levels:
        shown = (repr(each if len(each) > 1 else each[0]) for each in levels)
        raise ArgumentError(f"There is no level {level!r}. The levels are {listing(shown, 8)}.")
    return levels.index(cell)


def _weights(levels: list[tuple[Any, ...]], label: object, given: Any) -> Vector:
    try:
        if isinstance(given, Mapping | pd.Series):
            weights = np.zeros(len(levels))
            for level, weight in given.items():
                weights[_place(levels, level)] = weight
        else:
            weights = np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"Cannot read the contrast {label!r}: {error}") from None
    if weights.shape != (len(levels),) or not np.isfinite(weights).all() or not weights.any():
        raise ArgumentError(
            f"The contrast {label!r} needs a weight for each of {len(levels)} levels."
        )
    return weights


def _interactions(levels: list[tuple[Any, ...]], sign: str) -> dict[str, Vector]:
    """Return the differences of differences, for a pair of levels of each factor."""
    if len(levels[0]) < 2:
        raise ArgumentError("Interaction contrasts need two factors or more, such as ['a', 'b'].")
    factors = [list(dict.fromkeys(each)) for each in zip(*levels, strict=True)]
    pairs = [
        {
            f"({a}{sign}{b})": np.array([(level == a) - (level == b) for level in factor], float)
            for a, b in itertools.combinations(factor, 2)
        }
        for factor in factors
    ]
    return {
        " by ".join(labels): reduce(np.kron, map(dict.__getitem__, pairs, labels))
        for labels in itertools.product(*pairs)
    }


def _polynomials(levels: list[tuple[Any, ...]]) -> dict[str, Vector]:
    """Return orthogonal polynomials on equally spaced levels, in the least whole numbers."""
    if len(levels[0]) > 1:
        raise ArgumentError("Polynomial contrasts are for one factor. Name the others in by=.")
    size, named = len(levels), {}
    x = np.array([Fraction(2 * place - size + 1, 2) for place in range(size)])
    before, current = 0 * x, x**0
    for degree in range(min(size - 1, 6)):
        drop = Fraction(degree**2 * (size**2 - degree**2), 4 * (4 * degree**2 - 1))
        before, current = current, x * current - drop * before
        whole = [int(value) for value in current * math.lcm(*(v.denominator for v in current))]
        name = _DEGREES[degree] if degree < len(_DEGREES) else f"degree {degree + 1}"
        named[name] = np.array(whole, dtype=np.float64) / math.gcd(*whole)
    return named
