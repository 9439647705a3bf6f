"""A fitted lasso or elastic net."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from linstat.arguments import check_count, check_probability, random_generator
from linstat.core.factor import Factor
from linstat.core.penalty import Problem
from linstat.core.rule import LinearRule
from linstat.core.types import Matrix, Vector
from linstat.exceptions import ArgumentError
from linstat.models.penalised import sparse_path
from linstat.models.penalised.base import PenalisedResults
from linstat.models.penalised.debiased import DebiasedResults, correct
from linstat.models.penalised.shrinkage import summarise
from linstat.report.progress import progress_bar
from linstat.stored import stored
from linstat.tuning.folds import factor_of, short_factor

if TYPE_CHECKING:
    from linstat.report.tables import Summary


@stored("elastic_net_results")
@dataclass(frozen=True, eq=False, repr=False)
class ElasticNetResults(PenalisedResults):
    """An elastic-net fit. It has no standard errors, because its columns were selected.

    Examples
    --------
    >>> from linstat import datasets, elastic_net
    >>> formula = "body_mass_g ~ flipper_length_mm + bill_length_mm"
    >>> elastic_net(formula, datasets.load("penguins")).fit(alpha=1).kkt_violation < 1e-8
    True
    """

    _rule: LinearRule
    _violation: float
    _factor: Factor | None

    @property
    def l1_ratio(self) -> float:
        """The lasso's share of the penalty."""
        return self._l1_ratio

    @property
    def selected(self) -> list[Any]:
        """The names of the predictors whose coefficient is not zero."""
        return [self._design.predictors[at] for at in np.flatnonzero(self._rule.slopes)]

    @property
    def kkt_violation(self) -> float:
        """The largest departure from the optimality conditions, as a share of the penalty.

        A penalty below ``1e-5 |x_j| |y| / n`` counts as that, since rounding hides the rest.
        """
        return self._violation

    def selection_frequencies(
        self,
        subsamples: int = 100,
        fraction: float = 0.5,
        *,
        random_state: Any = 0,
        progress: bool | None = None,
    ) -> pd.Series:
        """Return the share of random subsamples in which each predictor is selected at `alpha`.

        Parameters
        ----------
        subsamples : int
            How many to fit.
        fraction : float
            The share of the rows in each, drawn without replacement.
        random_state : int, Generator or None
            Draws the subsamples.
        progress : bool, optional
            Show a bar; by default only if the fits take long.

        Examples
        --------
        >>> from linstat import datasets, lasso
        >>> formula = "body_mass_g ~ flipper_length_mm + bill_depth_mm"
        >>> fit = lasso(formula, datasets.load("penguins")).fit(alpha=200)
        >>> fit.selection_frequencies(20).tolist()
        [1.0, 0.0]
        """
        count, generator = check_count("subsamples", subsamples), random_generator(random_state)
        size = int(check_probability("fraction", fraction) * self.nobs)
        if size < 2:
            raise ArgumentError(f"fraction={fraction} of {self.nobs} rows leaves fewer than two.")
        self._sample.rows("selection_frequencies")
        times, violation = np.zeros(len(self._column_scale)), 0.0
        with progress_bar(progress, "Subsamples", count) as step:
            for _ in range(count):
                positions = np.sort(generator.choice(self.nobs, size, replace=False))
                problem = self.model._problem(factor_of(self._sample, positions))
                path = sparse_path.solve(problem, np.array([self.alpha]), self.l1_ratio)
                times += path.coef[0] != 0
                violation = max(violation, path.violation[0])
                step()
        sparse_path.convergence_notes(violation, "The fit to a subsample")
        index = self._design.index[self._design.intercept :]
        return pd.Series(times / count, index, name="frequency")

    def summary(self) -> "Summary":
        """Return the penalty, the fit and the coefficients that are not zero."""
        first, slopes = self._design.intercept, self._rule.slopes
        shown = np.append(np.ones(int(first), dtype=bool), slopes != 0)
        importance = np.append(np.ones(int(first)), slopes * self._column_scale)
        facts = [
            ("Selected", len(self.selected)),
            *self._penalty_facts(),
            ("KKT violation", f"{self.kkt_violation:.1e}"),
        ]
        notes = [
            *self._penalty_notes(),
            "Coefficients that are not listed are zero. The others are shrunk, and were selected "
            f"on these data, so ordinary p-values would be invalid. {self._advice}",
        ]
        title = f"{self.model._name.title()} Regression Results"
        return summarise(self, title, facts, self.coef_table()[shown], importance[shown], notes)

    @property
    def _advice(self) -> str:
        return "selection_frequencies() shows how stable the selection is."

    def _whole_problem(self, purpose: str) -> Problem:
        if self._factor is None:
            self._sample.rows(purpose)
        return self.model._problem(self._factor or short_factor(self._sample))

    def _default_alphas(self) -> Vector:
        return sparse_path.default_alphas(self._whole_problem("plot_path"), self.l1_ratio)

    def _path_slopes(self, alphas: Vector) -> Matrix:
        return sparse_path.solve(self._whole_problem("plot_path"), alphas, self.l1_ratio).coef

    def __without_rows__(self) -> Self:
        # With no more rows than columns, the factor is the data in another form.
        return replace(self, _factor=None) if self.nobs <= len(self._column_scale) + 2 else self


@stored("lasso_results")
@dataclass(frozen=True, eq=False, repr=False)
class LassoResults(ElasticNetResults):
    """A lasso fit. Its intervals and p-values come from `debiased`."""

    def debiased(self, *, progress: bool | None = None) -> DebiasedResults:
        """Return estimates of all coefficients without the lasso's bias, with valid intervals.

        Each is ``b_j + m / (m - s) * z_j'r / z_j'x_j``, where r is the residual, s the number of
        columns selected, m the number of rows less the intercept, and z_j what other columns
        leave of x_j. With at most 0.8 m columns this is least squares on all of them, and exact.
        With more it is approximate, and assumes that few true coefficients are far from zero.

        Examples
        --------
        >>> from linstat import datasets, lasso
        >>> formula = "body_mass_g ~ flipper_length_mm + bill_length_mm + bill_depth_mm"
        >>> fit = lasso(formula, datasets.load("penguins")).fit(alpha=100)
        >>> fit.debiased().pvalues.round(2).tolist()
        [0.0, 0.0, 0.44, 0.14]
        """
        problem = self._whole_problem("debiased")
        return correct(self, problem, self._rule.slopes, progress)

    @property
    def _advice(self) -> str:
        return f"debiased() gives valid intervals, and {super()._advice}"
