"""Several fits in one table."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_probability
from linstat.data.design import Design, Term
from linstat.data.frames import listing, plural
from linstat.exceptions import ArgumentError, warn
from linstat.inference.terms import columns_of, named_terms
from linstat.models.did.model import effects_of_did
from linstat.models.did.results import PARAMETERS, DiDResults, choices_of_did
from linstat.models.least_squares.selection import was_selected
from linstat.models.penalised.debiased import DebiasedResults
from linstat.models.penalised.generalised import PenalisedGLMResults, cv_deviance_of
from linstat.report.cells import format_label
from linstat.report.labels import Labels, Math, factors_of
from linstat.report.row_names import Row, shared_rows
from linstat.report.summary import Format, formatter
from linstat.report.tables import SideBySide, Summary
from linstat.results.base import (
    RegressionResults,
    choices_of,
    cv_error_of,
    family_name,
    has_ratios,
    is_centred,
    parameters_of,
    sample_of,
    shown_table,
)
from linstat.results.effects_column import EffectsColumn, is_effects
from linstat.results.groups import GroupResults
from linstat.results.several import SeveralFits
from linstat.results.wald import WaldResults, unidentified_of

_STARS = {"*": 0.1, "**": 0.05, "***": 0.01}
# Methods that go without saying, unless a fit beside them has another.
_USUAL_METHODS = ("", "ML", "2SLS")
_TEST_SCORES = {
    "rmse": "Test RMSE",
    "r2": "Test R-squared",
    "deviance": "Test deviance",
    "auc": "Test AUC",
}


def summary_col(
    results: Any,
    float_format: str | None = None,
    model_names: Sequence[str] = (),
    stars: bool | Mapping[str, float] | Sequence[float] = False,
    info_dict: Mapping[str, Any] | None = None,
    regressor_order: Sequence[str] = (),
    drop_omitted: bool = False,
    include_r2: bool = True,
    fixed_effects: Sequence[str] | None = None,
    fe_present: str = "Yes",
    fe_absent: str = "",
    *,
    include_cv: bool = False,
    test: object = None,
    unseen: str = "error",
    labels: Mapping[Any, str] | None = None,
    keep: Sequence[str] | None = None,
    drop: Sequence[str] = (),
    groups: Sequence[str] | None = None,
    caption: str | None = None,
    label: str | None = None,
    statistic: str = "se",
    exponentiate: bool = False,
    standardize: bool = False,
) -> Summary:
    """Return fits side by side: coefficients over their standard errors, R-squared and N.

    Parameters
    ----------
    results : fit, list of fits, or dict of them by name
        Fits of any regression family. One of several responses gets a column for each.
    float_format : str, optional
        Such as ``"%.2f"``. By default four decimals, or scientific notation for a number that
        those would show as zero.
    model_names : list of str, optional
        The headings; by default the responses, or numbers if a response is repeated.
    stars : bool, dict or list
        Mark p-values below 0.1, 0.05 and 0.01, from each fit's own covariance. Give other levels
        as ``{"*": 0.05, "**": 0.01}``, or as ``[0.05, 0.01]``.
    info_dict : dict, optional
        More rows, as ``{"AIC": lambda fit: f"{fit.aic:.0f}"}``. A dict under the name of a
        model's class, such as ``"OLS"``, replaces the whole for fits of that class.
    regressor_order : list of str, optional
        Coefficients or whole terms to put first.
    drop_omitted : bool
        Show only those in `regressor_order`.
    include_r2 : bool
        Show R-squared, and the adjusted one where a fit has it.
    fixed_effects : list of str, optional
        Categorical columns whose coefficients give way to one row of `fe_present` or `fe_absent`.
    fe_present, fe_absent : str
        The words for that row.
    include_cv : bool
        Show the cross-validated RMSE, or deviance, of the fits that have one. Give them the same
        folds.
    test : frame, optional
        Held-out rows with the response, on which to show each fit's RMSE and R-squared.
    unseen : {"error", "nan", "average"}
        What a row of `test` gets for a level that a fit's rows do not have.
    labels : dict, optional
        Words for columns, levels, whole coefficients and rows such as ``"N"``. Names that no fit
        has are ignored, so one dict serves a whole paper. A `Math` is typeset in LaTeX.
    keep, drop : list of str, optional
        Coefficients or whole terms to show alone, in that order, or to leave out. A ``*`` stands
        for any text, and a compiled regular expression is searched for.
    groups : list of str, optional
        A heading above each column. Equal neighbours share one.
    caption, label : str, optional
        The title, and the key for LaTeX's ``ref``. With either, ``as_latex`` gives a float.
    statistic : {"se", "t"}
        What stands in parentheses.
    exponentiate, standardize : bool
        Show odds or rate ratios, in the fits that have them; or the effects of one standard
        deviation of each column, in those of the response unless there is a link.

    Returns
    -------
    Summary
        With ``as_text``, ``as_html``, ``as_latex``, ``as_markdown`` and ``as_csv``. Its
        ``tables[0]`` is a frame of the cells' text.

    Examples
    --------
    >>> from linstat import datasets, ols, summary_col
    >>> firms = datasets.load("grunfeld")
    >>> fits = [ols(f"invest ~ value{more}", firms).fit() for more in ("", " + firm")]
    >>> summary_col(fits, "%.2f", ["Pooled", "Within"], fixed_effects=["firm"]).tables[0]
                    Pooled   Within
    Intercept        -6.17    -4.08
                    (9.09)  (18.45)
    value             0.14     0.19
                    (0.01)   (0.02)
    firm FE                     Yes
    R-squared         0.74     0.85
    R-squared Adj.    0.74     0.85
    N                  220      220
    """
    words, given = Labels(labels), _names("model_names", model_names)
    check_choice("statistic", statistic, ("se", "t"))
    shown_as = {"exponentiate": exponentiate, "standardize": standardize}
    columns = [
        replace(each, statistic=statistic, shown_as=shown_as)
        for each in _columns(results, given, words)
    ]
    marks = _marks(stars)
    if label is not None and not re.fullmatch(r"[\w:./+-]+", str(label), re.ASCII):
        raise ArgumentError(f"label must be a LaTeX key, such as 'tab:main', not {label!r}.")
    number, absorbed = formatter(float_format), _names("fixed_effects", fixed_effects)
    if strays := [name for name in absorbed if not any(each.has_effect(name) for each in columns)]:
        known = dict.fromkeys(
            name for each in columns for name in each.design.columns if each.absorbs(name)
        )
        raise ArgumentError(
            f"fixed_effects names {listing(map(repr, strays))}, which is a factor in none of the "
            f"fits. Their factors are {listing(map(repr, known)) or 'none'}."
        )
    first = _chosen(columns, "regressor_order", regressor_order)
    rest = [name for each in columns for name in each.table]
    if keep is not None:
        rest = _chosen(columns, "keep", keep)
    elif drop_omitted and len(_names("regressor_order", regressor_order)):
        rest = []
    hidden = {name for each in columns for column in absorbed for name in each.absorbs(column)}
    hidden.update(_chosen(columns, "drop", drop))
    shown = [name for name in dict.fromkeys(first + rest) if name not in hidden]
    rows: list[tuple[Hashable, Sequence[str]]] = []
    for row, text in zip(shown, _row_labels(columns, shown, words), strict=True):
        values, errors = zip(*(each.cells(row, number, marks) for each in columns), strict=True)
        rows += [(text, values), ("", errors)] if any(errors) else [(text, values)]
    footer = {
        f"{words.grouping(name)} FE": [
            fe_present if each.has_effect(name) else fe_absent for each in columns
        ]
        for name in [*absorbed, *(name for each in columns for name in each.effects)]
    }
    footer |= _gathered([dict(_own_rows(each.fit, words, number)) for each in columns])
    footer |= _estimators(columns, words)
    if include_r2:
        footer |= _r_squared(columns, number)
    if include_cv:
        footer |= _gathered([_cv_loss(each, number) for each in columns])
    if test is not None:
        scores: list[Any] = [
            each.fit.evaluate(test, unseen=unseen) if each.predicts else {} for each in columns
        ]
        for name, text in _TEST_SCORES.items():
            if any(name in each for each in scores):
                footer[text] = [number(each[name]) if name in each else "" for each in scores]
        footer["Test N"] = [
            str(each.attrs["nobs"]) if isinstance(each, pd.Series) else "" for each in scores
        ]
    extra, counts = _information(columns, info_dict), [str(each.nobs) for each in columns]
    if counts not in [[text.replace(",", "") for text in row] for row in extra.values()]:
        footer["N"] = counts
    footer |= extra
    index, texts = zip(*rows, *((words(name), row) for name, row in footer.items()), strict=True)
    headings = [each.name for each in columns]
    frame = pd.DataFrame(list(texts), pd.Index(index, tupleize_cols=False), headings, dtype=object)
    notes = _notes(columns, shown, marks, include_r2, words)
    notes = [*notes, *_scale_notes(columns, standardize)]
    marked = [
        text
        for text in (*(labels or {}).values(), *given, *(groups or ()))
        if isinstance(text, Math)
    ]
    spans = _spans(columns, groups, words)
    return SideBySide(frame, len(footer), notes, spans, caption, label, list(map(str, marked)))


@dataclass(frozen=True)
class _Column:
    """One fit, with the `rows` that it shares with others, by the names of its coefficients."""

    name: str
    fit: Any
    rows: dict[Hashable, Row]
    # What a frame of effects says of the fit that made it.
    facts: Mapping[Any, Any]
    statistic: str = "se"
    shown_as: Mapping[str, bool] = field(default_factory=dict)

    def row(self, name: Hashable) -> Row:
        return self.rows.get(name) or Row(name)

    @cached_property
    def names(self) -> dict[Row, Hashable]:
        return dict(zip(self.table, self._coefficients, strict=True))

    @cached_property
    def table(self) -> dict[Row, dict[str, float]]:
        return {self.row(name): values for name, values in self._coefficients.items()}

    @cached_property
    def arbitrary(self) -> list[Row]:
        """The coefficients that depend on which columns are aliased."""
        return list(map(self.row, _arbitrary(self.fit)))

    @cached_property
    def _coefficients(self) -> dict[Hashable, dict[str, float]]:
        lines: Any = self.frame.to_dict("index")
        return dict(lines)

    @cached_property
    def frame(self) -> pd.DataFrame:
        if self.predicts and self.shown_as:
            return shown_table(self.fit, **self.shown_as)
        table: pd.DataFrame = self.fit.coef_table()
        return table

    @property
    def nobs(self) -> int:
        return int((self.fit if isinstance(self.fit, DiDResults) else self.fit.model).nobs)

    @property
    def is_ratio(self) -> bool:
        return self.predicts and self.shown_as["exponentiate"] and has_ratios(self.fit)

    @property
    def design(self) -> Design:
        return _design_of(self.fit)

    @property
    def effects(self) -> list[str]:
        if isinstance(self.fit, DiDResults):
            return effects_of_did(self.fit.model)
        return [part.name for part in self.design.parts_of("absorbed")]

    @property
    def predicts(self) -> bool:
        return isinstance(self.fit, RegressionResults)

    def cells(self, name: Row, number: Format, marks: Mapping[str, float]) -> tuple[str, str]:
        if (row := self.table.get(name)) is None:
            return "", ""
        if math.isnan(row["coef"]):
            return "aliased", ""
        if math.isinf(row["coef"]):
            return str(row["coef"]), ""
        pvalue = 1.0 if name in self.arbitrary else row.get("pvalue", 1.0)
        mark = next((mark for mark, level in reversed([*marks.items()]) if pvalue < level), "")
        below = row.get("se" if self.statistic == "se" else "tvalue", math.nan)
        return number(row["coef"]) + mark, "" if math.isnan(below) else f"({number(below)})"

    def has(self, statistic: str) -> bool:
        return statistic in next(iter(self.table.values()))

    def coefficients(self, terms: Iterable[Term]) -> list[Row]:
        predictors = self.design.predictors
        return [self.row(name) for term in terms for name in predictors[term.start : term.stop]]

    def has_effect(self, grouping: str) -> bool:
        """Tell whether the fit has an effect for each group, absorbed or as coefficients."""
        return factors_of(grouping) in map(factors_of, self.effects) or bool(self.absorbs(grouping))

    def absorbs(self, column: str) -> list[Row]:
        """Return the coefficients of the terms that code the levels of `column` alone."""
        design = self.design
        return self.coefficients(
            term
            for term in design.terms
            if (term.name == column or set(columns_of(design, term)) == factors_of(column))
            and all(design.variables[number].levels is not None for number in term.variables)
        )


def _columns(results: Any, names: list[Any], words: Labels) -> list[_Column]:
    if isinstance(results, Mapping):
        results, names = list(results.values()), names or list(results)
    if isinstance(results, GroupResults):
        keys = (", ".join(map(str, key)) if isinstance(key, tuple) else key for key in results)
        names = names or list(keys)
    is_list = pd.api.types.is_list_like(results)
    is_list = is_list and not isinstance(results, SeveralFits | pd.DataFrame)
    fits = [
        fit
        for each in (results if is_list else [results])
        for fit in ([each[name] for name in each] if isinstance(each, SeveralFits) else [each])
    ]
    facts: list[Mapping[Any, Any]] = [fit.attrs if is_effects(fit) else {} for fit in fits]
    fits = [EffectsColumn(fit) if is_effects(fit) else fit for fit in fits]
    strays = [
        type(fit).__name__
        for fit in fits
        if not isinstance(fit, RegressionResults | DebiasedResults | DiDResults | EffectsColumn)
    ]
    if strays or not fits:
        raise ArgumentError(
            f"summary_col needs fitted linstat regressions, and got {listing(strays) or 'none'}. "
            "Pass a list of what .fit() or marginal_effects() returns."
        )
    responses = [_response(fit, words) for fit in fits]
    numbers = [f"({place})" for place in range(1, len(fits) + 1)]
    names = list(map(format_label, names)) or (
        responses if len(set(responses)) == len(fits) else numbers
    )
    if len(names) != len(fits):
        raise ArgumentError(f"model_names has {len(names)} names for {len(fits)} fits.")
    if len(set(names)) < len(names):
        names = [f"{number} {name}" for number, name in zip(numbers, names, strict=True)]
    rows = shared_rows(list(map(_design_of, fits)))
    return list(map(_Column, names, fits, rows, facts))


def _design_of(fit: Any) -> Design:
    if isinstance(fit, DiDResults):
        return PARAMETERS
    return parameters_of(fit) if isinstance(fit, RegressionResults) else sample_of(fit.model).design


def _response(fit: Any, words: Labels) -> str:
    """Return the name of the response, with the level whose chance is modelled."""
    levels = sample_of(fit.model).design.response_levels or []
    is_binary = len(levels) == 2 and not hasattr(type(fit), "levels")
    return words(fit.model.endog_names) + (f" = {words(levels[1])}" if is_binary else "")


def _marks(stars: Any) -> dict[str, float]:
    """Return the level of each mark, the largest first."""
    if not pd.api.types.is_list_like(stars):
        return _STARS if check_choice("stars", stars, (False, True, None)) else {}
    given = stars.values() if isinstance(stars, Mapping) else stars
    levels = [check_probability("Each level of stars", level) for level in given]
    if len(set(levels)) < len(levels):
        raise ArgumentError("stars gives one level twice.")
    if not isinstance(stars, Mapping):
        return {"*" * count: level for count, level in enumerate(sorted(levels, reverse=True), 1)}
    return dict(sorted(zip(map(format_label, stars), levels, strict=True), key=lambda p: -p[1]))


def _row_labels(columns: list[_Column], shown: list[Row], words: Labels) -> list[Hashable]:
    """Return each row's label, with what it compares with if another row would read the same."""
    labels: list[Hashable] = []
    for row in shown:
        spellings = [(each.names[row], each.design) for each in columns if row in each.table]
        labels.append(words.coefficient(*max(spellings, key=lambda pair: pair[0] in words)))
    kinds = Counter(
        label for label, _ in {(x, r.against) for x, r in zip(labels, shown, strict=True)}
    )
    return [
        f"{label} (vs {', '.join(map(words, row.against))})"
        if kinds[label] > 1 and row.against
        else label
        for label, row in zip(labels, shown, strict=True)
    ]


