"""The posterior of a Bayesian regression."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.posterior import Posterior
from linstat.core.rule import Rule
from linstat.core.types import Matrix, Vector
from linstat.derived import derived
from linstat.inference.distributions import Normal
from linstat.inference.prediction import Prediction, predict_with_intervals
from linstat.inference.tails import critical
from linstat.models.base import RegressionResults
from linstat.models.penalised.shrinkage import interval_headings, summarise
from linstat.stored import stored

if TYPE_CHECKING:
    from linstat.models.bayes import Bayes
    from linstat.report.tables import Summary


@stored("bayes_results")
@dataclass(frozen=True, eq=False, repr=False)
class BayesResults(RegressionResults):
    """A normal posterior. `params` is its mean, which is also its mode (the MAP estimate).

    Examples
    --------
    >>> from linstat import bayes, datasets
    >>> fit = bayes("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> print(f"{fit.posterior.marginal('flipper_length_mm').sf(50):.2f}")
    0.41
    """

    model: "Bayes"
    _posterior: Posterior
    _sigma2: float
    _log_evidence: float
    _df_effective: float
    _squares: tuple[float, float]

    @property
    def prior_sd(self) -> float:
        """The prior's standard deviation, as given or as chosen by the evidence."""
        return self._posterior.unseen

    @property
    def sigma2(self) -> float:
        """The error variance, as given or as chosen by the evidence."""
        return self._sigma2

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood. A flat prior on the intercept counts as density 1."""
        return self._log_evidence

    @property
    def df_effective(self) -> float:
        """``sum(d^2 / (d^2 + l))``: how many directions the data decide, rather than the prior."""
        return self._df_effective

    @derived
    def posterior(self) -> Normal:
        """The joint law of the coefficients, given the data."""
        index = self._design.index if self._design.labelled else None
        return Normal(
            "the coefficients, given the data", self._rule.params(), self._posterior, index
        )

    @derived
    def bse(self) -> Any:
        """The coefficients' posterior standard deviations."""
        return self.posterior.std

    def conf_int(self, alpha: float = 0.05) -> Any:
        """Return the central ``1 - alpha`` credible interval of each coefficient."""
        ends = self._intervals(alpha)
        return pd.DataFrame(ends, self._design.index.view()) if self._design.labelled else ends

    def coef_table(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return each posterior mean, standard deviation and ``1 - alpha`` credible interval."""
        lower, upper = self._intervals(alpha).T
        return super().coef_table().assign(se=np.asarray(self.bse), ci_lower=lower, ci_upper=upper)

    def get_prediction(
        self, exog: Any = None, transform: bool = True, weights: Any = None, row_labels: Any = None
    ) -> Prediction:
        """Return the posterior of each row's mean, and the predictive law of its response.

        Parameters
        ----------
        exog, transform
            As for `predict`.
        weights : column name, Series or array, optional
            A new row's error has variance ``sigma2 / weight``.
        row_labels : sequence, optional
            Labels for the rows of the result.

        Examples
        --------
        >>> from linstat import bayes, datasets
        >>> fit = bayes("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
        >>> fit.get_prediction({"flipper_length_mm": [200]}).conf_int(obs=True).round(-1)
        array([[3380., 4930.]])
        """
        constant = self.model._shrinks_intercept
        moments = partial(_moments, self._rule, self._posterior, self.sigma2, constant)
        return predict_with_intervals(
            self._sample, moments, exog, transform=transform, weights=weights, row_labels=row_labels
        )

    def summary(self, alpha: float = 0.05) -> "Summary":
        """Return the prior, the evidence and the ``1 - alpha`` credible intervals."""
        facts = [
            ("Effective Df", self.df_effective),
            ("prior_sd", f"{self.prior_sd:.6g}"),
            ("sigma2", f"{self.sigma2:.6g}"),
            ("Log evidence", self.log_evidence),
            ("R-squared" if self._design.intercept else "R-squared (uncentered)", self.rsquared),
        ]
        table = self.coef_table(alpha)
        importance = (table["coef"] / table["se"]).to_numpy()
        table = table.rename(columns={"se": "post. sd"} | interval_headings(alpha))
        title = "Bayesian Regression Results"
        return summarise(self, title, facts, table, importance, self._meaning())

    @property
    def _sums_of_squares(self) -> tuple[float, float]:
        return self._squares

    def _intervals(self, alpha: float) -> Matrix:
        reach = critical(alpha, np.inf) * np.asarray(self.bse)
        return np.asarray(self._rule.params()[:, None] + np.outer(reach, [-1, 1]))

    def _meaning(self) -> list[str]:
        prior = "each coefficient"
        if self._posterior.centring.intercept:
            prior = "each slope, and is flat on the intercept"
        notes = [
            "coef is the posterior mean and mode, which minimises RSS/sigma2 + |b|^2/prior_sd^2. "
            f"The prior is N(0, prior_sd^2) in the data's own units on {prior}.",
            "The intervals are credible intervals: each holds its coefficient with that "
            "probability, given the data and this prior.",
        ]
        given = {"prior_sd": self.model._prior_sd, "sigma2": self.model._sigma2}
        if chosen := [name for name, value in given.items() if value is None]:
            notes.append(
                f"Chosen by maximising the evidence, then treated as known: {', '.join(chosen)}."
            )
        return notes


def _moments(
    rule: Rule, posterior: Posterior, sigma2: float, constant: bool, block: Block
) -> tuple[Vector, Vector, float, float]:
    x = np.insert(block.x, 0, 1.0, axis=1) if constant else block.x
    return rule.fitted(block), posterior.variances(x), sigma2, np.inf
