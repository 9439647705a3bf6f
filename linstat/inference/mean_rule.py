"""The means, working rows and residuals of a generalised linear model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from linstat.inference.working import WorkingRule
from linstat.likelihood.families import Gaussian
from linstat.likelihood.family import TINY, RowTerms
from linstat.likelihood.glm import Likelihood
from linstat.likelihood.separation import Separation
from linstat.linalg.block import Block
from linstat.linalg.rule import LinearRule
from linstat.linalg.scramble import randomised_scores
from linstat.linalg.types import Vector
from linstat.linalg.whitening import Weights
from linstat.stored import stored

RESIDUALS = ("pearson", "deviance", "working", "anscombe")


class Means(ABC):
    """What follows from a `likelihood` and each row's linear predictor."""

    likelihood: Likelihood

    @abstractmethod
    def linear(self, block: Block) -> Vector:
        """Return the linear predictor, with its offset."""

    def fitted(self, block: Block) -> Vector:
        """Return the mean of each row."""
        with np.errstate(all="ignore"):
            return self.likelihood.link.mean(self.linear(block))

    def residuals(self, block: Block) -> Vector:
        """Return the response less its mean."""
        return self.likelihood.observed(block)[0] - self.fitted(block)

    def terms(self, y: Vector, eta: Vector) -> RowTerms:
        """Return the terms of the likelihood, which vanish in a row that is predicted perfectly."""
        finite = np.isfinite(eta)
        deviance, score, information = (
            np.where(finite, t, 0.0) for t in self.likelihood.terms(y, eta)
        )
        return RowTerms(np.maximum(deviance, 0.0), score, np.maximum(information, TINY))

    def residuals_of(self, kind: str, block: Block) -> Vector:
        """Return residuals of one of the kinds in `RESIDUALS`, not divided by the dispersion."""
        y, weights = self.likelihood.observed(block)
        if self.likelihood.counted and block.weights is not None:
            weights = weights / block.weights
        deviance, score, information = self.terms(y, self.linear(block))
        if kind == "working":
            return score / information
        mean = self.fitted(block)
        if kind == "anscombe":
            gap, spread = (
                self.likelihood.family.anscombe(y, mean),
                self.likelihood.family.variance(mean),
            )
            return np.asarray(np.sqrt(weights) * gap / np.maximum(spread, TINY) ** (1 / 6))
        squares = deviance if kind == "deviance" else score**2 / information
        rising = np.sign(score * self.likelihood.link.slope(np.ones(1)))
        return np.asarray(rising * np.sqrt(weights * squares))

    def quantile_residuals(self, scale: float, seed: int | None, block: Block) -> Vector:
        """Return the normal quantile of each response's cdf (Dunn and Smyth, 1996).

        A discrete response is given a random place within its step, which depends only on `seed`
        and on the row's position.
        """
        (y, weights), mean = self.likelihood.observed(block), self.fitted(block)
        size = weights / self.likelihood.copies(block) / scale
        if isinstance(self.likelihood.family, Gaussian):
            return np.asarray((y - mean) * np.sqrt(size))
        return randomised_scores(*self.likelihood.family.tails(y, mean, size), block.start, seed)


@stored("link_rule")
@dataclass(frozen=True, eq=False)
class LinkRule(Means, LinearRule):
    """Means ``g^-1(X b + offset)``, with a column for each if there are several b."""

    likelihood: Likelihood

    def linear(self, block: Block) -> Vector:
        """Return the linear predictor, with its offset."""
        own = LinearRule.fitted(self, block)
        return own if block.offset is None else (own.T + block.offset).T

    def deviances(self, block: Block) -> Vector:
        """Return the sum of the weights, and then the deviance of each column."""
        y, weights = self.likelihood.observed(block)
        each = [weights @ self.likelihood.terms(y, eta).deviance for eta in self.linear(block).T]
        return np.append(weights.sum(), np.where(np.isnan(each), np.inf, each))


@stored("mean_rule")
@dataclass(frozen=True, eq=False)
class MeanRule(Means, WorkingRule):
    """Means ``g^-1(X b + offset)``. The rows of a `separation` have an infinite eta."""

    likelihood: Likelihood
    separation: Separation | None = None

    def linear(self, block: Block) -> Vector:
        """Return the linear predictor, with its offset."""
        return self._linear(block)[1]

    def params(self) -> Vector:
        """Return the coefficients, infinite where they run off."""
        params = self.solution.params()
        if self.separation is None:
            return params
        basis = self.solution.basis
        signs = self.separation.sides(basis.contrasts(np.eye(len(params))))
        limits = np.where(signs == 0, np.nan, np.copysign(np.inf, signs))
        return np.where(self.solution.is_bounded(self.solution.coefficient_rows()), params, limits)

    def working(self, block: Block) -> Block:
        """Return the rows of the last reweighted step. Separated rows have no weight."""
        y, weights = self.likelihood.observed(block)
        own, eta = self._linear(block)
        deviance, score, information = self.terms(y, eta)
        if block.offset is not None and self.likelihood.link_name == "log":
            y = y * np.exp(-block.offset)
        extras = {**block.extras, "deviance": weights * deviance, "observed": y}
        if self.likelihood.counted:
            extras["frequency"] = block.weights
        # As a correlation, the weights are the errors' true precisions and not a user's choice.
        precisions = Weights(weights * information)
        y = own + score / information
        return replace(block, y=y, weights=None, offset=None, extras=extras, correlation=precisions)

    def excess_variance(self, block: Block) -> Vector:
        """Return the score for extra variance among counts or trials, and its variance.

        These are the tests of Dean (1992) for the Poisson distribution and for the binomial.
        """
        (y, weights), mean = self.likelihood.observed(block), self.fitted(block)
        copies = self.likelihood.copies(block)
        size = weights / copies
        count, gap = size * y, size * (y - mean)
        if self.likelihood.is_poisson:
            return np.array([copies @ (gap**2 - count), 2 * copies @ (size * mean) ** 2])
        spread = self.likelihood.family.variance(mean)
        copies = copies * (size > 1) * (spread > 0)
        score = (gap**2 + mean * gap - count * (1 - mean)) / np.maximum(spread, TINY)
        return np.array([copies @ score, 2 * copies @ (size * (size - 1))])

    def _linear(self, block: Block) -> tuple[Vector, Vector]:
        """Return the finite ``X b``, and eta."""
        z = self.solution.basis.rows(block.x)
        own = self.solution.value(z)
        eta = own if block.offset is None else own + block.offset
        if self.separation is not None:
            sides = self.separation.sides(z)
            eta = np.where(sides == 0, eta, np.copysign(np.inf, sides))
        return own, eta
