"""What the plots of a likelihood fit show: its residuals, calibration and frequencies."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.sample import Sample
from linstat.inference.digest import OrderStatistics, digest_sample, require_rows
from linstat.inference.plotting.residuals import ResidualRows
from linstat.inference.terms import response_name
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.types import Matrix, Vector

# Chances are tallied on this grid of their logits, and the bins are then made of its cells.
_LOGITS = np.linspace(-16, 16, 6401)
_MOST_BARS = 40
# Gives the observed share, the weight and the fitted chance of each of a block's events.
Chances = Callable[[Block], tuple[Vector, Vector, Vector]]


class Counts(NamedTuple):
    """Each row's count, its frequency, and the fitted chance of `at_least` some count."""

    values: Vector
    copies: Vector
    at_least: Callable[[float], Vector]


def quantile_rows(
    sample: Sample, linear: RowFunction, residuals: Callable[[int | None, Block], Vector]
) -> ResidualRows:
    """Digest quantile residuals along the linear predictor. They take a seed, or None."""
    functions = (drawn := partial(residuals, 0)), drawn, partial(residuals, None)
    name = "Quantile residual"
    return replace(rows_along(sample, linear, functions, (name, name)), is_standard=True)


def rows_along(
    sample: Sample, linear: RowFunction, functions: Sequence[RowFunction], names: tuple[str, str]
) -> ResidualRows:
    """Digest residuals of mean zero, scaled ones, and those that say how surprising a row is."""
    views = [("fitted", "resid"), ("fitted", "root")]
    digest = digest_sample(sample, partial(_columns, linear, functions), views, ["scaled"])
    return ResidualRows(
        digest, response_name(sample), *names, fitted_name="Linear predictor", is_robust=False
    )


def _columns(
    linear: RowFunction, functions: Sequence[RowFunction], block: Block
) -> dict[str, Vector]:
    eta, found = linear(block), {each: each(block) for each in dict.fromkeys(functions)}
    resid, scaled, surprise = (found[each] for each in functions)
    columns = {
        "resid": resid,
        "scaled": scaled,
        "surprise": surprise,
        "root": np.sqrt(np.abs(scaled)),
    }
    return {"fitted": np.where(np.isfinite(eta), eta, np.nan), **columns}


def calibration(sample: Sample, chances: Chances, bins: int) -> pd.DataFrame:
    """Return each bin's mean ``fitted`` chance, and its ``observed`` share with an interval."""
    require_rows(sample)
    cells = sample.sum_blocks(partial(_by_chance, chances))
    middles = (np.cumsum(cells[0]) - cells[0] / 2) / cells[0].sum()
    owners = np.minimum(middles * bins, bins - 1).astype(np.intp)
    sums = np.array([np.bincount(owners, each) for each in cells])
    trials, fitted, observed = sums[:, sums[0] > 0]
    share, z = observed / trials, special.ndtri(0.975)
    centre = (observed + z**2 / 2) / (trials + z**2)
    reach = z * np.sqrt(np.abs(observed * (1 - share)) + z**2 / 4) / (trials + z**2)
    ends = {"lower": centre - reach, "upper": centre + reach}
    return pd.DataFrame({"fitted": fitted / trials, "observed": share, "trials": trials, **ends})


def _by_chance(chances: Chances, block: Block) -> Matrix:
    y, weights, mean = chances(block)
    cells = np.searchsorted(_LOGITS, special.logit(mean))
    return np.array([np.bincount(cells, weights * each, len(_LOGITS) + 1) for each in (1, mean, y)])


def frequencies(sample: Sample, read: Callable[[Block], Counts]) -> pd.DataFrame:
    """Return how often counts are ``observed`` and ``expected``, from each ``start`` to the next.

    The last row is open-ended.
    """
    require_rows(sample)
    counts = sample.reduce_blocks(partial(_count_statistics, read), OrderStatistics.merge)
    shares = np.cumsum(counts.counts) / counts.count
    low, high = counts.values[np.searchsorted(shares, [0.005, 0.995])]
    low = 0 if low < high / 4 else np.rint(low)
    starts = np.arange(low, max(high, low + 2) + 1.5, np.ceil((high - low + 1) / _MOST_BARS))
    tails = sample.sum_blocks(partial(_tails, read, starts))
    observed, expected = -np.diff(tails, append=0)
    return pd.DataFrame({"start": starts, "observed": observed, "expected": expected})


def _count_statistics(read: Callable[[Block], Counts], block: Block) -> OrderStatistics:
    return OrderStatistics.of(read(block).values)


def _tails(read: Callable[[Block], Counts], starts: Vector, block: Block) -> Matrix:
    values, copies, at_least = read(block)
    return np.array([[copies @ (values >= at), copies @ at_least(at)] for at in starts]).T
