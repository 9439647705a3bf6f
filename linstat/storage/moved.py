"""Where to find the classes that pickles of earlier releases name by their module."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType

# Old module, then old name, then the new module and name. All paths are within linstat.
Homes = dict[str, dict[str, str]]


def _in(module: str, names: str) -> dict[str, str]:
    return {name: f"{module}.{name}" for name in names.split()}


# Modules that are gone. Their packages must be importable.
GONE: Homes = {
    # The data layer.
    "data.expressions": {"Expression": "data.formula.expressions.Expression"},
    # Regressions, inference and reports.
    "inference.spreads": _in("inference.distributions", "Projected Root"),
    "regression.comparison": _in("inference.comparison", "FComparison LRComparison"),
    "regression.contrasts": _in("inference.hypotheses", "PairwiseTests TTest TermTests WaldTest"),
    "regression.summaries": {"_Frames": "report.tables.FramedSummary"},
}

# Names that left a module which still exists. It sets ``__getattr__ = forwarding(__name__)``.
LEFT: Homes = {
    # The data layer.
    # Regressions, inference and reports.
}


def forwarding(module: str) -> Callable[[str], object]:
    """Return a ``__getattr__`` that finds the names which `module` once had."""
    return partial(_find, module)


def stand_in_for_gone_modules() -> None:
    """Let pickle import the modules that are gone."""
    for path in GONE:
        module = sys.modules[f"linstat.{path}"] = ModuleType(f"linstat.{path}")
        vars(module)["__getattr__"] = forwarding(module.__name__)


def _find(module: str, name: str) -> object:
    home = (GONE | LEFT).get(module.removeprefix("linstat."), {}).get(name)
    if home is None:
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    path, _, name = home.rpartition(".")
    return getattr(importlib.import_module(f"linstat.{path}"), name)
