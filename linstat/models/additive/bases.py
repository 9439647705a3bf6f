"""From the smooths of a formula to their columns: knots, centring, and what is left out."""

import math
from dataclasses import replace
from functools import partial, reduce

import numpy as np
from scipy.linalg import block_diag

from linstat.data.cubic import CubicBasis
from linstat.data.design import Coding, Design, Smooth
from linstat.data.formula.lexing import quoted
from linstat.data.formula.smooths import DraftSmooth
from linstat.data.frames import listing
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import DataError, FormulaError, LimitError, warn
from linstat.linalg.basis import Basis
from linstat.linalg.block import add_each, block_length
from linstat.linalg.factor import Factor
from linstat.linalg.scramble import scrambled
from linstat.linalg.solution import Solution, solve
from linstat.linalg.triangular import column_norms, merged_triangle, with_positive_diagonal
from linstat.linalg.types import Matrix, Vector

MOST_COLUMNS = 2000
# Knots are quantiles of this many of a variable's distinct values, if it has more.
_MOST_DISTINCT = 4_000_000
_FEWEST_DISTINCT = 4


def with_bases(sample: Sample) -> Sample:
    """Return the sample whose smooths have their columns."""
    design = sample.design
    if not (drafts := [term for term in design.terms if isinstance(term, DraftSmooth)]):
        return sample
    along = sorted({at for draft in drafts for at in draft.variables[: len(draft.knots)]})
    for variable in (design.variables[at] for at in along):
        if variable.levels is not None or variable.width > 1:
            raise FormulaError(
                f"A smooth runs along one column of numbers, and {variable.name!r} is not one. Add "
                "a factor as it is, as a random intercept (1 | g), or as in s(x, by=g)."
            )
    slots = [design.variables[at].slot for at in along]
    distinct = dict(zip(along, sample.reduce(partial(_distinct, slots), _unions), strict=True))
    notes: list[str] = []
    shapes = [
        _whole([_margin(design, draft, at, distinct, notes) for at in range(len(draft.knots))])
        for draft in drafts
    ]
    smooths = [
        term
        for draft, shape in zip(drafts, shapes, strict=True)
        for term in _terms(design, draft, shape, notes)
    ]
    _check(smooths)
    sample = _with_smooths(sample, centred(sample, smooths))
    sample.notes = [*sample.notes, *dict.fromkeys(notes)]
    return _without_repeats(sample)


def penalised_solution(sample: Sample) -> Solution:
    """Return least squares under a light penalty, which decides the rank and the coordinates."""
    design, factor = sample.design, sample.factor()
    width = len(design.predictors) + 1
    r, is_rough = factor.r[: width + 1, : width + 1], roughness(design).any(axis=0)
    sizes = 0.03 * np.maximum(column_norms(r)[1:width], 1e-3 * r[0, 0])
    rows = np.pad(np.diag(sizes)[is_rough], ((0, 0), (1, 1)))
    r = with_positive_diagonal(merged_triangle(r, rows))
    ridge = Factor(r, factor.shift[:width], factor.nobs)
    return solve(ridge, design.intercept, None, design.references)


def roughness(design: Design) -> Matrix:
    """Return the diagonal of each penalty, in a row over all predictors."""
    width = len(design.predictors)
    rows = [np.pad(t.roughness, ((0, 0), (t.start, width - t.stop))) for t in design.smooths]
    return np.vstack([np.empty((0, width)), *rows])


def by_knot(design: Design, basis: Basis) -> Matrix:
    """Return, over the working columns, the splines that are 1 at one knot, made to sum to zero."""
    change = np.eye(len(design.predictors))
    for term in (each for each in design.smooths if each.margins):
        values = reduce(np.kron, [each.mixture[: len(each.roughness)] for each in term.margins])
        if len(values) - len(term.kept) > bool(term.kept[0]):
            continue
        splines = values.T
        if term.kept[0]:
            means = values @ np.append(values[0, 0], term.centre)
            splines = (splines @ np.linalg.qr(means[:, None], mode="complete")[0])[1:, 1:]
        change[term.start : term.stop, term.start : term.stop] = splines
    return np.asarray(
        block_diag(np.eye(basis.constant), change[np.ix_(basis.columns, basis.columns)])
    )


