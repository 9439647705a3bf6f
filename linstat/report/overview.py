"""What ``help(fit)`` prints: the fit's main members, by task, on one screen."""

import textwrap
from typing import Any

from linstat.exceptions import LinstatError
from linstat.report.plot_table import PLOTS

_TASKS = {
    "Read": """summary coef_table params bse pvalues conf_int nobs rsquared aic selected cv_results
        posterior variance_components random_effects absorbed_effects error_covariance edf tau2
        fmi by_period by_cohort loadings scores explained_variance_ratio deviance_explained
        uniquenesses rotate""",
    "Test": """anova t_test f_test compare_f_test compare_lr_test delta_method bootstrap
        get_robustcov_results debiased manova first_stage anderson_rubin pretrend_test
        parallel_test random_terms_test heterogeneity_test lr_test""",
    "Predict": """predict get_prediction fittedvalues evaluate transform inverse_transform
        impute""",
    "Explain": "marginal_effects average_predictions adjusted_means adjusted_differences",
    "Check": "check_assumptions resid leverage get_influence vif outlier_scores",
    "Plot": " ".join(PLOTS),
    "Keep": "save",
}
# Members that a class has, and that only some of its fits can give.
_OF_SOME_FITS = ("rsquared", "absorbed_effects", "resid", "fittedvalues")
_WIDTH, _MARGIN = 88, 9


class _Docstring(str):
    """A class's docstring, which for an instance is its overview.

    pydoc lists every member of the class unless the instance's ``__doc__`` is its own.
    """

    __slots__ = ()

    def __get__(self, fit: "Overview | None", owner: type | None = None) -> str:
        return str(self) if fit is None else _overview(fit)


class Overview:
    """Results whose ``help`` is a list of their main members."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__doc__ = _Docstring(cls.__doc__ or "")

    def _offers(self, name: str) -> bool:
        """Tell whether a member works on this fit."""
        member = getattr(type(self), name, None)
        if name in PLOTS:
            return callable(member) and PLOTS[name].suits(self)
        try:
            return member is not None and (name not in _OF_SOME_FITS or hasattr(self, name))
        except LinstatError:
            return False


def offered(fit: Any, names: str) -> list[str]:
    """Return those of the members in `names` that work on the fit."""
    # A container of several fits also has whatever they have.
    fits = [fit[next(iter(fit))], fit] if hasattr(type(fit), "__iter__") else [fit]
    return [name for name in names.split() if any(each._offers(name) for each in fits)]  # noqa: SLF001


def _overview(fit: Any) -> str:
    kind = type(fit)
    lines = [textwrap.fill((kind.__doc__ or "").partition("\n")[0].replace("`", ""), _WIDTH), ""]
    for task, names in _TASKS.items():
        if found := offered(fit, names):
            first, rest = task.ljust(_MARGIN), " " * _MARGIN
            lines += textwrap.wrap(
                ", ".join(found), _WIDTH, initial_indent=first, subsequent_indent=rest
            )
    more = "help(fit.summary) explains a method, and help(type(fit)) lists every member."
    if not fit.__has_rows__():
        more = f"Its rows are not in memory, and some of these may need them. {more}"
    if hasattr(kind, "capabilities"):
        more += " fit.capabilities() says why anything is missing."
    more += f" The manual's reference has a page for {kind.__name__}."
    return "\n".join([*lines, "", *textwrap.wrap(more, _WIDTH)])
