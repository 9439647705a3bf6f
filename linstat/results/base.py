"""What every regression model, and every regression's results, have in common.

Whatever a model or a fit has without an underscore is public for good. So other modules reach what
is inside one through the functions here, such as `sample_of`.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, Self, TypeVar, cast

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, random_generator
from linstat.data.design import Design
from linstat.data.formula.lexing import shorten
from linstat.data.frames import plural
from linstat.data.labelled import Values
from linstat.data.new_data import NewRowRequest, map_new, reduce_new
from linstat.data.responses import with_all_responses
from linstat.data.sample import Sample
from linstat.derived import CACHE, derived, kept
from linstat.exceptions import ArgumentError, LimitError, collecting_warnings
from linstat.inference.effects.evaluation import (
    Errors,
    Predictions,
    Scoring,
    errors_and_digest,
    merge_both,
    sum_errors,
)
from linstat.inference.resampling.bootstrap import Bootstrap, Resampling
from linstat.inference.resampling.units import Units, given_units
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.factor import Factor, factorise_arrays
from linstat.linalg.rule import Rule
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector
from linstat.report.progress import progress_bar
from linstat.report.summary import Facts, headings, summarise
from linstat.report.tables import Summary
from linstat.results.capabilities import Capable
from linstat.results.plots import RegressionPlots
from linstat.steps import counting, is_counting
from linstat.storage import archive

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_HAT_ROWS, _MOST_IN_BRIEF = 2000, 12

# How the names of what only a fit has begin.
_OF_A_FIT = frozenset(
    "summary params bse pvalues tvalues conf coef predict get resid fittedvalues plot anova "
    "aic bic llf rsquared marginal adjusted check leverage compare evaluate".split()
)
M = TypeVar("M")
P = ParamSpec("P")

Scope = int | Mapping[str, object] | None


class FromFormula(Generic[P]):
    """A class's ``from_formula``, which is its family's lower-case function."""

    def __init__(self, function: Callable[P, object]) -> None:
        self._function = function

    def __get__(self, instance: object, owner: type[M]) -> Callable[P, M]:
        @wraps(self._function, assigned=())
        def from_formula(*args: P.args, **kwargs: P.kwargs) -> M:
            made = self._function(*args, **kwargs)
            # The owner may be a user's subclass.
            model = object.__new__(owner if issubclass(owner, type(made)) else type(made))
            vars(model).update(vars(made))
            return cast(M, model)

        name, from_formula.__qualname__ = self._function.__name__, "from_formula"
        from_formula.__doc__ = f"Make the model from a formula, as `linstat.{name}` does."
        return from_formula


class Model(archive.Picklable):
    """Data and what they mean. Fitting never changes a model."""

    _sample: Sample

    # For summaries, where it is not the name of the class.
    _name: ClassVar[str] = ""

    def __init__(self, sample: Sample) -> None:
        self._initialise(sample)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if inspect.isfunction(fit := vars(cls).get("fit")):
            setattr(cls, "fit", _watched(fit))  # noqa: B010

    @property
    def formula(self) -> str | None:
        """The formula, or None if the model was made from arrays."""
        return self._sample.design.formula

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._sample.nobs

    @property
    def exog(self) -> Matrix:
        """The design matrix of the rows used, built anew each time it is asked for."""
        return self._sample.design.with_intercept(self._sample.rows("exog").block().x)

    @property
    def endog(self) -> Vector:
        """The response in the rows used."""
        return self._sample.rows("endog").y.copy()

    @property
    def exog_names(self) -> list[Any]:
        """The names of the design's columns."""
        return self._sample.design.names

    @property
    def endog_names(self) -> str:
        """The name of the response, or those of several as in a formula."""
        return " + ".join(response.name for response in self._sample.design.responses)

    def __repr__(self) -> str:
        return f"<{family_name(self)} model of {described(self)}; call .fit()>"

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name.partition("_")[0] in _OF_A_FIT and not hasattr(type(self), name):
                raise AttributeError(
                    f"A model has no {name!r}. Call .fit() first, and ask the fit."
                )
            return object.__getattribute__(self, name)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        """Check and keep the data and the settings, whether they came by formula or as arrays."""
        self._sample = sample

    def _of_group(self, sample: Sample) -> Self:
        """Return the model of some of its own rows."""
        return with_sample(self, sample)

    def __has_rows__(self) -> bool:
        return self._sample.in_memory


