"""statsmodels' submodules, so that its imports work after a rename.

Each is an empty stand-in, which loads the module that has a name when the name is asked for.
"""

import importlib
import sys
from functools import partial
from types import ModuleType

# The linstat modules whose ``__all__`` each group of submodules offers.
_HOMES = {
    "api": "regression regression.linear_model regression.mixed_linear_model "
    "regression.quantile_regression discrete discrete.discrete_model genmod genmod.api "
    "genmod.generalized_linear_model robust.robust_linear_model multivariate "
    "multivariate.manova",
    "api.robust": "robust",
    "api.families": "genmod.families genmod.families.family",
    "api.links": "genmod.families.links",
    "api.norms": "robust.norms",
    "api.stats": "stats stats.api stats.anova stats.diagnostic stats.stattools stats.multicomp "
    "stats.multitest stats.outliers_influence stats.sandwich_covariance sandbox sandbox.stats "
    "sandbox.stats.multicomp sandbox.regression sandbox.regression.predstd",
    "api.graphics": "graphics graphics.api graphics.factorplots graphics.gofplots "
    "graphics.regressionplots",
    "api.tools": "tools tools.tools tools.eval_measures",
    "api.nonparametric": "nonparametric nonparametric.api nonparametric.smoothers_lowess",
    "exceptions": "tools.sm_exceptions",
    "side_by_side": "iolib iolib.summary2",
}
SUBMODULES = {path: home for home, paths in _HOMES.items() for path in paths.split()}

_OUT_OF_SCOPE = {
    "time-series models": "tsa tsaplots acorr_ljungbox acorr_lm het_arch yule_walker",
    "survival models": "duration PHReg phreg",
    "additive models": "gam GLMGam",
    "multinomial models": "MNLogit mnlogit",
    "multiple imputation": "imputation",
    "density estimation": "KDEUnivariate kde",
    "tests that involve no model": "weightstats proportion power contingency_tables ttest_ind "
    "ztest proportions_ztest proportion_confint DescrStatsW",
}
_INSTEAD = {
    "AnovaRM": "lmer with a random intercept for each subject",
    "GLSAR": "gls with correlation='ar1'",
    "ProbPlot": "qqplot, or fit.plot_qq()",
    "outlier_test": "fit.outlier_test()",
    "reset_ramsey": "linear_reset with use_f=True",
    "summary_table": "summary_frame() of fit.get_influence() and of fit.get_prediction()",
}
_ADVICE = {
    name: f"Out of linstat's scope: {subject}. Keep statsmodels for that."
    for subject, names in _OUT_OF_SCOPE.items()
    for name in names.split()
} | {name: f"Use {way}." for name, way in _INSTEAD.items()}


class _Explainer:
    """The last finder of modules, which finds none and says why.

    ``from module import name`` discards the text of an AttributeError, but first looks for a
    submodule of that name.
    """

    @staticmethod
    def find_spec(fullname: str, path: object, target: object = None) -> None:
        parent, _, name = fullname.rpartition(".")
        if parent.partition(".")[0] == "linstat" and name in _ADVICE:
            raise ImportError(f"{parent} has no {name!r}. {_ADVICE[name]}", name=fullname)


def register() -> None:
    """Make every submodule importable."""
    sys.meta_path.append(_Explainer())
    for path in SUBMODULES:
        module = sys.modules[f"linstat.{path}"] = ModuleType(f"linstat.{path}")
        vars(module).update(
            __getattr__=partial(_offered, path), __dir__=partial(_names, path), __path__=[]
        )


def find(parent: str, name: str, asked: str) -> ModuleType:
    """Return a submodule of `parent`, or say why the module `asked` lacks the name."""
    if (path := f"{parent}.{name}".lstrip(".")) in SUBMODULES:
        return sys.modules[f"linstat.{path}"]
    message = f"module {asked!r} has no attribute {name!r}"
    raise AttributeError(f"{message}. {_ADVICE[name]}" if name in _ADVICE else message)


def _home(path: str) -> ModuleType:
    return importlib.import_module(f"linstat.{SUBMODULES[path]}")


def _names(path: str) -> list[str]:
    home = _home(path)
    own = [n for n, v in vars(home).items() if getattr(v, "__module__", "") == home.__name__]
    return list(getattr(home, "__all__", own))


def _offered(path: str, name: str) -> object:
    if name == "__all__":
        return _names(path)
    is_own = not name.startswith("_") and f"{path}.{name}" not in SUBMODULES
    if is_own and name in vars(_home(path)):
        return getattr(_home(path), name)
    return find(path, name, f"linstat.{path}")
