"""Rubin's rules, for any functions of the `Estimates` of several fits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import null_space

from linstat.inference.directions import least_moves, orthonormalised
from linstat.inference.estimates import Covariance, Estimates, Linear, OwnTests, Wald
from linstat.inference.protocols import Coordinates
from linstat.inference.satterthwaite import DfRule
from linstat.linalg.solution import Solution
from linstat.linalg.stacked import Stacked, plain_basis
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Matrix, Vector


def barnard_rubin(share: Vector, count: int, complete: Vector) -> Vector:
    """Return the df of `count` imputations that cause this `share` of a variance (1999)."""
    with np.errstate(divide="ignore"):
        observed = (1 - 2 / (complete + 3)) * complete * (1 - share)
        return np.asarray(1 / (share**2 / (count - 1) + 1 / observed))


def pooled_separately(each: Sequence[Linear]) -> Linear:
    """Return each function's mean over the fits, with its error and degrees of freedom."""
    values, errors, df = np.array([[one.value, one.se, one.df] for one in each]).swapaxes(0, 1)
    with np.errstate(invalid="ignore"):
        between = (1 + 1 / len(each)) * values.var(axis=0, ddof=1)
        total = np.mean(errors**2, axis=0) + between
        df = barnard_rubin(between / total, len(each), df.mean(axis=0))
    return Linear(values.mean(axis=0), np.sqrt(total), df)


@dataclass(frozen=True, eq=False)
class Rubin(DfRule):
    """The variances `within` and `between` imputations, the latter times ``1 + 1 / m``.

    Each of the `members` has a map from the rows q of the pooled fit to its own.
    """

    within: Matrix
    between: Matrix
    members: list[Estimates]
    maps: list[Matrix]

    def shares(self, q: Matrix) -> Vector:
        """Return the share of each function's variance that is due to the missing values."""
        within, between = (np.einsum("ij,ij->i", q @ m, q) for m in (self.within, self.between))
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(between / (within + between))

    def separately(self, contrasts: Matrix) -> Vector:
        """Return Barnard and Rubin's degrees of freedom."""
        zeros, pairs = np.zeros(len(contrasts)), zip(self.members, self.maps, strict=True)
        complete = np.mean([one.at(zeros, contrasts @ own).df for one, own in pairs], axis=0)
        return barnard_rubin(self.shares(contrasts), len(self.members), complete)

    def jointly(self, contrasts: Matrix) -> tuple[float, float]:
        """Return the factor on F that complete data would have, and the df of the test D1."""
        count, m = len(contrasts), len(self.members)
        if count == 1:
            return 1.0, float(self.separately(contrasts)[0])
        pairs = zip(self.members, self.maps, strict=True)
        tests = [one.plain_wald(np.ones(count), contrasts @ own) for one, own in pairs]
        shrink = float(np.mean([test.fvalue * count / test.chi2 for test in tests]))
        if np.isnan(shrink):
            return np.nan, np.nan
        complete = float(np.mean([test.df_denom for test in tests]))
        return shrink, _joint_df(self.increase(contrasts), count, m, complete)

    def increase(self, q: Matrix) -> float:
        """Return the mean relative increase in the variances of some functions."""
        ratios = np.linalg.solve(q @ self.within @ q.T, q @ self.between @ q.T)
        return max(float(np.trace(ratios)) / len(q), 1e-12)


def _joint_df(increase: float, count: int, m: int, complete: float) -> float:
    """Return Reiter's (2007); or where that is undefined, Li, Raghunathan and Rubin's (1991)."""
    t, observed = count * (m - 1), (1 - 2 / (complete + 3)) * complete
    if t <= 4:
        large = t * (1 + 1 / count) * (1 + 1 / increase) ** 2 / 2
    else:
        large = 4 + (t - 4) * (1 + (1 - 2 / t) / increase) ** 2
        a = increase * t / (t - 2)
        c1, c2 = observed - 2 * (1 + a), observed - 4 * (1 + a)
        if 1 < c2 < np.inf:
            terms = c1 / ((1 + a) ** 2 * c2) + 8 * c1 / ((1 + a) * c2**2) + 4 / ((1 + a) * c2)
            terms += 4 / (c2 * c1) + 16 * c1 / c2**3 + 8 / c2**2
            return 4 + 1 / (1 / c2 + a**2 * terms / (t - 4))
    return 1 / (1 / large + (1 + increase) / observed)


