"""The table of what users do with a fit, and of why a fit may lack one of those things.

A results class has a follow-up if it inherits the member. For each that it lacks, its ``_lacks``
has the reason, under the name of the follow-up or of the protocol that it needs.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import pandas as pd

from linstat.data.sample import Sample
from linstat.exceptions import UnavailableError
from linstat.report.overview import Overview


class FollowUp(NamedTuple):
    """What a member `needs`, the members that come `alongside` it, and whether it reads rows.

    A follow-up that is no member is had by the classes that have a member in `shown_by`.
    """

    needs: str
    alongside: str = ""
    rows: str = ""
    shown_by: str = ""


_ANYWHERE, _IN_MEMORY = "anywhere", "in memory"
FOLLOW_UPS = {
    "bse": FollowUp("estimates"),
    "conf_int": FollowUp("estimates"),
    "t_test": FollowUp(
        "estimates", "tvalues pvalues f_test wald_test wald_test_terms t_test_pairwise"
    ),
    "anova": FollowUp("estimates"),
    "compare_f_test": FollowUp("estimates"),
    "delta_method": FollowUp("estimates", "cov_params coef_distribution"),
    "get_prediction": FollowUp("estimates"),
    "adjusted_means": FollowUp("estimates", "plot_means"),
    "adjusted_differences": FollowUp("estimates"),
    "vif": FollowUp("estimates"),
    "predict": FollowUp("predictor", "fittedvalues resid"),
    "evaluate": FollowUp("predictor", "plot_predicted"),
    "marginal_effects": FollowUp("predictor", rows=_ANYWHERE),
    "average_predictions": FollowUp("predictor", "plot_predictions", _ANYWHERE),
    "plot_diagnostics": FollowUp(
        "predictor", "plot_residuals plot_qq plot_scale_location plot_fit", _ANYWHERE
    ),
    "check_assumptions": FollowUp("predictor", rows=_ANYWHERE),
    "leverage": FollowUp("predictor", "plot_leverage", _ANYWHERE),
    "get_influence": FollowUp("predictor", "plot_influence plot_resid_leverage", _ANYWHERE),
    "hat_matrix": FollowUp("linearity", "plot_hat_matrix", _IN_MEMORY),
    "get_robustcov_results": FollowUp("scores", "cov_type", _ANYWHERE),
    "bootstrap": FollowUp("refit", rows=_IN_MEMORY),
    "compare_lr_test": FollowUp("likelihood"),
    "aic": FollowUp("likelihood", "llf bic info_criteria"),
    "design": FollowUp("scores", shown_by="get_robustcov_results"),
    "pool": FollowUp("estimates", shown_by="adjusted_means by_period"),
}
_FOLLOW_UP_OF = {
    member: name
    for name, each in FOLLOW_UPS.items()
    for member in [name, *each.alongside.split()]
    if not each.shown_by
}
# What R and scikit-learn call some members.
_OTHER_NAMES = {
    other: name
    for name, others in {
        "params": "coef_ coef coefs coefficients intercept_ fixef",
        "resid": "residuals",
        "fittedvalues": "fitted fitted_values",
        "conf_int": "confint",
        "cov_params": "vcov",
        "bse": "se std_errors",
        "pvalues": "p_values",
        "rsquared": "r2 r_squared",
        "llf": "logLik loglik",
        "leverage": "hatvalues",
        "predict": "predict_proba",
        "evaluate": "score",
        "random_effects": "ranef",
    }.items()
    for other in others.split()
}
NOT_LINEAR = "Its fitted values are no fixed linear map of the response. See leverage."
SHRUNK: Mapping[str, str] = {
    "estimates": (
        "Its coefficients are shrunk by an amount that the data do not show, so standard errors, "
        "tests and intervals would not hold. Use bootstrap() for their spread, or evaluate() on "
        "new rows."
    ),
    "scores": "Its estimates do not set a sum of scores to zero. Use bootstrap(cluster=...).",
    "likelihood": "It maximises no likelihood. Compare fits by cv_results, or by evaluate().",
    "linearity": NOT_LINEAR,
}
_UNDER_DESIGN = {
    "aic": (
        "Under a survey design it maximises a pseudo-likelihood, which gives no information "
        "criterion. Use anova(), or compare_lr_test(), which is Rao and Scott's."
    ),
    "bootstrap": "Its inference follows the survey's design. To resample, give that replicates=.",
    "get_robustcov_results": "Its covariance is the survey design's. For another, change that.",
    "check_assumptions": (
        "The checks take the rows as independent and alike, which a survey's are not. Use "
        "plot_diagnostics(), or add a term and test it."
    ),
}


class Capable(Overview):
    """Results that say what can be done with them, and why the rest cannot."""

    _lacks: ClassVar[Mapping[str, str]] = {}

    def capabilities(self) -> "pd.Series[str]":
        """Return, by follow-up, why this fit cannot give it; the text is empty if it can.

        Examples
        --------
        >>> from linstat import datasets, quantreg
        >>> reasons = quantreg("invest ~ value", datasets.load("grunfeld")).fit(0.43).capabilities()
        >>> reasons[reasons != ""].index.tolist()
        ['hat_matrix', 'compare_lr_test', 'aic']
        """
        reasons = {name: self._reason(name) or self._lack_of_rows(name) for name in FOLLOW_UPS}
        return pd.Series(reasons, name="reason").rename_axis("follow-up")

    @property
    def _family_name(self) -> str:
        """What errors call this kind of fit."""
        return type(self).__name__

    @property
    def _sample(self) -> Sample:
        raise AttributeError

    def _refusals(self) -> dict[str, str]:
        """Return the reasons for what this fit lacks, although others of its class have it."""
        return {}

    def _refusal(self, name: str) -> str:
        under_design = "" if self._sample.survey is None else _UNDER_DESIGN.get(name, "")
        return under_design or self._refusals().get(name, "")

    def _offers(self, name: str) -> bool:
        if not super()._offers(name):
            return False
        follow_up = _FOLLOW_UP_OF.get(name)
        return not follow_up or not (self._reason(follow_up) or self._lack_of_rows(follow_up))

    def _needs_rows(self, name: str) -> bool:
        return bool(FOLLOW_UPS[name].rows)

    def _reason(self, name: str) -> str:
        if any(hasattr(type(self), each) for each in (FOLLOW_UPS[name].shown_by or name).split()):
            return self._refusal(name)
        return self._lacks.get(name) or self._lacks[FOLLOW_UPS[name].needs]

    def _lack_of_rows(self, name: str) -> str:
        if self._sample.in_memory or not self._needs_rows(name):
            return ""
        if not self._sample.is_lazy:
            return "It needs the fitted rows, which were not saved with this fit."
        is_dense = FOLLOW_UPS[name].rows == _IN_MEMORY
        return "It needs the rows in memory, and they are in a Dask frame." if is_dense else ""

    def _require(self, name: str) -> None:
        """Raise if this fit refuses a follow-up."""
        if reason := self._refusal(name):
            raise UnavailableError(f"This {self._family_name} fit has no {name!r}. {reason}")

    def _missing(self, name: str) -> object:
        """Stand in for a member that the class lacks."""
        reason = self._reason(_FOLLOW_UP_OF[name]) if name in _FOLLOW_UP_OF else ""
        error = UnavailableError if reason else AttributeError
        if hasattr(type(self), meant := _OTHER_NAMES.get(name, "no name")):
            reason = f"Use {meant!r}."
        raise error(f"This {self._family_name} fit has no {name!r}. {reason}".strip())

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> object:
            if name.startswith("_") or name == "model" or hasattr(type(self), name):
                return object.__getattribute__(self, name)  # A property's own error.
            return self._missing(name)
