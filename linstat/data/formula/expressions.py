"""A variable that is computed from columns, such as ``log(x)`` or ``C(g, Sum)``."""

import ast
import contextlib
import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from linstat.data.columns import incomplete_rows, plain, refuse_text_column
from linstat.data.formula.interpreter import CaretError, Interpreter, Unlearned, names_a_module
from linstat.data.formula.lags import PANEL, Lag, moves_by_position
from linstat.data.formula.lexing import shorten
from linstat.data.formula.scope import ABSENT, LIBRARY, SPECIAL_CALLS, from_caller
from linstat.data.formula.terms import caret_error, parse_expression
from linstat.data.frames import Columns, listing
from linstat.exceptions import DataError, FormulaError, LinstatError
from linstat.linalg.types import Mask
from linstat.stored import stored

_ORDER = "order of {}"
_FROM_R = {
    "factor": "Write C(x) for a factor.",
    "offset": "An offset is a term of its own, added with +.",
    "cbind": "It can stand only alone, on the left of the formula.",
    "s": "A smooth is a term of its own in gam, as in gam('y ~ s(x) + s(z, by=g) + g', data).",
    "c": "Write a list as [1, 2].",
    "pi": "Write np.pi.",
    "TRUE": "Write True.",
    "FALSE": "Write False.",
}


class Evaluated(NamedTuple):
    """A Series or a matrix, its gaps, and those of them that the code itself made."""

    values: Any
    gaps: Mask | None
    undefined: Mask | None
    opaque: bool


@stored("expression")
@dataclass(eq=False)
class Expression:
    """Code, with everything needed to run it again on new rows.

    Attributes
    ----------
    text : str
        The code as written.
    columns : tuple of str
        The columns it reads.
    constants : dict
        The caller's functions and values that it names, as they were at the fit.
    states : dict
        What each transform learned, numbered as they are written, and the order of the categories
        of each ordered column. Code with a lag has its panel's columns and times here too.
    row_wise : bool
        False if a row's value depends on other rows.
    """

    text: str
    columns: tuple[str, ...]
    constants: dict[str, Any]
    states: dict[str, Any] = field(default_factory=dict)
    row_wise: bool = True

    def __deepcopy__(self, memo: dict[int, Any]) -> "Expression":
        # Modules cannot be copied, and nothing here changes after the fit.
        return self

    @property
    def is_factor(self) -> bool:
        """Whether the code is wrapped in ``C()``."""
        return _factor_call(parse_expression(self.text)) is not None

    @property
    def shifts_rows(self) -> bool:
        """Whether the code takes a neighbouring row by its position."""
        return moves_by_position(parse_expression(self.text))

    @property
    def has_lags(self) -> bool:
        """Whether the code looks up other periods of a panel."""
        return PANEL in self.states

    def evaluate(self, columns: Columns, *, whole: bool = False) -> Evaluated:
        """Run the code. If these rows are the `whole` data, transforms learn from them."""
        return self._run(self.sources(columns), columns.frame.index, whole)

    def sources(self, columns: Columns) -> dict[str, pd.Series]:
        """Return the columns that the code reads."""
        sources = {name: plain(columns[name], narrow=True) for name in self.columns}
        for name, column in sources.items():
            if (order := self.states.get(_ORDER.format(name))) is not None:
                sources[name] = _in_order(name, column, order)
        return sources

    def is_row_wise(self, columns: Columns, full: Evaluated) -> bool:
        """Tell whether some telling rows keep their values when evaluated without the others."""
        sources, index = self.sources(columns), columns.frame.index
        if not full.opaque or not len(index):
            return True
        rows = _telling_rows(sources, len(index))
        for chosen in [rows[::-1], *([row] for row in rows)]:
            few = {name: column.iloc[chosen] for name, column in sources.items()}
            try:
                alone = self._run_apart(few, index[chosen])
            except LinstatError:
                return False
            if not _agree(alone, full, chosen):
                return False
        return True

    def _run_apart(self, sources: dict[str, pd.Series], index: pd.Index) -> Evaluated:
        """Run on rows that declare only their own categories, as new rows may."""
        apart = {
            name: column.cat.remove_unused_categories()
            for name, column in sources.items()
            if _categories(column) and _ORDER.format(name) not in self.states
        }
        if apart:
            # Code that fails without the other categories cannot be wrong in silence.
            with contextlib.suppress(LinstatError):
                return self._run(sources | apart, index, whole=False)
        return self._run(sources, index, whole=False)

    def telling_rows(self, columns: Columns) -> pd.DataFrame:
        """Return the few rows, of the columns read, that best show a dependence on other rows."""
        rows = _telling_rows(self.sources(columns), len(columns.frame))
        return columns.frame.iloc[rows, [columns.position(name) for name in self.columns]]

    def _run(self, sources: dict[str, pd.Series], index: pd.Index, whole: bool) -> Evaluated:
        interpreter = Interpreter(sources, index, self.constants, self.states, whole=whole)
        try:
            with np.errstate(all="ignore"):
                value, gaps = interpreter.visit(parse_expression(self.text), exact=True)
            values = _by_row(value, index)
        except Unlearned:
            raise
        except CaretError:
            raise caret_error(self.text) from None
        except LinstatError as error:
            raise type(error)(f"In {shorten(self.text)!r}: {error}") from None
        except Exception as error:
            if not whole and any(column.isna().all() for column in sources.values()):
                # A column of nothing but gaps has no type, so x.str or x.dt fails on it.
                nothing = pd.Series(np.nan, index=index)
                return Evaluated(nothing, np.ones(len(index), dtype=bool), None, False)
            for name, column in sources.items():
                refuse_text_column(name, column)
            reason = str(error).rstrip(".").replace(".bind()", "()") or type(error).__name__
            raise FormulaError(f"Cannot evaluate {shorten(self.text)!r}: {reason}.") from error
        if isinstance(values, pd.Series):
            values = plain(values)
            is_whole = all(column.dtype.kind in "biu" for column in sources.values())
            if self.is_factor and (is_whole or self.text.startswith("i(")):
                values = _with_integer_labels(values)
        missing = incomplete_rows(values)
        gaps = missing if gaps is None else gaps | missing
        undefined = None if interpreter.undefined is None else interpreter.undefined & gaps
        return Evaluated(values, gaps if gaps.any() else None, undefined, interpreter.opaque)


