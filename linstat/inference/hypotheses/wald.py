"""t, F and Wald tests of constraints on the coefficients, and what they return."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice, check_count, check_probability
from linstat.data.design import Design
from linstat.data.frames import listing, plural
from linstat.data.labelled import Array
from linstat.exceptions import ArgumentError, RankWarning, warn
from linstat.inference.estimates import (
    Covariance,
    Estimates,
    Linear,
    Wald,
    differences,
    single_equation,
    warn_untestable,
)
from linstat.inference.hypotheses.anova import coding_matrix, selecting
from linstat.inference.hypotheses.constraints import read_constraints
from linstat.inference.hypotheses.multiplicity import method_name, pairwise_pvalues
from linstat.linalg.rank import eliminate, rounding_noise
from linstat.linalg.triangular import column_norms, triangle
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.report.tables import Table


def unaliased(estimates: Estimates) -> Indices:
    """Return the positions of the coefficients that are not NaN."""
    return np.delete(np.arange(len(estimates.index)), estimates.coordinates.aliased)


def with_covariance(estimates: Estimates, cov_p: Any) -> Estimates:
    """Return the estimates under a covariance of the coefficients that the user supplies."""
    if cov_p is None:
        return estimates
    kept, count = unaliased(estimates), len(estimates.coefficient_rows)
    matrix = square_matrix(cov_p, count, "cov_p")[np.ix_(kept, kept)]
    if not np.isfinite(matrix).all():
        raise ArgumentError("cov_p must hold finite numbers.")
    rows = estimates.coefficient_rows[kept]
    # A nuisance parameter has a coordinate, and no row.
    solve = np.linalg.solve if len(rows) == rows.shape[1] else lambda a, b: np.linalg.pinv(a) @ b
    meat = solve(rows, solve(rows, matrix).T)
    changed = replace(
        estimates.covariance,
        kind="given",
        matrix=(meat + meat.T) / 2,
        non_estimable=None,
        adjustment=None,
        noise=0.0,
        rivals=[],
        settings={},
    )
    return replace(estimates, covariance=changed, tests=None)


def square_matrix(given: Any, size: int, name: str) -> Matrix:
    """Return a user's matrix as floats."""
    matrix = np.atleast_2d(given)
    if matrix.shape != (size, size) or matrix.dtype.kind not in "iuf":
        raise ArgumentError(f"{name} must be a {size} x {size} matrix of numbers.")
    return matrix.astype(np.float64)


def separately(estimates: Estimates, contrasts: Matrix, known: Mask, labels: list[Any]) -> Linear:
    """Return each contrast with its error; NaN, with a warning, where it is not `known`."""
    values, q = estimates.functions(contrasts)
    return explained(estimates, estimates.at(np.where(known, values, np.nan), q), labels)


def explained(estimates: Estimates, found: Linear, labels: list[Any]) -> Linear:
    """Return `found`, after saying why any of its values or errors is NaN."""
    if len(lost := np.flatnonzero(np.isnan(found.value))):
        warn(
            f"The data do not determine {listing(repr(labels[at]) for at in lost)}, because of an "
            "empty cell, an aliased column or separation. The result there is NaN.",
            RankWarning,
        )
    if len(lost := np.flatnonzero(~np.isnan(found.value) & np.isnan(found.se))):
        warn_untestable(estimates, listing(repr(labels[at]) for at in lost))
    return found


def jointly(estimates: Estimates, contrasts: Matrix, nulls: Vector) -> Wald:
    """Test all constraints together, leaving out those that the others imply."""
    if not estimates.answerable(contrasts).all():
        warn(
            "The hypothesis involves an aliased coefficient that the data do not determine, or an "
            "infinite one, so the test is NaN. Leave out such coefficients.",
            RankWarning,
        )
        return Wald(np.nan, np.nan, len(contrasts), estimates.covariance.df)
    kept = _independent(contrasts, nulls)
    values, q = estimates.functions(contrasts[kept])
    test = estimates.wald(values - nulls[kept], q)
    if np.isnan(test.chi2):
        warn_untestable(estimates, f"{plural(len(kept), 'constraint')} at once")
    return test


