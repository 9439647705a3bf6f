"""Where to find the classes that pickles of 0.1.0 and 0.2.0 name by their module.

pickle imports a class by its old path before any code of ours sees the data, so each such path has
an empty stand-in. The pickle of a fit names only `linstat.load`, and needs none.
"""

import importlib
import sys
from functools import partial
from types import ModuleType

# All paths are within linstat.
MODULES = {
    "core": "linalg",
    "core.absorb": "linalg.absorbing",
    "core.basis": "linalg.basis",
    "core.factor": "linalg.factor",
    "core.likelihood": "likelihood.glm",
    "core.links": "likelihood.links",
    "core.mixed": "models.mixed.likelihood",
    "core.penalty": "linalg.penalty",
    "core.posterior": "models.bayes.posterior",
    "core.separation": "likelihood.separation",
    "core.small_sample": "inference.satterthwaite",
    "core.solution": "linalg.solution",
    "core.whiten": "linalg.whitening",
    "data.expressions": "data.formula.expressions",
    "inference.assumptions": "inference.diagnostics.assumptions",
    "inference.auxiliary": "inference.diagnostics.auxiliary",
    "inference.bootstrap": "inference.resampling.bootstrap",
    "inference.column_effects": "inference.effects.column_effects",
    "inference.comparison": "inference.hypotheses",
    "inference.influence": "inference.diagnostics.influence",
    "inference.instruments": "models.iv.instruments",
    "inference.mixed_influence": "models.mixed.influence",
    "inference.prediction": "inference.effects.prediction",
    "inference.random_effects": "models.mixed.random_effects",
    "inference.spreads": "inference.distributions",
    "inference.wild": "inference.resampling.wild",
    "models.box_cox": "models.least_squares.box_cox",
    "models.glm.families": "likelihood.families",
    "models.glm.links": "likelihood.link_objects",
    "models.selection": "models.least_squares.selection",
    "regression.comparison": "inference.hypotheses",
    "regression.contrasts": "inference.hypotheses.wald",
    "regression.summaries": "report.tables",
}
RENAMED = {"_Frames": "FramedSummary"}


def stand_in_for_moved_modules() -> None:
    """Let pickle import the modules that are gone."""
    for old, new in MODULES.items():
        module = sys.modules[f"linstat.{old}"] = ModuleType(f"linstat.{old}")
        vars(module)["__getattr__"] = partial(_find, f"linstat.{new}")


def _find(home: str, name: str) -> object:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module(home), RENAMED.get(name, name))
