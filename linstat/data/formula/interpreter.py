"""Evaluating a term's Python code, keeping track of which rows are missing.

Plain ``eval`` turns ``x > 3`` into False where x is missing, and overflows small integers. So the
syntax tree is walked instead. Each value travels with a mask of its gaps, which an operation
passes on unless it is one that deals with gaps itself (``fillna``) or moves rows (``shift``).
"""

import ast
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.typing import Expanding, ExponentialMovingWindow, Rolling, SeriesGroupBy

from linstat.data.columns import as_floats, incomplete_rows, is_text, plain
from linstat.data.formula.lags import PANEL, Lag, earlier_rows
from linstat.data.formula.scope import LIBRARY, SPECIAL_CALLS, as_transform
from linstat.data.formula.transforms import Transform
from linstat.data.frames import plural
from linstat.linalg.types import Mask

_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.MatMult: operator.matmul,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_EXACT: dict[type, Callable[..., Any]] = {
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_CONDITIONALS = frozenset({"where", "mask"})
# These compare values with the user's numbers, so they see a column in its own precision.
_COMPARISONS = frozenset(
    """eq ne lt le gt ge between isin map replace cut digitize equal not_equal less less_equal
    greater greater_equal""".split()
)
_MOVERS = frozenset({"fillna", "ffill", "bfill", "shift"})
_WINDOWS = (Expanding, ExponentialMovingWindow, Rolling, SeriesGroupBy)
_OWN_GAPS = frozenset(
    """fillna ffill bfill interpolate combine_first nan_to_num isna isnull notna notnull isnan
    isfinite fmax fmin nansum nanmean nanmax nanmin shift diff pct_change roll rolling expanding
    ewm groupby""".split()
)


class Traced(NamedTuple):
    """A value, and the rows where it is missing (None if there are none)."""

    value: Any
    gaps: Mask | None = None


class CaretError(Exception):
    """``^`` was applied to numbers."""


class Lesson(NamedTuple):
    """A transform, its options, and the summaries of the rows that it is to learn from."""

    transform: Transform
    options: dict[str, Any]
    summaries: list[Any]


class Unlearned(Exception):
    """A transform has no state yet. Carries what these rows contribute to it."""

    def __init__(self, key: str, lesson: Lesson) -> None:
        self.key, self.lesson = key, lesson


def names_a_module(name: str, attribute: str | None, constants: Mapping[str, Any]) -> bool:
    """Tell ``np.log`` from a method of a column that is named np."""
    value = constants.get(name, LIBRARY.get(name))
    return attribute is not None and isinstance(value, ModuleType) and hasattr(value, attribute)


class Interpreter:
    """One evaluation over some rows.

    With `whole` set, the rows are all there are, and transforms add what they learn to `states`.
    Afterwards `opaque` says whether the code did more than arithmetic, comparisons, ufuncs and
    transforms, so that only a trial can tell if it mixes rows. `undefined` marks rows
    where it made a gap out of values that had none.
    """

    def __init__(
        self,
        columns: Mapping[str, pd.Series],
        index: pd.Index,
        constants: Mapping[str, Any],
        states: dict[str, Any],
        *,
        whole: bool,
    ) -> None:
        self._columns, self._index, self._constants = columns, index, constants
        self._states, self._whole = states, whole
        self._transforms = itertools.count()
        self.opaque = not columns
        self.undefined: Mask | None = None

    def visit(self, node: ast.expr, *, exact: bool = False) -> Traced:
        """Evaluate `node`. Columns of integers and booleans become floats unless `exact`."""
        match node:
            case ast.Constant(value):
                return Traced(value)
            case ast.Name(name) if name in self._columns:
                return self._column(name, exact)
            case ast.Name(name):
                return Traced(self._constant(name))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC or type(op) in _EXACT:
                return self._operate(op, [left, right])
            case ast.UnaryOp(op, operand) if not isinstance(op, ast.Not):
                return self._operate(op, [operand])
            case ast.Compare(left, [op], [right]) if type(op) in _EXACT:
                return self._operate(op, [left, right])
            case ast.Attribute(ast.Name(name), attr) if names_a_module(name, attr, self._constants):
                return Traced(getattr(self._constant(name), attr))
            case ast.Attribute(owner, attr):
                self.opaque = True
                parent = self.visit(owner)
                return self._result(getattr(parent.value, attr), [parent])
            case ast.Subscript(owner, key):
                self.opaque = True
                parts = [self.visit(owner), self.visit(key, exact=True)]
                return self._result(parts[0].value[parts[1].value], parts)
            case ast.List(items) | ast.Tuple(items) if _unstarred(items):
                parts = [self.visit(item, exact=exact) for item in items]
                values = [part.value for part in parts]
                collection = values if isinstance(node, ast.List) else tuple(values)
                return Traced(collection, _union(part.gaps for part in parts))
            case ast.Call(_, args, keywords) if _unstarred(args) and all(k.arg for k in keywords):
                return self._call(node, exact)
        return self._python(node)

    def _constant(self, name: str) -> Any:
        return self._constants[name] if name in self._constants else LIBRARY[name]

    def _column(self, name: str, exact: bool) -> Traced:
        traced = self._result(self._columns[name], [], own_gaps=True)
        return traced if exact else Traced(_as_number(traced), traced.gaps)

    def _operate(self, op: ast.AST, operands: list[ast.expr]) -> Traced:
        parts = [self.visit(operand, exact=type(op) in _EXACT) for operand in operands]
        if type(op) in _ARITHMETIC:
            values = [_as_number(part) for part in parts]
            self.opaque |= isinstance(op, ast.MatMult)
            if isinstance(op, ast.Mult) and any(_holds_text(value) for value in values):
                raise TypeError("text cannot be multiplied")
            if isinstance(op, ast.Pow) and all(type(value) is int for value in values):
                # Python would compute a tower of integer powers for ever.
                values[0] = (
                    values[0] if values[0].bit_length() * values[1] < 64 else float(values[0])
                )
            return self._result(_ARITHMETIC[type(op)](*values), parts)
        values = [part.value for part in parts]
        logical = all(_kind(value) == "b" for value in values)
        if isinstance(op, ast.BitXor) and not logical:
            raise CaretError
        if isinstance(op, ast.cmpop) and _compares_text_with_number(values):
            raise TypeError("it compares text with a number")
        value, gaps = self._result(_EXACT[type(op)](*values), parts)
        if gaps is not None and logical and isinstance(op, ast.BitAnd | ast.BitOr):
            # One known True settles an or, and one known False an and, as in R.
            for part in parts:
                settles = np.asarray(part.value) == isinstance(op, ast.BitOr)
                gaps = gaps & ~(settles if part.gaps is None else settles & ~part.gaps)
        return Traced(value, gaps)

    def _call(self, node: ast.Call, exact: bool) -> Traced:
        if isinstance(node.func, ast.Name) and node.func.id in SPECIAL_CALLS:
            return self._special(node.func.id, node, exact)
        name, function, owner = self._callee(node.func)
        _refuse_overwriting(name, function, node)
        transform = as_transform(function)
        # Numbered before those inside its arguments, which is the order in which they are written.
        key = "" if transform is None else f"transform {next(self._transforms)}"
        conditional = name in _CONDITIONALS or name == "select"
        keeps_types = conditional or name.startswith("logical_") or name == "Categorical"
        compares = name in _COMPARISONS
        parts = [
            self.visit(arg, exact=compares or (keeps_types and (at == 0 or not conditional)))
            for at, arg in enumerate(node.args)
        ]
        named = {str(keyword.arg): self.visit(keyword.value) for keyword in node.keywords}
        if isinstance(function, Lag):
            return self._lagged(function, parts, named)
        if transform is not None:
            return self._transform(transform, key, parts, named)
        self.opaque |= not _is_row_wise(function)
        own_gaps = _handles_gaps(name, owner.value)
        inherited = [*parts, *named.values(), owner]
        if own_gaps or name in _CONDITIONALS:
            inherited = parts[:1] if conditional else []
            parts = [*inherited, *(Traced(_shown(part)) for part in parts[len(inherited) :])]
        elif not keeps_types and not compares and name not in ("any", "all"):
            parts = [Traced(_as_number(part), part.gaps) for part in parts]
        value = function(*(part.value for part in parts), **{k: v.value for k, v in named.items()})
        is_callers = isinstance(node.func, ast.Name) and name in self._constants
        if (
            is_callers
            and self._is_rows(value)
            and (gaps := _union(p.gaps for p in inherited)) is not None
        ):
            unhandled = _unhandled_gaps(function, parts, named, value, gaps)
            if unhandled is None or (unhandled != gaps).any():
                return self._result(value, [Traced(None, unhandled)], own_gaps=True)
        return self._result(value, inherited, own_gaps=own_gaps or conditional)

    def _callee(self, node: ast.expr) -> tuple[str, Any, Traced]:
        """Return the function's name, the function, and the value whose method it is."""
        match node:
            case ast.Name(name):
                return name, self._constant(name), Traced(None)
            case ast.Attribute(ast.Name(name), attr) if names_a_module(name, attr, self._constants):
                return attr, getattr(self._constant(name), attr), Traced(None)
            case ast.Attribute(source, attr):
                owner = self.visit(source, exact=attr in _OWN_GAPS | _COMPARISONS | {"astype"})
                receiver = owner.value
                if _handles_gaps(attr, receiver) or attr in _CONDITIONALS:
                    is_flag = _kind(receiver) == "b" and attr in _MOVERS
                    shown = _flags(owner) if is_flag else _shown(owner)
                    # These only move values, which a comparison may then want as they were.
                    keeps = _kind(receiver) == "f" and attr in _MOVERS | {"replace"}
                    receiver = shown.astype(receiver.dtype) if keeps else shown
                return attr, getattr(receiver, attr), owner
        return "", self.visit(node).value, Traced(None)

    def _special(self, name: str, node: ast.Call, exact: bool) -> Traced:
        if name == "i":
            options = {k.arg: self.visit(k.value, exact=True).value for k in node.keywords}
            factor = self.visit(node.args[0], exact=True)
            return Traced(
                _binned(factor.value, options.get("bin"), options.get("ref")), factor.gaps
            )
        if not node.args or (name != "C" and len(node.args) + len(node.keywords) > 1):
            raise TypeError(f"{name}() takes one argument")
        if name == "Q":
            return self._column(str(ast.literal_eval(node.args[0])), exact)
        return self.visit(node.args[0], exact=True)

    def _lagged(self, lag: Lag, parts: list[Traced], named: dict[str, Traced]) -> Traced:
        def shown(part: Traced) -> Any:
            value = _shown(part)
            return pd.Series(value, self._index) if np.shape(value) == self._index.shape else value

        arguments, options = list(map(shown, parts)), {k: shown(v) for k, v in named.items()}
        back, x = lag.bind(*arguments, **options), options.get("x", *arguments[:1])
        units, times = (self._columns[name] for name in self._states[PANEL])
        rows = earlier_rows(units, times, back, self._states, whole=self._whole)
        moved = x.iloc[rows].set_axis(self._index).mask(rows < 0)
        return self._result(x - moved if lag.subtracts else moved, [], own_gaps=True)

    def _transform(
        self, transform: Transform, key: str, parts: list[Traced], named: dict[str, Traced]
    ) -> Traced:
        gaps = _union(part.gaps for part in [*parts, *named.values()] if self._is_rows(part.value))
        present = slice(None) if gaps is None else ~gaps

        def complete(part: Traced) -> Any:
            # Only what came from the frame is a Series; a list of knots may be as long as it.
            by_row = isinstance(part.value, pd.Series | pd.DataFrame) or part.gaps is not None
            return (
                np.asarray(_as_number(part))[present]
                if by_row and self._is_rows(part.value)
                else part.value
            )

        x, options = transform.bind(
            *map(complete, parts), **{k: complete(v) for k, v in named.items()}
        )
        count = len(self._index) - (0 if gaps is None else int(gaps.sum()))
        if key not in self._states:
            summary = transform.summarise(x, options, whole=self._whole) if count else None
            if not self._whole:
                raise Unlearned(key, Lesson(transform, options, [summary] if count else []))
            if not count:
                raise ValueError("every value it was given is missing")
            self._states[key] = transform.learn([summary], options)
        values = transform.apply(self._states[key], x)
        if gaps is not None:
            values, complete_values = np.full((len(gaps), *values.shape[1:]), np.nan), values
            values[present] = complete_values
        return Traced(pd.Series(values, index=self._index) if values.ndim == 1 else values, gaps)

    def _python(self, node: ast.expr) -> Traced:
        """Hand lambdas, comprehensions and the like to Python itself."""
        used = {name.id for name in ast.walk(node) if isinstance(name, ast.Name)}
        columns = {name: self._column(name, False) for name in used if name in self._columns}
        names = {**LIBRARY, **self._constants, **{k: v.value for k, v in columns.items()}}
        self.opaque |= bool(columns)
        if isinstance(node, ast.Slice):
            bounds = (node.lower, node.upper, node.step)
            return Traced(slice(*(bound and self.visit(bound).value for bound in bounds)))
        code = compile(ast.Expression(node), "<formula>", "eval")
        return self._result(eval(code, {**names, "__builtins__": {}}), list(columns.values()))

    def _is_rows(self, value: Any) -> bool:
        shape = getattr(value, "shape", ()) if not isinstance(value, _WINDOWS) else ()
        return isinstance(shape, tuple) and len(shape) in (1, 2) and shape[0] == len(self._index)

    def _result(self, value: Any, inputs: list[Traced], *, own_gaps: bool = False) -> Traced:
        """Attach to `value` its own gaps and those of its inputs."""
        inherited = _union(part.gaps for part in inputs)
        if not self._is_rows(value):
            # An accessor such as x.str still stands for the rows; a number or a summary does not.
            is_summary = pd.api.types.is_scalar(value) or hasattr(type(value), "shape")
            return Traced(value, None if is_summary else inherited)
        if isinstance(value, pd.Series | pd.DataFrame) and not value.index.equals(self._index):
            return Traced(value)
        if isinstance(value, pd.Series):
            value = plain(value, narrow=True)
        missing = incomplete_rows(value)
        if not missing.any():
            return Traced(value, inherited)
        if not own_gaps:
            made = missing if inherited is None else missing & ~inherited
            self.undefined = _union([self.undefined, made])
        if _kind(value) == "b":
            value = value.fillna(False).astype(bool)
        return Traced(value, _union([inherited, missing]))


def _union(masks: Iterable[Mask | None]) -> Mask | None:
    present = [mask for mask in masks if mask is not None]
    return np.logical_or.reduce(present) if len(present) > 1 else (*present, None)[0]


def _binned(values: Any, ends: Any, references: Any) -> Any:
    """Return the values with those beyond the `ends`, other than references, moved to them."""
    if ends is None:
        return values
    if np.shape(ends) != (2,) or (None not in ends and not ends[0] < ends[1]):
        raise TypeError("bin must be the lowest and the highest level to keep, as in bin=(-4, 5)")
    values = pd.Series(values)
    return values.clip(*ends).mask(values.isin(np.ravel(references)), values)


def _unstarred(items: list[ast.expr]) -> bool:
    return not any(isinstance(item, ast.Starred) for item in items)


def _kind(value: Any) -> str:
    return (
        "b" if isinstance(value, bool) else str(getattr(getattr(value, "dtype", None), "kind", ""))
    )


def _holds_text(value: Any) -> bool:
    return isinstance(value, pd.Series) and is_text(value)


def _compares_text_with_number(values: list[Any]) -> bool:
    """Tell ``price == 5`` on text and ``x == "5"`` on numbers, which pandas calls False."""
    return any(
        (
            _holds_text(column)
            and type(other) in (int, float)
            and pd.api.types.infer_dtype(column) == "string"
        )
        or (_kind(column) in ("i", "u", "f") and isinstance(other, str) and pd.notna(column).any())
        for column, other in (values, values[::-1])
    )


def _as_number(traced: Traced) -> Any:
    """Return arrays of integers and booleans as float64, and anything else as it is."""
    value = traced.value
    if _kind(value) not in ("b", "i", "u", "f") or not np.ndim(value) or value.dtype == np.float64:
        return value
    floats = as_floats(value) if isinstance(value, pd.Series) else np.asarray(value, dtype=float)
    if traced.gaps is not None and floats.shape == traced.gaps.shape:
        floats = np.where(traced.gaps, np.nan, floats)
    return (
        pd.Series(floats, index=value.index, copy=False) if isinstance(value, pd.Series) else floats
    )


def _shown(traced: Traced) -> Any:
    """Return the value with its gaps written into it, for a function that looks for them."""
    value = _as_number(traced)
    if traced.gaps is None or np.shape(value) != traced.gaps.shape:
        return value
    return (
        value.mask(traced.gaps)
        if isinstance(value, pd.Series)
        else pd.Series(value).mask(traced.gaps).to_numpy()
    )


def _flags(traced: Traced) -> Any:
    flags = traced.value.astype("boolean")
    return flags if traced.gaps is None else flags.mask(traced.gaps)


def _refuse_overwriting(name: str, function: Any, call: ast.Call) -> None:
    """Refuse ``log(x, z)``, which numpy reads as "write log(x) into z", and the like."""
    if isinstance(function, np.ufunc) and len(call.args) > function.nin:
        advice = ". For another base write I(log(x) / log(base))" if name == "log" else ""
        raise TypeError(f"{name}() takes {plural(function.nin, 'argument')}{advice}")
    for keyword in call.keywords:
        if keyword.arg in ("out", "inplace"):
            raise TypeError(f"a formula must not change the data, so leave out {keyword.arg}=")


def _handles_gaps(name: str, owner: Any) -> bool:
    # A column's replace can fill gaps, but that of x.str cannot.
    is_window = isinstance(owner, _WINDOWS)
    return is_window or name in _OWN_GAPS or (name == "replace" and _kind(owner) not in ("", "b"))


def _is_row_wise(function: object) -> bool:
    """Tell the few functions that need no trial to show that they keep rows apart."""
    return function is abs or (isinstance(function, np.ufunc) and function.signature is None)


def _filled(part: Traced, number: float) -> Any:
    """Return the value with something that is no gap, and like no other value, in its gaps."""
    if part.gaps is None or not isinstance(value := _shown(part), pd.Series):
        return _shown(part)
    if value.dtype.kind == "f":
        return value.mask(part.gaps, number)
    return value.astype(object).mask(part.gaps, f"\0{number}")


def _unhandled_gaps(
    function: Callable[..., Any],
    parts: list[Traced],
    named: dict[str, Traced],
    value: Any,
    gaps: Mask,
) -> Mask | None:
    """Find by trial the gaps that the caller's function took for values; None if it moves them.

    ``v > 3`` gives a gap what it gives a very low number, and ``v.fillna(0)`` does not.
    """
    missing, unhandled = incomplete_rows(value), gaps & incomplete_rows(value)
    for number in (-1e100, 1e100):
        try:
            other = function(
                *(_filled(part, number) for part in parts),
                **{name: _filled(part, number) for name, part in named.items()},
            )
            pair = [pd.DataFrame(np.asarray(each)) for each in (value, other)]
            same = np.asarray(pair[0].eq(pair[1]).all(axis=1))
        except Exception:
            return gaps
        if (missing & ~gaps & ~incomplete_rows(other)).any():
            return None
        unhandled |= gaps & same
    return unhandled
