"""Why a fit lacks a member that other families have, and what to call instead."""

_TESTS = (
    "bse tvalues pvalues conf_int cov_params t_test f_test wald_test wald_test_terms anova "
    "t_test_pairwise get_prediction get_robustcov_results adjusted_means adjusted_differences "
    "marginal_effects average_predictions delta_method compare_f_test compare_lr_test fvalue "
    "f_pvalue coef_distribution plot_means plot_predictions"
).split()
_INFLUENCE = (
    "leverage hat_matrix hat_block get_influence outlier_test vif plot_leverage plot_influence "
    "plot_resid_leverage plot_hat_matrix plot_added_variable plot_component_residual "
    "check_assumptions box_cox scheffe_band"
).split()
_LIKELIHOOD = ["llf", "aic", "bic", "info_criteria", "rsquared_adj"]


def lacking(fit: object, family: str, name: str, *, several: bool = False) -> AttributeError:
    """Return the error for a member that `fit` does not have."""
    return AttributeError(
        f"This {family} fit has no {name!r}.{_advice(type(fit), name, several)}", name=name, obj=fit
    )


def _advice(kind: type, name: str, several: bool) -> str:
    if several:
        return " It has several responses: fit['name'] is the fit of one."
    if not hasattr(kind, "predict"):
        return " It only tests each coefficient: predict and plot with the fit that it came from."
    if name in _TESTS and hasattr(kind, "posterior"):
        return " It has a posterior and no tests: use conf_int(), posterior or get_prediction()."
    if name in _TESTS and not hasattr(kind, "t_test"):
        way = "debiased() for valid tests" if hasattr(kind, "debiased") else "ols for tests"
        return (
            " Its coefficients are shrunk, so the usual errors, tests and intervals would not "
            f"hold. Use {way}, bootstrap() for the estimates' spread, or evaluate() on new rows."
        )
    if name in _TESTS:
        return " Use wald_test_terms() or wald_test() for tests, average_predictions() for means."
    if name in _INFLUENCE:
        return " That is defined for least squares: use plot_diagnostics(), or call it on ols."
    if name in _LIKELIHOOD:
        return " That is not defined for this estimator. Compare fits by evaluate() on new rows."
    return ""
