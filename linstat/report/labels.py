"""Names of variables, levels and interactions, as a paper would print them."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from linstat.data.design import Design, Variable
from linstat.exceptions import ArgumentError
from linstat.report.cells import format_label

_TIMES = " \N{MULTIPLICATION SIGN} "


def factors_of(grouping: object) -> frozenset[str]:
    """Return the factors of ``a^b`` or ``b:C(a)``, which are one grouping."""
    parts = (part.strip() for part in re.split("[:^]", str(grouping)))
    return frozenset(re.sub(r"^C\((\w+)\)$", r"\1", part) for part in parts)


@dataclass(frozen=True)
class Math:
    r"""A label that is LaTeX mathematics, for `linstat.summary_col`. Any other label is plain text.

    Examples
    --------
    >>> from linstat import Math
    >>> print(Math(r"\beta_1"))
    $\beta_1$
    """

    formula: str

    def __str__(self) -> str:
        """Return the formula between dollar signs."""
        return f"${self.formula.strip('$')}$"


class Labels:
    """The user's words for names. With none at all, every name stays as the formula made it."""

    def __init__(self, given: object) -> None:
        if not isinstance(given, Mapping | None):
            raise ArgumentError("labels must be a dict, such as {'invest': 'Investment'}.")
        self._rewrites = given is not None
        self._words = {str(name): format_label(text) for name, text in (given or {}).items()}
        self._spellings: dict[frozenset[str], str] = {}

    def __contains__(self, name: object) -> bool:
        return str(name) in self._words

    def __call__(self, name: object) -> str:
        """Return the label of a whole name."""
        return self._words.get(str(name), format_label(name))

    def grouping(self, name: str) -> str:
        """Return the label of a factor, or of a combination such as ``a^b``.

        Every spelling of a combination gets the label of the first.
        """
        labelled = (each for each in self._words if factors_of(each) == factors_of(name))
        name = self._spellings.setdefault(factors_of(name), next(labelled, name))
        if not self._rewrites or name in self._words:
            return self(name)
        return _TIMES.join(self(part.strip()) for part in re.split("[:^]", name))

    def coefficient(self, name: Hashable, design: Design) -> Hashable:
        """Return the label of a coefficient, put together from those of its variables."""
        if str(name) in self._words:
            return self(name)
        if not self._rewrites or design.formula is None or name not in design.predictors:
            return name
        at = design.predictors.index(name)
        term = next((term for term in design.terms if term.start <= at < term.stop), None)
        if term is None:
            return name
        variables = [design.variables[number] for number in term.variables]
        prefix = design.prefix_of(term)
        own = str(name).removeprefix(prefix)
        variables.sort(key=lambda variable: f":{own}".find(f":{variable.name}"))
        pattern = ":".join(f"{re.escape(v.name)}(.*?)" for v in variables)
        found = re.fullmatch(pattern, own, re.DOTALL)
        return prefix + _TIMES.join(map(self._piece, variables, found.groups())) if found else name

    def _piece(self, variable: Variable, suffix: str) -> str:
        if variable.name + suffix in self._words:
            return self(variable.name + suffix)
        name = variable.name
        if name not in self._words and (bare := re.fullmatch(r"C\((\w+)(,.*)?\)", name)):
            name = bare[1]
        for level in map(str, variable.levels or ()):
            if suffix in (f"[T.{level}]", f"[{level}]"):
                return f"{self(name)} = {self(level)}"
        return self(name) + suffix