def _estimators(columns: list[_Column], words: Labels) -> dict[str, list[str]]:
    """Return the rows that tell apart fits which were estimated in different ways."""
    models = [family_name(each.fit.model).removesuffix(" Linear Model") for each in columns]
    rows = {"Estimator": models} if len(set(models)) > 1 else {}
    for name, values in _gathered([_settings(each, words) for each in columns]).items():
        within_a_model = len(set(zip(models, values, strict=True))) > len(set(models))
        is_unusual = name == "Method" and not set(values) <= set(_USUAL_METHODS)
        if within_a_model or (is_unusual and len(set(values)) > 1):
            rows[name] = values
    return rows


def _settings(column: _Column, words: Labels) -> dict[str, str]:
    """Return the choices that change the estimates of a model."""
    fit, sample = column.fit, sample_of(column.fit.model)
    settings = dict(choices_of(fit)) if isinstance(fit, RegressionResults) else {}
    settings |= (
        choices_of_did(fit) if isinstance(fit, DiDResults) else column.facts.get("choices", {})
    )
    settings["Weights"] = words(sample.weight_column or "Yes") if sample.weighted else ""
    return {name: value for name, value in settings.items() if value}


def _arbitrary(fit: object) -> list[Hashable]:
    if not isinstance(fit, WaldResults) or not fit.aliased:
        return []
    return unidentified_of(fit)


