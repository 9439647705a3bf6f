"""What ``sm.name`` gives beyond a module's own names: a submodule, or why there is none."""

import importlib
import importlib.util
from types import ModuleType

# The packages that exist only as statsmodels' import paths.
PACKAGES = (
    "discrete genmod graphics iolib miscmodels multivariate nonparametric regression robust "
    "sandbox stats tools"
).split()

_OUT_OF_SCOPE = {
    "time-series models": "tsa tsaplots acorr_ljungbox acorr_lm het_arch yule_walker",
    "survival models": "duration PHReg phreg",
    "additive models": "gam GLMGam",
    "density estimation": "KDEUnivariate kde",
    "tests that involve no model": "weightstats proportion power contingency_tables ttest_ind "
    "ztest proportions_ztest proportion_confint DescrStatsW",
}
_INSTEAD = {
    "AnovaRM": "lmer with a random intercept for each subject",
    "imputation": "impute, and then pool",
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


def find(parent: str, name: str, asked: str) -> ModuleType:
    """Return a submodule of the package `parent`, or say why the module `asked` lacks the name."""
    path = ".".join(filter(None, ["linstat", parent, name]))
    is_possible = name.isidentifier() and name[0] != "_" if parent else name in PACKAGES
    if is_possible and importlib.util.find_spec(path):
        return importlib.import_module(path)
    message = f"module {asked!r} has no attribute {name!r}"
    raise AttributeError(f"{message}. {_ADVICE[name]}" if name in _ADVICE else message)
