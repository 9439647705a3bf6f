"""The results of any fit of a `Density`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from linstat.arguments import seed_of
from linstat.data.design import Design
from linstat.data.labelled import Frame, Values, ValuesOrFrame
from linstat.data.new_data import NewRowRequest, map_new
from linstat.data.rows import Rows
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.covariance.sandwich import estimate_covariance
from linstat.inference.density import DensityRefit, DensityRule, DensityScores, curvature_test
from linstat.inference.diagnostics.assumptions import CURVED, Check, collinearity_check
from linstat.inference.diagnostics.residual_checks import ResidualChecks
from linstat.inference.directions import directions, orthonormalised
from linstat.inference.effects.delta import delta_table
from linstat.inference.effects.evaluation import Scoring
from linstat.inference.effects.prediction import Prediction
from linstat.inference.estimates import Covariance, Equation, Estimates
from linstat.inference.hypotheses.likelihood_ratio import (
    LRComparison,
    likelihood_ratio_test,
    with_tests,
)
from linstat.inference.identified import unidentified
from linstat.inference.nesting import Span
from linstat.inference.plotting.discrete import quantile_rows
from linstat.inference.plotting.residuals import ResidualRows
from linstat.inference.protocols import Predictor
from linstat.inference.resampling.units import Units
from linstat.likelihood.density import Density, Predictors
from linstat.likelihood.newton import Problem
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.solution import Solution
from linstat.linalg.stacked import Stacked
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.report.summary import Facts, summarise
from linstat.report.tables import Summary
from linstat.results.capabilities import NOT_LINEAR
from linstat.results.density_model import (
    DensityModel,
    Outcome,
    check_possible,
    equation_samples,
    scores_of,
)
from linstat.results.diagnostics import DistributionPlots
from linstat.results.each import Each
from linstat.results.likelihood import LikelihoodMethods
from linstat.results.wald import WaldResults, where_determined


@dataclass(frozen=True, eq=False, repr=False)
class DensityResults(DistributionPlots, LikelihoodMethods):
    """A maximum-likelihood fit whose covariance is the inverse of the observed information."""

    model: DensityModel[Any]
    _rule: DensityRule
    _outcome: Outcome

    _lacks: ClassVar[Mapping[str, str]] = {"linearity": NOT_LINEAR}
    # The name of the parameter whose logarithm is the last linear predictor, if the fit has one.
    _ancillary_name: ClassVar[str] = ""

    @property
    def converged(self) -> bool:
        """Whether the maximum was found. If not, every error and test is NaN."""
        return self._outcome.converged

    @property
    def llf(self) -> float:
        """The log-likelihood."""
        return self._outcome.llf

    @kept
    def llnull(self) -> float:
        """The log-likelihood of the constants and any offset alone."""
        if not self.converged:
            return np.nan
        refit = self._refit
        return -refit.restricted(self._slopes(refit.geometry)) / 2 if self.df_model else self.llf

    @property
    def llr(self) -> float:
        """The likelihood-ratio statistic of all coefficients but the constants."""
        return self._overall.statistic

    @property
    def llr_pvalue(self) -> float:
        """The p-value of `llr`."""
        return self._overall.pvalue

    @property
    def prsquared(self) -> float:
        """McFadden's pseudo R-squared, ``1 - llf / llnull``."""
        return 1 - self.llf / self.llnull

    @property
    def rsquared(self) -> float:
        """Not defined for this family: see `prsquared`."""
        raise AttributeError(f"This {self._family_name} fit has no R-squared. See prsquared.")

    @property
    def df_model(self) -> int:
        """The number of coefficients, not counting the constants."""
        return sum(basis.rank - basis.constant for basis in self._rule.predictors.bases)

    @property
    def df_resid(self) -> int:
        """The number of observations less that of all parameters."""
        return self._scores.df_resid

    def resid_quantile(self, random_state: object = 0) -> Values:
        """Return ``Phi^-1(F(y))``, which is standard normal if the model holds.

        Where the response is discrete or censored, it is given a random place within its step.
        """
        return self._sample.per_row(partial(self._rule.quantile_residuals, seed_of(random_state)))

    def predict(
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        which: str = "mean",
        offset: object = None,
        exposure: object = None,
        unseen: str = "error",
    ) -> ValuesOrFrame:
        """Return the prediction `which`, of new rows or else of the fitted ones.

        The "mean" of a response with levels is the chance of each, in a column of its own. `offset`
        and `exposure` stand in for those that the model was given.
        """
        rule = self._rule.predicting(which)
        requested = replace(NewRowRequest.beside(exog, offset, exposure), unseen=unseen)
        function = self._predictor(exog, rule.fitted if rule.outcomes is None else rule.mean)
        if exog is None:
            return self._sample.per_row(function, rule.outcomes)
        return map_new(
            self._design, exog, function, rule.outcomes, transform=transform, requested=requested
        )

    def get_prediction(  # type: ignore[override]
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        which: str = "mean",
        offset: object = None,
        exposure: object = None,
    ) -> Prediction | Each:
        """Return what `predict` does, with errors and intervals that keep within its range."""
        fit = replace(self, _rule=self._rule.predicting(which))
        return fit._prediction(exog, transform, NewRowRequest.beside(exog, offset, exposure))

    def evaluate(
        self,
        data: object,
        endog: object = None,
        *,
        path: bool = False,
        unseen: str = "error",
        offset: object = None,
        exposure: object = None,
    ) -> pd.Series | pd.DataFrame:
        """Score the predictions for new rows. ``deviance`` is -2 times the mean log-likelihood.

        A response with levels also has ``accuracy``, the share of rows whose likeliest level is
        theirs, and ``brier``, the mean of the summed squared errors of the chances.
        """
        requested = NewRowRequest(
            offset=offset, exposure=exposure, response=True, unseen=unseen, endog=endog
        )
        return self._evaluate(data, requested, path)

    def conf_int(
        self, alpha: float = 0.05, *, method: str = "wald", exponentiate: bool = False
    ) -> Frame:
        """Return the "wald" or "profile" ``1 - alpha`` interval of each parameter."""
        return self._as_ratios(self._conf_int(alpha, method), exponentiate)

    def coef_table(self, alpha: float = 0.05, *, exponentiate: bool = False) -> pd.DataFrame:
        """Return each parameter with its error, test and interval; as ratios, if `exponentiate`."""
        return self._rescaled(super().coef_table(alpha), exponentiate, False)

    def delta_method(
        self, expression: str | Sequence[str] | Mapping[str, str], *, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return a function of the parameters and of any alpha or sigma, with its error."""
        if not self._has_ancillary or self._ancillary_name in self._parameters.names:
            return super().delta_method(expression, alpha=alpha)
        params = np.append(self._rule.params(), self._ancillary)
        return delta_table(self._with_ancillary, params, expression, alpha)

    def summary(
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the facts of the fit, the parameters with ``1 - alpha`` intervals, and notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        own = self._likelihood_facts
        null, test = ("LL-Null", self.llnull), ("Prob (LLR)", self.llr_pvalue)
        facts: Facts = [
            ("Dep. Variable", self.model.endog_names),
            *self._choices.items(),
            ("No. Observations", self._scores.nobs),
            ("Df Residuals", self.df_resid),
            ("Df Model", self.df_model),
            ("Covariance Type", self.cov_type),
            *self._facts,
            *([test, *own] if self._sample.survey else [own[0], null, test, *own[1:]]),
        ]
        title = f"{self._family_name} Regression Results" + " (NOT CONVERGED)" * (
            not self.converged
        )
        table = self._tested_table(alpha, exponentiate, standardize)
        return summarise(title, facts, table, self._notes, alpha=alpha, statistic=self._statistic)

    @property
    def _has_ratios(self) -> bool:
        return True

    @property
    def _facts(self) -> Facts:
        """What the summary shows of this family alone."""
        return [(self._ancillary_name.title(), self._ancillary)] if self._has_ancillary else []

    @property
    def _notes(self) -> list[str]:
        if not (self._has_ancillary and np.isfinite(self._ancillary_error)):
            return super()._notes
        note = (
            f"{self._ancillary_name.title()} has a standard error of {self._ancillary_error:.3g}."
        )
        return [*super()._notes, note]

    @property
    def _has_ancillary(self) -> bool:
        return bool(self._ancillary_name)

    @property
    def _ancillary(self) -> float:
        rule = self._rule
        if rule.direction is None or rule.coordinates.is_bounded(rule.coordinates.root[-1:])[0]:
            return float(np.exp(rule.coordinates.coefficients[-1]))
        return np.inf if rule.direction[-1] > 0 else 0.0

    @property
    def _ancillary_error(self) -> float:
        return self._ancillary * float(self._estimates.errors(self._rule.coordinates.root[-1:])[0])

    @property
    def _with_ancillary(self) -> Estimates:
        coordinates, report = self._rule.coordinates, self._report
        slope = np.eye(report.shape[1])[-1] * (np.nan_to_num(self._ancillary, posinf=1) or 1)
        index = self._parameters.index.append(pd.Index([self._ancillary_name]))
        return Estimates(
            replace(coordinates, report=np.vstack([report, slope])), self._covariance, index
        )

    @property
    def _report(self) -> Matrix:
        report = self._rule.coordinates.report
        assert report is not None
        return report

    @property
    def _numbers(self) -> list[range]:
        """The linear predictors of each equation."""
        return [range(at, at + 1) for at in range(len(self._design.equations))]

    def _showing(self, number: int, columns: Indices) -> list[int]:
        """Return the parameters that depend on some columns of one linear predictor."""
        before = sum(basis.width for basis in self._rule.predictors.bases[:number])
        places: list[int] = np.flatnonzero(self._report[:, before + columns].any(axis=1)).tolist()
        return places

    @derived
    def _parameters(self) -> Design:
        terms, names = [], self._scores.labels
        for (design, _), numbers in zip(self._design.equations, self._numbers, strict=True):
            for number, term in product(numbers, design.terms):
                at = self._showing(number, design.intercept + np.arange(term.start, term.stop))
                if at:
                    prefix = str(names[at[0]]).removesuffix(str(design.predictors[term.start]))
                    terms.append(
                        replace(term, name=prefix + term.name, start=at[0], stop=at[-1] + 1)
                    )
        return replace(
            self._design, coded_terms=terms, intercept=False, predictors=names, second=None
        )

    @property
    def _constant_parameters(self) -> list[int]:
        each = enumerate(self._rule.predictors.bases)
        return [
            at
            for number, basis in each
            for at in self._showing(number, np.array(basis.constant_columns, np.intp))
        ]

    @property
    def _constant_columns(self) -> list[int]:
        pairs = zip(self._estimates.equations, self._outcome.plains, strict=True)
        every = np.arange(len(self._design.names))
        return [
            int(every[each.columns][at]) for each, plain in pairs for at in plain.constant_columns
        ]

    @property
    def _unidentified(self) -> list[Any]:
        places = []
        for (design, _), plain, numbers in zip(
            self._design.equations, self._outcome.plains, self._numbers, strict=True
        ):
            columns = np.flatnonzero(design.index.isin(unidentified(design, plain)))
            places += [at for number in numbers for at in self._showing(number, columns)]
        return [self._parameters.names[at] for at in places]

    @property
    def _solution(self) -> Solution:
        return self._outcome.plains[0]

    @derived
    def _estimates(self) -> Estimates:
        coordinates, whole, equations = self._rule.coordinates, self._design, []
        for (design, start), numbers in zip(whole.equations, self._numbers, strict=True):
            columns = whole.intercept + start + np.arange(-design.intercept, len(design.predictors))
            columns[: design.intercept] = 0
            is_latent = len(coordinates.bases) > 1 or self._rule.levels is not None
            equations.append(
                Equation(design, coordinates.showing(numbers), len(numbers), columns, is_latent)
            )
        return Estimates(coordinates, self._covariance, self._parameters.index, equations)

    @derived
    def _scores(self) -> DensityScores:
        return scores_of(self.model, self._rule, self._outcome)

    @property
    def _mean(self) -> Predictor:
        return self._rule

    @property
    def _noise(self) -> None:
        return None

    @property
    def _observations(self) -> float:
        return float(self._outcome.sums[0])

    @property
    def _refit(self) -> DensityRefit:
        self._require_convergence()
        if not self._sample.is_lazy:
            self._sample.rows("A likelihood-ratio test or a profile interval")
        rule, outcome, weight = self._rule, self._outcome, self._observations
        read = self._sample.reduce_blocks
        problem = Problem(read, rule.density, rule.predictors, outcome.root, weight / self.nobs)
        return DensityRefit(
            problem, rule, self._estimates.equations, outcome.start, self.llf, weight
        )

    @derived
    def _spans(self) -> list[Span]:
        return list(map(Span, equation_samples(self._sample), self._outcome.plains))

    @property
    def _scaled_residuals(self) -> RowFunction:
        return partial(self._rule.quantile_residuals, None)

    def _digest_residuals(self) -> ResidualRows:
        return quantile_rows(self._sample, self._rule.linear, self._rule.quantile_residuals)

    @property
    def _scoring(self) -> Scoring:
        return DensityScoring(self._rule)

    def _widened(self, numbers: range) -> "Wider":
        """Return the fit in which some constant predictors have the columns of the first."""
        refit, rule, own = self._refit, self._rule, self._rule.predictors
        bases = [own.bases[0 if at in numbers else at] for at in range(len(own.bases))]
        starts = [own.starts[0 if at in numbers else at] for at in range(len(bases))]
        wide, roots = Predictors(bases, starts), [refit.problem.root[at, at] for at in own.places]
        root = block_diag(*(roots[0 if at in numbers else at] for at in range(len(bases))))
        problem, start = replace(refit.problem, predictors=wide, root=root), np.zeros(len(root))
        for old, new in zip(own.places, wide.places, strict=True):
            start[new][: old.stop - old.start] = refit.start[old]
        coordinates, _, point = problem.maximise(start)
        rule = replace(rule, predictors=wide, coordinates=coordinates, direction=None)
        covariance, request = Covariance("nonrobust", 1.0, np.inf, False), self._covariance.request
        if point.converged and request is not None and self._covariance.is_robust:
            scores = replace(self._scores, rule=rule, labels=list(range(len(root))))
            covariance = estimate_covariance(self._sample, scores, request)
        llf = point.value if point.converged else np.nan
        refit = replace(refit, problem=problem, rule=rule, start=start, llf=llf)
        return Wider(refit, Estimates(coordinates, covariance))

    def _slopes(self, coordinates: Stacked) -> Matrix:
        """Return orthonormal rows q that span every coefficient but the constants."""
        kept = np.concatenate([np.arange(b.rank) >= b.constant for b in coordinates.bases])
        return orthonormalised(coordinates.root[kept])

    @property
    def _overall(self) -> LRComparison:
        if not (self.df_model and self.converged):
            return LRComparison(np.nan, np.nan, self.df_model)
        statistic, q = 2 * (self.llf - self.llnull), self._slopes(self._rule.coordinates)
        return likelihood_ratio_test(self._estimates, statistic, q)

    def _predictor(self, exog: Any, predict: RowFunction | None = None) -> RowFunction:
        predict = predict or self._rule.fitted
        if exog is None or not self.aliased:
            return predict
        determined = partial(_determined, self._estimates, self._design)
        return where_determined(predict, determined, exog)

    def _needs_rows(self, name: str) -> bool:
        return super()._needs_rows(name) or (name == "anova" and not self._covariance.is_robust)

    def _test(self, test: str | None) -> str:
        if test == "F" and not self._covariance.is_robust:
            raise ArgumentError("An F test is for an estimated dispersion. Use test='Chisq'.")
        return super()._test(test)

    def _independent_units(self) -> Units | Callable[[np.random.Generator], Vector]:
        if self._scores.counted:
            return Units.of_rows(self.nobs, self._sample.rows().weights)
        return super()._independent_units()

    def _checks(self, lags: int) -> list[Check]:
        self._require_convergence()
        test = curvature_test(self._sample, self._scores, self._numbers[0])
        return [
            Check("RESET", "linear predictor", *test, CURVED),
            *self._error_checks(),
            collinearity_check(self._main_design, self._overlap),
        ]

    def _shape_checks(self, distribution: str, advice: str) -> list[Check]:
        """Test the spread and the shape of the quantile residuals."""
        checks = ResidualChecks(self._sample, self._rule.linear)
        residuals = partial(self._rule.quantile_residuals, 0)
        return [
            checks.variance(residuals, advice, "variance function"),
            checks.normality(residuals, distribution, f"see plot_qq; {advice}"),
        ]

    def _check_comparable(self, other: object) -> None:
        super()._check_comparable(other)
        assert isinstance(other, DensityResults)
        self._require_convergence()
        other._require_convergence()
        if not self._nests(other._rule.density) or self._rule.levels != other._rule.levels:
            raise DataError(
                "The fits differ in their distribution or in the levels of their response, so one "
                "is no restriction of the other. Compare them by aic, or by evaluate() on new rows."
            )

    def _nests(self, density: Density) -> bool:
        return density == self._rule.density

    def _removed(self, other: WaldResults) -> list[Matrix]:
        removed = super()._removed(other)
        assert isinstance(other, DensityResults)
        if not np.allclose(self._outcome.sums, other._outcome.sums, rtol=1e-9, atol=0):
            raise DataError("The fits differ in their response, weights or offset.")
        return removed

    def _compare(self, fits: Sequence[Any], test: str | None) -> pd.DataFrame:
        table = super()._compare(fits, test)
        if any(fit._rule.density != self._rule.density for fit in fits):
            raise DataError("To test one distribution against another, use compare_lr_test.")
        heights = pd.Series([fit.llf for fit in fits])
        if not self._covariance.is_robust:
            table = table[["df_resid", "df"]].assign(deviance=2 * heights.diff().clip(lower=0))
            table = with_tests(table, self._covariance, self._test(test))
        table.insert(1, "llf", heights)
        return table

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        self._require_convergence()
        return super()._other_covariance(cov_type, cov_kwds, use_t)

    def _require_convergence(self) -> None:
        if not self.converged:
            raise DataError("The fit did not converge, so it gives no tests. See its summary.")


@dataclass(frozen=True, eq=False)
class Wider:
    """A fit with further coefficients, whose likelihood is NaN if it was not found."""

    refit: DensityRefit
    estimates: Estimates

    def test(self, numbers: range, columns: slice) -> LRComparison:
        """Test that some columns have no part in some linear predictors."""
        own, plain = self.refit.coordinates, self.refit.geometry
        chosen = np.eye(own.bases[numbers[0]].width)[columns]
        contrasts = np.kron(chosen, np.eye(len(numbers)))
        q, held = (directions(each.showing(numbers), contrasts)[0] for each in (own, plain))
        if not len(held):
            return LRComparison(np.nan, np.nan, 0)
        return likelihood_ratio_test(
            self.estimates, self.refit.restricted(held) - self.refit.least, q
        )


@dataclass(frozen=True, eq=False)
class DensityScoring(Scoring):
    """Adds minus twice each row's log-likelihood."""

    rule: DensityRule

    def usable(self, rows: Rows) -> Rows:
        """Return the rows, if the model allows their responses."""
        check_possible(self.rule.density, rows)
        return rows

    def losses(self, block: Block, predicted: Matrix) -> dict[str, Matrix]:
        """Return the deviance."""
        deviance = -2 * self.rule.derivatives(block).value[:, None]
        return {"deviance": np.where(np.isnan(predicted), np.nan, deviance)}


def _determined(estimates: Estimates, design: Design, block: Block) -> Mask:
    return estimates.determines_rows(design.with_intercept(block.x))[0]