def _watched(fit: Callable[..., Any]) -> Callable[..., Any]:
    """Let a ``fit`` show its progress once it is long, and count its passes over a Dask frame."""
    # One that takes progress= has a bar of its own.
    wanted = False if "progress" in inspect.signature(fit).parameters else None

    @wraps(fit)
    def watched(model: Model, *args: Any, **options: Any) -> Any:
        if is_counting():
            return fit(model, *args, **options)
        with progress_bar(wanted, family_name(model)) as step, counting(step) as steps:
            results = fit(model, *args, **options)
        if steps.passes:
            vars(results).setdefault(CACHE, {})["passes"] = steps.passes
        return results

    return watched


@dataclass(frozen=True, eq=False, repr=False)
class RegressionResults(RegressionPlots, Capable, archive.Saveable):
    """A fitted regression. Values by row are on the frame's index, and lazy for a Dask frame."""

    model: Model
    _rule: Rule
    # The warnings that fitting gave. Those about the data are the sample's.
    _warnings: list[str]

    @derived
    def params(self) -> Values:
        """The coefficients, in the data's own units."""
        return self._by_parameter(self._rule.params())

    @derived
    def fittedvalues(self) -> Values:
        """The prediction for each row used."""
        return self._sample.per_row(self._rule.fitted)

    @derived
    def resid(self) -> Values:
        """The response less `fittedvalues`."""
        return self._sample.per_row(self._rule.residuals)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._sample.nobs

    @property
    def passes(self) -> int:
        """How often ``fit`` read a Dask frame; 0 for rows in memory, and after loading."""
        return int(vars(self).get(CACHE, {}).get("passes", 0))

    @property
    def rsquared(self) -> float:
        """``1 - RSS / TSS``, weighted as the fit is, and uncentred if there is no constant."""
        unexplained, total = self._sums_of_squares
        return 1 - unexplained / total if total else np.nan

    def predict(self, exog: Any = None, transform: bool = True, *, unseen: str = "error") -> Values:
        """Return ``X @ params`` for new rows, or else the fitted values.

        Parameters
        ----------
        exog : frame, dict or array, optional
            New rows. Columns are matched by name where they have names.
        transform : bool
            Apply the formula. If False, `exog` holds the design's own columns.
        unseen : {"error", "nan", "average"}
            What a row gets for a level that the fitted rows do not have. "average" weights the
            factor's levels by their counts in those rows.

        Returns
        -------
        Series or array
            One value for each row given, in order, and NaN where a row is incomplete.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
        >>> fit.predict({"flipper_length_mm": [200, None]}).round(1).tolist()
        [4156.3, nan]
        """
        if exog is None:
            return self.fittedvalues
        return self._predict(self._predictor(exog), exog, transform, unseen)

    def evaluate(
        self, data: object, endog: object = None, *, path: bool = False, unseen: str = "error"
    ) -> pd.Series | pd.DataFrame:
        """Score the predictions for rows that the fit has not seen.

        With errors ``e = predicted - observed``, ``rmse`` is ``sqrt(mean(e^2))``, ``mae`` is
        ``mean(|e|)``, ``r2`` is ``1 - mean(e^2) / var(observed)`` and ``bias`` is ``mean(e)``.
        Every complete row counts once. A response such as ``log(y)`` is scored on that scale.

        Parameters
        ----------
        data : frame, dict or array
            New rows, with the response.
        endog : Series or array, optional
            The response, if it is not in `data`.
        path : bool
            Score each number of components, or each penalty, without refitting.
        unseen : {"error", "nan", "average"}
            As for `predict`; "nan" leaves such rows out.

        Returns
        -------
        Series, or with `path` a DataFrame
            Its ``attrs["nobs"]`` is the number of rows scored.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> penguins = datasets.load("penguins")
        >>> fit = ols("body_mass_g ~ flipper_length_mm", penguins.query("year < 2009")).fit()
        >>> fit.evaluate(penguins.query("year == 2009")).round(2).to_dict()
        {'rmse': 398.92, 'mae': 325.75, 'r2': 0.76, 'bias': 127.29}
        """
        return self._evaluate(
            data, replace(self._requested, response=True, unseen=unseen, endog=endog), path
        )

    def coef_table(self) -> pd.DataFrame:
        """Return a frame with a row for each coefficient."""
        return pd.DataFrame({"coef": self._rule.params()}, index=self._parameters.index.view())

    def bootstrap(
        self,
        draws: int = 1000,
        *,
        cluster: object = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> Bootstrap:
        """Fit again to rows, or whole clusters, drawn with replacement.

        What is drawn follows the fit: the clusters of its covariance, blocks of periods for HAC
        and Driscoll-Kraay errors, the groups of ``gls``, small absorbed groups, and single
        observations for frequency weights. A mixed fit simulates new responses.

        A penalty or a count of components is held at this fit's. So the intervals of a fit that
        shrinks are about its own biased target, and leave out the uncertainty of tuning.

        Parameters
        ----------
        draws : int
            How many times to draw.
        cluster : column name, Series or array, or a list of them, optional
            The groups to draw, in place of those.
        random_state : int, Generator or None
            The source of the draws.
        progress : bool, optional
            Whether to show a bar. By default one appears after two seconds.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("invest ~ value", datasets.load("grunfeld")).fit()
        >>> bool(fit.bootstrap(cluster="firm").bse["value"] > 2 * fit.bse["value"])
        True
        """
        self._require("bootstrap")
        sample, refit = self._sample, self._refitter()
        sample.rows("bootstrap")
        settings = check_count("draws", draws, 2), random_generator(random_state), progress
        plan = Resampling(self._parameters, self._rule.params(), refit, self._warnings, *settings)
        units = self._units() if cluster is None else given_units(sample, cluster)
        if not isinstance(units, Units):
            return plan.of_responses(sample, units)
        return plan.of_units(
            sample if isinstance(refit, Solution) else with_all_responses(sample)[0], units
        )

    def plot_predicted(
        self,
        data: object = None,
        endog: object = None,
        *,
        unseen: str = "error",
        ax: "Axes | None" = None,
    ) -> "Figure":
        """Plot predicted against observed values: of new rows, or else of the fitted ones.

        The arguments are those of `evaluate`.
        """
        return self._plot_predicted(
            data, replace(self._requested, response=True, unseen=unseen, endog=endog), ax
        )

    @property
    def _family_name(self) -> str:
        return family_name(self.model)

    @property
    def _choices(self) -> Mapping[str, str]:
        """The choices that tell this fit from others of its model, for tables."""
        return {}

    @property
    def _glm_arguments(self) -> Mapping[str, object]:
        """The family and link under which ``glm`` would come nearest to this fit."""
        return {}

    @property
    def _parameters(self) -> Design:
        """A design whose columns are named as `params` are."""
        return self._design

    def __repr__(self) -> str:
        name, formula = family_name(self.model), described(self.model)
        return f"<{name} fit of {formula}: {plural(self.nobs, 'row')}; see .summary()>"

    def _repr_html_(self) -> str:
        """Show a fit at the end of a notebook's cell as a short table."""
        with collecting_warnings([]):
            table = self._brief_table()
        notes = (
            [f"{plural(len(self._notes), 'note')}, and more, in .summary()."] if self._notes else []
        )
        if len(table) > _MOST_IN_BRIEF:
            notes.append(f"The first {_MOST_IN_BRIEF} of {len(table):,} coefficients.")
        shown = table[:_MOST_IN_BRIEF].filter(["coef", "se", "pvalue", "ci_lower", "ci_upper"])
        title = f"{self._family_name} fit of {described(self.model)}: {plural(self.nobs, 'row')}"
        return Summary(
            title, [shown.rename(columns=headings(0.05) | {"pvalue": "p"})], notes
        ).as_html()

    def _brief_table(self) -> pd.DataFrame:
        return self.coef_table()

    @property
    def _sample(self) -> Sample:
        return sample_of(self.model)

    @property
    def _design(self) -> Design:
        return self._sample.design

    @property
    def _notes(self) -> list[str]:
        """What the summary must say about the data and the fitting."""
        return [*self._sample.notes, *self._warnings]

    @kept
    def _sums_of_squares(self) -> tuple[float, float]:
        """The residual and the total sum of squares."""
        both = self._sample.reduce_blocks(
            partial(_residuals_and_response, self._rule), Factor.merge
        )
        response = (both.centred if self._design.intercept else both.uncentred)[:, 1]
        return float(np.sum(both.uncentred[:, 0] ** 2)), float(response @ response)

    @property
    def _fit_settings(self) -> Mapping[str, object]:
        """The arguments of ``fit`` that make the same estimator on other rows."""
        return {}

    def _units(self) -> Units | Callable[[np.random.Generator], Vector]:
        """Return what a bootstrap draws, or else what simulates a response."""
        return Units.of_rows(self.nobs)

    def _refitter(self) -> Solution | Callable[[Sample], Vector]:
        """Return what gives the coefficients for other rows: a solution, if it is least squares."""
        # Components can depend on the other responses, so all are fitted again.
        settings, response = self._fit_settings, with_all_responses(self._sample)[1]

        def refit(sample: Sample) -> Vector:
            model: Any = with_sample(self.model, sample)
            fit = model.fit(**settings)
            fit = fit if isinstance(fit, RegressionResults) else fit[fit.responses[response]]
            return np.where(getattr(fit, "converged", True), fit._rule.params(), np.nan)  # noqa: SLF001

        return refit

    @property
    def _requested(self) -> NewRowRequest:
        """The parts of the formula that a prediction needs."""
        return NewRowRequest()

    def _predictor(self, exog: Any, predict: RowFunction | None = None) -> RowFunction:
        """Return the function that predicts blocks of `exog`: by default, their fitted values."""
        return predict or self._rule.fitted

    def _predict(self, predictor: Predictions, exog: object, transform: bool, unseen: str) -> Any:
        if exog is None:
            return self._sample.per_row(predictor)
        return map_new(
            self._design,
            exog,
            predictor,
            transform=transform,
            requested=replace(self._requested, unseen=unseen),
        )

    @property
    def _is_centred(self) -> bool:
        """Whether `rsquared` compares the fit with the mean, and not with zero."""
        return bool(getattr(self, "k_constant", self._design.intercept))

    @property
    def _rsquared_fact(self) -> tuple[str, float]:
        return "R-squared" if self._is_centred else "R-squared (uncentered)", self.rsquared

    @property
    def _scoring(self) -> Scoring:
        return Scoring()

    @property
    def _path_scoring(self) -> Scoring:
        return self._scoring

    @property
    def _cv_error(self) -> float:
        """The cross-validated mean squared error, or NaN."""
        return np.nan

    def _path_predictor(self) -> tuple[pd.Index, Predictions]:
        """Return the points of the fit's path, and the function that predicts at all of them."""
        raise ArgumentError(
            f"path=True is for fits with components or a penalty, and this "
            f"{family_name(self.model)} fit has no such path."
        )

    def _evaluate(
        self, data: object, requested: NewRowRequest, path: bool
    ) -> pd.Series | pd.DataFrame:
        has_path = check_choice("path", path, (False, True))
        index, predictor = self._path_predictor() if has_path else (None, self._predictor(data))
        summed = partial(sum_errors, predictor, self._path_scoring if has_path else self._scoring)
        return reduce_new(self._design, data, requested, summed, Errors.merge).scores(index)

    def _plot_predicted(
        self, data: object, requested: NewRowRequest, ax: "Axes | None"
    ) -> "Figure":
        from linstat.report.plots.components import plot_predicted

        both = partial(errors_and_digest, self._predictor(data), self._scoring)
        if data is not None:
            errors, digest = reduce_new(self._design, data, requested, both, merge_both)
        elif requested.endog is None:
            errors, digest = self._sample.reduce(both, merge_both, ordered=True)
        else:
            raise ArgumentError("endog is for new rows; the fitted rows have their own.")
        title = f"{'Fitted' if data is None else 'New'} rows: RMSE {errors.scores()['rmse']:.3g}"
        if not np.isnan(self._cv_error):
            title += f", cross-validated {np.sqrt(self._cv_error):.3g}"
        return plot_predicted(digest.rows, self.model.endog_names, title, ax)

    def _summary(
        self,
        title: str,
        facts: Facts,
        table: pd.DataFrame,
        notes: Sequence[str] = (),
        **layout: Any,
    ) -> Summary:
        """Return the summary of a coefficient `table`, after the facts and notes of every fit."""
        shared = [
            ("Dep. Variable", self.model.endog_names),
            ("No. Observations", self.nobs),
            ("Predictors", len(self._design.predictors)),
        ]
        return summarise(title, [*shared, *facts], table, [*self._notes, *notes], **layout)

    @property
    def _constant_columns(self) -> list[int]:
        return [0] * self._design.intercept

    def _by_parameter(self, values: Vector) -> Any:
        return self._parameters.label(values)

    def __has_rows__(self) -> bool:
        return self._sample.in_memory


class HatPlot:
    """Draws the ``hat_matrix`` of a fit that has one."""

    def plot_hat_matrix(self: Any, *, ax: "Axes | None" = None) -> "Figure":
        """Draw `hat_matrix` as a heat map, for up to 2,000 rows.

        Row i has the weight of each response in fitted value i. Sort the data by a predictor or a
        group first, and the pattern shows.
        """
        from linstat.report.plots import teaching

        if self.nobs > _MOST_HAT_ROWS:
            raise LimitError(
                f"A heat map can show {_MOST_HAT_ROWS:,} rows, and the fit has {self.nobs:,}. "
                "Its diagonal is leverage."
            )
        return teaching.hat_matrix(ax, pd.DataFrame(self.hat_matrix))


Built = TypeVar("Built", bound=Model)


def build(cls: type[Built], sample: Sample, *settings: object) -> Built:
    """Return the model of a prepared sample, without the constructor that reads arrays."""
    model = object.__new__(cls)
    model._initialise(sample, *settings)
    return model


def sample_of(owner: Model | RegressionResults) -> Sample:
    """Return the data of a model or a fit."""
    return owner._sample  # noqa: SLF001


def parameters_of(fit: RegressionResults) -> Design:
    """Return a design whose columns are named as a fit's parameters are."""
    return fit._parameters  # noqa: SLF001


def choices_of(fit: RegressionResults) -> Mapping[str, str]:
    """Return the choices that tell a fit from others of its model."""
    return fit._choices  # noqa: SLF001


def shown_table(fit: RegressionResults, *, exponentiate: bool, standardize: bool) -> pd.DataFrame:
    """Return a fit's coefficients: standardised if asked, and as ratios if it has them."""
    table = fit.coef_table().drop(parameters_of(fit).basis_names)
    return fit._rescaled(table, exponentiate and fit._has_ratios, standardize)  # noqa: SLF001


def has_ratios(fit: RegressionResults) -> bool:
    """Tell whether the exponentials of a fit's coefficients are ratios."""
    return fit._has_ratios  # noqa: SLF001


def notes_of(fit: RegressionResults) -> list[str]:
    """Return what a summary must say about the data and the fitting."""
    return fit._notes  # noqa: SLF001


def is_centred(fit: RegressionResults) -> bool:
    """Tell whether a fit's R-squared is about the mean."""
    return fit._is_centred  # noqa: SLF001


def predictor_of(fit: RegressionResults, exog: object) -> Predictions:
    """Return the function that predicts blocks of `exog`."""
    return fit._predictor(exog)  # noqa: SLF001


def family_name(model: Model) -> str:
    """Return what summaries and errors call the model."""
    return model._name or type(model).__name__  # noqa: SLF001


def described(model: Model) -> str:
    """Return the formula, or the size of the arrays, short enough for one line."""
    columns = plural(len(model.exog_names), "column")
    return shorten(model.formula or f"{model.endog_names} on {columns}")


def _residuals_and_response(rule: Rule, block: Block) -> Factor:
    return factorise_arrays(rule.residuals(block)[:, None], block.y, block.weights)


def cv_error_of(fit: RegressionResults) -> float:
    """Return a fit's cross-validated mean squared error, or NaN."""
    return fit._cv_error  # noqa: SLF001


def with_sample(model: Built, sample: Sample) -> Built:
    """Return the model with its settings, on other rows or on one of its responses."""
    if sample is sample_of(model):
        return model
    narrowed = object.__new__(type(model))
    vars(narrowed).update(vars(model), _sample=sample, **{CACHE: {}})
    return narrowed
