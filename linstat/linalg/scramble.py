"""Random numbers that depend on a row's position alone, however the rows are partitioned."""

import numpy as np
from scipy import special

from linstat.linalg.types import Indices, Vector


def scrambled(positions: Indices) -> Vector:
    """Scramble positions with the SplitMix64 mixer, which gives no two the same key."""
    keys = (positions.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ (keys >> np.uint64(31)))


def uniforms(positions: Indices, seed: int = 0) -> Vector:
    """Return a number strictly between 0 and 1 for each position."""
    keys = scrambled(scrambled(positions) + np.uint64(seed))
    return np.asarray(((keys >> np.uint64(12)) + 0.5) / 2**52)


def randomised_scores(
    below: Vector, above: Vector, equal: Vector, start: int, seed: int | None
) -> Vector:
    """Return the normal quantile of a random place within each step of a cdf, from its chances.

    The place depends only on `seed` and on the row's position, which counts from `start`. With no
    seed it is the middle.
    """
    share = 0.5 if seed is None else uniforms(start + np.arange(len(below)), seed)
    below, above = below + share * equal, above + (1 - share) * equal
    size = -special.ndtri(np.maximum(np.minimum(below, above), 1e-300))
    return np.asarray(np.where(below < above, -size, size))