def _names(what: str, given: Any) -> list[Any]:
    if given is None or pd.api.types.is_list_like(given):
        return [] if given is None else list(given)
    raise ArgumentError(f"{what} must be a list, such as [{given!r}].")


def _chosen(columns: list[_Column], what: str, names: object) -> list[Row]:
    """Return the coefficients that an argument names, singly or by their terms."""
    chosen: list[Row] = []
    for wanted in _names(what, names):
        found = [each.row(wanted) for each in columns if each.row(wanted) in each.table]
        found = found or [
            name for each in columns for name in each.coefficients(named_terms(each.design, wanted))
        ]
        if isinstance(wanted, re.Pattern) or (not found and "*" in str(wanted)):
            pattern = (
                wanted
                if isinstance(wanted, re.Pattern)
                else re.compile("^" + ".*".join(map(re.escape, str(wanted).split("*"))) + "$")
            )
            found = [
                row
                for each in columns
                for row, name in each.names.items()
                if pattern.search(str(name))
            ]
        if not found:
            warn(f"{what} names {wanted!r}, which is in none of the fits.")
        chosen += found
    return chosen


def _spans(columns: list[_Column], groups: object, words: Labels) -> list[list[str]]:
    """Return the rows above the headings: any groups, and the responses unless they head."""
    spans = []
    if groups is not None:
        spans.append(["", *map(format_label, _names("groups", groups))])
        if len(spans[0]) != len(columns) + 1:
            raise ArgumentError(f"groups needs a heading for each of the {len(columns)} columns.")
    responses = [_response(each.fit, words) for each in columns]
    return spans + [["", *responses]] * (responses != [each.name for each in columns])


