"""From the text of a formula to its terms.

patsy parses the text. Its tree is expanded here, because patsy's own expansion is recursive and
quadratic, knows no dot, has no size limit, and reads ``x**2`` as ``x`` in silence.
"""

import ast
import itertools
import math
import re
import warnings
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from patsy.parse_formula import parse_formula

from linstat.data.formula.lexing import DOT, MAX_DEPTH, Protected, protect, quoted, shorten
from linstat.exceptions import FormulaError, LimitError, LinstatError

MAX_TERMS = 200_000
_QUOTED_CALL = re.compile(r"""Q\(("[^"\\]*"|'[^'\\]*')\)""")


class Atom(NamedTuple):
    """A variable as written: a bare column, or else Python code (`column` is None)."""

    name: str
    column: str | None


@dataclass
class Sum:
    """Terms in written order, each a tuple of atom numbers, keyed by their set."""

    terms: dict[frozenset[int], tuple[int, ...]] = field(default_factory=dict)
    # True or False once the formula has said 1 or 0.
    intercept: bool | None = None

    def add(self, terms: Iterable[tuple[int, ...]]) -> "Sum":
        """Append the terms that are new."""
        for term in terms:
            self.terms.setdefault(frozenset(term), term)
        _check_size(len(self.terms))
        return self


@lru_cache(maxsize=64)
def parse(formula: str) -> tuple[Any, Protected]:
    """Return patsy's tree of the formula, and the placeholders in it."""
    _check_size(formula.count("+"))
    protected = protect(formula)
    try:
        with warnings.catch_warnings(action="ignore"):
            return parse_formula(protected.code), protected
    except Exception as error:  # patsy lets its tokeniser's errors, and some of its own, escape.
        reason = protected.restore(str(getattr(error, "message", error))).rstrip(".")
        if "^" in formula:
            reason += ". Write (a + b)**2 for interactions and I(x**2) for a square"
        raise FormulaError(f"Cannot read the formula {shorten(formula)!r}: {reason}.") from None


