"""Principal component regression, partial least squares and continuum regression."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import TYPE_CHECKING, ClassVar, TypeVar

import numpy as np

from linstat.arguments import check_choice, check_count, check_each
from linstat.data import prepare
from linstat.data.frames import listing, plural
from linstat.data.responses import each_response
from linstat.data.sample import Sample
from linstat.data.spectra import Steps, preprocessed
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.inference.projection import check_rank
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Mask, Vector
from linstat.models.components.calibration import PCR_PSI, PLS_PSI
from linstat.models.components.results import (
    ComponentResults,
    ContinuumResults,
    PLSResults,
    SeveralComponentResults,
    SeveralPLSResults,
    search_components,
)
from linstat.models.components.tuning import calibrate
from linstat.report.progress import progress_bar
from linstat.results.base import (
    FromFormula,
    Model,
    Scope,
    build,
    sample_of,
    with_sample,
)
from linstat.results.tuned import total_about_mean
from linstat.stored import stored
from linstat.tuning.folds import short_factor
from linstat.tuning.search import RULES, Choice

if TYPE_CHECKING:
    pass

R = TypeVar("R", bound="ComponentResults")

_DEFAULT_PSIS = tuple(tenths / 10 for tenths in range(11))


def pls(
    formula: str,
    data: object,
    standardize: bool = False,
    *,
    preprocess: Steps = (),
    weights: object = None,
    missing: str = "drop",
    subset: object = None,
    eval_env: Scope = None,
) -> "PLS":
    """Return a partial least squares model.

    The response is regressed on uncorrelated scores ``X w``, where each unit vector w in turn
    maximises ``Cov(y, X w)**2``.

    Parameters
    ----------
    formula : str
        Such as ``"fat ~ . - water"``. Without an intercept, nothing is centred. With several
        responses, as in ``"fat + water ~ ."``, each w maximises the sum of their squared
        covariances (PLS2). Their units then matter, and `standardize` leaves them as they are.
    data : DataFrame
        A pandas, polars or Dask frame, or a dict of columns.
    standardize : bool
        Scale the predictors to unit variance first. Coefficients stay in the data's units.
    preprocess : list, optional
        Steps from `linstat.preprocess`, applied in order along each row's numeric predictors.
        New rows get them too.
    weights : column name, Series or array, optional
        Inverse variances, up to a factor. They weight every mean, variance and covariance.
    missing : {"drop", "raise"}
        What a row with a missing value gets.
    subset : array, optional
        A boolean mask or index labels of the rows to use.
    eval_env : int or dict, optional
        Where the formula finds names that are not columns. By default, in the calling code.

    Examples
    --------
    >>> from linstat import datasets, pls
    >>> fit = pls("fat ~ . - water - protein", datasets.load("tecator")).fit(n_components=12)
    >>> round(fit.rsquared, 3)
    0.974
    """
    options = _data_options(missing, subset, weights, several=True)
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env)
    return build(PLS, sample, standardize, preprocess)


def pcr(
    formula: str,
    data: object,
    standardize: bool = False,
    *,
    preprocess: Steps = (),
    weights: object = None,
    missing: str = "drop",
    subset: object = None,
    eval_env: Scope = None,
) -> "PCR":
    """Return a principal component regression model. The arguments are those of `pls`.

    With centred ``X = U D V'``, the coefficients from k components are ``V_k D_k^-1 U_k' y``.

    Examples
    --------
    >>> from linstat import datasets, pcr
    >>> fit = pcr("fat ~ . - water - protein", datasets.load("tecator")).fit(n_components=12)
    >>> round(fit.rsquared, 3)
    0.961
    """
    options = _data_options(missing, subset, weights, several=True)
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env)
    return build(PCR, sample, standardize, preprocess)


def continuum(
    formula: str,
    data: object,
    standardize: bool = False,
    *,
    preprocess: Steps = (),
    weights: object = None,
    missing: str = "drop",
    subset: object = None,
    eval_env: Scope = None,
) -> "Continuum":
    """Return a continuum regression model. The arguments are those of `pls`.

    The response is regressed on uncorrelated scores ``X w``, where each unit vector w in turn
    maximises ``Cov(y, X w)**2 * Var(X w)**(psi / (1 - psi) - 1)`` (Stone and Brooks, 1990).

    Examples
    --------
    >>> from linstat import continuum, datasets
    >>> model = continuum("fat ~ . - water - protein", datasets.load("tecator"))
    >>> round(model.fit(n_components=6, psi=0.25).rsquared, 3)
    0.978
    """
    options = _data_options(missing, subset, weights, several=False)
    sample = prepare.from_formula(formula, data, options, eval_env=eval_env)
    return build(Continuum, sample, standardize, preprocess)


class ComponentModel(Model):
    """A regression on a few uncorrelated combinations of the predictors."""

    _standardize: bool

    _takes_several: ClassVar[bool] = True

    def __init__(
        self,
        endog: object,
        exog: object,
        *,
        standardize: bool = False,
        preprocess: Steps = (),
        weights: object = None,
        intercept: bool = True,
        missing: str = "drop",
        subset: object = None,
    ) -> None:
        options = _data_options(missing, subset, weights, several=self._takes_several)
        intercept = check_choice("intercept", intercept, (True, False))
        sample = prepare.from_arrays(endog, exog, options, intercept=intercept)
        self._initialise(sample, standardize, preprocess)

    @property
    def standardize(self) -> bool:
        """Whether the predictors are scaled to unit variance."""
        return self._standardize

    def _initialise(self, sample: Sample, standardize: bool, preprocess: Steps) -> None:
        if not sample.design.predictors:
            raise DataError(f"{self._name} needs at least one predictor besides the intercept.")
        if sample.nobs < 2:
            raise DataError(f"{self._name} needs at least two rows, and the data have one.")
        self._sample = preprocessed(sample, preprocess)
        self._standardize = check_choice("standardize", standardize, (False, True))

    def _fit(
        self,
        results: type[R],
        psis: Sequence[float],
        count: int | None,
        cv: object,
        rule: str,
        most: int | None,
        random_state: object,
        progress: bool | None,
    ) -> tuple[list[R], Choice]:
        check_choice("rule", rule, RULES)
        count = None if count is None else check_count("n_components", count)
        most = None if most is None else check_count("max_components", most)
        if count is not None and rule != "min":
            raise ArgumentError("n_components is given, so rule has nothing to choose.")
        design = self._sample.design
        with progress_bar(progress, "Cross-validating") as tick:
            if count is None or len(psis) > 1 or cv is not None or most is not None:
                search = search_components(
                    self._sample, self._standardize, psis, cv, random_state, tick
                )
                data = calibrate(factor := search.folds.whole, design, self._standardize)
                if count is not None:
                    check_rank(count, data.components(count, [PLS_PSI])[0].count)
                choice = search.choose(count, most, rule)
                reach = int(choice.curve("n_components")["n_components"].max())
            else:
                data = calibrate(factor := short_factor(self._sample), design, self._standardize)
                choice, reach = Choice({"psi": psis[0], "n_components": count}), count
        count, psi = int(choice.settings["n_components"]), choice.settings["psi"]
        # One more than is wanted shows whether the components use up the rank.
        (path,) = data.components(max(count + 1, reach), [psi])
        check_rank(count, path.count)
        components, further = path.first(count), data.slopes(path, reach)[:, count + 1 :]
        projection = data.x.subspace(components.weights, components.loadings, components.norms)
        norms, fits = column_norms(data.x.matrix), []
        explained = column_norms(components.loadings) * components.norms
        factors = factor.each_response(len(norms))
        for at, sample in enumerate(each_response(self._sample)):
            model, (squares, is_exact) = (
                with_sample(self, sample),
                data.residual_squares(components, at),
            )
            remarks = _remarks(
                model, data.x.constant, data.y[:, at], count, path.count == count, is_exact
            )
            fit = results(
                model=model,
                _rule=data.rule(components, at),
                _warnings=remarks + choice.notes,
                _choice=choice.of_response(at),
                _centred_total=total_about_mean(design, factors[at]),
                _projection=projection,
                _score_slopes=components.slopes[at],
                _further_slopes=further[at],
                _residual_squares=squares,
                _variance_shares=(explained / column_norms(norms[:, None])) ** 2,
                _column_norms=norms,
                _is_least_squares=path.count == count,
                _is_exact=is_exact,
                _mean_weight=factor.weight / factor.nobs,
            )
            fits.append(fit)
        return fits, choice.of_response(None)


@stored("pls_model")
class PLS(ComponentModel):
    """Partial least squares of `endog` on the columns of `exog`; see `pls`.

    An intercept is added unless ``intercept=False``, in which case nothing is centred.
    """

    _name = "PLS"

    from_formula = FromFormula(pls)

    def fit(
        self,
        n_components: int | None = None,
        *,
        cv: object = None,
        rule: str = "min",
        max_components: int | None = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "PLSResults | SeveralPLSResults":
        """Fit a given number of components, or the number that cross-validates best.

        Parameters
        ----------
        n_components : int, optional
            At most the rank of the predictors. Given together with `cv` or `max_components`, it
            is kept, and `cv_results` shows how it compares.
        cv : int, "loo", labels or splitter, optional
            A fold count (10 by default), leave-one-out, fold labels or their column's name, or an
            object with scikit-learn's ``split``. Each fold learns its own centring and scaling.
        rule : {"min", "1se"}
            Take the least error, or the fewest components within one standard error of it.
        max_components : int, optional
            The most to try. By default 20, doubled for as long as the error still falls.
        random_state : int or Generator
            Deals the rows to the folds.
        progress : bool, optional
            Show a progress bar. By default it appears after two seconds.
        """
        search = cv, rule, max_components, random_state, progress
        fits, choice = self._fit(PLSResults, [PLS_PSI], n_components, *search)
        return SeveralPLSResults(self, [*fits], choice) if fits[1:] else fits[0]


@stored("pcr_model")
class PCR(ComponentModel):
    """Principal component regression of `endog` on the columns of `exog`; see `pcr`.

    An intercept is added unless ``intercept=False``, in which case nothing is centred.
    """

    _name = "PCR"

    from_formula = FromFormula(pcr)

    def fit(
        self,
        n_components: int | None = None,
        *,
        cv: object = None,
        rule: str = "min",
        max_components: int | None = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "ComponentResults | SeveralComponentResults":
        """Fit the components. The arguments are those of `PLS.fit`."""
        search = cv, rule, max_components, random_state, progress
        fits, choice = self._fit(ComponentResults, [PCR_PSI], n_components, *search)
        return SeveralComponentResults(self, fits, choice) if fits[1:] else fits[0]


@stored("continuum_model")
class Continuum(ComponentModel):
    """Continuum regression of `endog` on the columns of `exog`; see `continuum`.

    An intercept is added unless ``intercept=False``, in which case nothing is centred.
    """

    _name = "Continuum"
    _takes_several = False

    from_formula = FromFormula(continuum)

    def fit(
        self,
        n_components: int | None = None,
        *,
        psi: float | Iterable[float] | None = None,
        cv: object = None,
        rule: str = "min",
        max_components: int | None = None,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "ContinuumResults":
        """Fit the components. The arguments other than `psi` are those of `PLS.fit`.

        Parameters
        ----------
        psi : float or list of float, optional
            From 0 (least squares) through 0.5 (PLS) to 1 (PCR). Cross-validation chooses from a
            list, by default 0, 0.1, ..., 1. It takes the psi with the least error, and `rule` then
            applies to the number of components at that psi.
        """
        search = cv, rule, max_components, random_state, progress
        psis = _DEFAULT_PSIS if psi is None else sorted(check_each("psi", psi, _read_psi))
        return self._fit(ContinuumResults, psis, n_components, *search)[0][0]


def _data_options(
    missing: str, subset: object, weights: object, *, several: bool
) -> prepare.Options:
    return prepare.Options(
        prepare.check_missing(missing),
        subset=subset,
        weights=weights,
        takes=["responses"] if several else [],
    )


def _read_psi(name: str, psi: object) -> float:
    if not isinstance(psi, Real) or not 0 <= float(psi) <= 1:
        raise ArgumentError(f"psi must be a number from 0 to 1, or a list of them, not {psi!r}.")
    return float(psi)


def _remarks(
    model: ComponentModel, constant: Mask, y: Vector, count: int, at_rank: bool, is_exact: bool
) -> list[str]:
    """Return the notes on columns and fits that carry no information."""
    notes, design = [], sample_of(model).design
    if constant.any():
        names = [design.predictors[at] for at in np.flatnonzero(constant)]
        notes.append(f"Constant, so given coefficient 0: {listing(map(repr, names))}.")
    if at_rank and count < np.count_nonzero(~constant):
        notes.append(
            f"The predictors have rank {count}, so many coefficients fit equally well, and "
            "these are the shortest. outlier_scores shows new rows that break the pattern."
        )
    if not y.any():
        message = (
            f"{model.endog_names!r} is constant, so every slope is 0 and R-squared is undefined."
        )
    elif count + design.intercept >= model.nobs:
        message = (
            f"With {plural(count, 'component')} the fit passes through all {model.nobs} rows, "
            "so intervals are undefined. Use fewer components."
        )
    elif is_exact:
        message = "The fit is perfect but for rounding, so intervals are undefined."
    else:
        return notes
    return [*notes, warn(message, RankWarning)]