def _own_rows(fit: Any, words: Labels, number: Format) -> Iterable[tuple[str, str]]:
    """Yield the rows that only some families have."""
    design = sample_of(fit.model).design
    if hasattr(type(fit), "q"):
        yield "Quantile", f"{fit.q:g}"
    if design.endogenous:
        table = fit.first_stage()
        # With several endogenous columns, each one's own F can hide that they move together.
        kind = "conditional" if len(table) > 1 else "effective"
        for heading, column in (("First-stage F", "F"), (f"{kind.title()} F", f"{kind}_F")):
            for name, value in table[column].items():
                yield f"{heading}, {words.coefficient(name, design)}", f"{value:.1f}"
    for term in design.smooths if hasattr(type(fit), "edf") else ():
        yield f"edf, {words(term.name)}", f"{fit.edf[term.name]:.1f}"
    if parts := design.parts_of("random"):
        for (group, term), row in fit.variance_components.iterrows():
            by = words.grouping(group)
            yield f"SD {words(term)} ({by})" if term else f"SD {by}", number(row["sd"])
            for other, value in row.iloc[2:].dropna().items():
                pair = f"{words(other.removeprefix('corr '))}, {words(term)}"
                yield f"Corr. {pair} ({by})", number(value)
        for part in parts:
            assert part.grouping is not None
            yield f"Groups ({words.grouping(part.grouping.name)})", str(len(part.levels))


