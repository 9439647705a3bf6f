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
    "stats.multitest stats.outliers_influence sandbox sandbox.stats sandbox.stats.multicomp "
    "sandbox.regression sandbox.regression.predstd",
    "api.graphics": "graphics graphics.api graphics.factorplots graphics.gofplots "
    "graphics.regressionplots",
    "api.tools": "tools tools.tools tools.eval_measures",
    "api.nonparametric": "nonparametric nonparametric.api nonparametric.smoothers_lowess",
    "exceptions": "tools.sm_exceptions",
    "models.side_by_side": "iolib iolib.summary2",
}
SUBMODULES = {path: home for home, paths in _HOMES.items() for path in paths.split()}

_OUT_OF_SCOPE = {
    "tsa": "time-series models",
    "tsaplots": "time-series models",
    "duration": "survival models",
    "PHReg": "survival models",
    "phreg": "survival models",
    "gam": "additive models",
    "GLMGam": "additive models",
    "MNLogit": "multinomial models",
    "mnlogit": "multinomial models",
    "imputation": "multiple imputation",
    "KDEUnivariate": "density estimation",
    **dict.fromkeys(
        ("weightstats", "proportion", "power", "ttest_ind", "ztest"), "tests that involve no model"
    ),
}


def register() -> None:
    """Make every submodule importable."""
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
    if name in _OUT_OF_SCOPE:
        message += f". Out of linstat's scope: {_OUT_OF_SCOPE[name]}. Keep statsmodels for that."
    raise AttributeError(message)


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
