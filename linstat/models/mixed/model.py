"""Linear mixed models: their arguments, and `fit`."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, listed
from linstat.data import prepare
from linstat.data.columns import plain as plain_column
from linstat.data.dask.partitions import columns_of
from linstat.data.formula.lexing import quoted
from linstat.data.frames import (
    Columns,
    align,
    as_array,
    as_frame,
    as_pandas_series,
    is_dask,
    is_labelled,
    listing,
    uncovered_error,
)
from linstat.data.sample import MemorySample, Sample, crossing
from linstat.data.survey import SurveyDesign
from linstat.derived import derived
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, RankWarning, warn
from linstat.inference.covariance.request import kind_of
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.covariance.survey import check_groups, is_self_weighting
from linstat.inference.estimates import Covariance
from linstat.inference.working import solve_sample, warn_of_degeneracy
from linstat.linalg.solution import Solution
from linstat.linalg.threads import serial_scipy
from linstat.linalg.types import Matrix
from linstat.models.gls.structure import (
    ErrorStructure,
    EstimatedErrors,
    Fitted,
    estimate_structure,
    periods_by_place,
)
from linstat.models.mixed.influence import MixedScores
from linstat.models.mixed.likelihood import MixedProducts
from linstat.models.mixed.mixedlm import MixedLMResults
from linstat.models.mixed.random_effects import (
    RandomFactor,
    blocks_of,
    cross_products,
    mixed_rule,
    random_factors,
)
from linstat.models.mixed.results import MixedResults
from linstat.models.mixed.structured import StructuredMixedResults
from linstat.models.mixed.variances import (
    Parameterisation,
    estimate_variances,
    kenward_roger,
    satterthwaite,
)
from linstat.results.base import FromFormula, Model, Scope, build, sample_of, with_sample
from linstat.results.normal import data_options
from linstat.results.survey import takes_design
from linstat.stored import stored

_DF_METHODS = ("satterthwaite", "kenward-roger")
# statsmodels' optimisers. They all seek the same maximum, so linstat accepts them and uses its own.
_OPTIMISERS = ("bfgs", "lbfgs", "cg", "nm", "powell")


_UNEQUAL_WEIGHTS = (
    "A mixed model's variances would need sampling weights for each stage, so its design= can have "
    "neither unequal weights nor replicates. For the same coefficients use ols with this design, "
    "or gls with correlation='exchangeable'."
)


def lmer(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    weights: Any = None,
    correlation: str | None = None,
    time: Any = None,
    variance: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "MixedLM":
    """Make a linear mixed model: ``y = X b + Z u + e``, with normal effects u for each group.

    Parameters
    ----------
    formula : str
        With lme4's random terms: ``(1 | g)``, a correlated slope ``(x | g)``, an uncorrelated one
        ``(x || g)``, nested groups ``(1 | a / b)``, and several terms for crossed groups.
    data, subset, panel, missing, eval_env
        As in `linstat.ols`.
    weights : column name, Series or array, optional
        The inverse variances of the errors e.
    correlation, time, variance
        As in `gls`: "ar1" errors within the rows that share all their groups, and a factor with a
        residual variance for each level. These need the data in memory.

    Examples
    --------
    >>> from linstat import datasets, lmer
    >>> fit = lmer("weight ~ time * diet + (time | chick)", datasets.load("chicks")).fit()
    >>> fit.anova(3).loc["time:diet", ["F", "df_denom"]].round(1).tolist()
    [5.7, 45.5]
    """
    options = replace(data_options(missing, subset, weights), takes=["random", "offset"])
    sample = prepare.from_formula(
        formula, data, options, eval_env=eval_env, design=design, panel=panel
    )
    if sample.survey is not None:
        if not is_self_weighting(sample):
            raise DataError(_UNEQUAL_WEIGHTS)
        for groups in sample.rows().groups("random"):
            check_groups(sample, groups)
    if check_choice("correlation", correlation, (None, "ar1")) is None and time is not None:
        raise ArgumentError("time needs correlation='ar1'.")
    if correlation is None and variance is None:
        return build(MixedLM, sample, None)
    return build(StructuredMixedLM, sample, correlation, time, variance)


def mixedlm(
    formula: str,
    data: Any,
    re_formula: str | None = None,
    vc_formula: Mapping[str, str] | None = None,
    subset: Any = None,
    *,
    groups: Any,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "MixedLM":
    """Make a mixed model from statsmodels' arguments. New code should use `lmer`.

    It is ``lmer(f"{formula} + ({re_formula} | groups)", data)``. Each entry of `vc_formula` has one
    variance, and must be one term: ``"0 + C(a)"`` for a factor nested in the groups, ``"0 + x"``
    for a slope, or a product such as ``"0 + C(a):x"``. Beside it, the groups have no effects of
    their own unless `re_formula` gives them some.

    Examples
    --------
    >>> from linstat import datasets, mixedlm
    >>> fit = mixedlm("weight ~ time", datasets.load("chicks"), groups="chick").fit()
    >>> fit.fe_params.round(2).tolist()
    [27.85, 8.73]
    """
    if not isinstance(groups, str):
        data, groups = _with_column(data, "Group", groups, "groups", whole=subset is None)
    group, own = quoted(groups), (re_formula or "1").strip("~ ")
    has_own = own.replace(" ", "") not in ("0", "-1") and not (vc_formula and re_formula is None)
    terms = [f"{own} | {group}"] if has_own else []
    components = {name: _pieces(text) for name, text in sorted((vc_formula or {}).items())}
    terms += [_component_term(pieces, group, data) for pieces in components.values()]
    if not terms:
        raise ArgumentError(f"re_formula={re_formula!r} leaves no random effects. Use ols.")
    whole = " + ".join([formula, *(f"({term})" for term in terms)])
    model = lmer(whole, data, subset, missing=missing, eval_env=eval_env)
    return build(MixedLM, sample_of(model), components)


def _pieces(text: str) -> list[str]:
    """Return the variables whose product is an entry of ``vc_formula``; none for an intercept."""
    if (bare := re.sub(r"[\s~]", "", text)) == "1":
        return []
    found = re.fullmatch(r"(?:0|-1)\+(.+)|(.+)(?:-1|\+0)", bare)
    pieces = (found[1] or found[2]).split(":") if found else [""]
    if not all(re.fullmatch(r"C\(\w+\)|\w+", piece) for piece in pieces):
        raise ArgumentError(
            f"vc_formula cannot have {text!r}: each entry must be one term, such as '0 + C(a)', "
            "'0 + x' or '0 + C(a):x'. Write other random terms in lmer."
        )
    return pieces


def _component_term(pieces: list[str], group: str, data: Any) -> str:
    """Return the random term of an entry of ``vc_formula``. Its ``||`` marks it for `vcomp`."""
    slopes, factors = [], [group]
    columns = columns_of(data) if is_dask(data) else Columns(data)
    for piece in pieces:
        name = piece[2:-1] if piece.startswith("C(") else piece
        # As in a formula, a boolean is a factor.
        if name == piece and plain_column(columns[name]).dtype.kind in "fiu":
            slopes.append(name)
        else:
            factors.append(name)
    return f"{'0 + ' + ':'.join(slopes) if slopes else '1'} || {':'.join(factors)}"


def _with_column(
    data: Any, name: str, values: Any, what: str, *, whole: bool = True, by_label: bool = True
) -> tuple[Any, str]:
    """Return a frame that has `values`, and their name, which is changed if it is taken."""
    if not is_dask(data):
        data = as_frame(data)
        values, uncovered = align(values, data.index, None, what, by_label=by_label)
        if whole and uncovered is not None and uncovered.any():
            raise uncovered_error(what, data.index[uncovered])
    while name in data.columns:
        name += "_"
    data = data.copy(deep=False)
    data[name] = values
    return data, name


def _with_effect_columns(
    frame: pd.DataFrame, exog_re: Any, *, by_label: bool
) -> tuple[pd.DataFrame, list[str]]:
    """Return a frame that has the columns of `exog_re`, and their names."""
    exog_re = as_pandas_series(exog_re)
    if isinstance(exog_re, pd.Series):
        given = [(exog_re.name or "x_re1", exog_re)]
    elif is_labelled(exog_re):
        given = list(as_frame(exog_re).items())
    else:
        columns = np.atleast_2d(as_array(exog_re, "exog_re").T)
        given = [(f"x_re{at}", column) for at, column in enumerate(columns, 1)]
    names = []
    for label, values in given:
        wider, name = _with_column(frame, str(label), values, "exog_re", by_label=by_label)
        if name != str(label) and plain_column(wider[name]).equals(plain_column(frame[str(label)])):
            wider, name = frame, str(label)
        frame = wider
        names.append(name)
    return frame, names


@stored("mixed_model")
class MixedLM(Model):
    """A linear mixed model from arrays, with statsmodels' arguments. See `linstat.lmer`.

    No constant is added to `exog`. Each of the `groups` has correlated effects on the columns of
    `exog_re`, by default an intercept.

    Examples
    --------
    >>> from linstat import MixedLM
    >>> model = MixedLM([1, 2, 4, 6, 9, 8], [1] * 6, groups=[1, 1, 2, 2, 3, 3])
    >>> round(model.fit().scale, 6)
    1.0
    """

    _name = "Mixed Linear Model"
    # The variables of each entry of vc_formula; None for a model from lmer.
    _components: dict[str, list[str]] | None

    def __init__(
        self, endog: Any, exog: Any, groups: Any, exog_re: Any = None, missing: str = "drop"
    ) -> None:
        options = data_options(missing, None)
        frame = prepare.as_table(exog, "exog", options, name_constant=True).rename(columns=str)
        fixed, random = " + ".join(map(quoted, frame.columns)), "1"
        by_label = isinstance(exog, pd.DataFrame | pd.Series)
        if isinstance(endog, pd.Series) and not by_label and len(endog) == len(frame):
            frame, by_label = frame.set_axis(endog.index), True
        if exog_re is not None:
            frame, names = _with_effect_columns(frame, exog_re, by_label=by_label)
            random = " + ".join(["0", *map(quoted, names)])
        name = str(getattr(endog, "name", None) or "y")
        frame, name = _with_column(frame, name, endog, "endog", by_label=by_label)
        frame, group = _with_column(frame, "Group", groups, "groups", by_label=by_label)
        model = mixedlm(
            f"{quoted(name)} ~ 0 + {fixed}", frame, random, groups=group, missing=missing
        )
        self._initialise(sample_of(model), {})

    from_formula = FromFormula(mixedlm)

    @takes_design
    def fit(
        self,
        method: Any = "reml",
        df_method: str = "satterthwaite",
        *,
        reml: bool | None = None,
        maxiter: int | None = None,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        cluster: Any = None,
    ) -> MixedResults:
        """Maximise the likelihood, with the coefficients and the scale profiled out.

        Parameters
        ----------
        method : {"reml", "ml"}
            The restricted likelihood, whose variances are less biased, or the full one. The names
            of statsmodels' optimisers are accepted too, and change nothing.
        df_method : {"satterthwaite", "kenward-roger"}
            The degrees of freedom of every test and interval. Kenward and Roger's method needs
            REML, and also widens the errors for the uncertainty of the variances.
        reml : bool, optional
            statsmodels' way to choose the method.
        maxiter : int, optional
            Accepted for statsmodels' sake. The search has its own limit.
        cov_type, cov_kwds, cluster
            Clustered errors, as in `linstat.OLS.fit`, which hold even if the random terms are
            wrong. Each cluster must hold whole groups.
        """
        names = [
            check_choice("method", str(each).lower(), ("reml", "ml", *_OPTIMISERS))
            for each in listed(method)
        ]
        is_reml = "ml" not in names and check_choice("reml", reml, (None, True, False)) is not False
        df_method = check_choice("df_method", str(df_method).lower(), _DF_METHODS)
        if df_method == "kenward-roger" and not is_reml:
            raise ArgumentError(
                "Kenward and Roger's method is for REML. Fit without asking for ML."
            )
        plain, factors, data = self._prepared
        if plain.is_perfect:
            raise DataError("The fixed effects fit the response exactly, so no variance is left.")
        with serial_scipy(data.dense_cells):
            parameterisation, converged = estimate_variances(data, blocks_of(factors), is_reml)
            if (
                not parameterisation.state.is_possible
                or parameterisation.state.rss < 1e-12 * plain.rss
            ):
                raise DataError(
                    f"{self.endog_names!r} does not vary within the groups, beyond what the fixed "
                    "and random terms explain, so the residual variance is 0. Simplify the random "
                    "terms, or fit ols to one row per group."
                )
            rule, warnings = (
                mixed_rule(plain, factors, parameterisation.state),
                warn_of_degeneracy(self._sample, plain),
            )
            warnings += warn_of_trouble(parameterisation, factors, converged)
            covariance = _covariance(parameterisation, df_method, converged)
        if converged and kind_of(cov_type, cluster) != "nonrobust":
            scores = MixedScores(rule)
            covariance = covariance_of_fit(self._sample, scores, cov_type, cov_kwds, True, cluster)
        ranks = [int(np.count_nonzero(diagonal)) for _, diagonal in parameterisation.axes]
        fields = self, rule, warnings, covariance, plain, ranks, converged
        if self._components is None:
            return MixedResults(*fields)
        return MixedLMResults(*fields, self._components)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        self._sample, (self._components,) = sample, settings
        _ = self._factors
        if (
            sample.in_memory
            and np.isin(sample.rows().y[:1000], (0, 1)).all()
            and np.isin(sample.rows().y, (0, 1)).all()
        ):
            message = f"{self.endog_names!r} is only 0 or 1. To model its log odds, use glmer."
            sample.notes = (
                [*sample.notes, warn(message)] if message not in sample.notes else sample.notes
            )

    @derived
    def _factors(self) -> list[RandomFactor]:
        return random_factors(self._sample)

    @derived
    def _prepared(self) -> tuple[Solution, list[RandomFactor], MixedProducts]:
        plain = solve_sample(self._sample)
        return plain, self._factors, cross_products(self._sample, plain, self._factors)


@stored("structured_mixed_model")
class StructuredMixedLM(MixedLM):
    """A linear mixed model whose errors have a structure too, as `linstat.lmer` makes it."""

    _errors: ErrorStructure

    @takes_design
    def fit(
        self, method: Any = "reml", df_method: str = "satterthwaite", **options: Any
    ) -> MixedResults:
        """Search the errors' parameters, with those of `MixedLM.fit` at their best for each."""
        check_choice("With correlation= or variance=, df_method", df_method, ("satterthwaite",))
        restricted = check_choice("method", str(method).lower(), ("reml", "ml")) == "reml"
        restricted &= options.pop("reml", None) is not False
        self._sample.rows("Estimating a covariance")
        assert isinstance(self._sample, MemorySample)
        sample = self._sample.with_rows(correlation=None)
        fitted = partial(_fitted, random_factors(sample), restricted, [])
        at, changes, notes = estimate_structure(sample, self._errors, fitted, restricted=restricted)
        model = with_sample(self, sample.with_rows(correlation=self._errors.whitener(at)))
        fit = MixedLM.fit(model, "reml" if restricted else "ml", **options)
        return StructuredMixedResults.of(fit, EstimatedErrors.at(self._errors, at), changes, notes)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        correlation, time, variance = settings
        rows = sample.rows("lmer with correlation= or variance=")
        super()._initialise(sample, None)
        series = crossing([pd.Series(each) for each in rows.groups("random")])[0]
        if correlation and series.max() + 1 == len(series):
            raise DataError(
                "No two rows share all their groups, so there is no series to correlate."
            )
        self._errors = ErrorStructure.of(sample, correlation, series, time, variance)
        if correlation and time is None:
            assert isinstance(sample, MemorySample)
            self._errors = replace(self._errors, times=periods_by_place(sample, None, series))