def penalty_names(design: Design) -> list[str]:
    """Name the rows of `roughness`."""
    return [
        name
        for term in design.smooths
        for name in (
            [f"{term.name}: {each.name}" for each in term.margins]
            if len(term.margins) > 1
            else [term.name]
        )
    ]


def finer(design: Design, term: Smooth) -> Design:
    """Return the design followed by the same smooth with a knot between each two of its own."""
    margins = []
    for each in term.margins:
        knots = np.interp(
            np.arange(0, len(each.knots) - 0.75, 0.5), range(len(each.knots)), each.knots
        )
        margins.append(CubicBasis.at(each.variable, each.name, knots, each.cyclic))
    shape = _whole(margins)
    return _appended(design, [replace(term, margins=margins, kept=shape.kept, centre=shape.centre)])


def centred(sample: Sample, smooths: list[Smooth]) -> list[Smooth]:
    """Make each smooth sum to zero over the rows, unless a number multiplies it."""
    variables = sample.design.variables
    chosen = {id(t.margins): t for t in smooths if t.margins and t.kept[0]}
    slots = [[variables[m.variable].slot for m in term.margins] for term in chosen.values()]
    sums = sample.reduce(partial(_sums, list(chosen.values()), slots), add_each)
    means = dict(zip(chosen, (each / sample.nobs for each in sums), strict=True))
    return [replace(term, centre=means.get(id(term.margins), term.centre)) for term in smooths]


def _distinct(slots: list[int], rows: Rows) -> list[Vector]:
    return [_thinned(np.unique(rows.numbers[:, slot])) for slot in slots]


def _unions(left: list[Vector], right: list[Vector]) -> list[Vector]:
    return [_thinned(np.union1d(*pair)) for pair in zip(left, right, strict=True)]


def _thinned(values: Vector) -> Vector:
    """Keep the ends and those of least hash, which do not depend on how the rows are cut."""
    if len(values) <= _MOST_DISTINCT:
        return values
    keys = scrambled((values + 0.0).view(np.int64))
    is_kept = keys <= np.partition(keys, _MOST_DISTINCT)[_MOST_DISTINCT]
    is_kept[[0, -1]] = True
    return np.asarray(values[is_kept])


def _margin(
    design: Design, draft: DraftSmooth, at: int, distinct: dict[int, Vector], notes: list[str]
) -> CubicBasis:
    variable, count, cyclic = draft.variables[at], draft.knots[at], draft.cyclic[at]
    name, values = design.variables[variable].name, distinct[variable]
    if len(values) < _FEWEST_DISTINCT:
        raise DataError(
            f"{name!r} has only {len(values)} distinct values, and a smooth needs "
            f"{_FEWEST_DISTINCT}. Add it as it is, or as the factor C({quoted(name)})."
        )
    if isinstance(cyclic, tuple):
        if values[0] < cyclic[0] or values[-1] > cyclic[1]:
            raise DataError(
                f"{name!r} runs from {values[0]:g} to {values[-1]:g}, which is not within "
                f"cyclic={cyclic}. Widen that, or take the remainder, as in s({name} % 24)."
            )
        values = np.union1d(values, cyclic)
    elif cyclic:
        notes.append(
            f"{draft.name} takes {values[0]:g} and {values[-1]:g} as the same point of {name}. For "
            "another period give its ends, as in cyclic=(0, 24)."
        )
    if len(values) < count:
        count = len(values)
        notes.append(f"{name!r} has few distinct values, so k was lowered to {count}.")
    places = np.linspace(0, len(values) - 1, count)
    below, above = (values[side(places).astype(np.intp)] for side in (np.floor, np.ceil))
    return CubicBasis.at(variable, name, below + places % 1 * (above - below), bool(cyclic))


def _whole(margins: list[CubicBasis]) -> Smooth:
    """Return a nameless smooth with every column of the product of some margins."""
    width = math.prod(len(each.roughness) for each in margins)
    return Smooth("", (), 0, 0, 0, [], margins, np.arange(width), np.zeros(width))


