"""Least squares for several responses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.derived import kept
from linstat.exceptions import warn
from linstat.inference.hypotheses.anova import along, check_type, term_hypotheses
from linstat.inference.hypotheses.manova import (
    TESTS,
    check_root,
    eigenvalues,
    multivariate_test,
    residual_root,
)
from linstat.linalg.types import Matrix
from linstat.models.least_squares.results import LeastSquaresResults
from linstat.results.several import SeveralResults
from linstat.results.wald import estimates_of
from linstat.stored import stored


@stored("multivariate_results")
@dataclass(frozen=True, eq=False, repr=False)
class MultivariateResults(SeveralResults[LeastSquaresResults]):
    """Least squares for ``Y = X B + E``. ``fit["a"]`` is the whole fit of one response.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("bill_length_mm + bill_depth_mm ~ species", datasets.load("penguins")).fit()
    >>> fit.manova()["F"].round().to_dict()
    {'species': 296.0}
    """

    @property
    def bse(self) -> Any:
        """The standard errors, with a column for each response."""
        return self._joined([fit.bse for fit in self._fits])

    @property
    def tvalues(self) -> Any:
        """Each coefficient over its standard error."""
        return self._joined([fit.tvalues for fit in self._fits])

    @property
    def pvalues(self) -> Any:
        """The two-sided p-value of each coefficient."""
        return self._joined([fit.pvalues for fit in self._fits])

    @property
    def df_resid(self) -> int:
        """The number of rows less the rank of the design."""
        return self._fits[0].df_resid

    @property
    def leverage(self) -> Any:
        """The leverage of each row, which is the same for every response."""
        return self._fits[0].leverage

    def manova(self, test: str = "pillai", typ: int | str = 2) -> pd.DataFrame:
        """Test each term on all responses together, as R's car::Anova does.

        With v the eigenvalues of ``E^-1 H``, the ``statistic`` is ``sum(v / (1 + v))`` for
        "pillai", ``prod(1 / (1 + v))`` for "wilks", ``sum(v)`` for "hotelling" and ``max(v)`` for
        "roy", whose p-value is only a lower bound. `typ` is as in `linstat.anova_lm`.
        """
        test = check_choice("test", str(test).lower().partition("-")[0], TESTS)
        if self._fits[0].cov_type != "nonrobust":
            warn("MANOVA ignores cov_type, and holds only if the rows share one covariance.")
        root, each = check_root(self._root, self.df_resid), list(map(estimates_of, self._fits))
        lines = {}
        for name, q, _ in term_hypotheses(self._sample.design, each[0].solution, check_type(typ)):
            values = eigenvalues(root, np.column_stack([along(one, q) for one in each]))
            lines[name] = [
                len(q),
                *multivariate_test(test, values, len(each), len(q), self.df_resid),
            ]
        columns = ["df", "statistic", "F", "df_num", "df_denom", "pvalue"]
        return pd.DataFrame(list(lines.values()), list(lines), columns, dtype=np.float64)

    @property
    def _df_resid(self) -> float:
        return self.df_resid

    @kept
    def _root(self) -> Matrix:
        root = residual_root(self._sample, estimates_of(self._fits[0]).solution.basis)
        return np.asarray(root * [bool(fit.ssr) for fit in self._fits])

    @property
    def _residual_products(self) -> Matrix:
        return self._root.T @ self._root