def _fitted(
    factors: list[RandomFactor], restricted: bool, last: list[list[Matrix]], sample: MemorySample
) -> Fitted:
    """Fit from the `last` variances, if there are any, and put these in their place."""
    plain = solve_sample(sample)
    data = cross_products(sample, plain, factors)
    state = estimate_variances(data, blocks_of(factors), restricted, *last)[0].state
    last[:] = [state.psi]
    volume = 2 * restricted * float(np.log(state.r.diagonal()).sum())
    return Fitted(state.deviance - volume, mixed_rule(plain, factors, state).solution, state.scale)


def _covariance(parameterisation: Parameterisation, df_method: str, converged: bool) -> Covariance:
    state = parameterisation.state
    if not converged:
        return Covariance("nonrobust", np.nan, np.nan, True)
    plain = Covariance("nonrobust", state.scale, state.data.nobs - len(state.r), True)
    if df_method == "satterthwaite":
        note = "Tests and intervals have Satterthwaite's degrees of freedom."
        return replace(plain, adjustment=satterthwaite(parameterisation), notes=[note])
    adjustment, inflated = kenward_roger(parameterisation)
    note = "Standard errors and degrees of freedom are Kenward and Roger's."
    meat = state.scale * (inflated + inflated.T) / 2
    return replace(plain, kind="Kenward-Roger", matrix=meat, adjustment=adjustment, notes=[note])


def warn_of_trouble(
    parameterisation: Parameterisation, factors: list[RandomFactor], converged: bool
) -> list[str]:
    """Warn of a search that failed, and of variances that the data leave open."""
    if not converged:
        message = (
            "The search for the variances did not converge, so these are not the estimates, and "
            "errors and tests are NaN. Simplify the random terms."
        )
        return [warn(message, ConvergenceWarning)]
    values, axes = np.linalg.eigh(parameterisation.information())
    if not (flat := values < 1e-6 * max(values[-1], 1.0)).any():
        return []
    involved = np.abs(axes[:, flat]).max(axis=1) > 0.01
    names = {
        factors[each.factor].name: None for each in compress(parameterisation.directions, involved)
    }
    message = (
        f"The data do not determine the variances of {listing(map(repr, names))}, so their values "
        "are arbitrary, as may be the standard errors that rest on them. This happens when a "
        "grouping is also a fixed effect, two groupings are the same, or a slope's column does not "
        "vary within groups."
    )
    return [warn(message, RankWarning)]
