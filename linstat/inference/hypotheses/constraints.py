"""Linear constraints on coefficients, ``R @ params = q``, however the user writes them."""

import difflib
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.formula.lexing import shorten
from linstat.data.frames import listing, plural
from linstat.exceptions import ArgumentError
from linstat.inference.distributions import by_labels
from linstat.linalg.types import Matrix, Vector

_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_INSIDE_WORD = re.compile(r"(?<=\w)\w")
_SPACED_SYMBOL = re.compile(r"\s*([^\w\s])\s*")


_FUNCTIONS: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "exp": (np.exp, np.exp),
    "log": (np.log, np.reciprocal),
    "log10": (np.log10, lambda x: 1 / (x * np.log(10))),
    "sqrt": (np.sqrt, lambda x: 0.5 / np.sqrt(x)),
    "abs": (np.abs, np.sign),
    "expit": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
}


def read_constraints(given: Any, index: pd.Index) -> tuple[Matrix, Vector]:
    """Return R and q from text, a list of texts, a dict of values, a matrix or a pair (R, q)."""
    if hasattr(given, "coefs") and hasattr(given, "constants"):
        given = (given.coefs, given.constants)
    texts = [given] if isinstance(given, str) else given
    if isinstance(texts, list | tuple) and texts and all(isinstance(t, str) for t in texts):
        names = _Names(index)
        rows = np.array([row for text in texts for row in _Parser(text, names).constraints()])
        contrasts, nulls = rows[:, :-1], 0.0 - rows[:, -1]
    elif isinstance(given, Mapping):
        names = _Names(index)
        contrasts = np.zeros((len(given), len(index)))
        contrasts[range(len(given)), [names.position(key) for key in given]] = 1.0
        nulls = list(given.values())
    else:
        is_pair = isinstance(given, tuple) and len(given) == 2 and np.ndim(given[0]) > 0
        matrix, nulls = given if is_pair else (given, 0.0)
        contrasts = np.atleast_2d(by_labels(matrix, index, "r_matrix"))
    return _checked(contrasts, nulls)


def _checked(contrasts: Matrix, nulls: Any) -> tuple[Matrix, Vector]:
    try:
        values = np.broadcast_to(np.asarray(nulls, dtype=np.float64).ravel(), len(contrasts))
    except (TypeError, ValueError):
        raise ArgumentError(
            f"The null values must be {plural(len(contrasts), 'number')}, one for each constraint."
        ) from None
    if not (np.isfinite(contrasts).all() and np.isfinite(values).all()):
        raise ArgumentError("A constraint must hold finite numbers only.")
    if not len(contrasts) or not contrasts.any(axis=1).all():
        raise ArgumentError("Each constraint must involve a coefficient, as in 'x = 0'.")
    return contrasts, values


class _Names:
    """Finds coefficients in text. A name may hold any symbols, so the longest match wins."""

    def __init__(self, index: pd.Index) -> None:
        self.count = len(index)
        self._exact = {str(name): position for position, name in enumerate(index)}
        self._loose: dict[str, int | None] = {}
        for name, position in self._exact.items():
            key = _SPACED_SYMBOL.sub(r"\1", name)
            self._loose[key] = None if key in self._loose else position
        self._longest = 2 * max(map(len, self._exact), default=0)

    def position(self, key: Any) -> int:
        if str(key) in self._exact:
            return self._exact[str(key)]
        if isinstance(key, int | np.integer) and 0 <= key < self.count:
            return int(key)
        raise self.unknown(str(key))

    def match(self, text: str, start: int) -> tuple[int, int] | None:
        """Return the coefficient that is named from `start` on, and where its name ends."""
        if text[start] == "`" and (end := text.find("`", start + 1)) > 0:
            quoted = text[start + 1 : end]
            if quoted in self._exact:
                return self._exact[quoted], end + 1
        for end in range(min(len(text), start + self._longest), start, -1):
            piece = text[start:end]
            if _INSIDE_WORD.match(text, end) or _NUMBER.fullmatch(piece):
                continue
            position = self._exact.get(piece, self._loose.get(_SPACED_SYMBOL.sub(r"\1", piece)))
            if position is not None:
                return position, end
        return None

    def unknown(self, word: str) -> ArgumentError:
        near = [name for name in self._exact if word in name]
        near = near or difflib.get_close_matches(word, self._exact) or list(self._exact)
        return ArgumentError(
            f"No coefficient is named {shorten(word)!r}. Use the names in params, such as "
            f"{listing(map(repr, near), joiner='or')}."
        )


