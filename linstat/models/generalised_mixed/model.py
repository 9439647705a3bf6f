"""Generalised linear mixed models: their arguments, and `fit`."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from linstat.arguments import check_choice, check_count
from linstat.data import prepare
from linstat.data.formula.outline import Feature
from linstat.data.frames import is_dask, listing
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError, DataError, FormulaError, collecting_warnings
from linstat.inference.estimates import Covariance
from linstat.inference.terms import response_name
from linstat.inference.working import WorkingSample, plain_solution, warn_of_aliasing
from linstat.likelihood.glm import Likelihood
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.threads import serial_scipy
from linstat.linalg.types import Matrix, Vector
from linstat.models.generalised_mixed.conditional import OFFERED, Conditional
from linstat.models.generalised_mixed.integrals import Laplace, Quadrature
from linstat.models.generalised_mixed.results import GLMMOutcome, GLMMResults
from linstat.models.generalised_mixed.rule import GeneralisedRule, working_block
from linstat.models.generalised_mixed.search import Objective, Peak
from linstat.models.glm.model import GLM
from linstat.models.glm.response import check_exposure, checked_totals, read_family, with_trials
from linstat.models.mixed.likelihood import MixedState
from linstat.models.mixed.model import warn_of_trouble
from linstat.models.mixed.random_effects import (
    RandomFactor,
    blocks_of,
    cross_products,
    mixed_rule,
    random_factors,
)
from linstat.models.mixed.variances import Parameterisation, of_known_scale
from linstat.results.base import Model, Scope, build
from linstat.results.normal import data_options
from linstat.stored import stored

# Quadrature begins with the first of these that is worth trying, and goes on until the next would
# change the deviance by less than a thousandth.
_NODES = (7, 15, 31, 63, 127)
# Up to so many rows a likelihood may well have several peaks, and nodes are cheap.
_FEW_ROWS = 2000


def glmer(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    family: Any = "binomial",
    link: Any = None,
    weights: Any = None,
    offset: Any = None,
    exposure: Any = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "GLMM":
    """Make a generalised linear mixed model: ``g(E(y | u)) = X b + Z u``, with normal effects u.

    Parameters
    ----------
    formula : str
        As in `lmer`. A binomial response may be ``cbind(successes, failures)``.
    data, subset, offset, exposure, panel, missing, eval_env
        As in `glm`. The data must be in memory.
    family : {"binomial", "poisson", "negative_binomial", "gamma"}
    link : {"logit", "probit", "cloglog"}, optional
        For a binomial family. The others have the log link.
    weights : column name, Series or array, optional
        They multiply each row's log-likelihood within its group; for a share, they are its trials.

    Examples
    --------
    >>> from linstat import datasets, glmer
    >>> chicks = datasets.load("chicks").eval("heavy = weight > 40 + 9 * time")
    >>> fit = glmer("heavy ~ diet + (1 | chick)", chicks).fit()
    >>> fit.variance_components["sd"].round(2).tolist()
    [0.88]
    """
    if is_dask(data):
        raise DataError(
            "glmer needs its rows in memory, and these are a Dask frame. Call .compute(), or use "
            "glm with cluster=."
        )
    likelihood = _read_family(family, link)
    check_exposure(likelihood, exposure)
    takes: list[Feature] = ["random", "offset"]
    takes += ["binary", "counts"] if likelihood.is_binomial else []
    options = replace(
        data_options(missing, subset, weights, takes), offset=offset, exposure=exposure
    )
    return build(
        GLMM,
        prepare.from_formula(formula, data, options, eval_env=eval_env, panel=panel),
        likelihood,
    )


def _read_family(family: object, link: object) -> Likelihood:
    likelihood = read_family(family, link)
    if likelihood.name not in OFFERED or likelihood.alpha:
        raise ArgumentError(
            f"family must be {listing(map(repr, OFFERED), joiner='or')}, with any alpha left to be "
            "estimated. For a normal response use lmer."
        )
    links = OFFERED[likelihood.name]
    if link is None and getattr(family, "given_link", getattr(family, "link", None)) is None:
        return replace(likelihood, link_name=links[0])
    check_choice(f"The link of a {likelihood.name} glmer", likelihood.link_name, links)
    return likelihood


@stored("generalised_mixed_model")
class GLMM(Model):
    """A generalised linear mixed model, as `linstat.glmer` makes it."""

    _name = "Generalised Mixed Model"
    _likelihood: Likelihood

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return response_name(self._sample)

    def fit(self, quadrature: int | None = None) -> GLMMResults:
        """Maximise the likelihood, with the random effects integrated out.

        Parameters
        ----------
        quadrature : int, optional
            The number of adaptive Gauss-Hermite nodes; 1 is Laplace's approximation. By default
            one scalar effect gets as many as it needs, and anything else gets 1.
        """
        sample, factors = self._sample, self._factors
        is_scalar = len(factors) == len(factors[0].names) == 1
        if quadrature is not None and check_count("quadrature", quadrature) > (
            199 if is_scalar else 1
        ):
            raise ArgumentError(
                "quadrature must be below 200."
                if is_scalar
                else "Quadrature is for one scalar effect, as in (1 | g). Give quadrature=1."
            )
        plain, is_small = plain_solution(sample), sample.nobs <= _FEW_ROWS
        ladder = [quadrature or 1] if quadrature or not is_scalar else list(_NODES[is_small:])
        with serial_scipy(sum(len(each.levels) * len(each.names) for each in factors[1:]) ** 2):
            return self._results(plain, *self._search(plain, ladder, is_small))

    def _search(self, plain: Solution, ladder: list[int], is_small: bool) -> tuple[Objective, Peak]:
        """Return the best peak, with as many of the `ladder`'s nodes as make a difference."""
        beta = self._start(plain)
        objective = self._objective(plain, ladder[0])
        sizes = (0.8, 0.1, 2.5) if is_small and len(objective.entries) > 1 else (0.8,)
        peak, *others = (objective.minimise(objective.start(beta, size)) for size in sizes)
        for other in others:
            if (other.converged, 1e-6 - other.deviance) > (
                peak.converged,
                2e-6 - peak.deviance,
            ):
                peak = other
        for nodes in ladder[1:]:
            finer = self._objective(plain, nodes)
            finer.integral.modes = objective.integral.modes
            if peak.converged and abs(finer.evaluate(peak.at)[0] - peak.deviance) < 1e-3:
                break
            objective, peak = finer, finer.minimise(peak.at)
        return objective, peak

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        self._sample, (likelihood,) = with_trials(sample), settings
        totals = checked_totals(self._sample, likelihood)
        if likelihood.family.is_discrete and not totals.events:
            raise DataError(
                f"{self.endog_names!r} must hold whole counts, or shares of a whole number of "
                "trials that are given as weights. For a rate give exposure=."
            )
        self._likelihood = replace(likelihood, whole=totals.whole)
        _ = self._factors

    @derived
    def _factors(self) -> list[RandomFactor]:
        likelihood = self._likelihood
        # An effect for each row is extra variance, which only counts can show.
        has_counts = likelihood.name == "poisson" or (
            likelihood.is_binomial and not likelihood.whole
        )
        return random_factors(self._sample, has_residual=not has_counts)

    def _start(self, plain: Solution) -> Vector:
        """Return the coefficients without random effects, or raise if the mixed fit has none."""
        sample, likelihood = self._sample, self._likelihood
        if not plain.rank:
            raise FormulaError("glmer needs an intercept or another fixed effect.")
        family = Likelihood("quasipoisson", "log") if likelihood.link_name == "log" else likelihood
        with collecting_warnings([]):
            params = np.asarray(build(GLM, sample, family).fit().params)
        if np.isinf(params).any():
            raise DataError(
                f"Separation: {listing(map(repr, sample.design.index[np.isinf(params)]), 10)} can "
                "predict some rows perfectly, so the estimates are infinite. Merge sparse levels, "
                "or leave out the term or those rows."
            )
        block = sample.rows().block()
        y = likelihood.observed(block)[0]
        for factor in self._factors if likelihood.is_binomial else ():
            groups = factor.columns(block)[1]
            if np.isin(np.bincount(groups, y) / np.bincount(groups), (0, 1)).all():
                raise DataError(
                    f"{self.endog_names!r} never varies within a group of {factor.name!r}, so the "
                    "variance is infinite. Fit logit to one row for each group."
                )
        working = plain.coefficient_rows()
        kept = working.any(axis=1)
        return np.asarray(np.linalg.solve(working[kept], np.nan_to_num(params[kept])) / self._size)

    @property
    def _size(self) -> float:
        return float(np.sqrt(self._sample.factor().weight))

    def _objective(
        self, plain: Solution, nodes: int, factors: list[RandomFactor] | None = None
    ) -> Objective:
        block, factors = self._sample.rows("glmer").block(), factors or self._factors
        given = (
            Conditional.of(self._likelihood, block),
            self._size * plain.unwhitened(block),
            factors,
            block,
        )
        is_scalar = len(factors) == len(factors[0].names) == 1
        integral = Quadrature(*given, nodes) if is_scalar else Laplace(*given)
        return Objective(integral, blocks_of(factors), self._size / np.sqrt(self.nobs))

    def _results(self, plain: Solution, objective: Objective, peak: Peak) -> GLMMResults:
        sample, factors, likelihood, width = (
            self._sample,
            self._factors,
            self._likelihood,
            plain.rank,
        )
        beta, psi, spread = objective.parameters(peak.at)
        psi, ranks = objective.snapped(psi)
        spread = abs(spread) * (likelihood.name == "gamma" or spread**2 > 1e-10)
        with np.errstate(all="ignore"):
            deviance = objective.integral.evaluate(beta, psi, spread).value
        modes = [
            each * own.any()
            for each, own in zip(
                objective.integral.by_factor(objective.integral.modes), psi, strict=True
            )
        ]
        lift = self._size * plain.root
        base = replace(
            plain, coefficients=lift @ beta, y_shift=0.0, remainder=np.zeros(width), origin=None
        )
        rows = WorkingSample(sample, partial(_working, likelihood, spread, base, factors, modes))
        state = MixedState(cross_products(rows, base, factors), psi, True)
        solution = replace(
            mixed_rule(base, factors, state).solution, coefficients=base.coefficients
        )
        parameterisation, converged = (
            Parameterisation(state, blocks_of(factors)),
            peak.converged and state.is_possible,
        )
        notes = warn_of_aliasing(sample, plain) + warn_of_trouble(
            parameterisation, factors, converged
        )

        # The variances given the coefficients, in directions of unit variance; then the rest.
        hessian = peak.hessian / 2 if converged else np.eye(len(peak.at))
        bends, axes = np.linalg.eigh(hessian[width:, width:])
        axes = axes[:, bends > 1e-4] / np.sqrt(bends[bends > 1e-4])
        follows = -axes.T @ hessian[width:, :width]
        inverse = np.linalg.inv(hessian[:width, :width] - follows.T @ follows)
        roots = objective.roots(peak.at)
        changes = [objective.roots(np.r_[0 * beta, axis]) for axis in axes.T]
        halves = [
            np.reshape([each[at] @ root.T for each in changes], (-1, *root.shape))
            for at, root in enumerate(roots)
        ]
        moves = [half + half.swapaxes(1, 2) for half in halves]
        covariance, error = Covariance("nonrobust", np.nan, np.nan, True), np.nan
        if converged:
            turn = solution.r @ lift
            matrix, note = (
                turn @ inverse @ turn.T,
                "Degrees of freedom allow for the error and the bias of the variances.",
            )
            adjustment = of_known_scale(parameterisation)
            df = max(sample.nobs - width, 1)
            covariance = Covariance(
                "nonrobust", 1.0, df, True, (matrix + matrix.T) / 2, None, adjustment, notes=[note]
            )
            error = (
                2
                * spread
                * np.sqrt(
                    axes[-1] @ (np.eye(len(follows)) + follows @ inverse @ follows.T) @ axes[-1]
                )
            )
        if likelihood.name == "negative_binomial":
            likelihood = likelihood.with_alpha(spread**2 or None)
        coupling = follows @ np.linalg.inv(lift)
        rule = GeneralisedRule(
            solution, factors, state.data, psi, False, modes, likelihood, spread, moves, coupling
        )
        outcome = GLMMOutcome(deviance, objective.integral.nodes, float(error) or np.nan, peak.at)
        return GLMMResults(self, rule, notes, covariance, plain, ranks, converged, outcome)


def _working(
    likelihood: Likelihood,
    spread: float,
    fixed: Solution,
    factors: list[RandomFactor],
    modes: list[Matrix],
    block: Block,
) -> Block:
    eta = fixed.fitted(block) + (0.0 if block.offset is None else block.offset)
    for factor, effects in zip(factors, modes, strict=True):
        z, groups = factor.columns(block)
        eta += np.einsum("mi,im->m", z, effects[:, groups])
    return working_block(likelihood, spread, eta, block)
