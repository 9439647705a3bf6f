"""From the arguments of a fit's t and Wald tests to their results."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, check_probability
from linstat.core.types import Mask, Matrix, Vector
from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.exceptions import ArgumentError
from linstat.inference import hypotheses, multiplicity
from linstat.inference.anova import coding_matrix, selecting
from linstat.inference.constraints import read_constraints
from linstat.inference.estimates import Estimates, Wald
from linstat.inference.tails import two_sided
from linstat.regression.contrasts import PairwiseTests, TermTests, TTest, WaldTest, wald_result
from linstat.regression.linear import LinearResults


def _flag(name: str, value: bool | None, default: bool) -> bool:
    return default if check_choice(name, value, (None, True, False)) is None else bool(value)


def t_test(fit: LinearResults, r_matrix: Any, cov_p: Any, use_t: bool | None) -> TTest:
    """Test each constraint by itself."""
    contrasts, nulls = read_constraints(r_matrix, fit._design.index)
    estimates = hypotheses.with_covariance(fit._estimates, cov_p)
    covariance = replace(estimates.covariance, use_t=_flag("use_t", use_t, fit.use_t))
    estimates = replace(estimates, covariance=covariance)
    labels = [f"c{at}" for at in range(len(contrasts))]
    return _each(estimates, contrasts, nulls, estimates.answerable(contrasts), labels)


def _each(
    estimates: Estimates, contrasts: Matrix, nulls: Vector, known: Mask, labels: list[str]
) -> TTest:
    linear, covariance = (
        hypotheses.separately(estimates, contrasts, known, labels),
        estimates.covariance,
    )
    own_df = linear.df.copy() if len(contrasts) > 1 else float(linear.df[0])
    df = own_df if covariance.adjusts_df else covariance.df
    return TTest(linear, nulls, "t" if covariance.use_t else "norm", df)


def wald_test(
    fit: LinearResults,
    r_matrix: Any,
    cov_p: Any = None,
    invcov: Any = None,
    use_f: bool | None = None,
    df_constraints: int | None = None,
    scalar: bool = True,
) -> WaldTest:
    """Test the constraints together."""
    contrasts, nulls = read_constraints(r_matrix, fit._design.index)
    estimates = hypotheses.with_covariance(fit._estimates, cov_p)
    test = hypotheses.jointly(estimates, contrasts, nulls)
    if invcov is not None and estimates.answerable(contrasts).all():
        departures, count = estimates.functions(contrasts)[0] - nulls, len(contrasts)
        chi2 = float(departures @ hypotheses.square_matrix(invcov, count, "invcov") @ departures)
        test = Wald(chi2, chi2 / count, count, estimates.covariance.df)
    df = None if df_constraints is None else check_count("df_constraints", df_constraints)
    return wald_result(test, _flag("use_f", use_f, fit.use_t), df, scalar=scalar)


def wald_test_terms(
    fit: LinearResults,
    skip_single: bool,
    extra_constraints: Sequence[tuple[str, Any]] | None,
    combine_terms: Sequence[str] | None,
) -> TermTests:
    """Test that each term's coefficients, other than aliased ones, are zero."""
    design = fit._design
    terms = [("Intercept", np.eye(1, len(design.names)))] * design.intercept
    terms += [(term.name, selecting(design, [term])) for term in design.terms]
    chosen = [(name, rows) for name, rows in terms if len(rows) > 1 or not skip_single]
    for part in [combine_terms] if isinstance(combine_terms, str) else combine_terms or []:
        if not (matching := [rows for name, rows in terms if part in name]):
            names = listing(repr(name) for name, _ in terms)
            raise ArgumentError(f"No term has {part!r} in its name. The terms are {names}.")
        chosen.append((part, np.vstack(matching)))
    kept, tests = hypotheses.unaliased(fit._estimates), []
    untestable = wald_result(Wald(np.nan, np.nan, 0, np.nan), fit.use_t)
    for name, rows in chosen:
        estimated = rows[rows[:, kept].any(axis=1)]
        tests.append((name, wald_test(fit, estimated) if len(estimated) else untestable))
    tests += [(name, wald_test(fit, given)) for name, given in extra_constraints or []]
    table = pd.DataFrame(
        [(test.statistic, test.pvalue, test.df_num, float(test.df_denom)) for _, test in tests],
        index=[name for name, _ in tests],
        columns=["statistic", "pvalue", "df_constraint", "df_denom"],
    )
    return TermTests(table, "F") if fit.use_t else TermTests(table.iloc[:, :3], "chi2")