@dataclass(frozen=True, eq=False)
class D1(OwnTests):
    """Joint tests that take the missing information to be alike in all directions.

    Few imputations cannot estimate a whole matrix between them.
    """

    rule: Rubin

    def separately(self, estimates: Estimates, found: Linear, q: Matrix) -> Linear:
        """Return the functions as they are."""
        return found

    def jointly(self, estimates: Estimates, departures: Vector, q: Matrix, test: Wald) -> Wald:
        """Return the test under the variance within imputations, times its mean increase."""
        matrix = self.rule.within * (1 + self.rule.increase(orthonormalised(q)))
        covariance = replace(estimates.covariance, matrix=matrix)
        return estimates.under(covariance).plain_wald(departures, q)


def _pooled(
    template: Estimates, members: Sequence[Estimates], rows: Sequence[Matrix], values: Matrix
) -> Estimates:
    """Return the `template` with the mean of `values` as its parameters, and their covariance.

    Each member has a line of `values`, and their `rows` q. A parameter that is not finite in all
    of them has no error.
    """
    known = np.isfinite(values).all(axis=0)
    own, values = template.coefficient_rows[known], values[:, known]
    back = least_moves(own)
    maps, within, unknown = [back @ q[known] for q in rows], [], [null_space(back.T).T]
    for one, q, onto in zip(members, rows, maps, strict=True):
        bare = one.under(replace(one.covariance, non_estimable=None))
        # With several ways of clustering, only the parameters' own errors are the fit's.
        is_plain = not one.covariance.rivals and one.coordinates.is_bounded(onto).all()
        within.append(bare.between(onto) if is_plain else back @ bare.between(q[known]) @ back.T)
        if one.covariance.non_estimable is not None:
            unknown.append(one.covariance.non_estimable @ onto.T)
    centre, count = values.mean(axis=0), len(members)
    moves = (values - centre) @ back.T
    complete = [
        replace(one, covariance=replace(one.covariance, use_t=True), tests=None) for one in members
    ]
    between = (1 + 1 / count) / (count - 1) * moves.T @ moves
    rule, first = Rubin(np.mean(within, axis=0), between, complete, maps), members[0].covariance
    total, lost = rule.within + between, np.vstack(unknown)
    covariance = Covariance(
        first.kind,
        float(np.trace(total)) / max(len(total), 1),
        first.df,
        True,
        total,
        lost if len(lost) else None,
        rule,
        request=first.request,
    )
    shift = back @ (centre - template.coordinates.params()[known])
    coordinates = _shifted(template.coordinates, shift)
    equations = [
        replace(
            each,
            coordinates=coordinates
            if each.coordinates is template.coordinates
            else _shifted(each.coordinates, shift),
        )
        for each in template.equations
    ]
    return Estimates(coordinates, covariance, template.index, equations, D1(rule))


def _shifted(coordinates: Coordinates, shift: Vector) -> Coordinates:
    assert isinstance(coordinates, Solution | Stacked)
    return replace(coordinates, coefficients=coordinates.coefficients + coordinates.root @ shift)


def pooled_parameters(members: Sequence[Estimates], params: Matrix) -> Estimates:
    """Return the pooled parameters, in the coordinates of the first fit."""
    return _pooled(members[0], members, [one.coefficient_rows for one in members], params)


def pooled_functions(
    members: Sequence[Estimates], contrasts: Sequence[Matrix], offsets: Sequence[Vector]
) -> Estimates:
    """Return estimates whose parameters are ``contrasts @ params + offsets``, pooled."""
    values, rows = [], []
    for one, own, offset in zip(members, contrasts, offsets, strict=True):
        value, q = one.functions(own)
        values.append(np.where(one.determined(own), value + offset, np.nan))
        rows.append(q)
    sizes, is_lost = column_norms(rows[0].T), np.isnan(values).any(axis=0)
    zeros, root = np.zeros(len(sizes)), np.diag(np.where(sizes > 0, sizes, 1.0))
    unbounded = np.eye(len(sizes))[is_lost] if is_lost.any() else None
    cells = Stacked([plain_basis(zeros, intercept=False)], zeros, root, None, unbounded)
    return _pooled(Estimates(cells, members[0].covariance), members, rows, np.array(values))
