"""A mixed fit under statsmodels' names and in its shapes."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from linstat.data.design import Part
from linstat.data.labelled import Values
from linstat.derived import derived
from linstat.linalg.types import Vector
from linstat.models.mixed.results import MixedResults
from linstat.stored import stored


@stored("mixedlm_results")
@dataclass(frozen=True, eq=False, repr=False)
class MixedLMResults(MixedResults):
    """A fit by ``mixedlm``, which has statsmodels' names and shapes too."""

    # The variables of each entry of vc_formula, by its name.
    _components: dict[str, list[str]]

    _predicts_groups = False

    @property
    def fe_params(self) -> Values:
        """`params`."""
        return self.params

    @property
    def bse_fe(self) -> Values:
        """`bse`."""
        return self.bse

    @property
    def cov_re(self) -> pd.DataFrame:
        """The covariance of the effects of the groups."""
        first = self._design.parts_of("random")[0]
        at, places = self._places(0)
        names = self._own_names if first.correlated else []
        places = places[: len(names)]
        return pd.DataFrame(self._rule.covariances()[at][np.ix_(places, places)], names, names)

    @property
    def vcomp(self) -> Vector:
        """The variance of each entry of ``vc_formula``, in the order of their names."""
        covariances, parts = self._rule.covariances(), self._design.parts_of("random")
        found = [self._places(number) for number, part in enumerate(parts) if not part.correlated]
        return np.array([covariances[at][place, place] for at, (place,) in found])

    @property
    def random_effects(self) -> dict[Any, Any]:
        """By group, a Series of its predicted effects: its own, and then those of `vcomp`."""
        effects: dict[Any, dict[str, float]] = {}
        components = iter(self._components.items())
        for number, part in enumerate(self._design.parts_of("random")):
            at, places = self._places(number)
            values = self._rule.predicted_effects(at)[:, places]
            name, pieces = ("", []) if part.correlated else next(components, (part.name, []))
            for level, row in zip(part.levels, values, strict=True):
                group, *inner = level if part.levels.nlevels > 1 else (level,)
                names = (
                    self._own_names
                    if part.correlated
                    else [f"{name}[{_column_name(part, pieces, inner)}]"]
                )
                effects.setdefault(group, {}).update(zip(names, row, strict=True))
        return {group: pd.Series(values) for group, values in effects.items()}

    @derived
    def _own_names(self) -> list[str]:
        first = self._design.parts_of("random")[0]
        group = self._rule.factors[self._places(0)[0]].name
        return [group if name == "Intercept" else name for name in first.design.names]

    def _places(self, number: int) -> tuple[int, list[int]]:
        """Return the factor that holds a random term, and the term's places among its effects."""
        at, factor = next(p for p in enumerate(self._rule.factors) if number in p[1].parts)
        names = self._design.parts_of("random")[number].design.names
        return at, [factor.names.index(name) for name in names]


def _column_name(part: Part, pieces: list[str], levels: list[Any]) -> str:
    """Return patsy's name for the column of a variance component at these levels of its factors."""
    assert part.grouping is not None
    factors = [variable.name for variable in part.grouping.variables[1:]]
    level_of = dict(zip(factors, levels, strict=True))
    level_of |= {f"C({name})": level for name, level in level_of.items()}
    names = [f"{p}[{level_of[p]}]" if p in level_of else p for p in pieces or factors]
    return ":".join(names or part.design.names)
