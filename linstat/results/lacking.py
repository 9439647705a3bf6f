"""Why a fit lacks a member that other families have, and what to call instead."""

from typing import TYPE_CHECKING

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


class ExplainsLacking:
    """Results that say why they lack a member."""

    def _lacking(self, name: str) -> AttributeError:
        raise NotImplementedError

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name.startswith("_") or name == "model" or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # A property's own error.
            raise self._lacking(name)


def lacking(fit: object, family: str, name: str, advice: str = "") -> AttributeError:
    """Return the error for a member that `fit` does not have, by default with the usual advice."""
    advice = advice or _advice(type(fit), name)
    return AttributeError(f"This {family} fit has no {name!r}.{advice}", name=name, obj=fit)


def _advice(kind: type, name: str) -> str:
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
