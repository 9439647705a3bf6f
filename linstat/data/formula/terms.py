"""From the text of a formula to its terms.

patsy parses the text. Its tree is expanded here, because patsy's own expansion is recursive and
quadratic, knows no dot, has no size limit, and reads ``x**2`` as ``x`` in silence.
"""

import ast
import itertools
import math
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from patsy.infix_parser import ParseNode
from patsy.parse_formula import parse_formula

from linstat.data.formula.lexing import DOT, MAX_DEPTH, Protected, protect, quoted, shorten
from linstat.data.formula.sections import split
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
def _protected(formula: str) -> Protected:
    _check_size(formula.count("+"))
    return protect(formula, f_strings=True)


_parsed = lru_cache(maxsize=64)(parse_formula)


class Expansion:
    """Expands the sections of one formula, numbering its atoms.

    `dot` is what the dot stands for, `written` has the columns that stand as terms by name, and
    `operators` those met so far. The `multipliers` are the variables of ``i(factor, variable)``.
    """

    def __init__(self, formula: str, columns: Collection[str]) -> None:
        self.protected = _protected(formula)
        self.atoms: list[Atom] = []
        self.dot: list[str] = []
        self.used_dot = False
        self.written: set[str | None] = set()
        self.operators: set[str] = set()
        self.multipliers: set[Atom] = set()
        self._formula, self._columns = formula, columns
        self._numbers: dict[str | Atom, int] = {}
        self._products = 0

    def sides(self, code: str) -> list[ParseNode]:
        """Return patsy's trees of what stands around the ~ in some of the protected code."""
        try:
            return list(_parsed(code).args)
        except Exception as error:  # patsy lets its tokeniser's errors, and some others, escape.
            reason = self.protected.restore(str(getattr(error, "message", error))).rstrip(".")
            if "^" in code:
                reason += ". Write (a + b)**2 for interactions and I(x**2) for a square"
            formula = shorten(self._formula)
            raise FormulaError(f"Cannot read the formula {formula!r}: {reason}.") from None

    def atom(self, code: str) -> Atom:
        """Return the atom of code that is one call."""
        return self._atom(self.sides(code)[0].token.extra)

    def name(self, term: tuple[int, ...]) -> str:
        """Return a term's name."""
        return ":".join(self.atoms[number].name for number in term)

    def expand(self, tree: ParseNode) -> Sum:
        """Return the terms of one side of a formula."""
        try:
            return self._node(tree)
        except RecursionError:
            raise LimitError("The formula nests its operators too deeply.") from None

    def _node(self, node: ParseNode) -> Sum:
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

    def _leaf(self, node: ParseNode) -> Sum:
        if node.type == "PYTHON_EXPR":
            if node.token.extra.startswith("i(") and (atoms := self._indicators(node.token.extra)):
                return Sum().add([tuple(map(self._number, atoms))])
            if node.token.extra != DOT:
                atom = self._atom(node.token.extra)
                self.written.add(atom.column)
                return Sum().add([(self._number(atom),)])
            self.used_dot = True
            _check_size(len(self.dot))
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

    def _indicators(self, code: str) -> list[Atom]:
        """Return the factor and any variable of ``i(factor, variable, ref=, bin=)``."""
        call = parse_expression(text := self.protected.restore(code))
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name):
            return []
        if not 1 <= len(call.args) <= 2 or {k.arg for k in call.keywords} - {"ref", "bin"}:
            raise FormulaError(
                f"In {shorten(text)!r}: i() takes a factor, perhaps a variable, and then ref= and "
                "bin=, as in i(year, treated, ref=2004)."
            )
        pieces = [piece.strip() for piece in split(code[2:-1], ",") if piece.strip()]
        variables = [self._atom(pieces.pop(1))] if len(call.args) == 2 else []
        self.multipliers.update(variables)
        return [Atom(self.protected.restore(f"i({', '.join(pieces)})"), None), *variables]

    def _binary(self, operator: str, left: Sum, node: ParseNode) -> Sum:
        self.operators.add(operator)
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

    def _power(self, base: Sum, node: ParseNode) -> Sum:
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
            name = self.protected.names.get(code, code)
            return Atom(name, name)
        text = self.protected.restore(code)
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


def _is_minus_one(node: ParseNode) -> bool:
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
        raise _misplaced_bar(text)
    if isinstance(node.op, ast.BitXor) and (outermost or isinstance(node.right, ast.Constant)):
        raise caret_error(text)


def caret_error(text: str) -> LinstatError:
    """Return the error for ``^`` used as a power."""
    fixed = shorten(text.replace(" ^ ", "**"))
    fixed = fixed if fixed.startswith("I(") else f"I({fixed})"
    return FormulaError(f"In {shorten(text)!r}: ^ is not a power in Python. Write {fixed}.")


def _misplaced_bar(text: str) -> LinstatError:
    return FormulaError(
        f"Cannot read the | in {shorten(text)!r}. A random term, such as (1 | g), is added to the "
        "predictors with +. For a logical or, write I(a | b)."
    )


def _unreadable(text: str) -> LinstatError:
    if "| |" in text:
        return _misplaced_bar(text.replace("| |", "||"))
    if text.startswith("[") and "~" in text:
        return FormulaError(f"{shorten(text)} must be added to the predictors with +.")
    spaced = re.search(r"\w+(?: +\w+)+", text)
    example = shorten(spaced[0]) if spaced else "unit price"
    return FormulaError(
        f"Cannot read the term {shorten(text)!r}. Join terms with +, and put a name that has "
        f"spaces or symbols, or is a Python keyword, in backticks: `{example}` or "
        f'Q("{example}").'
    )
