"""The sums of squares and the overall measures of a least-squares fit."""

from functools import partial
from typing import Any

import numpy as np

from linstat.core.block import Block
from linstat.core.solution import Solution
from linstat.core.types import Matrix, Vector
from linstat.derived import derived, kept
from linstat.inference.covariance import estimate_covariance
from linstat.inference.estimates import Estimates, Wald
from linstat.inference.shape import Shape
from linstat.regression.linear import LinearResults


class Goodness(LinearResults):
    """statsmodels' measures of fit. Sums of squares are weighted as the fit is."""

    @property
    def cov_type(self) -> str:
        """The kind of covariance behind every error, test and interval."""
        return self._covariance.kind

    @property
    def cov_kwds(self) -> dict[str, Any]:
        """The settings of that covariance."""
        return dict(self._covariance.settings)

    @property
    def df_resid_inference(self) -> float:
        """The degrees of freedom of t and F tests; with clusters, one less than their number."""
        return self._covariance.df

    @property
    def ess(self) -> float:
        """The explained sum of squares; centred if the design has a constant."""
        return 0.0 if self._rule.is_flat else self._rule.ess

    @kept
    def centered_tss(self) -> float:
        """The sum of squares of the response about its mean."""
        if self.k_constant:
            return self.ssr + self.ess
        return float(np.sum(self._sample.factor().centred[:, -1] ** 2))

    @kept
    def uncentered_tss(self) -> float:
        """The sum of squares of the response about zero."""
        return float(np.sum(self._sample.factor().uncentred[:, -1] ** 2))

    @property
    def rsquared(self) -> float:
        """The share of the total sum of squares that is explained; uncentred with no constant."""
        return _ratio(self.ess, self.ess + self.ssr)

    @property
    def rsquared_adj(self) -> float:
        """``1 - mse_resid / mse_total``."""
        return 1 - _ratio(self.mse_resid, self.mse_total)

    @property
    def mse_model(self) -> float:
        """``ess / df_model``."""
        return _ratio(self.ess, self.df_model)

    @property
    def mse_resid(self) -> float:
        """``ssr / df_resid``."""
        return _ratio(self.ssr, self.df_resid)

    @property
    def mse_total(self) -> float:
        """The total sum of squares over its degrees of freedom."""
        return _ratio(self.ess + self.ssr, self.df_model + self.df_resid)

    @property
    def fvalue(self) -> float:
        """The F statistic of all coefficients but the constant, under the fit's covariance."""
        return self._overall.fvalue

    @property
    def f_pvalue(self) -> float:
        """The p-value of `fvalue`."""
        return self._overall.f_pvalue

    @kept
    def condition_number(self) -> float:
        """The ratio of the whitened design's extreme singular values. It depends on the units."""
        if self.aliased:
            return np.inf
        inverse = self._estimates.coefficient_rows
        return float(np.linalg.norm(self._design_triangle(), 2) * np.linalg.norm(inverse, 2))

    @derived
    def eigenvals(self) -> Vector:
        """The eigenvalues of ``X'S^-1 X``, largest first."""
        roots = np.linalg.svd(self._design_triangle(), compute_uv=False)[: self._rule.rank]
        return np.pad(roots**2, (0, len(self._design.names) - len(roots)))

    @derived
    def normalized_cov_params(self) -> Any:
        """``(X'S^-1 X)^-1``."""
        rows = self._estimates.coefficient_rows
        return self._design.label(self._by_coefficient(rows @ rows.T))

    @derived
    def wresid(self) -> Any:
        """The whitened residuals, whose squares sum to `ssr`."""
        return self._sample.per_row(partial(_whitened_residuals, self._rule))

    @property
    def resid_pearson(self) -> Any:
        """`wresid` over the square root of `scale`."""
        return self.wresid / np.sqrt(self.scale or np.nan)

    @derived
    def HC0_se(self) -> Any:
        """White's standard errors, whatever the fit's own covariance is."""
        return self._robust_errors("HC0")

    @derived
    def HC1_se(self) -> Any:
        """`HC0_se` times ``sqrt(n / (n - rank))``."""
        return self._robust_errors("HC1")

    @derived
    def HC2_se(self) -> Any:
        """Robust standard errors with each squared residual divided by ``1 - h``."""
        return self._robust_errors("HC2")

    @derived
    def HC3_se(self) -> Any:
        """Robust standard errors with each squared residual divided by ``(1 - h)**2``."""
        return self._robust_errors("HC3")

    @derived
    def cov_HC0(self) -> Matrix:
        """The covariance behind `HC0_se`, as an array."""
        return self._robust_matrix("HC0")

    @derived
    def cov_HC1(self) -> Matrix:
        """The covariance behind `HC1_se`, as an array."""
        return self._robust_matrix("HC1")

    @derived
    def cov_HC2(self) -> Matrix:
        """The covariance behind `HC2_se`, as an array."""
        return self._robust_matrix("HC2")

    @derived
    def cov_HC3(self) -> Matrix:
        """The covariance behind `HC3_se`, as an array."""
        return self._robust_matrix("HC3")

    @property
    def _overall(self) -> Wald:
        return Wald(*self._overall_parts)

    @kept
    def _overall_parts(self) -> tuple[float, float, int, float]:
        covariance, count = self._covariance, self.df_model
        if covariance.meat is None:
            chi2 = _ratio(self.ess, self.scale) if count else np.nan
            return chi2, _ratio(chi2, count), count, covariance.df
        tested = np.eye(self._rule.rank)[self.k_constant :]
        return (*self._estimates.wald(tested @ self._estimates.effects, tested),)

    @kept
    def _shape(self) -> dict[str, float]:
        """Skewness, kurtosis, Durbin-Watson and normality tests of the whitened residuals."""
        if self._rule.is_perfect:
            return Shape.of(np.empty(0)).statistics()
        shape = self._sample.reduce_blocks(partial(Shape.of_residuals, self._rule), Shape.merge)
        return shape.statistics()

    def _design_triangle(self) -> Matrix:
        """Return a small matrix with the cross-products of the whitened design."""
        factor = self._sample.factor()
        return factor.about(0 * factor.shift)[:, 1 - self._design.intercept : -1]

    def _robust(self, kind: str) -> Estimates:
        covariance = estimate_covariance(self._sample, self._rule, kind, None, None)
        return Estimates(self._rule, covariance)

    def _robust_errors(self, kind: str) -> Any:
        return self._design.label(self._robust(kind).coefficients().se)

    def _robust_matrix(self, kind: str) -> Matrix:
        estimates = self._robust(kind)
        return self._by_coefficient(estimates.between(estimates.coefficient_rows))


def _whitened_residuals(solution: Solution, block: Block) -> Vector:
    return block.whitener.whiten(solution.residuals(block))


def _ratio(numerator: float, denominator: float) -> float:
    return numerator / denominator if denominator else np.nan
