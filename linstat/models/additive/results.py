"""The results of generalised additive models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import orth

from linstat.arguments import check_choice, check_probability, listed
from linstat.data.design import Design, Smooth
from linstat.data.frames import listing
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.directions import orthonormalised
from linstat.inference.effects.grid import ReferenceGrid
from linstat.inference.effects.prediction import MeanPrediction, Prediction
from linstat.inference.estimates import Covariance
from linstat.inference.hypotheses.anova import term_sources, wald_table
from linstat.inference.hypotheses.comparison import FComparison
from linstat.inference.hypotheses.likelihood_ratio import LRComparison
from linstat.inference.hypotheses.wald import TermTests
from linstat.inference.nesting import SAME_MODEL, Span, in_equation, removed_directions, successive
from linstat.inference.protocols import Refit, Scores
from linstat.inference.working import WorkingScores, plain_solution
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix
from linstat.models.additive.bases import penalty_names
from linstat.models.additive.checks import basis_checks, concurvity_checks
from linstat.models.additive.curves import band, grid_of, partial_residuals, smooth_rows
from linstat.models.additive.fitting import SmoothSolution
from linstat.models.additive.significance import SmoothTest, columns_of, shrunk_test, term_test
from linstat.models.glm.refit import GLMRefit
from linstat.models.glm.results import GLMResults
from linstat.models.least_squares.results import LeastSquaresResults
from linstat.report.summary import Facts
from linstat.report.tables import Table
from linstat.results.base import sample_of
from linstat.results.wald import WaldResults, spans_of
from linstat.stored import stored

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class SmoothScores(WorkingScores):
    """The scores of a penalised fit. Its covariance also has what the penalty adds."""

    @property
    def classical(self) -> Covariance:
        """The posterior covariance, with the correction for the choice of penalties."""
        plain, solution = super().classical, self.coordinates
        assert isinstance(solution, SmoothSolution)
        if np.isnan(plain.df):
            return plain
        return replace(plain, matrix=plain.scale * (np.eye(solution.rank) + solution.correction))

    @property
    def prior(self) -> Matrix:
        """The variance that stands for the bias of smoothing, and for the choice of penalties."""
        solution = self.coordinates
        assert isinstance(solution, SmoothSolution)
        return np.asarray(self.classical.scale * (solution.prior + solution.correction))


@stored("gam_results")
@dataclass(frozen=True, eq=False, repr=False)
class GAMResults(GLMResults):
    """A fit with smooths, whose ``cov_params`` is ``scale (X'WX + S)^-1`` and a correction.

    S is the penalty, and the correction allows for its having been chosen from the data. `params`
    has the ordinary terms and then the smooths' basis functions; `smooth` gives their curves.
    """

    @derived
    def edf(self) -> "pd.Series[float]":
        """Each smooth's effective degrees of freedom. A straight line has 1."""
        return pd.Series(self._freedom[0], self._smooth_names, name="edf")

    @derived
    def penalties(self) -> "pd.Series[float]":
        """What multiplies each smooth's roughness, with the range of its variable taken as 1."""
        names = penalty_names(self._design)
        return pd.Series(self._solution.penalties, names, name="penalty", dtype=np.float64)

    @property
    def df_model(self) -> float:  # type: ignore[override]
        """The effective degrees of freedom of all terms, not counting a constant."""
        return float(np.trace(self._solution.share)) - self.k_constant

    @property
    def rsquared(self) -> float:
        """``1 - RSS / TSS`` of a Gaussian fit; for others see `pseudo_rsquared`."""
        return (
            self.pseudo_rsquared("deviance")
            if self._likelihood.is_least_squares
            else super().rsquared
        )

    @property
    def rsquared_adj(self) -> float:
        """`rsquared`, with each sum of squares over its degrees of freedom."""
        return 1 - (1 - self.rsquared) * (self._totals.count - self.k_constant) / self.df_resid

    def smooth_table(self) -> pd.DataFrame:
        """Return each smooth's ``edf``, and the test on ``df`` degrees of freedom that it is zero.

        The ``statistic`` is F if the fit has t tests, and else chi-squared. To test whether a curve
        is more than a line, write ``x + s(x)``: the smooth is then what the line lacks.
        """
        table = _tests_frame(self._smooth_tests, self._test(None), self._smooth_names)
        return table.assign(edf=self.edf)[["edf", *table]]

    def smooth(
        self, term: str, at: Any = None, *, alpha: float = 0.05, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Return one smooth, on the scale of the link, with its error and ``1 - alpha`` band.

        Parameters
        ----------
        term : str
            Its name in `edf`, or its variable.
        at : array, pair of arrays, frame or dict, optional
            Where to give it; by default at even steps over its range. A frame or dict has a column
            for each of its variables.
        alpha : float
            A band holds that share of the curve on average, though not at each point.
        simultaneous : bool
            Widen the band until it holds the whole curve at once.

        Examples
        --------
        >>> from linstat import datasets, gam
        >>> fit = gam("body_mass_g ~ s(flipper_length_mm) + sex", datasets.load("penguins")).fit()
        >>> fit.smooth("flipper_length_mm", [190, 220]).round()
                           estimate    se  ci_lower  ci_upper
        flipper_length_mm
        190.0                -545.0  33.0    -610.0    -480.0
        220.0                1002.0  46.0     911.0    1093.0
        """
        if len(chosen := self._chosen(term)) > 1:
            names = listing((repr(each.name) for each in chosen), 10)
            raise ArgumentError(f"{term!r} is in several smooths. Name one of {names}.")
        return self._curve(chosen[0], at, alpha, simultaneous)

    def smooth_difference(
        self,
        first: Any,
        second: Any,
        variable: str | None = None,
        *,
        alpha: float = 0.05,
        simultaneous: bool = False,
    ) -> pd.DataFrame:
        """Return the curve of the level `first` less that of `second`, with its band.

        The levels are those of a smooth's ``by``, and `variable` chooses among several such
        smooths. The difference includes the factor's own terms, and is on the scale of the link.

        Examples
        --------
        >>> from linstat import datasets, gam
        >>> birds = datasets.load("penguins")
        >>> fit = gam("body_mass_g ~ s(flipper_length_mm, by=sex) + sex", birds).fit()
        >>> fit.smooth_difference("male", "female").shape
        (100, 4)
        """
        design, pairs = self._design, {}
        for term in self._design.smooths if variable is None else self._chosen(variable):
            by = None if term.by is None else design.variables[term.by.variable]
            if (
                by
                and len(term.margins) == 1
                and all(v in (by.levels or ()) for v in (first, second))
            ):
                pairs[by.name, term.margins[0].variable] = term
        if len(pairs) != 1 or first == second:
            raise ArgumentError(
                f"{first!r} and {second!r} must be two levels of g in one s(x, by=g). If the "
                "formula has several, name x as the third argument."
            )
        (((factor, place), term),) = pairs.items()
        if (column := design.variables[place].column) is None:
            raise ArgumentError(
                f"A difference runs along a column. Compute {term.margins[0].name} beforehand."
            )
        (x,) = grid_of(term, 100)
        at = {factor: [first, second], column: x}
        rows = ReferenceGrid(design, self._typical_values, list(at), at).contrasts()
        values, q = self._estimates.functions(rows[: len(x)] - rows[len(x) :])
        is_joint = check_choice("simultaneous", simultaneous, (False, True))
        return band(self._estimates, values, q, pd.Index(x, name=column), alpha, is_joint)

    def plot_smooths(
        self,
        terms: Any = None,
        *,
        alpha: float = 0.05,
        simultaneous: bool = False,
        residuals: bool | None = None,
        ax: "Axes | None" = None,
        fig: "Figure | None" = None,
    ) -> "Figure":
        """Draw each `smooth` with its band, its partial residuals, and a rug of the rows.

        A ``te`` is drawn as contours, and random intercepts against normal quantiles.

        Parameters
        ----------
        terms : str or list of str, optional
            Smooths or their variables; by default all.
        alpha, simultaneous
            As for `smooth`.
        residuals : bool, optional
            Draw the curve plus each row's working residual. By default, unless the response is 0
            or 1: those residuals would dwarf the curve.
        ax, fig : optional
            Axes for one panel, or a figure for any number.
        """
        from linstat.report.plots import effects, smooths

        likelihood, has_rows = self._likelihood, self._sample.in_memory or self._sample.is_lazy
        if check_choice("residuals", residuals, (None, True, False)) is None:
            residuals = not (likelihood.is_binomial and likelihood.whole)

        def draw(ax: "Axes", term: Smooth) -> "Figure":
            table, label = self._curve(term, None, alpha, simultaneous), self._scale_label
            title = f"{term.name}, edf {self.edf[term.name]:.1f}"
            if not term.margins:
                quantiles = special.ndtri((np.arange(len(table)) + 0.5) / len(table))
                return smooths.intercepts(ax, table, quantiles, title, label)
            rows = partial_residuals(self._sample, self._rule, term) if has_rows else None
            if len(term.margins) > 1:
                return smooths.surface(ax, table, rows, title, label)
            is_slope = term.by is not None and term.by.dummies is None
            label = (
                f"Slope of {self._design.variables[term.variables[-1]].name}" if is_slope else label
            )
            return smooths.curve(ax, table, rows, bool(residuals) and not is_slope, title, label)

        chosen = [each for name in listed(terms) for each in self._chosen(name)]
        if not (chosen := chosen or self._design.smooths):
            raise DataError("The fit has no smooth to draw. Write one as s(x), or use plot_fit().")
        return effects.draw_each(draw, chosen, ax, fig)

    def plot_smooth_difference(
        self,
        first: Any,
        second: Any,
        variable: str | None = None,
        *,
        alpha: float = 0.05,
        simultaneous: bool = True,
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Draw `smooth_difference`. Its band is simultaneous, so one may read where it leaves 0."""
        from linstat.report.plots import figures, smooths

        table = self.smooth_difference(
            first, second, variable, alpha=alpha, simultaneous=simultaneous
        )
        title = f"{first} - {second}, with a {'simultaneous ' if simultaneous else ''}band"
        label = self._scale_label.replace("Effect on", "Difference in")
        return smooths.curve(figures.axes(ax), table, None, False, title, label)

    def get_prediction(  # type: ignore[override]
        self,
        exog: Any = None,
        transform: bool = True,
        *,
        which: str = "mean",
        offset: Any = None,
        exposure: Any = None,
        weights: Any = None,
    ) -> Prediction:
        """Return what `predict` does, with errors that allow for the choice of the penalties.

        A Gaussian fit also gives intervals for new responses, which have these `weights`.
        """
        asked = self._asked(exog, which, offset, exposure)
        found = self._prediction(exog, transform, asked, weights)
        assert isinstance(found, Prediction)
        return found.linpred if which == "linear" and isinstance(found, MeanPrediction) else found

    def compare_f_test(self, restricted: WaldResults) -> FComparison:
        """Test what a nested ``gam``, ``glm`` or ``ols`` fit leaves out, at this fit's penalties.

        The degrees of freedom are effective ones, and need not be whole.

        Examples
        --------
        >>> from linstat import datasets, gam, ols
        >>> birds = datasets.load("penguins")
        >>> line = ols("body_mass_g ~ flipper_length_mm", birds).fit()
        >>> curve = gam("body_mass_g ~ s(flipper_length_mm)", birds).fit()
        >>> curve.compare_f_test(line).pvalue < 1e-4
        True
        """
        test = self._against([restricted])[0]
        return FComparison(test.chi2 / test.df, test.pvalue, test.df)  # type: ignore[arg-type]

    def compare_lr_test(self, restricted: WaldResults, large_sample: bool = False) -> LRComparison:
        """Return `compare_f_test` in its chi-squared form.

        Twice the gain in ``llf`` has no known distribution when each fit chooses its penalties.
        """
        check_choice("large_sample", large_sample, (False,))
        test = self._against([restricted])[0]
        return LRComparison(test.chi2, test.pvalue, test.df)  # type: ignore[arg-type]

    def wald_test_terms(
        self,
        skip_single: bool = False,
        extra_constraints: Sequence[tuple[str, Any]] | None = None,
        combine_terms: Sequence[str] | None = None,
        scalar: bool = True,
    ) -> TermTests:
        """Test each term as other fits do, but each smooth as `smooth_table` does."""
        tests = super().wald_test_terms(skip_single, extra_constraints, combine_terms, scalar)
        table, own = tests.table.astype({"df_constraint": np.float64}), self.smooth_table()
        names = own.index[own.index.isin(table.index)]
        for column, values in (
            own.rename(columns={"df": "df_constraint"}).drop(columns="edf").items()
        ):
            table.loc[names, str(column)] = values[names]
        return TermTests(table, "F" if self.use_t else "chi2")

    def get_margeff(self, *args: Any, **kwargs: Any) -> Any:
        """Refuse: the effect of one basis function means nothing. Use `marginal_effects`."""
        raise ArgumentError("A smooth has no effect by column. Use marginal_effects().")

    @property
    def _further_tables(self) -> list[Table]:
        test = "F" if self.use_t else "chi2"
        smooths = self.smooth_table().rename(columns={"statistic": test, "pvalue": f"P>{test}"})
        return [Table(smooths, "Smooth terms")] if len(smooths) else []

    @property
    def _solution(self) -> SmoothSolution:
        assert isinstance(self._rule.solution, SmoothSolution)
        return self._rule.solution

    @property
    def _smooth_names(self) -> pd.Index:
        return pd.Index([term.name for term in self._design.smooths], dtype=object)

    @derived
    def _freedom(self) -> Matrix:
        each, solution = self._solution.freedom(), self._solution
        sums = [each[:, columns_of(solution, term)].sum(axis=1) for term in self._design.smooths]
        return np.reshape(sums, (-1, 2)).T

    @kept
    def _smooth_tests(self) -> Matrix:
        pairs = zip(self._design.smooths, self._freedom[1], strict=True)
        return np.reshape([term_test(self._estimates, *pair) for pair in pairs], (-1, 3))

    def _chosen(self, name: str) -> list[Smooth]:
        design, wanted = self._design, "".join(str(name).split())
        found = [term for term in design.smooths if "".join(term.name.split()) == wanted] or [
            term
            for term in design.smooths
            if "".join(term.name.split()).startswith(f"{wanted}:")
            or any(
                name in (v.name, *v.columns)
                for v in map(design.variables.__getitem__, term.variables)
            )
        ]
        if not found:
            known = listing(map(repr, self._smooth_names), 10) if design.smooths else "none"
            raise ArgumentError(f"{name!r} is no smooth, and is in none. The fit has {known}.")
        return found

    def _curve(self, term: Smooth, at: Any, alpha: float, simultaneous: bool) -> pd.DataFrame:
        names, index = [margin.name for margin in term.margins], None
        if not names:
            labels = self._design.predictors[term.start : term.stop]
            index = pd.Index([label[len(term.name) + 1 : -1] for label in labels], name=term.name)
            columns = np.eye(len(labels))
        else:
            values = (
                grid_of(term, 100 if len(names) == 1 else 40) if at is None else _points(at, names)
            )
            columns, index = term.basis(values), pd.MultiIndex.from_arrays(values, names=names)
            index = index.get_level_values(0) if len(names) == 1 else index
        rows = smooth_rows(self._estimates, term, columns, self._plain.r[0] / self._plain.r[0, 0])
        is_joint = check_choice("simultaneous", simultaneous, (False, True))
        return band(self._estimates, *rows, index, check_probability("alpha", alpha), is_joint)

    @property
    def _scale_label(self) -> str:
        link = self._likelihood.link_name.replace("_", " ")
        return f"Effect on {self._response}" + ("" if link == "identity" else f" ({link} scale)")

    @property
    def _noise(self) -> Any:
        return self.scale if self._likelihood.is_least_squares else None

    @property
    def _title(self) -> str:
        return "Generalised Additive Model Results"

    @property
    def _method(self) -> str:
        return "REML" if self._solution.correction.any() else "Penalised ML"

    @property
    def _facts(self) -> Facts:
        rounded = {"Df Residuals": f"{self.df_resid:,.1f}", "Df Model": f"{self.df_model:,.1f}"}
        return [(name, rounded.get(name, value)) for name, value in super()._facts]

    @property
    def _notes(self) -> list[str]:
        spreads = np.sqrt(self.scale / self.penalties)
        return super()._notes + [
            f"The intercepts {term.name} have a standard deviation of {spreads[term.name]:.4g}."
            for term in self._design.smooths
            if not term.margins
        ]

    @property
    def _scores(self) -> Scores:
        return SmoothScores(self._rule)

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        return {"penalties": self._solution.penalties}

    @property
    def _parameter_count(self) -> Any:
        """The edf, corrected for the choice of penalties (Wood, Pya and Saefken, 2016)."""
        solution = self._solution
        corrected = np.trace(solution.share) + np.sum(solution.correction * solution.share)
        count = min(corrected, solution.freedom()[1].sum())
        return float(count) + (self._outcome.alpha_se is not None)

    @property
    def _refit(self) -> Refit:
        self._require_refit()
        problem = replace(self._problem, strict=True, penalty=self._solution.penalty)
        return GLMRefit(problem, self._design, self._plain, self._rule, self._outcome.objective)

    @derived
    def _spans(self) -> list[Span]:
        return [Span(self._sample, plain_solution(self._sample))]

    @derived
    def _main_design(self) -> Design:
        return replace(self._design, coded_terms=self._design.ordinary)

    @property
    def _overall(self) -> LRComparison:
        test = shrunk_test(self._estimates, np.eye(self._solution.rank)[self.k_constant :])
        return LRComparison(test.chi2, test.pvalue, test.df)  # type: ignore[arg-type]

    @property
    def _counts_zeros(self) -> bool:
        return False

    @property
    def _curvature_advice(self) -> str:
        return "try s(x) for a straight term, te(x, z) for an interaction, or another link"

    def _needs_rows(self, name: str) -> bool:
        return name != "anova" and super()._needs_rows(name)

    def _anova(self, typ: int, test: str) -> pd.DataFrame:
        """Test each ordinary term with every smooth in the model, and then each smooth."""
        estimates = self._summary_estimates
        smooths = _tests_frame(self._smooth_tests, test, self._smooth_names)
        if not (sources := term_sources(estimates, typ)):
            return smooths
        return pd.concat([wald_table(estimates, sources, test), smooths])

    def _check_comparable(self, other: object) -> None:
        self._require_convergence()
        if isinstance(other, GLMResults) and self._has_family_of(other):
            return
        raise ArgumentError(
            "A gam fit can be compared with a gam or glm fit of the same family and link, and a "
            "Gaussian one with ols. Compare others by aic, or by evaluate() on new rows."
        )

    def _has_family_of(self, other: GLMResults) -> bool:
        names = self.family.name, self.family.link.__class__
        return names == (other.family.name, other.family.link.__class__)

    def _against(self, smaller: Sequence[WaldResults]) -> list[SmoothTest]:
        """Test what each fit after the first adds, with this one as the last."""
        lacking = [*map(self._lacking, smaller), np.empty((0, self._solution.rank))]
        steps = successive(lacking)
        if not all(map(len, steps)):
            raise DataError(SAME_MODEL)
        return list(map(partial(shrunk_test, self._estimates), steps, lacking[1:]))

    def _lacking(self, other: WaldResults) -> Matrix:
        """Return the orthonormal rows q that a nested fit sets to zero."""
        if isinstance(other, LeastSquaresResults) and self._likelihood.is_least_squares:
            removed = removed_directions(self._spans[0], spans_of(other)[0])
        else:
            (removed,) = self._removed(other)
        design, theirs = self._design, sample_of(other).design
        sizes = {(term.name, term.stop - term.start) for term in design.terms}
        is_part = all((term.name, term.stop - term.start) in sizes for term in theirs.terms)
        rows = self._estimates.coefficient_rows
        # A random intercept spans any term of its groups, and only its penalty tells them apart.
        if is_part and theirs.index.isin(design.index).all() and not self.aliased:
            return orthonormalised(rows[~design.index.isin(theirs.index)])
        lacking = [in_equation(self._spans[0], self._estimates.equations[0], removed)]
        for term in design.smooths:
            groups = {name for at in term.variables for name in design.variables[at].columns}
            if not term.margins and groups.isdisjoint(theirs.columns):
                lacking.append(rows[design.intercept :][term.start : term.stop])
        stacked = np.vstack(lacking)
        return np.asarray(orth(stacked.T / column_norms(stacked.T), 1e-9).T)

    def _compare(self, fits: Sequence[Any], test: str | None) -> pd.DataFrame:
        tests = np.array([(np.nan, 0, np.nan), *self._against(fits[:-1])])
        table = _tests_frame(tests, self._test(test), pd.RangeIndex(len(fits)))
        table.insert(0, "df_resid", [float(fit.df_resid) for fit in fits])
        return table

    def _checks(self, lags: int) -> list[Check]:
        checks = super()._checks(lags)
        if len(self._main_design.terms) < 2:
            checks = [check for check in checks if check.name != "VIF"]
        if not self.converged:
            return checks
        concurvity = concurvity_checks(self._design, self._solution)
        return [*checks, *basis_checks(self._sample, self._rule), *concurvity]


def _tests_frame(tests: Matrix, test: str, index: pd.Index) -> pd.DataFrame:
    chi2, df, pvalues = tests.T
    statistic = chi2 / np.where(df > 0, df, np.nan) if test == "F" else chi2
    return pd.DataFrame({"df": df, "statistic": statistic, "pvalue": pvalues}, index)


def _points(at: Any, names: list[str]) -> list[Any]:
    if isinstance(at, Mapping) or hasattr(at, "columns"):
        at = [at[name] for name in names] if all(name in at for name in names) else []
    try:
        values = np.array(at, dtype=np.float64, ndmin=1)
    except (TypeError, ValueError):
        values = np.empty(0)
    if len(names) == 1 or values.shape == (2,):
        values = values.reshape(len(names), -1)
    if not values.size or values.shape[:-1] != (len(names),) or not np.isfinite(values).all():
        raise ArgumentError(
            f"at must hold numbers for {listing(map(repr, names))}: an array for each, or a frame "
            "or dict with those columns."
        )
    return list(values)