def compile_expression(
    text: str, columns: Columns, scope: Mapping[str, Any], panel: tuple[str, str] | None = None
) -> Expression:
    """Find what each name in `text` means. A factor's contrast and levels are not its business."""
    tree = parse_expression(text)
    expression, factor = _compile(text, tree, columns, scope, as_data=True), _factor_call(tree)
    called = (use.name for use in _uses(tree, text) if use.called)
    if any(isinstance(expression.constants.get(name, LIBRARY.get(name)), Lag) for name in called):
        if panel is None:
            raise FormulaError(
                f"{shorten(text)!r} needs to know the units and the times. Name their columns "
                "beside the formula, as in panel=('firm', 'year'). In one series whose rows are in "
                "order, write x.shift(1) or x.diff()."
            )
        expression.columns = tuple(dict.fromkeys(expression.columns + panel))
        expression.states[PANEL], expression.row_wise = panel, False
    if factor is None or not isinstance(factor.args[0], ast.Name):
        for name in expression.columns:
            dtype = _categories(columns[name])
            # Dask has a placeholder for categories that it does not know yet.
            if (
                dtype is not None
                and dtype.ordered
                and "__UNKNOWN_CATEGORIES__" not in dtype.categories
            ):
                expression.states[_ORDER.format(name)] = dtype.categories
    return expression


def _categories(column: pd.Series) -> pd.CategoricalDtype | None:
    dtype = plain(column).dtype if isinstance(column.dtype, pd.ArrowDtype) else column.dtype
    return dtype if isinstance(dtype, pd.CategoricalDtype) else None


