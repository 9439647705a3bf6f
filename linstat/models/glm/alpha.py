"""The negative binomial's alpha as a parameter beside the coefficients."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from linstat.data.sample import Sample
from linstat.inference.covariance.sandwich import estimate_covariance
from linstat.inference.estimates import Covariance, CovarianceRequest, Estimates
from linstat.inference.mean_rule import MeanRule
from linstat.inference.protocols import RowScores, Scores
from linstat.inference.working import WorkingSample, classical
from linstat.likelihood.families import NegativeBinomial
from linstat.linalg.block import Block
from linstat.linalg.stacked import CONSTANT, Stacked


@dataclass(frozen=True, eq=False)
class AlphaScores(Scores):
    """The scores of the coefficients and then of `alpha`, whose classical error is `error`.

    The expected information between the two is zero, whatever the variance of the response.
    """

    rule: MeanRule
    alpha: float
    error: float

    @property
    def coordinates(self) -> Stacked:
        """The fit's own, with one more for alpha."""
        own = self.rule.solution
        unbounded = None if own.unbounded is None else np.pad(own.unbounded, ((0, 0), (0, 1)))
        coefficients = np.append(own.coefficients, self.alpha)
        root = block_diag(own.root, np.array([[self.error]]))
        return Stacked([own.basis, CONSTANT], coefficients, root, unbounded=unbounded)

    @property
    def classical(self) -> Covariance:
        """The inverse of the information."""
        return classical(self.rule.solution)

    @property
    def nobs(self) -> int:
        """The number of observations."""
        return self.rule.solution.nobs

    @property
    def df_resid(self) -> int:
        """That of the coefficients, so that their errors are the fit's."""
        return self.rule.solution.df_resid

    def rows(self, sample: Sample, request: CovarianceRequest | None = None) -> Sample:
        """Return the working rows, with alpha's derivatives in their extras."""
        return WorkingSample(sample, self._working)

    def of(self, block: Block) -> RowScores:
        """Return the scores of a block of working rows."""
        q, residuals = self.rule.solution.whitened(block)
        score, information = np.asarray(block.extras["alpha"]).T

        def parts() -> tuple[np.ndarray, np.ndarray]:
            left = np.zeros((len(q), 2, q.shape[1] + 1))
            left[:, 0, :-1] = q
            right = left.copy()
            left[:, 1, -1], right[:, 1, -1] = 1.0, information
            return left, right

        return RowScores(np.column_stack([q * residuals[:, None], score]), parts)

    def _working(self, block: Block) -> Block:
        y, weights = self.rule.likelihood.observed(block)
        family, unit = NegativeBinomial(alpha=self.alpha), self.error / self.alpha
        score, information = family.alpha_derivatives(y, self.rule.fitted(block))
        both = weights[:, None] * np.column_stack([unit * score, unit**2 * information])
        working = self.rule.working(block)
        return replace(working, extras={**working.extras, "alpha": both})


def with_alpha(
    sample: Sample, rule: MeanRule, covariance: Covariance, alpha: float, error: float
) -> Estimates:
    """Return the coefficients and "alpha", under the kind of `covariance` that the fit has."""
    if covariance.is_robust and covariance.request is not None:
        scores = AlphaScores(rule, alpha, error)
        covariance = estimate_covariance(sample, scores, covariance.request)
    else:
        # A dispersion that was given or estimated is that of the coefficients alone.
        scores = AlphaScores(rule, alpha, error / np.sqrt(covariance.scale))
    return Estimates(scores.coordinates, covariance, pd.Index([*sample.design.names, "alpha"]))