def _cv_loss(column: _Column, number: Format) -> dict[str, str]:
    """Return the row of the loss that cross-validation minimised, if there was one."""
    if isinstance(column.fit, PenalisedGLMResults):
        name, loss = "CV deviance", cv_deviance_of(column.fit)
    else:
        name, loss = "CV RMSE", cv_error_of(column.fit) ** 0.5 if column.predicts else np.nan
    return {} if np.isnan(loss) else {name: number(loss)}


def _scale_notes(columns: list[_Column], standardize: bool) -> list[str]:
    notes = ["Coefficients are for one standard deviation."] if standardize else []
    if ratios := [each.name for each in columns if each.is_ratio]:
        which = "" if len(ratios) == len(columns) else f" of {listing(ratios, len(ratios))}"
        notes.append(f"Coefficients{which} are exponentiated.")
    return notes


def _gathered(facts: list[dict[str, str]]) -> dict[str, list[str]]:
    """Return rows from each column's facts, with those that begin alike together."""
    names = [name for each in facts for name in each]
    kinds = [name.split()[0] for name in names]
    names.sort(key=lambda name: (kinds.index(name.split()[0]), name == "SD Residual"))
    return {name: [each.get(name, "") for each in facts] for name in names}


def _r_squared(columns: list[_Column], number: Format) -> dict[str, list[str]]:
    rows = {}
    for label, member in (
        ("R-squared", "rsquared"),
        ("R-squared Adj.", "rsquared_adj"),
        ("Within R-squared", "rsquared_within"),
        ("Pseudo R-squared", "prsquared"),
        ("Marginal R-squared", "rsquared_marginal"),
        ("Conditional R-squared", "rsquared_conditional"),
    ):
        values = [
            getattr(each.fit, member, None) if each.effects or "within" not in member else None
            for each in columns
        ]
        rows[label] = [
            "" if value is None or math.isnan(value) else number(value) for value in values
        ]
    return {label: texts for label, texts in rows.items() if any(texts)}


