"""Two-stage least squares, LIML, two-step GMM, and the tests that go with instruments.

Every column that these regress, such as a first stage's fit or residual, is a *mixture*: a vector m
with values ``[1, C - shift] @ m``, where C is ``[X Z y]`` less any absorbed effects. So one factor
of C solves all the regressions, and the rows are read again only for a robust covariance.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations, pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.design import Design
from linstat.data.frames import listing, plural
from linstat.data.sample import Sample
from linstat.exceptions import DataError, RankWarning, warn
from linstat.inference.absorbed import Absorption, Within
from linstat.inference.covariance.request import CLUSTERED
from linstat.inference.covariance.sandwich import estimate_covariance
from linstat.inference.directions import directions
from linstat.inference.estimates import CovarianceRequest, Estimates
from linstat.inference.resampling.wild import Columns
from linstat.inference.working import WorkingSample, WorkingScores, solution_of
from linstat.linalg.absorbing import Effects, columns_of
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor
from linstat.linalg.rank import rounding_noise
from linstat.linalg.solution import Solution, solve
from linstat.linalg.triangular import column_norms, invert, triangle
from linstat.linalg.types import Matrix, Vector
from linstat.models.iv.weak import ReducedForm
from linstat.models.iv.wild import columns_of_stages
from linstat.stored import stored

# Staiger and Stock's rule of thumb.
WEAK_F = 10


@stored("instrumented_rule")
@dataclass(frozen=True, eq=False)
class Instrumented(Within):
    """Working rows that have the projected predictors and the structural residuals.

    `mixture` makes them, response last. LIML has a `kappa` above 1, and `inflation` is then its
    classical covariance relative to that of two-stage least squares. GMM sets to zero the
    residuals' products with the orthonormal mixtures `moments`, and `inflation` is their bread.
    """

    absorption: Absorption
    mixture: Matrix
    kappa: float = 1.0
    inflation: Matrix | None = None
    moments: Matrix | None = None

    def working(self, block: Block) -> Block:
        """Return the rows of the second stage."""
        mixed = partial(_mixed, self.effects, self.absorption.factor.shift)
        rows = mixed(self.mixture, block)
        if self.moments is None:
            return rows
        return replace(
            rows,
            extras={
                **rows.extras,
                "moments": mixed(np.pad(self.moments, [(0, 0), (0, 1)]), block).x,
            },
        )

    @property
    def scores(self) -> WorkingScores:
        """The estimating equations."""
        return (WorkingScores if self.moments is None else _MomentScores)(self, self.inflation)


class _MomentScores(WorkingScores):
    """Those of GMM, whose own instruments take the place of the projected predictors."""

    def whitened(self, block: Block) -> tuple[Matrix, Vector]:
        """Return the instruments and the residuals."""
        return block.whitener.whiten(block.extras["moments"]), super().whitened(block)[1]


class Diagnostic(NamedTuple):
    """A test: F, or chi-squared if `df_denom` is infinite."""

    name: str
    statistic: float
    pvalue: float
    df: int
    df_denom: float = np.inf


class AndersonRubin(NamedTuple):
    """An F test of the endogenous coefficients, and for one of them its confidence set.

    The set is a list of `intervals`, which may be unbounded or empty.
    """

    statistic: float
    pvalue: float
    df: int
    df_denom: float
    intervals: list[tuple[float, float]] | None


def _mixed(effects: Effects, shift: Vector, mixture: Matrix, block: Block) -> Block:
    columns = np.concatenate([each.T for each in columns_of(effects.sweep(block))])
    values = (mixture[1:].T @ (columns - shift[:, None])).T + mixture[0]
    return replace(block, x=values[:, :-1], y=values[:, -1])


class Stages:
    """The regressions of one instrumented model."""

    def __init__(self, sample: Sample, absorption: Absorption) -> None:
        self._sample, self._absorption, design = sample, absorption, sample.design
        factor, width = absorption.factor, len(design.predictors)
        own = np.vstack([factor.shift, np.eye(len(factor.shift))])
        self._x, self._z, self._y = own[:, :width], own[:, width:-1], own[:, -1]
        spread = column_norms(factor.r[:, 1:])
        self._noise = absorption.noise + rounding_noise(spread, factor.r[0, 0] * factor.shift)
        self._aliased = self._solve(self._x, self._y, by_predictor=True).basis.aliased
        self.endogenous = [at for at in design.endogenous if at not in self._aliased]
        self._controls = np.delete(self._x, design.endogenous, axis=1)
        self._all = np.hstack([self._controls, self._z])
        self._reduced = self._solve(self._all, self._y)
        self._count = self._reduced.rank - self._solve(self._controls, self._y).rank
        self._projected = self._x.copy()
        self._first_stages: dict[int, tuple[Estimates, Matrix]] = {}
        for at in design.endogenous:
            self._projected[:, at] = self._fitted(self._all, self._x[:, at])

    def check(self) -> list[str]:
        """Raise unless the instruments identify the coefficients, and warn of any to spare."""
        design, start = self._sample.design, self._controls.shape[1]
        instruments = design.parts_of("instruments")[0].design
        wanted = listing(repr(design.predictors[at]) for at in self.endogenous or design.endogenous)
        others = "the controls" + " and absorbed effects" * bool(self._absorption.rank)
        if not self.endogenous:
            raise DataError(
                f"Nothing is left to instrument, since {others} explain all of {wanted}."
            )
        if self._reduced.df_resid < 1:
            raise DataError(f"{plural(self._sample.nobs, 'row')} are too few for the first stage.")
        spare = [at - start for at in self._reduced.basis.aliased.tolist() if at >= start]
        for term in instruments.terms if spare else ():
            columns = np.hstack([self._controls, self._z[:, term.start : term.stop]])
            if self._solve(columns, self._y).rank == self._reduced.rank - self._count:
                raise DataError(
                    f"The instrument {term.name!r} cannot move {wanted}, since {others} explain "
                    "all of it. Remove it, or the control that it repeats."
                )
        given = listing(repr(term.name) for term in instruments.terms)
        if self._count < len(self.endogenous):
            raise DataError(
                f"There are too few instruments: {wanted} need {len(self.endogenous)} independent "
                f"columns, and {given} can give only {self._count}."
            )
        if len(self._solve(self._projected, self._y, by_predictor=True).basis.aliased) > len(
            self._aliased
        ):
            raise DataError(
                f"The instruments {given} do not identify {wanted}: what they predict of those "
                f"is a combination of {others}, or of each other."
            )
        message = (
            f"These instruments repeat the controls or earlier instruments, and are left out: "
            f"{listing(repr(instruments.predictors[at]) for at in spare)}."
        )
        return ([warn(message, RankWarning)] if spare else []) + _endogenous_controls(design)

    def rule(self, *, liml: bool) -> Instrumented:
        """Return the estimate ``(X'(I - kappa M)X)^-1 X'(I - kappa M)y``, where M leaves Z out."""
        solution, kappa, inflation = (
            self._solve(self._projected, self._y, by_predictor=True),
            1.0,
            None,
        )
        # Without errors, in the equation or in all reduced forms, every kappa gives one estimate.
        unexplained = np.linalg.norm(self._short(self._errors(solution))) > solution.noise
        if (
            liml
            and self._count > len(self.endogenous)
            and unexplained
            and not self._reduced.is_perfect
        ):
            both = np.column_stack([self._x[:, self.endogenous], self._y])
            before, after = (self._short(self._left(x, both)) for x in (self._controls, self._all))
            lengths = column_norms(before)
            kappa = float(
                np.linalg.norm(after / lengths @ np.linalg.pinv(before / lengths), 2) ** -2
            )
            v = self._short(self._x - self._projected)[:, solution.basis.columns]
            v = v @ solution.root[solution.basis.constant :]
            inflation = np.linalg.inv(np.eye(solution.rank) - (kappa - 1) * v.T @ v)
            effects = solution.r @ solution.coefficients - (kappa - 1) * after[:, -1] @ v
            solution = replace(solution, coefficients=solution.root @ (inflation @ effects))
        return replace(self._rule_of(solution), kappa=kappa, inflation=inflation)

    def efficient(self, first: Instrumented, request: CovarianceRequest) -> Instrumented:
        """Return GMM, which weights the moments by their covariance at the `first` step."""
        solution = first.solution
        if self._count == len(self.endogenous) or solution.is_perfect:
            return first
        estimates, q = self._moments(solution, request)
        variances, axes = np.linalg.eigh(estimates.between(np.eye(q.shape[1])))
        if not variances[0] > 1e-12 * variances[-1]:
            raise DataError(
                f"GMM cannot weight {plural(len(variances), 'moment')}, since their covariance is "
                "singular: there are too few clusters, or a dummy picks out one cluster or row. "
                "Absorb such dummies after a bar, or use method='2sls'."
            )
        reached = q.T @ self._coordinates(solution, self._projected)
        # Of the bases of the best instruments, the one that is nearest to the projected predictors.
        best = np.linalg.qr(axes / variances @ axes.T @ reached)[0]
        left, cosines, right = np.linalg.svd(best.T @ reached)
        best, bread = best @ left @ right, right.T / cosines @ right
        change = bread @ best.T @ (self._short(self._errors(solution)) @ q)
        rule = self._rule_of(
            replace(solution, coefficients=solution.coefficients + solution.root @ change)
        )
        moments = self._working(self._reduced, self._all) @ self._reduced.root @ best
        return replace(rule, inflation=bread, moments=moments)

    def _rule_of(self, solution: Solution) -> Instrumented:
        errors = self._errors(solution)
        solution = replace(solution, rss=float(np.sum(self._short(errors) ** 2)))
        response = self._value(solution, self._projected) + errors
        mixture, absorption = np.column_stack([self._projected, response]), self._absorption
        return Instrumented(solution, absorption.effects, absorption, mixture)

    def least_squares(self) -> Solution:
        """Return the regression on the predictors themselves."""
        return self._solve(self._x, self._y)

    def first_stage(self, request: CovarianceRequest) -> pd.DataFrame:
        """Return the strength of the instruments for each endogenous column."""
        rows = []
        for at in self.endogenous:
            estimates, q = self._first_stages[at] = self._on_instruments(self._x[:, at], request)
            values, covariance = estimates.coordinates.along(q), estimates.between(q)
            test, explained = estimates.wald(values, q), float(values @ values)
            row = {
                "F": test.fvalue,
                "df_num": test.df_num,
                "df_denom": test.df_denom,
                "pvalue": test.f_pvalue,
                "effective_F": explained / (np.trace(covariance) or np.nan),
                "partial_rsquared": explained / (explained + solution_of(estimates).rss),
            }
            if others := [other for other in self.endogenous if other != at]:
                # Sanderson and Windmeijer (2016): what the others' first stages leave of this one.
                given = np.hstack([self._controls, self._projected[:, others]])
                slopes = self._solve(given, self._x[:, at]).params()[-len(others) :]
                rest, q = self._on_instruments(
                    self._x[:, at] - self._x[:, others] @ slopes, request
                )
                row["conditional_F"] = rest.test_zero(q).chi2 / (len(q) - len(others))
            rows.append(row)
        return pd.DataFrame(
            rows, self._sample.design.index[np.add(self.endogenous, self._sample.design.intercept)]
        )

    def reduced_form(self, solution: Solution, request: CovarianceRequest) -> ReducedForm:
        """Return the regressions on the instruments of the residuals and the endogenous columns."""
        d = self._x[:, self.endogenous]
        units = np.sqrt(solution.rss) / column_norms(self._short(self._left(self._controls, d)))
        columns = np.column_stack([self._errors(solution), d * units])
        errors, q = self._on_instruments(columns[:, 0], request)
        firsts = [
            (self._first_stages.get(at) or self._on_instruments(self._x[:, at], request))[0]
            for at in self.endogenous
        ]
        scaled = list(zip([errors, *firsts], [1.0, *units], strict=True))
        values = np.column_stack([unit * each.coordinates.along(q) for each, unit in scaled])
        test, count = errors.wald(np.ones(len(q)), q), len(q)
        if errors.covariance.matrix is None:
            # Only the effects' cross-products matter.
            values = triangle(values)[:count]
            q = q[: len(values)]
        own = [unit**2 * _covariances(each, q) for each, unit in scaled]
        covariances = np.array([[each] * len(own) for each in own])
        for i, j in combinations(range(len(own)), 2):
            both = self._on_instruments(columns[:, i] + columns[:, j], request)[0]
            covariances[i, j] = covariances[j, i] = (_covariances(both, q) - own[i] - own[j]) / 2
        return ReducedForm(
            values,
            np.moveaxis(covariances, 2, 0),
            count,
            test.fvalue * count / test.chi2,
            test.df_denom if request.use_t else np.inf,
            solution.coefficient_rows()[np.add(self.endogenous, solution.basis.intercept)],
            units,
            np.sqrt([each.covariance.scale for each in firsts]),
        )

    def overidentification(self, solution: Solution, request: CovarianceRequest) -> Diagnostic:
        """Return Sargan's test, or under a robust covariance Hansen's."""
        df, errors = self._count - len(self.endogenous), self._errors(solution)
        name = "Sargan" if request.kind in ("nonrobust", "fixed scale") else "Hansen J"
        if not df or solution.is_perfect:
            return Diagnostic(name, np.nan, np.nan, df)
        estimates, q = self._moments(solution, request)
        reached = q.T @ self._coordinates(solution, self._projected)
        spare = np.linalg.qr(reached, mode="complete")[0].T[solution.rank :]
        values = spare @ (self._short(errors) @ q)
        if name == "Sargan":
            statistic = solution.nobs * float(values @ values) / solution.rss
        else:
            statistic = estimates.wald(values, spare).chi2
        return Diagnostic(name, statistic, float(special.chdtrc(df, statistic)), df)

    def rank_test(self, request: CovarianceRequest) -> Diagnostic:
        """Return Kleibergen and Paap's (2006) Wald F, and the p-value of too low a rank.

        It tests the mix of the endogenous columns that the instruments explain least, in the
        directions of the instruments that the other mixes leave.
        """
        d = self._left(self._controls, self._x[:, self.endogenous])
        d = d @ invert(triangle(self._short(d)))
        q = _last(self._reduced, self._z.shape[1])
        left, _, right = np.linalg.svd(
            q @ self._coordinates(self._reduced, self._all).T @ self._short(d)
        )
        test = self._on_instruments(d @ right[-1], request)[0].test_zero(
            left.T[len(right) - 1 :] @ q
        )
        statistic = test.fvalue * test.df_num / len(q)
        return Diagnostic("Kleibergen-Paap", statistic, test.f_pvalue, test.df_num, test.df_denom)

    def bootstrap_columns(self, solution: Solution) -> tuple[Sample, Columns, Matrix, Matrix]:
        """Return rows, what reads their e, d and z, the rows q of z, and their products."""
        absorption, q = self._absorption, _last(self._reduced, self._z.shape[1])
        both = self._left(
            self._controls, np.column_stack([self._x[:, self.endogenous], self._errors(solution)])
        )
        step = partial(
            _mixed, absorption.effects, absorption.factor.shift, np.hstack([self._all, both])
        )
        short = np.hstack(
            [self._short(both[:, ::-1]), self._coordinates(self._reduced, self._all) @ q.T]
        )
        return (
            WorkingSample(self._sample, step),
            columns_of_stages(self._reduced, q),
            q,
            short.T @ short,
        )

    def endogeneity(self, request: CovarianceRequest) -> Diagnostic:
        """Test the first stages' residuals, added to the equation."""
        added = (self._x - self._projected)[:, self.endogenous]
        added = added[:, column_norms(self._short(added)) > self._noise[self.endogenous]]
        estimates = self._estimates(np.hstack([self._x, added]), self._y, request)
        q = _last(solution_of(estimates), added.shape[1])
        test = estimates.test_zero(q)
        return Diagnostic("Wu-Hausman", test.fvalue, test.f_pvalue, test.df_num, test.df_denom)

    def anderson_rubin(
        self, solution: Solution, request: CovarianceRequest, null: Vector, alpha: float
    ) -> AndersonRubin:
        """Test that the instruments do not explain ``y - d @ null``, and invert that test."""
        d = self._x[:, self.endogenous]
        estimates, q = self._on_instruments(self._y - d @ null, request)
        test, intervals = estimates.test_zero(q), None
        if len(null) == 1 and np.isfinite(test.chi2) and not solution.is_perfect:
            # CR2 shrinks F by a factor that does not depend on the response.
            shrink = test.fvalue / test.chi2 if test.chi2 else 1 / len(q)
            limit = float(special.fdtri(len(q), test.df_denom, 1 - alpha)) / shrink
            centre = solution.params()[self.endogenous[0] + solution.basis.intercept]
            errors = self._errors(solution)
            unit = np.sqrt(solution.rss) / np.linalg.norm(
                self._short(self._left(self._controls, d))
            )
            fits = [
                self._on_instruments(errors - t * unit * d[:, 0], request)[0] for t in (-1, 0, 1)
            ]
            covariances = np.array([_covariances(each, q) for each in fits]).swapaxes(0, 1)
            ends = _accepted([each.coordinates.along(q) for each in fits], covariances, limit)
            intervals = [(float(centre + unit * a), float(centre + unit * b)) for a, b in ends]
        return AndersonRubin(test.fvalue, test.f_pvalue, test.df_num, test.df_denom, intervals)

    def _moments(self, solution: Solution, request: CovarianceRequest) -> tuple[Estimates, Matrix]:
        """Return the covariance of the residuals' products with the instruments, and those.

        It is taken about zero, and with no small-sample factor.
        """
        nothing = 0 * self._reduced.coefficients
        moments = replace(self._reduced, coefficients=nothing, y_shift=0.0, rss=solution.rss)
        kind = "cluster" if request.kind in CLUSTERED else request.kind
        options = request.options | {"use_correction": False, "is_default": False}
        plain = replace(request, kind="HC0" if kind[:2] == "HC" else kind, options=options)
        estimates = self._estimates(self._all, self._errors(solution), plain, moments)
        return estimates, self._coordinates(moments, self._all)

    def _short(self, mixture: Matrix) -> Matrix:
        """Return a few rows that have the cross-products of the whitened columns."""
        return self._absorption.factor.r @ mixture

    def _solve(self, x: Matrix, y: Vector, *, by_predictor: bool = False) -> Solution:
        mixture, factor = np.column_stack([x, y]), self._absorption.factor
        r = triangle(np.column_stack([factor.r[:, 0], factor.r[:, 1:] @ mixture[1:]]))
        mixed, noise = Factor(r, mixture[0], factor.nobs), self._noise @ np.abs(mixture[1:])
        design = self._sample.design
        found = solve(mixed, design.intercept, noise, design.references if by_predictor else ())
        return replace(found, absorbed=self._absorption.rank)

    def _working(self, solution: Solution, x: Matrix) -> Matrix:
        """Return the mixtures of a solution's working columns."""
        z = x[:, solution.basis.columns].copy()
        z[0] -= solution.basis.shift[solution.basis.columns]
        return np.hstack([np.eye(len(x), solution.basis.constant), z])

    def _value(self, solution: Solution, x: Matrix) -> Vector:
        value: Vector = self._working(solution, x) @ solution.coefficients
        value[0] += solution.y_shift
        return value

    def _coordinates(self, solution: Solution, x: Matrix) -> Matrix:
        return self._short(self._working(solution, x) @ solution.root)

    def _fitted(self, x: Matrix, y: Vector) -> Vector:
        return self._value(self._solve(x, y), x)

    def _left(self, x: Matrix, columns: Matrix) -> Matrix:
        return np.column_stack([each - self._fitted(x, each) for each in columns.T])

    def _errors(self, solution: Solution) -> Vector:
        return np.asarray(self._y - self._value(solution, self._x))

    def _estimates(
        self, x: Matrix, y: Vector, request: CovarianceRequest, solution: Solution | None = None
    ) -> Estimates:
        absorption, solution = self._absorption, solution or self._solve(x, y)
        step = partial(_mixed, absorption.effects, absorption.factor.shift, np.column_stack([x, y]))
        rows = WorkingSample(self._sample, step)
        return Estimates(solution, estimate_covariance(rows, WorkingScores(solution), request))

    def _on_instruments(self, y: Vector, request: CovarianceRequest) -> tuple[Estimates, Matrix]:
        """Regress on controls and instruments, and return the rows q that the instruments add."""
        estimates = self._estimates(self._all, y, request)
        return estimates, _last(solution_of(estimates), self._z.shape[1])


def _last(solution: Solution, count: int) -> Matrix:
    """Return the orthonormal rows q that a solution's last `count` columns add to the others."""
    width = solution.basis.intercept + len(solution.basis.shift)
    return directions(solution, np.eye(width)[width - count :])[0]


def _covariances(estimates: Estimates, q: Matrix) -> Matrix:
    """Return each covariance of the orthonormal rows `q` that a test must consult."""
    meats = [q @ meat @ q.T for meat in estimates.covariance.matrices]
    return np.array(meats or [estimates.covariance.scale * np.eye(len(q))])


def _accepted(values: list[Vector], covariances: Matrix, limit: float) -> list[list[float]]:
    """Return the intervals of t where ``g' V^-1 g <= limit``, from g and V at t = -1, 0 and 1.

    g is linear in t and V quadratic, so the ends are eigenvalues of the quadratic pencil
    ``limit V - gg'``, which is positive definite just inside the set. With rival
    `covariances`, the set is the union of theirs.
    """
    from scipy.linalg import eigvals

    pencils, roots = [], []
    for rival in covariances:
        low, middle, high = (limit * v - np.outer(g, g) for g, v in zip(values, rival, strict=True))
        size = max(np.abs(each).max() for each in (low, middle, high))
        c0, c1, c2 = middle / size, (high - low) / 2 / size, ((high + low) / 2 - middle) / size
        one, none = np.eye(len(c0)), 0 * c0
        found = eigvals(np.block([[none, one], [-c0, -c1]]), np.block([[one, none], [none, c2]]))
        roots += found[np.isfinite(found) & (found.imag == 0)].real.tolist()
        pencils.append((c0, c1, c2))
    cuts = np.unique(roots)
    intervals: list[list[float]] = []
    for a, b in pairwise([-np.inf, *cuts, np.inf]):
        t = np.tan((np.arctan(a) + np.arctan(b)) / 2)
        if any(np.linalg.eigvalsh(c0 + t * (c1 + t * c2))[0] >= 0 for c0, c1, c2 in pencils):
            start = intervals.pop()[0] if intervals and intervals[-1][1] == a else a
            intervals.append([start, b])
    return intervals


def _endogenous_controls(design: Design) -> list[str]:
    """Warn of controls that are computed from an endogenous term, such as its square."""
    inside: dict[str, set[str]] = {}
    outside: dict[str, set[str]] = {}
    for term in design.terms:
        variables = [design.variables[at] for at in term.variables]
        # A lag may well be exogenous.
        if all(variable.row_wise for variable in variables):
            columns = {name for variable in variables for name in variable.columns}
            (inside if term.start in design.endogenous else outside)[term.name] = columns
    found = [
        name
        for name, columns in outside.items()
        if any(len(own) == 1 and own <= columns for own in inside.values())
    ]
    message = (
        f"These terms are made from an endogenous column, but are treated as exogenous: "
        f"{listing(map(repr, found))}. Move them into the brackets, with instruments of their "
        "own, as in [d + d:x ~ z + z:x]."
    )
    return [warn(message)] if found else []