def t_test_pairwise(
    fit: LinearResults,
    term_name: str,
    method: str | Sequence[str],
    alpha: float,
    factor_labels: Sequence[str] | None,
) -> PairwiseTests:
    """Test each level's coefficient less that of each earlier level."""
    check_probability("alpha", alpha)
    rows, levels = _level_rows(fit._design, term_name)
    if factor_labels is not None and len(factor_labels) != len(levels):
        raise ArgumentError(f"factor_labels must list {len(levels)} names, one for each level.")
    names = levels if factor_labels is None else list(factor_labels)
    first, second = np.triu_indices(len(levels), 1)
    labels = [f"{names[b]}-{names[a]}" for a, b in zip(first, second, strict=True)]
    contrasts, estimates = rows[second] - rows[first], fit._estimates
    test = _each(
        estimates, contrasts, np.zeros(len(labels)), estimates.determined(contrasts), labels
    )
    frame, linear = test.summary_frame(labels), test._linear
    known = ~np.isnan(linear.value)
    means = max(len(np.union1d(first[known], second[known])), 2)
    for given in [method] if isinstance(method, str) else method:
        name = multiplicity.method_name("method", given, tukey=True)
        adjusted = multiplicity.pairwise_pvalues(
            linear.statistics(), linear.pvalues(), linear.df, name, means
        )
        frame[f"pvalue-{given}"], frame[f"reject-{given}"] = adjusted, adjusted <= alpha
    return PairwiseTests(frame, contrasts, labels)


def _level_rows(design: Design, name: str) -> tuple[Matrix, list[Any]]:
    """Return the contrast that gives a factor's main effect at each level, and the levels."""
    factors = [
        (term, variable)
        for term in design.terms
        if len(term.variables) == 1 and (variable := design.variables[term.variables[0]]).levels
    ]
    found = [pair for pair in factors if pair[0].name == name]
    found = found or [pair for pair in factors if pair[1].columns == (name,)]
    if len(found) != 1:
        known = listing(repr(term.name) for term, _ in factors) or "none"
        raise ArgumentError(
            f"{name!r} is not the main effect of a factor; this model has {known}. For the cells "
            "of an interaction use adjusted_differences."
        )
    term, variable = found[0]
    return coding_matrix(term.products[0][0]) @ selecting(design, [term]), variable.levels or []


def outlier_test(
    fit: LinearResults, method: str, alpha: float, labels: Any, order: bool, cutoff: float | None
) -> Any:
    """Test each externally studentised residual, allowing for the number of rows."""
    name = multiplicity.method_name("method", method, tukey=False)
    check_probability("alpha", alpha)
    index = fit._sample.rows("outlier_test").index
    if labels is not None and len(labels) != len(index):
        raise ArgumentError(f"labels must have an entry for each of the {len(index):,} rows used.")
    residuals = fit.get_influence().resid_studentized_external
    pvalues = two_sided(residuals, fit.df_resid - 1)
    table = pd.DataFrame(
        np.column_stack([residuals, pvalues, multiplicity.adjusted_pvalues(pvalues, name)]),
        index=index.view() if labels is None else pd.Index(labels),
        columns=["student_resid", "unadj_p", f"{method}(p)"],
    )
    if order:
        table = table.iloc[np.argsort(-np.abs(residuals), kind="stable")]
    if cutoff is not None:
        table = table[table.iloc[:, -1].to_numpy() < cutoff]
    return table if fit._design.labelled or labels is not None else table.to_numpy(copy=True)