def _information(columns: list[_Column], info_dict: object) -> dict[str, list[str]]:
    if not isinstance(info_dict, Mapping | None):
        raise ArgumentError("info_dict must be a dict, such as {'AIC': lambda fit: fit.aic}.")
    rows: dict[str, list[str]] = {}
    for place, each in enumerate(columns):
        own = (info_dict or {}).get(type(each.fit.model).__name__)
        for label, compute in (own if isinstance(own, Mapping) else info_dict or {}).items():
            if isinstance(compute, Mapping):
                continue
            if not callable(compute):
                raise ArgumentError(f"info_dict[{label!r}] must be a function of a fit.")
            try:
                text = format_label(compute(each.fit))
            except AttributeError:
                text = ""  # Not every family has every measure.
            rows.setdefault(label, [""] * len(columns))[place] = text
    return rows


def _notes(
    columns: list[_Column],
    shown: list[Row],
    marks: Mapping[str, float],
    include_r2: bool,
    words: Labels,
) -> list[str]:
    below = "Standard errors" if columns[0].statistic == "se" else "t statistics"
    notes = [f"{below} in parentheses."] if any(each.has("se") for each in columns) else []
    if marks:
        levels = (np.format_float_positional(level).lstrip("0") for level in marks.values())
        notes.append(", ".join(map("{} p<{}".format, marks, levels)))
    sharing: dict[str, list[str]] = {}
    for each in columns:
        for caveat in _caveats(each, shown, bool(marks), include_r2, words):
            sharing.setdefault(caveat, []).append(each.name)
    for caveat, names in sharing.items():
        which = "All fits" if len(names) == len(columns) > 1 else listing(names, len(names))
        notes.append(f"{which}: {caveat}.")
    return notes


