"""What the plots of a generalised linear fit show: its residuals, calibration and frequencies."""

from functools import partial

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.sample import Sample
from linstat.inference.digest import OrderStatistics, digest_sample, require_rows
from linstat.inference.mean_rule import Means
from linstat.inference.plotting.residuals import ResidualRows
from linstat.inference.terms import response_name
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector

# Chances are tallied on this grid of their logits, and the bins are then made of its cells.
_LOGITS = np.linspace(-16, 16, 6401)
_MOST_BARS = 40


def glm_residual_rows(
    sample: Sample, rule: Means, scale: float, has_distribution: bool
) -> ResidualRows:
    """Digest the quantile residuals, or else those of the deviance, along the linear predictor."""
    views = [("fitted", "resid"), ("fitted", "root")]
    digest = digest_sample(
        sample, partial(_columns, rule, scale, has_distribution), views, ["scaled"]
    )
    name = "Quantile residual" if has_distribution else "Scaled deviance residual"
    return ResidualRows(digest, response_name(sample), name, name, fitted_name="Linear predictor")


def _columns(rule: Means, scale: float, has_distribution: bool, block: Block) -> dict[str, Vector]:
    if has_distribution:
        resid = rule.quantile_residuals(scale, 0, block)
    else:
        resid = rule.residuals_of("deviance", block) / np.sqrt(scale or np.nan)
    eta = rule.linear(block)
    eta = np.where(np.isfinite(eta), eta, np.nan)
    return {"fitted": eta, "resid": resid, "scaled": resid, "root": np.sqrt(np.abs(resid))}


def calibration(sample: Sample, rule: Means, bins: int) -> pd.DataFrame:
    """Return each bin's mean ``fitted`` chance, and its ``observed`` share with an interval."""
    require_rows(sample)
    cells = sample.sum_blocks(partial(_by_chance, rule))
    middles = (np.cumsum(cells[0]) - cells[0] / 2) / cells[0].sum()
    owners = np.minimum(middles * bins, bins - 1).astype(np.intp)
    sums = np.array([np.bincount(owners, each) for each in cells])
    trials, fitted, observed = sums[:, sums[0] > 0]
    share, z = observed / trials, special.ndtri(0.975)
    centre = (observed + z**2 / 2) / (trials + z**2)
    reach = z * np.sqrt(np.abs(observed * (1 - share)) + z**2 / 4) / (trials + z**2)
    ends = {"lower": centre - reach, "upper": centre + reach}
    return pd.DataFrame({"fitted": fitted / trials, "observed": share, **ends})


def _by_chance(rule: Means, block: Block) -> Matrix:
    (y, weights), mean = rule.likelihood.observed(block), rule.fitted(block)
    cells = np.searchsorted(_LOGITS, special.logit(mean))
    return np.array([np.bincount(cells, weights * each, len(_LOGITS) + 1) for each in (1, mean, y)])


def frequencies(sample: Sample, rule: Means) -> pd.DataFrame:
    """Return how often counts are ``observed`` and ``expected``, from each ``start`` to the next.

    The last row is open-ended.
    """
    require_rows(sample)
    counts = sample.reduce_blocks(partial(_count_statistics, rule), OrderStatistics.merge)
    shares = np.cumsum(counts.counts) / counts.count
    low, high = counts.values[np.searchsorted(shares, [0.005, 0.995])]
    low = 0 if low < high / 4 else np.rint(low)
    starts = np.arange(low, max(high, low + 2) + 1.5, np.ceil((high - low + 1) / _MOST_BARS))
    tails = sample.sum_blocks(partial(_tails, rule, starts))
    observed, expected = -np.diff(tails, append=0)
    return pd.DataFrame({"start": starts, "observed": observed, "expected": expected})


def _counts(rule: Means, block: Block) -> tuple[Vector, Vector]:
    y, weights = rule.likelihood.observed(block)
    size = weights / rule.likelihood.copies(block)
    return np.rint(size * y), size


def _count_statistics(rule: Means, block: Block) -> OrderStatistics:
    return OrderStatistics.of(_counts(rule, block)[0])


def _tails(rule: Means, starts: Vector, block: Block) -> Matrix:
    (counts, size), copies, mean = (
        _counts(rule, block),
        rule.likelihood.copies(block),
        rule.fitted(block),
    )
    observed = [copies @ (counts >= start) for start in starts]
    expected = [
        copies @ rule.likelihood.family.tails((start - 1) / size, mean, size)[1] for start in starts
    ]
    return np.array([observed, expected])
