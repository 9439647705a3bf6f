"""A model's variables and terms before any row is read, and the design that they become."""

import itertools
import re
from collections import ChainMap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import pandas as pd

from linstat.data.columns import plain
from linstat.data.design import Design, Grouping, Part, Role, Second, Variable
from linstat.data.formula.coding import Terms, refuse_width
from linstat.data.formula.expressions import (
    Expression,
    compile_expression,
    outside_variable_error,
)
from linstat.data.formula.lags import check_panel
from linstat.data.formula.lexing import protect, quoted, shorten
from linstat.data.formula.scope import LIBRARY
from linstat.data.formula.sections import Sections, cut, split
from linstat.data.formula.settling import Settler
from linstat.data.formula.smooths import DraftSmooth, read_smooth
from linstat.data.formula.terms import MAX_TERMS, Atom, Expansion, Sum
from linstat.data.frames import Columns
from linstat.data.levels import look_alike_groups
from linstat.data.reading import Finding, Kind, Request, Tally
from linstat.exceptions import ArgumentError, DataError, FormulaError, warn

Feature: TypeAlias = Role | Literal["responses", "counts", "binary", "levels", "order", "smooths"]

_TAKERS: dict[Feature, str] = {
    "offset": "an offset, which this model does not take. glm and poisson do; in least squares, "
    "subtract it from the response, as in I(y - x) ~ z",
    "absorbed": "absorbed effects after |, which this model does not take. ols, wls, iv, and glm "
    "with logit, poisson and its other families do; here, write C(group). For a logical "
    "or, write I(a | b)",
    "instruments": "instruments, which this model does not take. iv fits a linear model with them",
    "random": "a random term, and this model fits no random effects. Use lmer, glmer or gam, or "
    "write C(group) for fixed effects. For a logical or, write I(a | b)",
    "responses": "several responses, which this model does not take. ols, ridge, pcr and pls do, "
    "and a binomial glm takes cbind(successes, failures). Write I(a + b) for their sum",
}
_SLOPES = re.compile(r"([^\[\]]+)\[([^\[\]]+)\]\s*")
# Coding may widen a design past this many columns only while it has few cells.
_CODED_COLUMNS, _CODED_CELLS = 20_000, 50_000_000
_FEW_NAMES, _MOST_PLAIN = 200, 64
_PLAIN: dict[tuple[object, ...], "Outline"] = {}


@dataclass(frozen=True)
class Options:
    """How a model family wants its data.

    Attributes
    ----------
    missing : {"drop", "raise", "keep"}
        `missing_advice` ends the error of "raise".
    weights, offset, exposure : column name, Series, array or number
    takes : collection
        What the formula may have besides one numeric response and predictors: a part's role,
        several "responses", the "counts" of ``cbind(a, b)``, a "binary" response of two levels, or
        one of any number of "levels", which may need an "order"; or "smooths", among which are
        random intercepts.
    second : str
        If given, what follows a bar is a second linear predictor, whose names begin with this.
        Without a bar it has the terms of the first.
    reserved : sequence
        Further arguments, such as groups. ``.`` leaves out those that are names of columns.
    panel : pair of str, optional
        The columns of the units and the times, for ``lag``, ``lead`` and ``diff``.
    """

    missing: str = "drop"
    missing_advice: str = ""
    subset: object = None
    weights: object = None
    max_columns: int = 5 * MAX_TERMS
    takes: Collection[Feature] = ()
    offset: object = None
    exposure: object = None
    reserved: Sequence[object] = ()
    second: str = ""
    panel: object = None

    @property
    def outcome(self) -> Kind:
        """What a lone response may be."""
        if "levels" in self.takes:
            return "classes"
        return "outcome" if "binary" in self.takes else "numbers"

    @property
    def by_row(self) -> dict[str, object]:
        """The weights, offset and exposure, where they are given."""
        given = {"weights": self.weights, "offset": self.offset, "exposure": self.exposure}
        return {what: values for what, values in given.items() if values is not None}

    def require(self, feature: Feature) -> None:
        """Raise, naming the models that do, unless this one takes `feature`."""
        if feature not in self.takes:
            raise FormulaError(f"The model was given {_TAKERS[feature]}.")


