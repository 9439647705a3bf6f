"""What a likelihood gives: information criteria, and likelihood-ratio tests."""

from abc import abstractmethod
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.exceptions import ArgumentError
from linstat.inference.hypotheses.likelihood_ratio import (
    LRComparison,
    likelihood_ratio_test,
    profile_intervals,
)
from linstat.report.summary import Facts
from linstat.results.wald import WaldResults


class LikelihoodMethods(WaldResults):
    """Results that supply ``llf``, and the number of parameters behind it."""

    @property
    @abstractmethod
    def llf(self) -> float:
        """The log-likelihood."""

    @property
    def aic(self) -> float:
        """``-2 llf + 2 k``. k counts every estimated parameter but a residual scale."""
        return self.info_criteria("aic")

    @property
    def bic(self) -> float:
        """``-2 llf + k log(n)``, with the k of `aic`."""
        return self.info_criteria("bic")

    def info_criteria(self, crit: str, dk_params: int = 0) -> float:
        """Return "aic", "bic", "aicc" or "hqic", counting `dk_params` more parameters."""
        if self._sample.survey is not None:
            self._require("aic")
        n, k = self._observations, self._parameter_count + dk_params
        prices = {
            "aic": 2,
            "bic": np.log(n),
            "aicc": 2 * n / (n - k - 1) if n > k + 1 else np.inf,
            "hqic": 2 * np.log(np.log(n)),
        }
        return float(k * prices[check_choice("crit", str(crit).lower(), prices)] - 2 * self.llf)

    def compare_lr_test(self, restricted: WaldResults, large_sample: bool = False) -> LRComparison:
        """Return ``2 (llf - restricted.llf)``, its p-value and its df, against a nested fit.

        Under a robust or clustered covariance the statistic is divided by the design effect, which
        is the classical Wald statistic over the robust one, and has the fit's degrees of freedom.
        Under a survey design it is Rao and Scott's.

        A negative binomial fit can be compared with a Poisson one, and ``gls`` or ``lmer`` with
        ``ols``. ``gls`` needs ``method="ml"``; mixed fits are refitted by ML if need be.

        Examples
        --------
        >>> from linstat import datasets, gls, ols
        >>> firms = datasets.load("grunfeld")
        >>> fit = gls("invest ~ value", firms, correlation="ar1", groups="firm").fit("ml")
        >>> fit.compare_lr_test(ols("invest ~ value", firms).fit()).df_diff
        1
        """
        self._require("compare_lr_test")
        if large_sample:
            raise ArgumentError(
                "large_sample=True is not offered. For a comparison that allows for unequal "
                "variances, fit with cov_type='HC3'."
            )
        (q,) = self._added([restricted])
        statistic, on_edge = self._likelihood_ratio(restricted)
        others = self._parameter_count - _count_of(restricted) - len(q)
        return likelihood_ratio_test(self._estimates, statistic, q, others, on_edge=on_edge)

    @property
    def _likelihood_facts(self) -> Facts:
        """The summary's lines on the likelihood, in whose place a survey has its design."""
        if self._sample.survey is None:
            return [("Log-Likelihood", self.llf), ("AIC", self.aic), ("BIC", self.bic)]
        design = self._covariance.settings.get("design_df")
        return [("Design Df", design), ("Df of Tests", self._covariance.df), ("", "")]

    @property
    def _parameter_count(self) -> int:
        return self._estimates.coordinates.rank

    @property
    def _observations(self) -> float:
        return self.nobs

    def _likelihood_ratio(self, restricted: Any) -> tuple[float, bool]:
        """Return the statistic, and whether the null puts a parameter on the edge of its range."""
        return 2 * (self.llf - restricted.llf), False

    def _as_ratios(self, ends: Any, exponentiate: bool) -> Any:
        """Return intervals, or their exponentials if those are asked for and are ratios."""
        self._rescaled(pd.DataFrame(), exponentiate, False)
        with np.errstate(over="ignore"):
            return np.exp(ends) if exponentiate else ends

    def _conf_int(self, alpha: float, method: str) -> Any:
        """Return "wald" or "profile" intervals, for a fit that supplies `Refit`."""
        if check_choice("method", method, ("wald", "profile")) == "wald":
            return super().conf_int(alpha)
        refit, design = self._refit, self._parameters
        assert refit is not None
        ends = profile_intervals(refit, self._estimates, self._rule.params(), alpha)
        return pd.DataFrame(ends, design.index.view()) if design.labelled else ends


def _count_of(fit: Any) -> int:
    return int(fit._parameter_count)  # noqa: SLF001