def _in_order(name: str, column: pd.Series, order: pd.Index) -> pd.Series:
    """Return a column with the ordered categories that it had in the fit."""
    if (dtype := _categories(column)) and dtype.ordered and dtype.categories.equals(order):
        return column
    codes, values = pd.factorize(column)
    places = dict(zip(order, range(len(order)), strict=True))
    if unseen := [value for value in values if value not in places]:
        raise DataError(
            f"{name!r} has the level {listing(map(repr, unseen), 3)}, which the fitted rows do not "
            f"have. Their levels are {listing(map(repr, order), 8)}."
        )
    codes = np.array([*map(places.get, values), -1])[codes]
    return pd.Series(pd.Categorical.from_codes(codes, order, ordered=True), column.index, name=name)


def factor_options(
    text: str, columns: Columns, scope: Mapping[str, Any], *, whole: bool
) -> dict[str, Any]:
    """Evaluate the options of ``C(x, contrast, levels)``, or the `ref` and `bin` of ``i(x)``."""
    call = _factor_call(parse_expression(text))
    options: dict[str, Any] = {}
    while call is not None:
        nodes = dict(zip(("contrast", "levels"), call.args[1:], strict=False))
        nodes |= {str(keyword.arg): keyword.value for keyword in call.keywords}
        is_c = getattr(call.func, "id", "") == "C"
        if is_c and (len(call.args) > 3 or not nodes.keys() <= {"contrast", "levels"}):
            raise FormulaError(f"In {shorten(text)!r}: C() takes data, contrast and levels.")
        for option, node in nodes.items():
            # A column named Sum or Diff is not a contrast.
            visible = columns if option == "levels" else Columns(columns.frame.iloc[:, :0])
            code = _compile(text, node, visible, scope, as_data=False)
            if code.columns and not whole:
                raise DataError(f"In {shorten(text)!r}: with a Dask frame, give levels as a list.")
            interpreter = Interpreter(
                code.sources(columns), columns.frame.index, code.constants, {}, whole=True
            )
            try:
                options.setdefault(option, interpreter.visit(node, exact=True).value)
            except Exception as error:
                raise FormulaError(f"Cannot evaluate {shorten(text)!r}: {error}.") from error
        call = _factor_call(call.args[0])
    return options


def _factor_call(node: ast.expr) -> ast.Call | None:
    match node:
        case ast.Call(ast.Name("C" | "i"), [_, *_]):
            return node
        case ast.Call(ast.Name("I"), [inner]):
            return _factor_call(inner)
    return None


class _Use(NamedTuple):
    name: str
    called: bool = False
    attribute: str | None = None
    # Inside a keyword argument, where a vector is an option such as knots rather than data.
    optional: bool = False
    quoted: bool = False


def _uses(tree: ast.expr, text: str) -> Iterator[_Use]:
    local = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    local |= {
        n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)
    }
    pending: list[tuple[ast.AST, bool]] = [(tree, False)]
    while pending:
        node, optional = pending.pop()
        children = list(ast.iter_child_nodes(node))
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(name)]):
                yield _Use(str(name), quoted=True)
                children = []
            case ast.Call(ast.Name("Q")):
                raise FormulaError(f"In {shorten(text)!r}: Q() takes a column's name in quotes.")
            case ast.Call(ast.Name(name), args) if name in SPECIAL_CALLS:
                children = [*args[:1], *(node.keywords if name == "i" else ())]
            case ast.Call(ast.Name(name)) if name not in local:
                yield _Use(name, called=True)
                children = children[1:]
            case ast.Attribute(ast.Name(name), attribute) if name not in local:
                yield _Use(name, attribute=attribute, optional=optional)
                children = []
            case ast.Name(name) if name not in local:
                yield _Use(name, optional=optional)
        optional = optional or isinstance(node, ast.keyword)
        pending.extend((child, optional) for child in reversed(children))