class _Parser:
    """Each value is a row of weights on the coefficients, followed by a constant."""

    _kind = "constraint"

    def __init__(self, text: str, names: _Names) -> None:
        self._text, self._names, self._at = text, names, 0

    def constraints(self) -> list[Vector]:
        try:
            rows = self._list()
        except RecursionError:
            raise self._error("its brackets nest too deeply") from None
        if self._rest():
            raise self._error(f"expected +, -, *, /, = or a comma before {shorten(self._rest())!r}")
        return [row + 0.0 for row in rows]

    def _list(self) -> list[Vector]:
        rows: list[Vector] = []
        while not rows or self._take(","):
            rows += self._bracketed_list() or self._equation()
        return rows

    def _bracketed_list(self) -> list[Vector]:
        """Read ``(x = 1)``, or nothing if the bracket is only part of a side, as in ``(x) = 1``."""
        if not self._rest().startswith("(") or self._names.match(self._text, self._at):
            return []
        start = self._at
        self._at += 1
        rows = self._list()
        if self._take(")") and self._rest()[:1] in ("", ",", ")"):
            return rows
        self._at = start
        return []

    def _equation(self) -> list[Vector]:
        sides = [self._sum()]
        while self._take("==") or self._take("="):
            sides.append(self._sum())
        return sides if len(sides) == 1 else list(-np.diff(sides, axis=0))

    def _sum(self) -> Vector:
        value = self._product()
        while (operator := self._rest()[:1]) in ("+", "-"):
            self._at += 1
            value = value + self._product() if operator == "+" else value - self._product()
        return value

    def _product(self) -> Vector:
        value = self._atom()
        while (operator := self._rest()[:1]) in ("*", "/"):
            self._at += 1
            value = self._times(value, operator, self._atom())
        return value

    def _times(self, value: Vector, operator: str, other: Vector) -> Vector:
        if operator == "*" and not value[:-1].any():
            value, other = other, value
        if other[:-1].any():
            raise self._error("it is not linear in the coefficients")
        if operator == "/" and not other[-1]:
            raise self._error("it divides by zero")
        return np.asarray(value * other[-1] if operator == "*" else value / other[-1])

    def _value_of(self, position: int) -> float:
        return 0.0

    def _atom(self) -> Vector:
        value = np.zeros(self._names.count + 1)
        if not (rest := self._rest()):
            raise self._error("it ends where a coefficient or a number should be")
        if found := self._names.match(self._text, self._at):
            value[found[0]], value[-1], self._at = 1.0, self._value_of(found[0]), found[1]
        elif number := _NUMBER.match(self._text, self._at):
            value[-1], self._at = float(number[0]), number.end()
        elif rest[0] in "+-":
            self._at += 1
            return self._atom() * (1.0 if rest[0] == "+" else -1.0)
        elif self._take("("):
            value = self._sum()
            if not self._take(")"):
                raise self._error("a bracket is not closed")
        else:
            raise self._names.unknown(re.split(r"(?<=.)[\s=,+*/-]", rest, maxsplit=1)[0])
        return value

    def _rest(self) -> str:
        rest = self._text[self._at :].lstrip()
        self._at = len(self._text) - len(rest)
        return rest

    def _take(self, symbol: str) -> bool:
        found = self._rest().startswith(symbol)
        self._at += len(symbol) * found
        return found

    def _error(self, reason: str) -> ArgumentError:
        return ArgumentError(f"Cannot read the {self._kind} {shorten(self._text)!r}: {reason}.")


class _Differentiator(_Parser):
    """Each value is a gradient at `params`, followed by the value there."""

    _kind = "expression"

    def __init__(self, text: str, names: _Names, params: Vector) -> None:
        super().__init__(text, names)
        self._params = params

    def _value_of(self, position: int) -> float:
        return float(self._params[position])

    def _times(self, value: Vector, operator: str, other: Vector) -> Vector:
        a, b = value[-1], other[-1]
        if operator == "*":
            return _chain(a * b, (b, value), (a, other))
        return _chain(a / b, (1 / b, value), (-a / b**2, other))

    def _atom(self) -> Vector:
        call = re.match(rf"(?:np\.)?({'|'.join(_FUNCTIONS)})\s*(?=\()", self._rest())
        if call and not self._names.match(self._text, self._at):
            self._at += call.end()
            (function, slope), inner = _FUNCTIONS[call[1]], super()._atom()
            value = _chain(function(inner[-1]), (slope(inner[-1]), inner))
        else:
            value = super()._atom()
        if not (self._take("**") or self._take("^")):
            return value
        power = self._atom()
        a, b = value[-1], power[-1]
        return _chain(a**b, (b * a ** (b - 1), value), (a**b * np.log(a), power))


def _chain(value: float, *parts: tuple[float, Vector]) -> Vector:
    """Return a value with its gradient, given its slope in each of some inner values."""
    gradient = sum(np.where(inner[:-1] == 0, 0.0, slope * inner[:-1]) for slope, inner in parts)
    return np.append(gradient, value)


def differentiate(text: object, index: pd.Index, params: Vector) -> Vector:
    """Return the gradient of arithmetic on the coefficients, followed by its value."""
    if not isinstance(text, str):
        raise ArgumentError("An expression must be text, such as '-Intercept / age'.")
    with np.errstate(all="ignore"):
        found, *others = _Differentiator(text, _Names(index), params).constraints()
    if others:
        raise ArgumentError("Give several expressions as a list.")
    return found
