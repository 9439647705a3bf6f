"""The table of plots: what each shows, and what it asks of a fit whose class has it."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Plot(NamedTuple):
    """What a plot `shows`, and the test of whether it `suits` a fit."""

    shows: str
    suits: Callable[[Any], bool] = lambda fit: True


def _likelihood(fit: Any) -> Any:
    """Return the family and link of a generalised linear fit, or None."""
    return (
        getattr(fit, "_likelihood", None) if hasattr(type(fit), "plot_binned_residuals") else None
    )


def _has_chances(fit: Any) -> bool:
    return (likelihood := _likelihood(fit)) is None or bool(likelihood.is_binomial)


def _has_counts(fit: Any) -> bool:
    if (likelihood := _likelihood(fit)) is None:
        return True
    is_count = likelihood.family.is_discrete and not likelihood.is_binomial
    return bool(is_count and fit._has_distribution)  # noqa: SLF001


def _has_one_prediction(fit: Any) -> bool:
    return not hasattr(type(fit), "levels")


def _absorbs_nothing(fit: Any) -> bool:
    return not hasattr(type(fit), "absorbed_effects")


def _was_cross_validated(fit: Any) -> bool:
    return fit.cv_results is not None


def _has_curves_by_level(fit: Any) -> bool:
    design = fit._design  # noqa: SLF001
    curves = [term for term in design.smooths if term.by and len(term.margins) == 1]
    return any(design.variables[term.by.variable].levels for term in curves)


PLOTS = {
    "plot_diagnostics": Plot("four checks at once"),
    "plot_residuals": Plot("residuals against the fit, or a column"),
    "plot_qq": Plot("residuals against normal quantiles"),
    "plot_scale_location": Plot("the residuals' spread against the fit"),
    "plot_resid_leverage": Plot("residuals against leverage"),
    "plot_leverage": Plot("each row's leverage"),
    "plot_influence": Plot("each row's Cook's distance"),
    "plot_hat_matrix": Plot("how each response enters each fitted value"),
    "plot_added_variable": Plot("what a term adds to the others"),
    "plot_component_residual": Plot("the shape along one column", _absorbs_nothing),
    "plot_predicted": Plot("predicted against observed", _has_one_prediction),
    "plot_fit": Plot("the fitted curve"),
    "plot_coefficients": Plot("the coefficients"),
    "plot_predictions": Plot("average predictions along a column"),
    "plot_means": Plot("adjusted means"),
    "plot_calibration": Plot("observed against fitted chances", _has_chances),
    "plot_binned_residuals": Plot("mean residuals of a binomial fit", _has_chances),
    "plot_rootogram": Plot("observed against expected counts", _has_counts),
    "plot_weights": Plot("the rows that lost weight"),
    "plot_smooths": Plot("each smooth term"),
    "plot_smooth_difference": Plot("one level's curve less another's", _has_curves_by_level),
    "plot_groups": Plot("each group's rows and curve"),
    "plot_random_effects": Plot("each group's effects"),
    "plot_random_qq": Plot("the effects against normal quantiles"),
    "plot_group_influence": Plot("each group's Cook's distance"),
    "plot_event_study": Plot("effects by time since treatment"),
    "plot_forest": Plot("each study's estimate"),
    "plot_funnel": Plot("studies' estimates against their precision"),
    "plot_path": Plot("coefficients against the penalty"),
    "plot_cv": Plot("the cross-validated error, if the fit has one", _was_cross_validated),
    "plot_prior_posterior": Plot("the prior beside the posterior"),
    "plot_scree": Plot("each component's share"),
    "plot_scores": Plot("the rows on two components"),
    "plot_biplot": Plot("rows and variables together"),
    "plot_loadings": Plot("the variables in each component"),
    "plot_outliers": Plot("rows unlike the others"),
    "plot_contributions": Plot("the variables that make a row unusual"),
    "plot_vip": Plot("each predictor's importance"),
    "plot_trace": Plot("the objective at each step"),
}
