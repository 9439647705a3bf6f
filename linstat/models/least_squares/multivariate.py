"""Least squares for several responses."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from linstat.arguments import check_choice
from linstat.data.labelled import Values
from linstat.derived import kept
from linstat.inference.covariance.sandwich import estimate_covariance
from linstat.inference.estimates import Covariance, Estimates
from linstat.inference.hypotheses.anova import check_type, term_hypotheses
from linstat.inference.hypotheses.manova import (
    TESTS,
    check_root,
    eigenvalues,
    multivariate_test,
    residual_root,
)
from linstat.inference.protocols import RowScores, Scores
from linstat.inference.working import solution_of
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.stacked import Stacked
from linstat.linalg.triangular import invert
from linstat.linalg.types import Matrix, Vector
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
    def df_resid(self) -> int:
        """The number of rows less the rank of the design."""
        return self._fits[0].df_resid

    @property
    def leverage(self) -> Values:
        """The leverage of each row, which is the same for every response."""
        return self._fits[0].leverage

    def manova(self, test: str = "pillai", typ: int | str = 2) -> pd.DataFrame:
        """Test each term on all responses together, as R's car::Anova does.

        With v the eigenvalues of ``E^-1 H``, the ``statistic`` is ``sum(v / (1 + v))`` for
        "pillai", ``prod(1 / (1 + v))`` for "wilks", ``sum(v)`` for "hotelling" and ``max(v)`` for
        "roy", whose p-value is only a lower bound. `typ` is as in `linstat.anova_lm`.

        Under a robust or clustered covariance every `test` is the Wald test under that, across all
        responses. Its ``statistic`` is over ``df_resid``, as Hotelling's is.
        """
        test = check_choice("test", str(test).lower().partition("-")[0], TESTS)
        root, each = check_root(self._root, self.df_resid), list(map(estimates_of, self._fits))
        joint, lines = self._joint(root) if each[0].covariance.is_robust else None, {}
        for name, q, _ in term_hypotheses(each[0].equations[0], check_type(typ)):
            if joint is None:
                values = eigenvalues(root, np.column_stack([e.coordinates.along(q) for e in each]))
                found = multivariate_test(test, values, len(each), len(q), self.df_resid)
            else:
                wald = joint.test_zero(np.kron(np.eye(len(each)), q))
                found = [wald.chi2 / self.df_resid, *wald[1:], wald.f_pvalue]
            lines[name] = [len(q), *found]
        columns = ["df", "statistic", "F", "df_num", "df_denom", "pvalue"]
        return pd.DataFrame(list(lines.values()), list(lines), columns, dtype=np.float64)

    def _joint(self, root: Matrix) -> Estimates:
        """Return all responses' coefficients under the fit's robust covariance."""
        each = list(map(estimates_of, self._fits))
        request = each[0].covariance.request
        assert request is not None
        scores = _JointScores(list(map(solution_of, each)), invert(root) * np.sqrt(self.df_resid))
        return Estimates(scores.coordinates, estimate_covariance(self._sample, scores, request))

    @property
    def _df_resid(self) -> float:
        return self.df_resid

    @kept
    def _root(self) -> Matrix:
        root = residual_root(self._sample, solution_of(estimates_of(self._fits[0])).basis)
        return np.asarray(root * [bool(fit.ssr) for fit in self._fits])

    @property
    def _residual_products(self) -> Matrix:
        return self._root.T @ self._root


@dataclass(frozen=True, eq=False)
class _JointScores(Scores):
    """The scores of the uncorrelated combinations of the responses that `turn` makes."""

    solutions: list[Solution]
    turn: Matrix

    @cached_property
    def coordinates(self) -> Stacked:
        first, count = self.solutions[0], len(self.solutions)
        own = np.column_stack([each.value(np.eye(first.rank)) for each in self.solutions])
        root = np.kron(np.eye(count), first.root)
        return Stacked([first.basis] * count, (own @ self.turn).T.ravel(), root)

    @property
    def classical(self) -> Covariance:
        return Covariance("nonrobust", 1.0, self.df_resid, True)

    @property
    def nobs(self) -> int:
        return self.solutions[0].nobs

    @property
    def df_resid(self) -> int:
        return self.solutions[0].df_resid

    def of(self, block: Block) -> RowScores:
        pairs = zip(self.solutions, block.y.T, strict=True)
        q, residuals = zip(*(each.whitened(replace(block, y=y)) for each, y in pairs), strict=True)
        count, width = len(q), self.coordinates.rank
        scores = (np.column_stack(residuals) @ self.turn)[:, :, None] * q[0][:, None]

        def information() -> tuple[Matrix, Matrix]:
            rows = np.einsum("jk,il->ijkl", np.eye(count), q[0]).reshape(len(block), count, width)
            return rows, rows

        return _Joint(scores.reshape(len(block), width), information)


class _Joint(RowScores):
    def leverage(self) -> Vector:
        """Return that of each response, and not their sum."""
        return np.asarray(np.sum(self.information()[0][:, 0] ** 2, axis=1))