def _caveats(
    column: _Column, shown: list[Row], stars: bool, include_r2: bool, words: Labels
) -> Iterable[str]:
    """Yield what sets a fit's numbers apart from those of ordinary least squares."""
    fit, family = column.fit, family_name(column.fit.model)
    if isinstance(fit, EffectsColumn):
        if "cov_type" in column.facts:
            yield _errors(column.facts["cov_type"], column.facts["cov_kwds"], words)
        else:
            yield "averages over the fitted rows, on the scale of the response"
    elif isinstance(fit, DebiasedResults):
        yield f"debiased {family}"
    elif not column.has("se"):
        yield f"{family}, which has no standard errors"
    elif hasattr(type(fit), "posterior"):
        yield "posterior means and standard deviations"
    elif not column.has("pvalue"):
        yield f"{family}, whose errors leave out its bias" + "; no tests, so no stars" * stars
    if (kind := getattr(fit, "cov_type", "nonrobust")) != "nonrobust":
        yield _errors(kind, getattr(fit, "cov_kwds", {}), words)
    if column.predicts and was_selected(fit):
        yield "terms chosen on these same rows, so the errors are too small and tests are withheld"
    if not getattr(fit, "converged", True):
        yield "did not converge"
    if any(math.isinf(row["coef"]) for row in column.table.values()):
        yield "an infinite coefficient has no standard error; its column separates the responses"
    if arbitrary := [str(row.name) for row in column.arbitrary if row in shown]:
        yield (
            f"not identified, since the value depends on which aliased column is left out: "
            f"{listing(arbitrary)}"
        )
    if include_r2 and isinstance(fit, RegressionResults) and not is_centred(fit):
        yield "no constant, so R-squared is uncentred"


def _errors(kind: str, settings: Mapping[str, Any], words: Labels) -> str:
    """Describe a robust covariance, with what it clusters by and its lags."""
    by = listing(map(words.grouping, settings.get("cluster", ())))
    if kind == "conley":
        return f"Conley standard errors, {settings['kernel']} kernel to {settings['cutoff']:g} km"
    text = f"{kind} standard errors" + f" clustered by {by}" * bool(by)
    text = text.removeprefix("cluster ") if by else text
    if counts := listing(f"{count:,}" for count in settings.get("n_groups", ())):
        text += f", {counts} clusters"
    if "maxlags" in settings:
        text += f", {settings['kernel'].title()} kernel with {plural(settings['maxlags'], 'lag')}"
    return text