@dataclass
class Outline:
    """A `draft` of the design, which has variables but no levels or columns yet.

    `terms` has the predictors' terms, of which the last `endogenous` are so, and then those of each
    part. With `numeric`, categories are refused and booleans are 0/1.
    """

    draft: Design
    terms: list[Terms]
    numeric: bool
    scope: Mapping[str, object] = field(default_factory=dict)
    endogenous: int = 0
    notes: list[str] = field(default_factory=list)
    smooths: list[DraftSmooth] = field(default_factory=list)

    def request(self, options: Options, *, whole: bool) -> Request:
        """Return the request that reads the rows for the first time."""
        return Request(
            self.draft,
            keep_gaps=options.missing == "keep",
            unsettled="numbers" if self.numeric else "any",
            outcome=options.outcome,
            whole=whole,
        )

    def design(
        self,
        findings: Sequence[Finding],
        tally: Tally,
        columns: Columns,
        options: Options,
        *,
        whole: bool,
    ) -> tuple[Design, list[str]]:
        """Settle kinds and levels from what was read, code the terms, and return any warnings."""
        self._refuse_response_as_predictor()
        room = max(_CODED_COLUMNS, _CODED_CELLS // tally.used) + 4 * sum(findings[0].widths)
        settler = Settler(
            self.scope, columns, tally, min(options.max_columns, room), whole, options.takes
        )
        design = settler.settle(self.draft, self.terms[0], findings[0])
        if self.smooths:
            design = replace(design, coded_terms=[*design.terms, *self.smooths])
        exogenous = len(self.terms[0]) - self.endogenous
        parts = []
        for part, terms, found in zip(design.parts, self.terms[1:], findings[1:], strict=True):
            beside = []
            if part.role == "instruments":
                known = [[design.variables[at] for at in t] for t in self.terms[0][:exogenous]]
                beside = known + [[]] * design.intercept
            settled = replace(part, design=settler.settle(part.design, terms, found, beside))
            if part.role in ("offset", "absorbed") and len(settled.design.names) > 1:
                raise FormulaError(f"{part.name} must be one column.")
            if part.grouping is not None and found.groups is not None:
                settled.grouping = replace(part.grouping, levels=found.groups)
                alike = look_alike_groups(part.name, found.groups)
                settler.notes += [warn(note) for note in alike if note not in settler.notes]
            parts.append(settled)
        design.parts = tuple(parts)
        # Factors were coded as beside an intercept, which absorbed effects then swallow.
        design.intercept &= not design.parts_of("absorbed")
        if self.endogenous:
            marked = [term for term in design.terms if term.written >= exogenous]
            design.endogenous = tuple(at for t in marked for at in range(t.start, t.stop))
        if options.panel is not None or any(part.grouping for part in parts):
            settler.notes += map(warn, design.crossing_units())
        return design, self.notes + settler.notes

    def _refuse_response_as_predictor(self) -> None:
        draft = self.draft
        if draft.formula is None:
            return
        others = [v for part in draft.parts if part.role != "offset" for v in part.variables]
        for response in draft.responses:
            # A lag of the response is a fair predictor, and so is x in I(y - x) ~ x.
            is_own = len(response.columns) == 1 and response.row_wise
            own = response.columns[0] if is_own else None
            for variable in draft.variables + others:
                if variable.name == response.name or (
                    own in variable.columns and variable.row_wise
                ):
                    raise FormulaError(
                        f"The response {response.name!r} is on both sides of the formula, in "
                        f"{variable.name!r}. Remove it from the right-hand side."
                    )


def outline_formula(
    formula: str,
    columns: Columns,
    scope: Mapping[str, object],
    options: Options,
    *,
    has_response: bool,
) -> Outline:
    """Expand a formula against a frame's columns."""
    if not isinstance(formula, str):
        raise ArgumentError(
            f"The formula must be text such as 'y ~ x', not {type(formula).__name__}. For arrays "
            "use the class, as in OLS(y, X)."
        )
    # A formula of bare columns depends on nothing else, and a loop of small fits repeats it.
    is_plain = options.offset is None and options.exposure is None and options.panel is None
    key: tuple[object, ...] = (
        formula,
        tuple(columns.names[: _FEW_NAMES + 1]),
        *options.takes,
        options.second,
    )
    key += (has_response, options.max_columns)
    if is_plain and (known := _PLAIN.get(key)) is not None:
        return replace(known, scope=scope, notes=[])
    outline, used_dot = _outline(formula, columns, scope, options, has_response)
    is_plain &= len(columns.names) <= _FEW_NAMES and not (used_dot or outline.draft.parts)
    if is_plain and not outline.smooths and all(v.column for v in outline.draft.inputs):
        if len(_PLAIN) >= _MOST_PLAIN:
            _PLAIN.clear()
        _PLAIN[key] = replace(outline, scope={})
    return outline


def _outline(
    formula: str,
    columns: Columns,
    scope: Mapping[str, object],
    options: Options,
    has_response: bool,
) -> tuple[Outline, bool]:
    drafter = _Drafter(formula, columns, scope, options)
    expansion = drafter.expansion
    calls = [] if callable(scope.get("offset")) else ["offset"]
    has_smooths = "smooths" in options.takes
    sections = cut(expansion.protected.code, [*calls, "s", "te"] if has_smooths else calls)
    sides = expansion.sides(sections.main)
    if (len(sides) == 2) != has_response:
        wanted = (
            "needs a response, as in 'y ~ x'" if has_response else "takes no response: '~ a + b'"
        )
        raise FormulaError(f"The formula {shorten(formula)!r} {wanted}.")
    responses = drafter.responses(expansion.expand(sides[0])) if has_response else []
    after_bar = sections.absorbed
    if options.second:
        sections.absorbed = None
    smooths, smoothed = drafter.smooths(sections) if has_smooths else ([], [])
    endogenous, instruments = drafter.add_parts(sections)
    used = [*responses, *smoothed, *drafter.variables(endogenous)[0]]
    for part, _ in drafter.parts:
        used += part.grouping.variables if part.grouping else part.design.variables
    taken = {name for variable in used for name in variable.columns}
    reserved = [
        *options.reserved,
        *(drafter.panel or ()),
        options.weights if has_response else None,
    ]
    taken |= {name for name in reserved if isinstance(name, str)}
    expansion.dot = [name for name in columns.names if name not in taken]
    right = expansion.expand(sides[-1])
    for one, other, roles in (
        (right, endogenous, "exogenous and endogenous"),
        (instruments, endogenous, "endogenous and its own instrument"),
        (right, instruments, "a predictor and an excluded instrument"),
    ):
        for key in other.terms.keys() & one.terms.keys():
            raise FormulaError(f"{expansion.name(one.terms[key])!r} is both {roles}. Remove one.")
    right.add(endogenous.terms.values())
    others = [right] if options.second else []
    if options.second and after_bar is not None:
        others = [expansion.expand(expansion.sides(f"~ {after_bar}")[0])]
    if len(right.terms) > options.max_columns:
        term = list(right.terms.values())[options.max_columns]
        refuse_width(expansion.name(term), len(right.terms), options.max_columns)
    variables, terms = drafter.variables(right, *others)
    if smooths:
        variables, smooths = _with_smooths(variables, smoothed, smooths)
    is_absorbed = any(part.role == "absorbed" for part, _ in drafter.parts)
    intercept = has_response and (right.intercept is not False or is_absorbed)
    if others:
        second = Second(
            options.second, len(right.terms), (intercept, others[0].intercept is not False)
        )
        if not ((right.terms or intercept) and (others[0].terms or second.intercepts[1])):
            raise FormulaError(f"A part of the formula {shorten(formula)!r} has no terms.")
        intercept = any(second.intercepts)
    if not terms and not intercept and not sections.random and not smooths:
        raise FormulaError(f"The formula {shorten(formula)!r} has no terms.")
    draft = _draft(formula, responses, variables, intercept, drafter.parts)
    draft.second = second if others else None
    outline = Outline(draft, [terms, *(t for _, t in drafter.parts)], not has_response, scope)
    outline.endogenous, outline.smooths = len(endogenous.terms), smooths
    if expansion.used_dot:
        unwritten = set(expansion.dot) - expansion.written
        draft.dotted = tuple(v.name for v in variables if v.column in unwritten)
        outline.notes += _warn_of_row_numbers(variables)
    return outline, expansion.used_dot


def outline_table(
    columns: Columns, responses: list[str], options: Options, *, intercept: bool, labelled: bool
) -> Outline:
    """Take every column as a numeric predictor."""
    if (count := len(columns.names)) > options.max_columns:
        refuse_width(columns.names[options.max_columns], count, options.max_columns)
    is_counts = "counts" in options.takes and len(responses) == 2
    if len(responses) > 1 and not is_counts and "responses" not in options.takes:
        raise DataError(f"endog has {len(responses)} columns. Fit one response at a time.")
    variables = [Variable(name, name, None, None, 1, at) for at, name in enumerate(columns.names)]
    parts = _given_offsets(options)
    draft = _draft(None, list(map(Variable, responses)), variables, intercept, parts)
    draft.predictors, draft.labelled = columns.labels, labelled
    terms: list[Terms] = [list(zip(range(count))), *(terms for _, terms in parts)]
    return Outline(draft, terms, True, notes=_warn_of_row_numbers(variables))


class _Drafter:
    """Turns the sections of one formula into variables, terms and parts."""

    def __init__(
        self, formula: str, columns: Columns, scope: Mapping[str, object], options: Options
    ) -> None:
        self.expansion = Expansion(formula, columns.positions)
        self.parts = _given_offsets(options)
        self._formula, self._columns, self._scope = shorten(formula), columns, scope
        self._options, self.panel = options, check_panel(options.panel)
        for name in self.panel or ():
            columns.position(name)
        self._known: list[Variable] = []

    def variables(self, *sums: Sum) -> tuple[list[Variable], Terms]:
        """Return the variables that some terms use, and the terms as places among them."""
        # Subtracted terms are checked too: a typo there would leave the real column in.
        self._known += map(self._variable, self.expansion.atoms[len(self._known) :])
        written = [term for each in sums for term in each.terms.values()]
        used = dict.fromkeys(itertools.chain.from_iterable(written))
        renumber = dict(zip(used, itertools.count())).__getitem__
        terms = [tuple(map(renumber, term)) for term in written]
        return [self._known[atom] for atom in used], terms

    def responses(self, left: Sum) -> list[Variable]:
        """Return the responses of ``y``, ``a + b`` or ``cbind(a, b)``."""
        atoms, is_counts = self.expansion.atoms, False
        if len(atoms) == 1 and (call := re.fullmatch(r"cbind\((.*)\)", atoms[0].name)):
            atoms, is_counts = self._arguments(call[1]), "counts" in self._options.takes
            self._known.append(Variable(call[0]))
        elif (
            left.intercept is not None
            or list(left.terms.values()) != list(zip(range(len(atoms) or 1)))
            or self.expansion.operators - {"+"}
        ):
            raise FormulaError(
                f"The left of {self._formula!r} must be one variable, or several responses joined "
                "by +. Put arithmetic inside I()."
            )
        if len(set(atoms)) < len(atoms) or (len(atoms) == 1 and self.expansion.operators):
            raise FormulaError(f"The left of {self._formula!r} has one response twice.")
        if len(atoms) > 1 and not (is_counts and len(atoms) == 2):
            self._options.require("responses")
        return list(map(self._variable, atoms))

    def smooths(self, sections: Sections) -> tuple[list[DraftSmooth], list[Variable]]:
        """Take the smooths and random intercepts, and return them with their own variables."""
        found: dict[str, Variable] = {}

        def place(variable: Variable) -> int:
            found.setdefault(variable.name, variable)
            return list(found).index(variable.name)

        def of_code(code: str) -> int:
            tree = self.expansion.sides(f"~ {code}")[0]
            code = code if tree.type == "PYTHON_EXPR" else f"I({code})"
            return place(self._variable(self.expansion.atom(code)))

        restore = self.expansion.protected.restore
        smooths = [read_smooth(code, restore, of_code, self._scope) for code in sections.smooths]
        for code, _, groups in sections.random:
            if code.strip() != "1":
                raise FormulaError(
                    f"In {self._formula!r}: gam takes random intercepts, as in (1 | group). For a "
                    "random slope use lmer or glmer, with ns(x, df=4) for a curve."
                )
            for grouping in self._groupings(groups, ":"):
                texts = [
                    f"C({quoted(v.column)})" if v.column else v.name for v in grouping.variables
                ]
                factors = tuple(place(Variable(t, expression=self._compile(t))) for t in texts)
                smooths.append(DraftSmooth(f"(1 | {grouping.name})", factors, 0, 0, 0, []))
        sections.random = []
        return smooths, list(found.values())

    def add_parts(self, sections: Sections) -> tuple[Sum, Sum]:
        """Draft every part, and return the endogenous terms and the instruments."""
        for code in sections.offsets:
            self._options.require("offset")
            name = self.expansion.atom(code).name
            expression = self._compile(name[len("offset(") : -1])
            self.parts.append(_offset(name, Variable(name, expression=expression)))
        if sections.absorbed is not None:
            if "random" in self._options.takes and "absorbed" not in self._options.takes:
                raise FormulaError(
                    f"A random term of {self._formula!r} needs brackets, as in y ~ x + (1 | group)."
                )
            self._options.require("absorbed")
            self._add_absorbed(sections.absorbed)
        for code, bar, groups in sections.random:
            self._options.require("random")
            effects, groupings = self._expand(code), self._groupings(groups, ":")
            if not groupings or (not effects.terms and effects.intercept is False):
                raise FormulaError(f"A random term of {self._formula!r} lacks effects or groups.")
            written = " ".join(self.expansion.protected.restore(code).split())
            for grouping in groupings:
                self._add("random", f"{written} {bar} {grouping.name}", effects, grouping, bar)
        if not sections.instruments:
            return Sum(), Sum()
        self._options.require("instruments")
        endogenous, instruments = (
            Sum().add(term for code in codes for term in self._expand(code).terms.values())
            for codes in (sections.endogenous, sections.instruments)
        )
        if not endogenous.terms or not instruments.terms:
            raise FormulaError(f"{self._formula!r} needs terms on both sides, as in [d ~ z].")
        self._add("instruments", "instruments", instruments, None)
        return endogenous, instruments

    def _add_absorbed(self, code: str) -> None:
        """Draft an effect for each grouping, and then a slope for each ``group[variable]``."""
        pieces = [_SLOPES.fullmatch(piece) or piece for piece in split(code, "+")]
        groups = [":".join(split(p if isinstance(p, str) else p[1], "^")) for p in pieces]
        for grouping in self._groupings("+".join(groups), "^"):
            self._add("absorbed", grouping.name, Sum(), grouping)
        for piece, group in zip(pieces, groups, strict=True):
            if isinstance(piece, str):
                continue
            for grouping in self._groupings(group, "^"):
                for written in split(piece[2], ","):
                    text = self.expansion.protected.restore(written).strip()
                    # Centred, so that years or dates in seconds cost no digits.
                    slope = Variable(text, expression=self._compile(f"center({text})", own=True))
                    design, name = _draft(None, [], [slope], False), f"{grouping.name}[{text}]"
                    self._append(Part("absorbed", name, design, grouping), [(0,)])

    def _add(
        self, role: Role, name: str, expanded: Sum, grouping: Grouping | None, bar: str = "|"
    ) -> None:
        variables, terms = self.variables(expanded)
        design = _draft(None, [], variables, role == "random" and expanded.intercept is not False)
        self._append(Part(role, name, design, grouping, bar == "|"), terms)

    def _append(self, part: Part, terms: Terms) -> None:
        if any((each.role, each.name) == (part.role, part.name) for each, _ in self.parts):
            raise FormulaError(f"The formula has {part.name!r} twice. Remove one.")
        self.parts.append((part, terms))

    def _compile(self, text: str, *, own: bool = False) -> Expression:
        """Compile code. In linstat's `own`, center is not a function of the caller's."""
        scope = ChainMap({"center": LIBRARY["center"]}, self._scope) if own else self._scope  # type: ignore[arg-type]
        return compile_expression(text, self._columns, scope, self.panel)

    def _expand(self, code: str) -> Sum:
        expanded = self.expansion.expand(self.expansion.sides(f"~ {code}")[0])
        if self.expansion.used_dot:
            raise FormulaError(f"In {self._formula!r}: the dot can stand only among predictors.")
        return expanded

    def _groupings(self, code: str, joiner: str) -> list[Grouping]:
        variables, terms = self.variables(self._expand(code))
        for variable in variables:
            if variable.column is None and re.match(r"(\w+|`.*`)\[", variable.name):
                raise FormulaError(
                    f"Cannot read {variable.name!r} as groups. After the bar, firm[year] absorbs "
                    "an effect and a slope for each firm. For slopes alone, write year:C(firm) "
                    "among the predictors."
                )
        chosen = [[variables[at] for at in term] for term in terms]
        return [Grouping(joiner.join(v.name for v in each), each, pd.Index([])) for each in chosen]

    def _arguments(self, text: str) -> list[Atom]:
        protected = protect(text)
        texts = [protected.restore(code).strip() for code in split(protected.code, ",")]
        bare = [text.removeprefix("`").removesuffix("`") for text in texts]
        return [
            Atom(name, name) if name in self._columns else Atom(text, None)
            for name, text in zip(bare, texts, strict=True)
        ]

    def _variable(self, atom: Atom) -> Variable:
        columns = self._columns
        is_multiplier = atom in self.expansion.multipliers
        if atom.column is None:
            text = f"I(1 * ({atom.name}))" if is_multiplier else atom.name
            return Variable(atom.name, expression=self._compile(text))
        if atom.column not in columns.positions:
            if isinstance(self._scope.get(atom.column), pd.Series):
                raise outside_variable_error(atom.column, columns)
            raise columns.not_found(atom.column)
        if is_multiplier and (kind := plain(columns[atom.column]).dtype.kind) not in "iuf":
            if kind != "b":
                raise FormulaError(
                    f"The variable of i() must hold numbers or booleans, and {atom.name!r} does "
                    f"not. Choose a level, as in i(year, {quoted(atom.column)} == 'yes')."
                )
            return Variable(atom.name, expression=self._compile(f"I(1 * {quoted(atom.column)})"))
        return Variable(*atom)


def _with_smooths(
    variables: list[Variable], smoothed: list[Variable], smooths: list[DraftSmooth]
) -> tuple[list[Variable], list[DraftSmooth]]:
    """Return the variables of the terms and the `smoothed` ones, and the smooths among those."""
    known = {variable.name for variable in variables}
    variables = variables + [each for each in smoothed if each.name not in known]
    places = {variable.name: at for at, variable in enumerate(variables)}
    return variables, [
        replace(each, variables=tuple(places[smoothed[at].name] for at in each.variables))
        for each in smooths
    ]


def _draft(
    formula: str | None,
    responses: list[Variable],
    variables: list[Variable],
    intercept: bool,
    parts: Sequence[tuple[Part, Terms]] = (),
) -> Design:
    design = Design(formula, responses[0] if responses else None, variables, None, intercept, [])
    design.further_responses, design.parts = tuple(responses[1:]), tuple(p for p, _ in parts)
    return design


def _offset(name: str, variable: Variable) -> tuple[Part, Terms]:
    return Part("offset", name, _draft(None, [], [variable], False)), [(0,)]


def _given_offsets(options: Options) -> list[tuple[Part, Terms]]:
    parts = []
    for what, values in options.by_row.items():
        if what != "weights":
            options.require("offset")
            is_named = isinstance(values, str)
            variable = Variable(str(values), str(values)) if is_named else Variable(what)
            parts.append(_offset(what, variable))
    return parts


def _warn_of_row_numbers(variables: list[Variable]) -> list[str]:
    name = "Unnamed: 0"
    if not any(variable.column == name for variable in variables):
        return []
    return [
        warn(
            f"The column {quoted(name)} is in the model, but looks like row numbers that were "
            "saved with the file. Read it with index_col=0 to leave them out."
        )
    ]
