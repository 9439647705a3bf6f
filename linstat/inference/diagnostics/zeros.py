"""Whether counts have more zeros than a Poisson or a negative binomial model allows."""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special
from scipy.linalg import block_diag

from linstat.data.sample import Sample
from linstat.exceptions import DataError
from linstat.inference.density import DensityRule
from linstat.likelihood.counts import Counts
from linstat.likelihood.density import Predictors
from linstat.likelihood.newton import Problem
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.stacked import CONSTANT
from linstat.linalg.types import Vector


class ExcessZeros(NamedTuple):
    """The zeros `observed`, those `expected` without a part for zeros, and the one-sided z test."""

    observed: float
    expected: float
    statistic: float
    pvalue: float


def excess_zeros(sample: Sample, plain: Solution, has_alpha: bool) -> ExcessZeros:
    """Fit a plain count model with a log link on the first columns, and test its zeros.

    The variance of their number allows for the estimation of the model.
    """
    weight, level = count_level(sample)
    predictors = Predictors([plain.basis, CONSTANT][: 1 + has_alpha], [0, -1][: 1 + has_alpha])
    root = block_diag(plain.root, np.eye(int(has_alpha)) / np.sqrt(weight))
    problem = Problem(
        sample.reduce_blocks, Counts(has_alpha), predictors, root, weight / sample.nobs
    )
    coordinates, _, point = problem.maximise(level * plain.basis.constant * np.eye(1, len(root))[0])
    rule = DensityRule(problem.density, predictors, coordinates, None, None, "zero")
    observed, variance, expected, *gradient = sample.sum_blocks(partial(_zeros, rule))
    net = variance - np.sum((gradient @ coordinates.root) ** 2)
    is_known = point.converged and net > 1e-9 * variance
    # Half a count is taken off, as the number of zeros is whole and may be small.
    gap = np.sign(observed - expected) * max(
        abs(observed - expected) - 0.5 * net / (variance or 1), 0
    )
    statistic = float(gap / np.sqrt(net)) if is_known else np.nan
    return ExcessZeros(float(observed), float(expected), statistic, float(special.ndtr(-statistic)))


def count_level(sample: Sample) -> tuple[float, float]:
    """Return the sum of the weights, and the log of the mean count for each unit of exposure."""
    weight, counts, exposure = sample.sum_blocks(_totals)
    if not counts:
        raise DataError("The response is 0 in all rows used, so nothing can be estimated.")
    return float(weight), float(np.log(counts / exposure))


def _totals(block: Block) -> Vector:
    weights = np.ones(len(block)) if block.weights is None else block.weights
    exposure = weights if block.offset is None else weights * np.exp(block.offset)
    return np.array([weights.sum(), weights @ block.y, exposure.sum()])


def _zeros(rule: DensityRule, block: Block) -> Vector:
    weights, chances = rule.weights(block), rule.fitted(block)
    sums = [weights @ (block.y == 0), weights @ (chances * (1 - chances))]
    return np.concatenate([sums, rule.total(block, weights)[0]])