def _compile(
    text: str, tree: ast.expr, columns: Columns, scope: Mapping[str, Any], *, as_data: bool
) -> Expression:
    used: dict[str, None] = {}
    constants: dict[str, Any] = {}
    values = []
    for use in _uses(tree, text):
        found = from_caller(use.name, scope, called=use.called)
        known = {} if found is ABSENT else {use.name: found}
        is_code = use.called or names_a_module(use.name, use.attribute, known)
        if use.quoted or (use.name in columns and not is_code):
            columns.position(use.name)
            used[use.name] = None
            continue
        is_lacking = found is ABSENT or (use.called and not callable(found))
        if is_lacking and use.name not in LIBRARY:
            advice = _FROM_R.get(use.name, "")
            if use.called:
                raise FormulaError(
                    f"In {shorten(text)!r}: there is no function {use.name!r}. {advice}".strip()
                )
            raise columns.not_found(use.name, advice)
        if as_data and not is_code and not use.optional:
            values.append(use.name)
            if (
                hasattr(found, "__len__")
                and not isinstance(found, str | dict | type)
                and np.shape(found)[:1] == (len(columns.frame),)
                and not isinstance(found, list | tuple)
            ):
                raise outside_variable_error(use.name, columns)
        if found is not ABSENT:
            is_shared = callable(found) or isinstance(found, ModuleType) or not as_data
            constants[use.name] = found if is_shared else _snapshot(found)
    if values and not used:
        raise outside_variable_error(values[0], columns)
    return Expression(text, tuple(used), constants)


def outside_variable_error(name: str, columns: Columns) -> DataError:
    """Return the error for data that the caller has, but not in the frame."""
    return columns.not_found(name, "Data must be in the frame; add a variable with data.assign().")


def _snapshot(value: Any) -> Any:
    """Copy containers, so that editing one later cannot change the fit."""
    is_container = isinstance(value, list | dict | set | np.ndarray | pd.Series | pd.DataFrame)
    return copy.deepcopy(value) if is_container else value


def _by_row(value: Any, index: pd.Index) -> Any:
    """Return a Series on `index`, or a matrix with as many rows."""
    if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(index):
        if len(value) != len(index) or not (index.is_unique and index.isin(value.index).all()):
            raise ValueError("its result is not on the frame's index")
        value = value.reindex(index)
    if not isinstance(value, pd.Series | pd.api.extensions.ExtensionArray):
        value = np.asarray(value)
    if value.ndim not in (1, 2) or len(value) != len(index) or value.shape[1:] == (0,):
        raise ValueError(f"it must give one value for each of the {len(index):,} rows")
    if value.ndim == 2 and value.shape[1] > 1:
        return value.astype(np.float64, copy=False)
    return value if isinstance(value, pd.Series) else pd.Series(value.reshape(-1), index=index)


def _with_integer_labels(values: pd.Series) -> pd.Series:
    """Undo the float arithmetic in ``C(year // 10)``."""
    if values.dtype.kind != "f":
        return values
    present = values.dropna()
    is_whole = ((present % 1 == 0) & (present.abs() < 2**53)).all()
    return values.astype("Int64") if is_whole else values


def _telling_rows(sources: dict[str, pd.Series], count: int) -> list[int]:
    """Return the ends, the middle, and each column's extremes and first gap."""
    rows = [0, count // 2, count - 1]
    for column in sources.values():
        gaps = column.isna().to_numpy()
        rows.append(int(gaps.argmax()))
        if column.dtype.kind in "biuf" and not gaps.all():
            rows += [int(column.argmin()), int(column.argmax())]
    return sorted(set(rows[:15]))


def _agree(alone: Evaluated, full: Evaluated, chosen: list[int]) -> bool:
    gaps = np.zeros(len(chosen), dtype=bool) if alone.gaps is None else alone.gaps
    if (gaps != (False if full.gaps is None else full.gaps[chosen])).any():
        return False
    if gaps.all():
        return True
    whole = full.values.iloc[chosen] if isinstance(full.values, pd.Series) else full.values[chosen]
    first, second = np.asarray(alone.values)[~gaps], np.asarray(whole)[~gaps]
    if first.shape != second.shape:
        return False
    if first.dtype.kind == second.dtype.kind == "f":
        return bool(np.allclose(first, second, rtol=1e-12, atol=0))
    return bool(first.tolist() == second.tolist())
