"""The results of ols, wls and gls."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from linstat.core.solution import Solution
from linstat.inference.covariance import estimate_covariance
from linstat.inference.estimates import Estimates
from linstat.models.base import Model
from linstat.regression.linear_plots import LinearPlots
from linstat.regression.solving import coefficients_with_errors
from linstat.regression.workflow import Workflow
from linstat.stored import stored

if TYPE_CHECKING:
    from linstat.report.tables import Summary


@stored("least_squares_results")
@dataclass(frozen=True, eq=False, repr=False)
class LeastSquaresResults(Workflow, LinearPlots):
    """A least-squares fit: ``params = (X'S^-1 X)^-1 X'S^-1 y``, where Cov(e) is ``scale * S``.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> fit.coef_table()[["coef", "se"]].round(2)
                          coef      se
    Intercept         -5780.83  305.81
    flipper_length_mm    49.69    1.52
    """

    # "reml" or "ml" if a correlation was estimated, and its value.
    _method: str | None = None
    _rho: float | None = None

    @property
    def rho(self) -> float:
        """The estimated correlation of a ``gls`` fit with ``correlation=``."""
        if self._rho is None:
            raise AttributeError("Only a gls fit with correlation= has rho.")
        return self._rho

    @property
    def llf(self) -> float:
        """The log-likelihood; the restricted one if a correlation was estimated by REML."""
        if self._method != "reml":
            return super().llf
        df, basis = self.df_resid, self._rule.basis
        determined = np.delete(self._estimates.coefficient_rows, basis.aliased + basis.intercept, 0)
        fit = -df / 2 * (np.log(2 * np.pi * (self.ssr or np.nan) / df) + 1)
        return float(fit - self._log_det / 2 + np.linalg.slogdet(determined)[1])

    def get_robustcov_results(
        self, cov_type: str = "HC1", use_t: bool | None = None, **kwargs: Any
    ) -> Self:
        """Return the same fit under another covariance, whose ``cov_kwds`` are `kwargs`.

        As in statsmodels, `use_t` is by default that of this fit. CR2 uses t unless told not to.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value", datasets.load("grunfeld")).fit()
        >>> fit.get_robustcov_results("CR2", groups="firm").coef_table()["df"].round(1).tolist()
        [7.9, 2.0]
        """
        if not self._sample.in_memory and not self._sample.is_lazy:
            self._sample.rows("Another covariance")
        use_t = self.use_t if use_t is None and str(cov_type).upper() != "CR2" else use_t
        estimation = (self._method, self._rho)
        return self._of(self.model, self._rule, self._warnings, cov_type, kwargs, use_t, estimation)

    def summary(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        slim: bool = False,
    ) -> "Summary":
        """Return the tables of the fit, the coefficients and the residuals, with notes.

        Parameters
        ----------
        yname, xname, title : optional
            Other names for the response, the coefficients and the whole.
        alpha : float
            The intervals have level ``1 - alpha``.
        slim : bool
            Leave out the table of the residuals.

        Returns
        -------
        Summary
            Text in a terminal and HTML in a notebook; see ``as_latex`` and ``as_markdown`` too.
        """
        from linstat.regression.summaries import least_squares_summary

        return least_squares_summary(self, yname, xname, title, alpha, slim=slim)

    def summary2(
        self,
        yname: str | None = None,
        xname: Sequence[str] | None = None,
        title: str | None = None,
        alpha: float = 0.05,
        float_format: str | None = None,
    ) -> "Summary":
        """Return `summary` with frames as its ``tables``, under summary2's headings.

        `float_format`, such as ``"%.2f"``, is how the table of coefficients is printed.
        """
        from linstat.regression.summaries import with_frames

        return with_frames(self.summary(yname, xname, title, alpha), float_format)

    @classmethod
    def _of(
        cls,
        model: Model,
        solution: Solution,
        warnings: list[str],
        cov_type: str,
        cov_kwds: Mapping[str, Any] | None,
        use_t: bool | None,
        estimation: tuple[str | None, float | None] = (None, None),
    ) -> Self:
        covariance = estimate_covariance(model._sample, solution, cov_type, cov_kwds, use_t)
        coefficients, notes = coefficients_with_errors(
            model._sample, Estimates(solution, covariance)
        )
        covariance.notes.extend(notes)
        return cls(model, solution, warnings, covariance, coefficients, *estimation)

    @property
    def _parameter_count(self) -> int:
        return self._rule.rank + (self._rho is not None)
