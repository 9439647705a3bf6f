"""Likelihood-ratio tests and profile intervals, by refitting within subspaces of a design.

Hypotheses are rows in the orthonormal coordinates of the design's plain least-squares solution,
which stay well conditioned even where the likelihood is flat.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_probability
from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.exceptions import ArgumentError, ConvergenceWarning, warn
from linstat.inference.estimates import Estimates
from linstat.inference.hypotheses.anova import Source, term_hypotheses, tests_frame
from linstat.inference.mean_rule import MeanRule
from linstat.likelihood.irls import GLMProblem, evaluate, first_point, is_settled, maximise
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector

# How often the search for the end of a profile interval doubles its reach before it gives up.
_MOST_DOUBLINGS = 12


@dataclass(frozen=True, eq=False)
class Surface:
    """The deviance of a `problem`, whose `least` is at the coefficients of `rule`."""

    problem: GLMProblem
    plain: Solution
    rule: MeanRule
    least: float

    def restricted(self, q: Matrix, origin: Vector | None = None) -> float:
        """Return the least deviance where the rows `q` have the values they have at `origin`."""
        if not len(q):
            return self.least
        free = self.plain.root @ np.linalg.qr(q.T, mode="complete")[0][:, len(q) :]
        is_near = origin is not None and self.rule.separation is None
        origin = np.zeros(self.plain.rank) if origin is None else origin
        starts = [evaluate(self.problem, origin)] if is_near else []
        if not any(start and start.objective < 2 * self.least + 100 for start in starts):
            starts.append(first_point(self.problem, origin, free))
        if not (possible := [start for start in starts if start is not None]):
            return np.inf
        start = min(possible, key=attrgetter("objective"))
        point = maximise(self.problem, start, free, until_settled=True)
        return point.objective if is_settled(self.problem, point) else np.nan

    def profile(self, place: int, rise: float) -> list[float]:
        """Return the values of one coefficient at which the deviance has risen by `rise`."""
        solution, estimate = self.rule.solution, self.rule.params()[place]
        own, plain = solution.coefficient_rows()[place], self.plain.coefficient_rows()[place]
        if not own.any():
            return [np.nan, np.nan]
        centre, length = solution.params()[place], float(np.linalg.norm(own))
        # Along this path the other coefficients stay at their best, to first order.
        path = solution.root @ (own / length)

        @functools.cache
        def excess(distance: float) -> float:
            origin = solution.coefficients + distance * path
            height = self.restricted(plain[None] / np.linalg.norm(plain), origin) - self.least
            return float(np.sqrt(np.clip(height, 0, 1e6 * rise)) - np.sqrt(rise))

        inside, step = 0.0, float(np.sqrt(rise))
        if not np.isfinite(estimate):
            step = float(np.linalg.norm(plain) * np.sqrt(self.problem.weight) / length)
            side = -1.0 if estimate < 0 else 1.0
            tried = (side * step * (2**power - 1) for power in range(_MOST_DOUBLINGS))
            inside = next((at for at in tried if excess(at) < 0), np.nan)
        ends = [
            side * np.inf if estimate == side * np.inf else _crossing(excess, inside, side * step)
            for side in (-1, 1)
        ]
        return [centre + length * end for end in ends]


def _crossing(excess: Callable[[float], float], inside: float, step: float) -> float:
    from scipy.optimize import brentq

    for _ in range(_MOST_DOUBLINGS):
        if np.isnan(inside) or np.isnan(height := excess(inside + step)):
            return np.nan
        if height > 0:
            try:
                return float(brentq(excess, inside, inside + step, xtol=1e-10 * abs(step)))
            except ValueError:
                return np.nan
        inside, step = inside + step, 2 * step
    return float(step * np.inf)


def profile_intervals(surface: Surface, design: Design, scale: float, alpha: float) -> Matrix:
    """Return each coefficient's ``1 - alpha`` profile interval."""
    rise = scale * float(special.chdtri(1, check_probability("alpha", alpha)))
    ends = np.array([surface.profile(place, rise) for place in range(len(design.names))])
    failed = np.isnan(ends).any(axis=1) & surface.plain.coefficient_rows().any(axis=1)
    _warn_unsettled(design.index[failed].tolist())
    return ends


def deviance_table(
    surface: Surface, design: Design, estimates: Estimates, typ: int, test: str
) -> pd.DataFrame:
    """Return the rise in deviance without each term, and its test."""
    least: dict[int, float] = {0: surface.least}
    names, df, rises = [], [], []
    for name, q, given in term_hypotheses(design, surface.plain, typ):
        both = np.vstack([given, q])
        if typ > 1:
            least = {0: surface.least}
        # In sequence, each model is the larger one of one test and the smaller one of the next.
        for rows in (given, both):
            if len(rows) not in least:
                least[len(rows)] = surface.restricted(rows)
        names.append(name)
        df.append(len(q))
        rises.append(least[len(both)] - least[len(given)])
    table = pd.DataFrame({"df": df, "deviance": np.maximum(rises, 0.0)}, names, dtype=np.float64)
    table["deviance"] = table["deviance"].where(np.isfinite(rises))
    _warn_unsettled(table.index[table["deviance"].isna()].tolist())
    return with_tests(table, table["deviance"], estimates, test)


def with_tests(
    table: pd.DataFrame, rise: pd.Series, estimates: Estimates, test: str
) -> pd.DataFrame:
    """Add the statistic and p-value of each `rise` in deviance on ``table["df"]``."""
    df = table["df"].where(table["df"] > 0)
    statistic = rise.where(df > 0) / (estimates.covariance.scale or np.nan)
    if test == "Chisq":
        return table.assign(statistic=statistic, pvalue=special.chdtrc(df, statistic))
    if estimates.solution.known_scale is not None:
        raise ArgumentError("An F test is for an estimated dispersion. Use test='Chisq'.")
    pvalue = special.fdtrc(df, estimates.solution.df_resid, statistic / df)
    return table.assign(statistic=statistic / df, pvalue=pvalue)


def wald_table(estimates: Estimates, sources: list[Source], test: str) -> pd.DataFrame:
    """Return Wald tests under the headings of `deviance_table`."""
    table = tests_frame(estimates, sources, test)
    return table.drop(columns="sum_sq").rename(columns={test: "statistic"})


def _warn_unsettled(names: list[Any]) -> None:
    if names:
        warn(
            f"A refit for {listing(map(repr, names))} did not converge, so the result there is "
            "NaN. Its means may have reached the edge of their range.",
            ConvergenceWarning,
        )
