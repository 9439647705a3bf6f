"""Reading ``s(x, k=, by=, cyclic=)`` and ``te(x, z)``, before any row is seen."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from linstat.data.design import Term
from linstat.data.formula.lexing import shorten
from linstat.data.formula.sections import split
from linstat.exceptions import FormulaError

FEWEST_KNOTS, _MOST_KNOTS = 3, 200
_USAGE = "s(x, k=10, by=group, cyclic=False) or te(x, z, k=5)"


@dataclass(eq=False, slots=True)
class DraftSmooth(Term):
    """A smooth that has no columns yet. Its `variables` are those along which it runs, then any by.

    Each of the former has a number of `knots`, and is `cyclic` or not, or over a given range. A
    random intercept has only factors, and neither.
    """

    knots: tuple[int, ...] = ()
    cyclic: tuple[bool | tuple[float, float], ...] = ()


def read_smooth(
    code: str,
    restore: Callable[[str], str],
    place: Callable[[str], int],
    scope: Mapping[str, Any],
) -> DraftSmooth:
    """Return the smooth of a call's protected `code`. `place` numbers the variable of some code."""
    function, _, inside = (part.strip() for part in code.strip()[:-1].partition("("))
    text, along, options = shorten(restore(code).strip()), [], {}
    for piece in filter(None, map(str.strip, split(inside, ","))):
        name, equals, value = (part.strip() for part in piece.partition("="))
        if equals and name.isidentifier() and not value.startswith("="):
            options[name] = value
        else:
            along.append(piece)
    if len(along) != (2 if function == "te" else 1) or options.keys() - {"k", "by", "cyclic", "bs"}:
        raise FormulaError(f"Cannot read {text!r}. A smooth is {_USAGE}.")

    def each(name: str, default: object) -> list[Any]:
        value = _value(restore(options[name]), scope, text) if name in options else default
        is_range = name == "cyclic" and _is_range(value)
        values = list(value) if isinstance(value, list | tuple) and not is_range else [value]
        if len(values) not in (1, len(along)):
            raise FormulaError(f"In {text!r}: {name} needs one value, or one for each variable.")
        return values * (len(along) // len(values))

    knots, kinds = each("k", 5 if function == "te" else 10), each("bs", "cr")
    if not all(isinstance(k, Integral) and FEWEST_KNOTS <= int(k) <= _MOST_KNOTS for k in knots):
        raise FormulaError(
            f"In {text!r}: k must be a whole number from {FEWEST_KNOTS} to {_MOST_KNOTS}."
        )
    if any(kind not in ("cr", "cc") for kind in kinds):
        raise FormulaError(
            f"In {text!r}: a smooth is a cubic spline, so leave out bs. Write cyclic=True for one "
            "whose ends meet, and (1 | group) for a random effect."
        )
    cyclic = [own or kind == "cc" for own, kind in zip(each("cyclic", False), kinds, strict=True)]
    if not all(own is True or own is False or _is_range(own) for own in cyclic):
        raise FormulaError(
            f"In {text!r}: cyclic is True, or the two values that meet, as in cyclic=(0, 24)."
        )
    variables = tuple(map(place, along + ([options["by"]] if "by" in options else [])))
    if len(set(variables)) < len(variables):
        raise FormulaError(f"In {text!r}: a variable stands twice.")
    name = f"{function}({', '.join(restore(piece).strip() for piece in along)})"
    ranges = tuple(own if isinstance(own, bool) else (own[0], own[1]) for own in cyclic)
    return DraftSmooth(name, variables, 0, 0, 0, [], tuple(map(int, knots)), ranges)


def _is_range(value: Any) -> bool:
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    is_numbers = is_pair and all(isinstance(v, Real) and not isinstance(v, bool) for v in value)
    return bool(is_numbers and value[0] < value[1])


def _value(code: str, scope: Mapping[str, Any], text: str) -> Any:
    if code in scope:
        return scope[code]
    try:
        return ast.literal_eval(code)
    except (ValueError, SyntaxError, TypeError):
        raise FormulaError(
            f"In {text!r}: cannot read {code!r}. Give a plain value such as 20, True or (0, 24), "
            "or the name of a variable that holds one."
        ) from None