def _terms(design: Design, draft: DraftSmooth, shape: Smooth, notes: list[str]) -> list[Smooth]:
    """Return a draft's one smooth, or one for each level of its factor."""
    term = replace(shape, name=draft.name, variables=draft.variables)
    if not draft.knots:
        counts = [len(design.variables[at].levels or ()) for at in draft.variables]
        codings = [
            Coding(at, n, np.arange(n)) for at, n in zip(draft.variables, counts, strict=True)
        ]
        return [replace(term, products=[codings], kept=np.arange(0))]
    level = replace(term, kept=term.kept[1:], centre=term.centre[1:])
    if len(draft.variables) == len(draft.knots):
        return [level]
    by = design.variables[at := draft.variables[-1]]
    if by.levels is None:
        if by.width > 1:
            raise FormulaError(f"The by of {draft.name} must be one column, not {by.name!r}.")
        return [replace(term, name=f"{term.name}:{by.name}", by=Coding(at, 1))]
    others = [each for each in design.terms if not getattr(each, "knots", ())]
    if not any(design.variables[v].columns == by.columns for t in others for v in t.variables):
        notes.append(
            warn(
                f"Each level's {draft.name} averages zero, so without + {by.name} in the formula "
                "the levels are forced to have the same height."
            )
        )
    return [
        replace(
            level,
            name=f"{term.name}:{by.name}[{label}]",
            by=Coding(at, 1, (np.arange(len(by.levels)) == place) - 1),
        )
        for place, label in enumerate(by.levels)
    ]


def _width(term: Smooth) -> int:
    return len(term.kept) or math.prod(c.width for each in term.products for c in each)


def _check(smooths: list[Smooth]) -> None:
    names = [term.name for term in smooths]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise FormulaError(f"The formula has {listing(map(repr, repeated))} twice. Remove one.")
    if (width := sum(map(_width, smooths))) > MOST_COLUMNS:
        raise LimitError(
            f"The smooths and random intercepts have {width:,} columns, and gam takes "
            f"{MOST_COLUMNS:,}. Lower k; or for many groups use lmer or glmer, with ns(x, df=4) "
            "for a curve."
        )


def _sums(smooths: list[Smooth], slots: list[list[int]], rows: Rows) -> list[Vector]:
    totals, step = [], block_length(0)
    for term, own in zip(smooths, slots, strict=True):
        total = np.zeros([len(margin.mixture) for margin in term.margins])
        for start in range(0, len(rows), step):
            columns = rows.numbers[start : start + step].T
            first, *second = (m.weights(columns[s]) for m, s in zip(term.margins, own, strict=True))
            total += first @ (second[0].T if second else np.ones(first.shape[1]))
        total = term.margins[0].mixture.T @ total
        totals.append((total @ term.margins[1].mixture if total.ndim > 1 else total).ravel())
    return [total[term.kept] for total, term in zip(totals, smooths, strict=True)]


def _with_smooths(sample: Sample, smooths: list[Smooth]) -> Sample:
    design, terms = sample.design, sample.design.ordinary
    names = design.predictors[: terms[-1].stop if terms else 0]
    bare = replace(design, coded_terms=terms, predictors=names)
    return sample.redesigned(_appended(bare, smooths))


def _appended(design: Design, smooths: list[Smooth]) -> Design:
    terms, names = list(design.terms), list(design.predictors)
    for term in smooths:
        labels: list[object] = term.kept.tolist() or [""]
        for coding in (coding for product in term.products for coding in product):
            levels = design.variables[coding.variable].levels or []
            labels = [
                f"{outer}:{level}" if outer else str(level) for level in levels for outer in labels
            ]
        terms.append(
            replace(term, written=len(terms), start=len(names), stop=len(names) + len(labels))
        )
        names += [f"{term.name}[{label}]" for label in labels]
    return replace(design, coded_terms=terms, predictors=names)


def _without_repeats(sample: Sample) -> Sample:
    """Leave out of each smooth the straight lines that earlier terms have, as in x + s(x)."""
    aliased, smooths = penalised_solution(sample).basis.aliased, sample.design.smooths
    if not len(aliased) or aliased[-1] < smooths[0].start:
        return sample
    for at, term in enumerate(smooths):
        if term.margins:
            is_own = ~np.isin(np.arange(term.start, term.stop), aliased)
            smooths[at] = replace(term, kept=term.kept[is_own], centre=term.centre[is_own])
    return _with_smooths(sample, smooths)