class Expansion:
    """Expands the sides of one formula, numbering its atoms."""

    def __init__(self, protected: Protected, columns: Collection[str]) -> None:
        self.atoms: list[Atom] = []
        self.dot: list[str] = []
        self.used_dot = False
        self._protected = protected
        self._columns = columns
        self._numbers: dict[str | Atom, int] = {}
        self._products = 0

    def expand(self, tree: Any) -> Sum:
        """Return the terms of one side of a formula."""
        try:
            return self._node(tree)
        except RecursionError:
            raise LimitError("The formula nests its operators too deeply.") from None

    def _node(self, node: Any) -> Sum:
        # A long sum is a deep left spine, so that is walked in a loop.
        spine = []
        while len(node.args) == 2:
            spine.append(node)
            node = node.args[0]
        # Each new variable in a * b * c doubles the terms, so their number is known in advance.
        crossed = itertools.takewhile(lambda parent: parent.type == "*", reversed(spine))
        operands = [node, *(parent.args[1] for parent in crossed)]
        _check_size(2 ** len({n.token.extra for n in operands if n.type == "PYTHON_EXPR"}) - 1)
        result = self._leaf(node)
        for parent in reversed(spine):
            result = self._binary(parent.type, result, parent.args[1])
        return result

    def _leaf(self, node: Any) -> Sum:
        if node.type == "PYTHON_EXPR":
            if node.token.extra != DOT:
                return Sum().add([(self._number(self._atom(node.token.extra)),)])
            self.used_dot = True
            fresh = [name for name in dict.fromkeys(self.dot) if name not in self._numbers]
            self._numbers.update(zip(fresh, itertools.count(len(self.atoms))))
            self.atoms += map(Atom._make, zip(fresh, fresh, strict=True))
            return Sum().add(zip(map(self._numbers.__getitem__, self.dot)))
        if node.type in ("ZERO", "ONE"):
            return Sum(intercept=node.type == "ONE")
        if node.type == "NUMBER":
            number = node.token.extra
            if number.isalpha():
                return Sum().add([(self._number(Atom(number, number)),)])
            raise FormulaError(
                f"The number {number} cannot be a term. Put arithmetic inside I(), as in "
                f"I({number} * x), and a column of that name in backticks: `{number}`."
            )
        if node.type == "+":
            return self._node(node.args[0])
        if node.type == "-" and node.args[0].type in ("ZERO", "ONE"):
            return Sum(intercept=node.args[0].type == "ZERO")
        if node.type == "-":
            raise FormulaError("A leading minus applies only to 1 or 0. Write I(-x) to negate x.")
        raise FormulaError("A formula has only one ~.")

    def _binary(self, operator: str, left: Sum, node: Any) -> Sum:
        if operator == "~":
            raise FormulaError("A formula has only one ~.")
        if operator == "**":
            return self._power(left, node)
        right = self._node(node)
        if operator == "+":
            if right.intercept or node.type == "ZERO" or _is_minus_one(node):
                left.intercept = right.intercept
            return left.add(right.terms.values())
        if operator == "-":
            if right.intercept or node.type == "ZERO":
                left.intercept = not right.intercept
            for term in right.terms:
                left.terms.pop(term, None)
            return left
        if left.intercept or right.intercept:
            raise FormulaError("The intercept cannot interact. Put arithmetic inside I().")
        lefts, rights = list(left.terms.values()), list(right.terms.values())
        if len(lefts) == 1 and lefts == rights:
            self._refuse_square(lefts[0], 2)
        if operator == "/":
            if max(map(len, lefts), default=0) > MAX_DEPTH:
                raise LimitError(f"The formula nests terms deeper than {MAX_DEPTH}.")
            outer = tuple(itertools.chain.from_iterable(lefts))
            return Sum(left.terms).add(self._product([outer], rights))
        products = self._product(lefts, rights)
        return Sum(left.terms).add(rights + products) if operator == "*" else Sum().add(products)

    def _product(
        self, lefts: list[tuple[int, ...]], rights: list[tuple[int, ...]]
    ) -> list[tuple[int, ...]]:
        self._products += len(lefts) * len(rights)
        # a:b and b:a are one term, so twice the limit may still fit.
        _check_size(self._products // 2)
        return [tuple(dict.fromkeys(left + right)) for left in lefts for right in rights]

    def _power(self, base: Sum, node: Any) -> Sum:
        text = node.token.extra if node.type in ("ONE", "NUMBER") else ""
        if base.intercept or not text.isdecimal() or len(text) > 9 or int(text) < 1:
            raise FormulaError(
                "** crosses terms, as in (a + b)**2, and needs a positive whole number. For a "
                "power of a variable write I(x**0.5)."
            )
        terms = list(base.terms.values())
        if len(terms) == 1 and int(text) > 1:
            self._refuse_square(terms[0], int(text))
        orders = range(2, min(len(terms), int(text)) + 1)
        result = Sum(base.terms)
        if sum(map(len, terms)) == len(set().union(*terms)):
            for size in itertools.accumulate(math.comb(len(terms), order) for order in orders):
                _check_size(len(terms) + size)
            for order in orders:
                result.add(sum(chosen, ()) for chosen in itertools.combinations(terms, order))
            return result
        highest = terms
        for _ in orders:
            highest = list(Sum().add(self._product(terms, highest)).terms.values())
            result.add(highest)
        return result

    def _refuse_square(self, term: tuple[int, ...], power: int) -> None:
        atoms = [self.atoms[number] for number in term]
        name = " * ".join(quoted(atom.column) if atom.column else atom.name for atom in atoms)
        base = name if len(term) == 1 else f"({name})"
        raise FormulaError(
            f"In a formula, crossing {name} with itself gives just {name}. For the power write "
            f"I({base}**{power})."
        )

    def _atom(self, code: str) -> Atom:
        if code.isidentifier():
            name = self._protected.names.get(code, code)
            return Atom(name, name)
        text = self._protected.restore(code)
        if match := _QUOTED_CALL.fullmatch(text):
            return Atom(text, match[1][1:-1])
        # R's dotted names, such as Sepal.Length.
        is_dotted = text in self._columns and text.replace(".", "_").isidentifier()
        return Atom(text, text if is_dotted else None)

    def _number(self, atom: Atom) -> int:
        number = self._numbers.setdefault(
            atom if atom.column is None else atom.column, len(self.atoms)
        )
        if number == len(self.atoms):
            self.atoms.append(atom)
        return number


def _is_minus_one(node: Any) -> bool:
    """Tell ``x + -1``, which R reads as removing the intercept and patsy ignores."""
    return bool(node.type == "-" and len(node.args) == 1 and node.args[0].type == "ONE")


def _check_size(count: int) -> None:
    if count > MAX_TERMS:
        raise LimitError(
            f"The formula expands to more than {MAX_TERMS:,} terms. Lower the order of its "
            "interactions."
        )


@lru_cache(maxsize=256)
def parse_expression(text: str) -> ast.expr:
    """Return the syntax tree of one variable's code, with every name as the user wrote it."""
    protected = protect(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(protected.code, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise _unreadable(text) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            if node.id == DOT:
                raise FormulaError(f"In {shorten(text)!r}: the dot cannot stand inside a function.")
            node.id = protected.names.get(node.id, node.id)
        elif isinstance(node, ast.Attribute):
            node.attr = protected.names.get(node.attr, node.attr)
        elif isinstance(node, ast.keyword | ast.arg) and node.arg is not None:
            node.arg = protected.names.get(node.arg, node.arg)
        elif isinstance(node, ast.BinOp):
            _check_operator(node, text, outermost=node is tree)
    return tree


def _check_operator(node: ast.BinOp, text: str, *, outermost: bool) -> None:
    if outermost and isinstance(node.op, ast.BitOr):
        raise _random_effect(text)
    if isinstance(node.op, ast.BitXor) and (outermost or isinstance(node.right, ast.Constant)):
        raise caret_error(text)


def caret_error(text: str) -> LinstatError:
    """Return the error for ``^`` used as a power."""
    fixed = shorten(text.replace(" ^ ", "**"))
    fixed = fixed if fixed.startswith("I(") else f"I({fixed})"
    return FormulaError(f"In {shorten(text)!r}: ^ is not a power in Python. Write {fixed}.")


def _random_effect(text: str) -> LinstatError:
    return FormulaError(
        f"({shorten(text)}) looks like a random effect, and linstat fits no random effects. "
        "Use C(group) for fixed effects, clustered errors, or gls with "
        "correlation='exchangeable'. For a logical or, write I(a | b)."
    )


def _unreadable(text: str) -> LinstatError:
    if "| |" in text:
        return _random_effect(text.replace("| |", "||"))
    spaced = re.search(r"\w+(?: +\w+)+", text)
    example = shorten(spaced[0]) if spaced else "unit price"
    return FormulaError(
        f"Cannot read the term {shorten(text)!r}. Join terms with +, and put a name that has "
        f"spaces or symbols, or is a Python keyword, in backticks: `{example}` or "
        f'Q("{example}").'
    )