def _independent(contrasts: Matrix, nulls: Vector) -> Indices:
    """Return the constraints that earlier ones do not imply."""
    sizes = np.abs(contrasts).max(axis=0)
    r = triangle((contrasts[:, sizes > 0] / sizes[sizes > 0]).T)
    echelon = eliminate(r, rounding_noise(column_norms(r), np.zeros(len(contrasts))))
    if len(echelon.dropped):
        given, implied = nulls[echelon.dropped], nulls[echelon.kept] @ echelon.relations
        if (np.abs(given - implied) > 1e-9 * np.abs(nulls).max()).any():
            raise ArgumentError("The constraints contradict each other, so they cannot all hold.")
        warn(
            f"Only {len(echelon.kept)} of the {len(contrasts)} constraints are independent. The "
            "others follow from them, and are not counted.",
            RankWarning,
        )
    return echelon.kept


@dataclass(frozen=True, eq=False, repr=False)
class TTest:
    """A test of each constraint by itself: ``(effect - null) / sd``.

    The shapes are statsmodels': for one constraint `sd` and `tvalue` are 1 x 1, and `pvalue` has
    no dimensions.
    """

    _linear: Linear
    _nulls: Vector
    # "t" or "norm".
    distribution: str
    # Under CR2 with several constraints, an array with an entry for each.
    df_denom: Any

    @property
    def effect(self) -> Vector:
        """The estimate of each constraint's left side."""
        return self._linear.value.copy()

    @property
    def sd(self) -> Vector:
        """The standard error of each `effect`."""
        return self._shaped(self._linear.se)

    @property
    def tvalue(self) -> Vector:
        """The t or z statistics."""
        return self._shaped(self._linear.statistics(self._nulls))

    statistic = tvalue

    @property
    def pvalue(self) -> Vector:
        """The two-sided p-values."""
        return np.squeeze(self._linear.pvalues(self._nulls))

    def conf_int(self, alpha: float = 0.05) -> Matrix:
        """Return the ``1 - alpha`` interval of each `effect`."""
        return self._linear.intervals(alpha)

    def summary_frame(
        self, xname: Sequence[str] | None = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Return a row for each constraint, named by `xname` or else c0, c1, ..."""
        linear, letter = self._linear, "t" if self.distribution == "t" else "z"
        names = [f"c{at}" for at in range(len(linear.value))] if xname is None else list(xname)
        if len(names) != len(linear.value):
            raise ArgumentError(f"xname must list {len(linear.value)} names.")
        values = [linear.value, linear.se, linear.statistics(self._nulls), np.ravel(self.pvalue)]
        columns = ["coef", "std err", letter, f"P>|{letter}|", "Conf. Int. Low", "Conf. Int. Upp."]
        return pd.DataFrame(np.column_stack([*values, self.conf_int(alpha)]), names, columns)

    def summary(
        self, xname: Sequence[str] | None = None, alpha: float = 0.05, title: str | None = None
    ) -> Table:
        """Return `summary_frame` as a table to print."""
        frame = self.summary_frame(xname, alpha)
        frame.columns = [*frame.columns[:4], f"[{alpha / 2:.6g}", f"{1 - alpha / 2:.10g}]"]
        if self._nulls.any():
            frame.insert(1, "null", self._nulls)
        return Table(frame, "Test for Constraints" if title is None else title or None)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()

    def _shaped(self, values: Vector) -> Vector:
        return np.array(values, ndmin=2 if len(values) == 1 else 1)


@dataclass(frozen=True, eq=False, repr=False)
class WaldTest:
    """A test of `df_num` constraints together, against the `distribution` "F" or "chi2".

    As in statsmodels, `df_denom` of a chi-squared test is its number of constraints too.
    """

    statistic: Any
    pvalue: np.float64
    distribution: str
    df_num: int
    df_denom: float

    @property
    def fvalue(self) -> float | Any:
        """The F statistic."""
        if self.distribution != "F":
            raise AttributeError("A chi-squared test has no fvalue. Use statistic, or use_f=True.")
        return self.statistic

    def summary(self) -> str:
        """Return the test in one line."""
        value, p = f"{np.ravel(self.statistic)[0]:.6g}", f"{self.pvalue:.4g}"
        if self.distribution == "F":
            return f"<F test: F={value}, p={p}, df_denom={self.df_denom:.7g}, df_num={self.df_num}>"
        return f"<Wald test (chi2): statistic={value}, p-value={p}, df={self.df_num}>"

    def __repr__(self) -> str:
        return self.summary()


def wald_result(test: Wald, use_f: bool, df: int | None = None, *, scalar: bool = True) -> WaldTest:
    """Return a joint test in F or chi-squared form; `df` replaces its count of constraints."""
    df = test.df_num if df is None else df
    if use_f:
        statistic = test.fvalue * test.df_num / (df or np.nan)
        pvalue = special.fdtrc(df, test.df_denom, statistic)
        pvalue = special.chdtrc(df, test.chi2) if np.isinf(test.df_denom) else pvalue
    else:
        statistic, pvalue = test.chi2, special.chdtrc(df, test.chi2)
    shaped = statistic if scalar else np.array([[statistic]])
    return WaldTest(
        shaped, np.float64(pvalue), "F" if use_f else "chi2", df, test.df_denom if use_f else df
    )


@dataclass(frozen=True, eq=False, repr=False)
class TermTests:
    """A Wald test of each term, in `table`, against the `distribution` "F" or "chi2"."""

    table: pd.DataFrame
    distribution: str

    @property
    def statistic(self) -> Array:
        """The statistic of each term."""
        return self.table["statistic"].to_numpy()

    @property
    def pvalues(self) -> Array:
        """The p-value of each term."""
        return self.table["pvalue"].to_numpy()

    @property
    def df_constraints(self) -> Array:
        """The number of constraints in each test."""
        return self.table["df_constraint"].to_numpy()

    @property
    def df_denom(self) -> Array:
        """The denominator's degrees of freedom in each F test."""
        if self.distribution != "F":
            raise AttributeError("Chi-squared tests have no df_denom.")
        return self.table["df_denom"].to_numpy()

    def summary_frame(self) -> pd.DataFrame:
        """Return `table` under headings that name the distribution."""
        names = [self.distribution, f"P>{self.distribution}", "df constraint", "df denom"]
        return self.table.set_axis(names[: self.table.shape[1]], axis=1)

    def __repr__(self) -> str:
        return str(self.summary_frame().to_string())

    def _repr_html_(self) -> str:
        return str(self.summary_frame().to_html())


@dataclass(frozen=True, eq=False, repr=False)
class PairwiseTests:
    """Tests of all differences between a factor's levels, in `result_frame`."""

    result_frame: pd.DataFrame
    _levels: Matrix
    contrast_labels: list[str]

    @property
    def contrasts(self) -> Matrix:
        """The weights of the coefficients in each difference."""
        if "contrasts" in vars(self):  # An old pickle holds them whole.
            return np.array(vars(self)["contrasts"])
        first, second = np.triu_indices(len(self._levels), 1)
        return np.asarray(self._levels[second] - self._levels[first])

    def __repr__(self) -> str:
        return str(self.result_frame.to_string())

    def _repr_html_(self) -> str:
        return str(self.result_frame.to_html())


def _flag(name: str, value: bool | None, estimates: Estimates) -> bool:
    return (
        estimates.covariance.use_t
        if check_choice(name, value, (None, True, False)) is None
        else bool(value)
    )


def t_test(estimates: Estimates, r_matrix: Any, cov_p: Any, use_t: bool | None) -> TTest:
    """Test each constraint by itself."""
    contrasts, nulls = read_constraints(r_matrix, estimates.index)
    estimates = with_covariance(estimates, cov_p)
    covariance = replace(estimates.covariance, use_t=_flag("use_t", use_t, estimates))
    estimates = replace(estimates, covariance=covariance)
    labels = [f"c{at}" for at in range(len(contrasts))]
    linear = separately(estimates, contrasts, estimates.answerable(contrasts), labels)
    return _each(covariance, linear, nulls)


def _each(covariance: Covariance, linear: Linear, nulls: Vector) -> TTest:
    own_df = linear.df.copy() if len(nulls) > 1 else float(linear.df[0])
    df = own_df if covariance.adjusts_df else covariance.df
    return TTest(linear, nulls, "t" if covariance.use_t else "norm", df)


def wald_test(
    estimates: Estimates,
    r_matrix: Any,
    cov_p: Any = None,
    invcov: Any = None,
    use_f: bool | None = None,
    df_constraints: int | None = None,
    scalar: bool = True,
) -> WaldTest:
    """Test the constraints together."""
    contrasts, nulls = read_constraints(r_matrix, estimates.index)
    estimates = with_covariance(estimates, cov_p)
    test = jointly(estimates, contrasts, nulls)
    if invcov is not None and estimates.answerable(contrasts).all():
        departures, count = estimates.functions(contrasts)[0] - nulls, len(contrasts)
        chi2 = float(departures @ square_matrix(invcov, count, "invcov") @ departures)
        test = Wald(chi2, chi2 / count, count, estimates.covariance.df)
    df = None if df_constraints is None else check_count("df_constraints", df_constraints)
    return wald_result(test, _flag("use_f", use_f, estimates), df, scalar=scalar)


def wald_test_terms(
    estimates: Estimates,
    skip_single: bool,
    extra_constraints: Sequence[tuple[str, Any]] | None,
    combine_terms: Sequence[str] | None,
) -> TermTests:
    """Test that each term's coefficients, other than aliased ones, are zero."""
    use_t = estimates.covariance.use_t
    terms = list(_term_contrasts(estimates))
    chosen = [(name, rows) for name, rows in terms if len(rows) > 1 or not skip_single]
    for part in [combine_terms] if isinstance(combine_terms, str) else combine_terms or []:
        if not (matching := [rows for name, rows in terms if part in name]):
            names = listing(repr(name) for name, _ in terms)
            raise ArgumentError(f"No term has {part!r} in its name. The terms are {names}.")
        chosen.append((part, np.vstack(matching)))
    kept, tests = unaliased(estimates), []
    untestable = wald_result(Wald(np.nan, np.nan, 0, np.nan), use_t)
    for name, rows in chosen:
        estimated = rows[rows[:, kept].any(axis=1)]
        tests.append((name, wald_test(estimates, estimated) if len(estimated) else untestable))
    tests += [(name, wald_test(estimates, given)) for name, given in extra_constraints or []]
    table = pd.DataFrame(
        [(test.statistic, test.pvalue, test.df_num, float(test.df_denom)) for _, test in tests],
        index=[name for name, _ in tests],
        columns=["statistic", "pvalue", "df_constraint", "df_denom"],
    )
    return TermTests(table, "F") if use_t else TermTests(table.iloc[:, :3], "chi2")


def _term_contrasts(estimates: Estimates) -> Iterator[tuple[str, Matrix]]:
    """Yield the contrasts that pick each term's parameters."""
    for equation in estimates.equations:
        design = equation.design
        if equation.coordinates is estimates.coordinates:
            if design.intercept:
                yield "Intercept", np.eye(1, len(design.names))
            yield from ((term.name, selecting(design, [term])) for term in design.terms)
            continue
        # Each slope of an equation is one of the parameters, which its row q identifies.
        own, rows = equation.coordinates.coefficient_rows(), estimates.coefficient_rows
        for term in design.terms:
            picked = equation.contrasts(selecting(design, [term])) @ own
            found = [np.flatnonzero((rows == row).all(axis=1))[0] for row in picked if row.any()]
            yield term.name, np.eye(len(rows))[found]


def t_test_pairwise(
    estimates: Estimates,
    term_name: str,
    method: str | Sequence[str],
    alpha: float,
    factor_labels: Sequence[str] | None,
) -> PairwiseTests:
    """Test each level's coefficient less that of each earlier level."""
    check_probability("alpha", alpha)
    if estimates.equations[0].width > 1:
        raise ArgumentError(
            "Each level has a coefficient for every outcome. Compare the levels by "
            "average_predictions(at={name: levels}, between=name)."
        )
    estimates, design = single_equation(estimates)
    rows, levels = _level_rows(design, term_name)
    if factor_labels is not None and len(factor_labels) != len(levels):
        raise ArgumentError(f"factor_labels must list {len(levels)} names, one for each level.")
    names = levels if factor_labels is None else list(factor_labels)
    first, second = np.triu_indices(len(levels), 1)
    labels = [f"{names[b]}-{names[a]}" for a, b in zip(first, second, strict=True)]
    linear = explained(
        estimates, estimates.combinations(rows, differences(second, first, len(rows))), labels
    )
    frame = _each(estimates.covariance, linear, np.zeros(len(labels))).summary_frame(labels)
    known = ~np.isnan(linear.value)
    means = max(len(np.union1d(first[known], second[known])), 2)
    for given in [method] if isinstance(method, str) else method:
        name = method_name("method", given, joint=True)
        adjusted = pairwise_pvalues(linear.statistics(), linear.pvalues(), linear.df, name, means)
        frame[f"pvalue-{given}"], frame[f"reject-{given}"] = adjusted, adjusted <= alpha
    return PairwiseTests(frame, rows, labels)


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
