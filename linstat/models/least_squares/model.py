"""Ordinary and weighted least squares."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from linstat.arguments import check_choice
from linstat.data import prepare
from linstat.data.responses import each_response
from linstat.data.sample import Sample
from linstat.data.survey import SurveyDesign
from linstat.derived import derived
from linstat.exceptions import ArgumentError, FormulaError, each_warning_once
from linstat.inference.absorbed import Within, absorb, drop_singletons
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.working import solve_sample, warn_of_degeneracy, working_rows
from linstat.linalg.solution import Solution
from linstat.linalg.types import Vector
from linstat.models.least_squares.absorbed import AbsorbedResults
from linstat.models.least_squares.multivariate import MultivariateResults
from linstat.models.least_squares.results import LeastSquaresResults
from linstat.results.base import FromFormula, Scope, build, with_sample
from linstat.results.groups import takes_by
from linstat.results.normal import ALGORITHMS, LinearModel, data_options
from linstat.results.survey import takes_design
from linstat.stored import stored


def ols(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    weights: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "OLS | WLS":
    """Make an ordinary least-squares model, whose ``fit()`` minimises ``|y - X b|^2``.

    Parameters
    ----------
    formula : str
        Such as ``"y ~ log(x) + g"``. It is run as Python code, so never pass untrusted text.
        Factors after a bar are absorbed, as in ``"y ~ x | firm + industry^year"``.
    data : pandas, polars or Dask frame, or dict of columns
        The data. A pandas frame may be edited afterwards without changing the model.
    subset : boolean mask or index labels, optional
        The rows to use.
    weights : column name, Series or array, optional
        With these the model is that of `wls`.
    design : SurveyDesign, optional
        How a survey drew the rows. Estimates and errors are then design-based, and `subset` is a
        domain of the population.
    panel : pair of column names, optional
        The units and the times, for ``lag(x)``, ``lead(x)`` and ``diff(x)``.
    missing : {"drop", "raise"}
        What to do with incomplete rows. The summary counts those that were dropped.
    eval_env : dict or int, optional
        Where the formula finds names that are not columns; by default in the calling code.

    Returns
    -------
    OLS

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("body_mass_g ~ flipper_length_mm + species", datasets.load("penguins")).fit()
    >>> fit.params.round(1)
    Intercept              -4031.5
    species[T.Chinstrap]    -206.5
    species[T.Gentoo]        266.8
    flipper_length_mm         40.7
    dtype: float64
    """
    wanted = data_options(missing, subset, weights, ["absorbed", "responses"])
    sample = prepare.from_formula(
        formula, data, wanted, eval_env=eval_env, design=design, panel=panel
    )
    return build(OLS, sample) if weights is None else build(WLS, sample)


def wls(
    formula: str,
    data: Any,
    *,
    subset: Any = None,
    weights: Any = 1.0,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "WLS":
    """Make a weighted least-squares model, whose ``fit()`` minimises ``sum(w * (y - X b)^2)``.

    Parameters
    ----------
    formula, data, subset, design, panel, missing, eval_env
        As for `ols`.
    weights : column name, Series or array
        Inverse variances, up to a factor; they are not counts of repeated rows. A Series is
        matched on its index. Rows of weight zero do not count. Sampling weights belong in `design`.

    Returns
    -------
    WLS

    Examples
    --------
    >>> from linstat import datasets, wls
    >>> firms = datasets.load("grunfeld")
    >>> wls("invest ~ value", firms, weights=1 / firms["value"]).fit().params.round(3).tolist()
    [2.812, 0.132]
    """
    wanted = data_options(missing, subset, _given(weights), ["absorbed", "responses"])
    return build(
        WLS,
        prepare.from_formula(formula, data, wanted, eval_env=eval_env, design=design, panel=panel),
    )


class IndependentModel(LinearModel):
    """What OLS and WLS share."""

    _takes = ("responses",)
    _solves_groups: ClassVar[bool] = True

    @takes_by
    @takes_design
    def fit(
        self,
        method: str = "pinv",
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        use_t: bool | None = None,
        *,
        cluster: Any = None,
        by: Any = None,
    ) -> Any:
        """Minimise the weighted sum of squared residuals.

        Parameters
        ----------
        method : {"pinv", "qr"}
            For ported code. Both give the same answer, by the algorithm that suits the data.
        cov_type : str
            The covariance behind every later error, test and interval: "nonrobust", "HC0" to
            "HC3", the clustered "CR0" to "CR3", "HAC", Driscoll and Kraay's "DK", the spatial
            "conley" or "fixed scale"; or statsmodels' "cluster", "hac-panel", "hac-groupsum",
            "cluster-crv3" and "cluster-jk".
        cov_kwds : dict, optional
            ``maxlags``, ``kernel`` and ``time`` for "HAC" and "DK", which without ``maxlags`` use
            a method that holds its level in short series. ``groups``, the units for "HAC"
            and otherwise the clusters. ``lat`` and ``lon`` in degrees, ``cutoff`` in km and
            ``kernel`` for "conley". ``scale`` for "fixed scale". statsmodels'
            ``use_correction``, ``df_correction`` and ``use_t``.
        use_t : bool, optional
            Use Student's t. By default True with `cluster` or absorbed effects, and for
            "nonrobust", "CR0" to "CR3", "DK" and "conley"; otherwise False.
        cluster : column name, Series or array, or a list of them, optional
            Cluster the errors: by CR2 with Satterthwaite's degrees of freedom, or by CR1 if the
            clusters are so many and even that it agrees. With several ways, each error is at least
            that of each way alone. ``cov_type="CR1"`` gives the numbers of R's fixest.
            ``"a^b"`` makes a cluster of each combination of two columns.
        by : column name, Series or array, or a list of names, optional
            Fit each group of rows by itself, and return them all as `GroupResults`.

        Returns
        -------
        LeastSquaresResults

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> model = ols("invest ~ value", datasets.load("grunfeld"))
        >>> model.fit(cluster="firm").bse.round(3).tolist()
        [13.229, 0.016]
        """
        check_choice("method", method, ALGORITHMS)
        if self._sample.design.further_responses:
            with each_warning_once():
                models = (with_sample(self, sample) for sample in each_response(self._sample))
                fits = [m.fit(method, cov_type, cov_kwds, use_t, cluster=cluster) for m in models]
            return MultivariateResults(self, fits)
        warnings = warn_of_degeneracy(self._sample, self._solution)
        rule, notes = self._rule
        covariance = covariance_of_fit(self._sample, rule, cov_type, cov_kwds, use_t, cluster)
        results = LeastSquaresResults if isinstance(rule, Solution) else AbsorbedResults
        return results(self, rule, warnings + notes, covariance)

    def fit_regularized(
        self,
        method: str = "elastic_net",
        alpha: Any = 0.0,
        L1_wt: float = 1.0,
        start_params: Any = None,
        profile_scale: bool = False,
        refit: bool = False,
        *,
        maxiter: int | None = None,
        cnvrg_tol: float | None = None,
        zero_tol: float | None = None,
    ) -> Any:
        """Fit statsmodels' elastic net, for ported code. New code should use `linstat.elastic_net`.

        It minimises ``RSS / (2n) + alpha * (L1_wt * |b|_1 + (1 - L1_wt) / 2 * |b|_2^2)``.
        """
        from linstat.models.penalised.regularized import fit_regularized

        if self._sample.design.further_responses:
            raise ArgumentError("fit_regularized takes one response. ridge takes several.")
        if self._sample.design.parts_of("absorbed"):
            raise ArgumentError("fit_regularized takes no absorbed effects. Write C(group).")
        given = (method, alpha, L1_wt, start_params, profile_scale, refit)
        return fit_regularized(
            self, *given, maxiter=maxiter, cnvrg_tol=cnvrg_tol, zero_tol=zero_tol
        )

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        if sample.design.further_responses and sample.design.parts_of("absorbed"):
            raise FormulaError("Absorbed effects take one response. Fit each, or write C(group).")
        self._sample = drop_singletons(sample)

    def _of_group(self, sample: Sample) -> Self:
        return build(type(self), sample)

    @derived
    def _rule(self) -> tuple[Solution | Within, list[str]]:
        if not self._sample.design.parts_of("absorbed"):
            return solve_sample(each_response(self._sample)[0]), []
        absorption = absorb(self._sample)
        return absorption.rule(self._sample), absorption.notes()

    @derived
    def _solution(self) -> Solution:
        return working_rows(self._sample, self._rule[0])[1]


@stored("ols_model")
class OLS(IndependentModel):
    """Ordinary least squares from arrays: ``y = X b + e``, with independent errors of one variance.

    Parameters
    ----------
    endog : Series or array
        The response.
    exog : frame or array
        The predictors. No constant is added: see `linstat.add_constant`.
    missing, subset
        As for `linstat.ols`.
    hasconst : bool, optional
        For ported code. A constant is found from the data, and this must agree.

    Examples
    --------
    >>> from linstat import OLS, add_constant
    >>> OLS([2.1, 3.9, 6.2, 7.8], add_constant([1, 2, 3, 4])).fit().params.round(2)
    array([0.15, 1.94])
    """

    _name = "OLS"

    from_formula = FromFormula(ols)


@stored("wls_model")
class WLS(IndependentModel):
    """Weighted least squares from arrays: the error of row i has variance ``scale / weights[i]``.

    Parameters
    ----------
    endog, exog, missing, hasconst, subset
        As for `linstat.OLS`.
    weights : Series, array or number
        Inverse variances, up to a factor. Rows of weight zero do not count.

    Examples
    --------
    >>> from linstat import WLS, add_constant
    >>> model = WLS([2.1, 3.9, 6.2, 7.8], add_constant([1, 2, 3, 4]), weights=[1, 2, 1, 4])
    >>> model.fit().params.round(2)
    array([0.15, 1.92])
    """

    _name = "WLS"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        weights: Any = 1.0,
        missing: str = "drop",
        hasconst: bool | None = None,
        *,
        subset: Any = None,
    ) -> None:
        self._read_arrays(
            endog, exog, data_options(missing, subset, _given(weights), ["responses"]), hasconst
        )

    from_formula = FromFormula(wls)

    @property
    def weights(self) -> Vector:
        """The weights of the rows used."""
        weights = self._sample.rows("weights").weights
        assert weights is not None
        return weights.copy()


def _given(weights: Any) -> Any:
    if weights is None:
        raise ArgumentError(
            "weights is None. Give a column name, a Series or an array, or use ols."
        )
    return weights
