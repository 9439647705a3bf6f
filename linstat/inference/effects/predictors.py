"""The predictors that families share."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from linstat.data.design import Design
from linstat.data.survey import sampling_weights
from linstat.inference.protocols import Predictor
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.links import LINKS, Link
from linstat.linalg.basis import Basis
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.rule import Rule
from linstat.linalg.types import Matrix, Vector


@dataclass(frozen=True, eq=False)
class LinkPredictor(Predictor):
    """The mean ``link.mean(linear(block))``, with `slopes` on the design's columns.

    `basis` gives the columns of the working coefficients. `counts` gives the number of
    observations in each row, and `bounds` is the `range_link`.
    """

    basis: Basis
    slopes: Vector
    linear: RowFunction
    link_name: str = "identity"
    counts: RowFunction | None = None
    bounds: str = "identity"

    @property
    def link(self) -> Link:
        """The link."""
        return LINKS[self.link_name]

    @property
    def range_link(self) -> str:
        """The link that maps the range of the mean onto all numbers."""
        return self.bounds

    def mean(self, block: Block) -> Matrix:
        """Return the means, as one column."""
        with np.errstate(all="ignore"):
            return self.link.mean(self.linear(block))[:, None]

    def jacobian(self, block: Block) -> Matrix:
        """Return their derivatives in the working coefficients."""
        slope = self.derivatives(self.linear(block))[0]
        return np.asarray(slope[:, None] * self.basis.rows(block.x))[:, None]

    def weights(self, block: Block) -> Vector:
        """Return how many observations each row stands for."""
        if self.counts is None:
            return super().weights(block)
        if (sampled := sampling_weights(block)) is None:
            return self.counts(block)
        return sampled * self.counts(replace(block, weights=None))

    def total(self, block: Block, weights: Vector) -> Matrix:
        """Return the weighted sums of the mean and of its derivatives, without forming those."""
        eta = self.linear(block)
        gradient = (weights * self.derivatives(eta)[0]) @ self.basis.rows(block.x)
        with np.errstate(all="ignore"):
            return np.append(weights @ self.link.mean(eta), gradient)[None]

    def derivatives(self, eta: Vector) -> tuple[Vector, Vector]:
        """Return the first two derivatives of the mean, which vanish where eta is infinite."""
        step, finite = 1e-5 * (np.abs(eta) if self.link.has_units else 1.0), np.isfinite(eta)
        with np.errstate(all="ignore"):
            slope = self.link.slope(eta)
            if self.link_name in ("identity", "log", "logit"):
                factor = -np.tanh(eta / 2) if self.link_name == "logit" else self.link_name == "log"
                bend = slope * factor
            else:
                bend = (self.link.slope(eta + step) - self.link.slope(eta - step)) / (2 * step)
        return np.where(finite, slope, 0.0), np.where(finite, bend, 0.0)


@dataclass(frozen=True, eq=False)
class LogMean(Predictor):
    """The logarithm of another predictor's mean, whose slopes are relative changes."""

    inner: Predictor

    @property
    def outcomes(self) -> list[Any] | None:
        """Those of the other predictor."""
        return self.inner.outcomes

    def mean(self, block: Block) -> Matrix:
        """Return the logarithm of the size of each mean."""
        with np.errstate(divide="ignore"):
            return np.asarray(np.log(np.abs(self.inner.mean(block))))

    def jacobian(self, block: Block) -> Matrix:
        """Return the derivatives of the means, over the means."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(self.inner.jacobian(block) / self.inner.mean(block)[:, :, None])

    def total(self, block: Block, weights: Vector) -> Matrix:
        """Return the weighted sums of the logarithm and of its derivatives."""
        if self.outcomes is not None:
            return super().total(block, weights)
        with np.errstate(divide="ignore", invalid="ignore"):
            total = self.inner.total(block, weights / self.inner.mean(block)[:, 0])
            total[:, 0] = weights @ self.mean(block)
        return total

    def weights(self, block: Block) -> Vector:
        """Return those of the other predictor."""
        return self.inner.weights(block)


def rule_predictor(design: Design, rule: Rule) -> LinkPredictor:
    """Return the predictor of a linear rule that has no errors, and so no working coefficients."""
    none = np.empty(0, np.intp)
    shift, relations = np.zeros(len(design.predictors)), np.empty((0, 0))
    basis = Basis(design.intercept, None, none, none, shift, relations, np.empty(0))
    return LinkPredictor(basis, rule.params(), rule.fitted)


def through_link(
    predictor: LinkPredictor, likelihood: Likelihood, linear: RowFunction
) -> LinkPredictor:
    """Return the predictor of a generalised linear model's mean."""
    return replace(
        predictor,
        linear=linear,
        link_name=likelihood.link_name,
        counts=likelihood.observations,
        bounds=likelihood.range_link,
    )
