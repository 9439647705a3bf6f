"""A generalised mixed fit's values by row: given its groups' effects, and averaged over them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from linstat.derived import derived
from linstat.inference.estimates import Estimates, Linear
from linstat.inference.mean_rule import Means
from linstat.likelihood.glm import Likelihood
from linstat.linalg.block import Block, PartBlock
from linstat.linalg.types import Matrix, Vector
from linstat.models.generalised_mixed.conditional import Conditional
from linstat.models.mixed.effects import GroupPredictor
from linstat.models.mixed.likelihood import MixedState, row_products, square_root
from linstat.models.mixed.random_effects import MixedRule
from linstat.stored import stored

_NODES, _WEIGHTS = special.roots_hermitenorm(61)


class _UnitState(MixedState):
    @property
    def scale(self) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class WorkingModel(MixedRule):
    """The linear mixed model of the working rows, whose effects are held at their `modes`."""

    modes: list[Matrix]

    @derived
    def _state(self) -> MixedState:
        return _UnitState(self.data, self.psi, False)

    @derived
    def _effects(self) -> list[Matrix]:
        pairs = zip(self._state.effects(), self.modes, strict=True)
        return [np.concatenate([own[:, :, :-1], mode[:, :, None]], axis=2) for own, mode in pairs]


@stored("generalised_mixed_rule")
@dataclass(frozen=True, eq=False)
class GeneralisedRule(Means, WorkingModel):
    """Means ``g^-1(X b + Z u + offset)``. `population` is the linear predictor without Z u.

    Given b, the variances are uncertain in some independent directions of unit variance. `moves`
    has, for each factor, how Psi changes along each, and `coupling` how they follow the working
    coefficients.
    """

    likelihood: Likelihood
    spread: float
    moves: list[Matrix]
    coupling: Matrix

    @derived
    def linearised(self) -> WorkingModel:
        """The same fit as a rule for the working rows."""
        return WorkingModel(self.solution, self.factors, self.data, self.psi, False, self.modes)

    def linear(self, block: Block) -> Vector:
        """Return the linear predictor, with the effects of each row's groups."""
        return self.linearised.fitted(block)

    def working(self, block: Block) -> Block:
        """Return the rows with the working response and weights."""
        return working_block(self.likelihood, self.spread, self.linear(block), block)

    def predicted(self, block: Block) -> Vector:
        """Return the mean given the effects of the known groups, averaged over any new ones."""
        unknown = self.prior_variances(block, only_new=True)
        return np.asarray(self.averaged(self.linear(block), unknown)[0])

    def averaged(self, eta: Vector, variances: Vector) -> Matrix:
        """Return the mean over a normal effect, and its derivatives in eta and the variance."""
        name, link, sd = self.likelihood.link_name, self.likelihood.link, np.sqrt(variances)
        with np.errstate(all="ignore"):
            if name == "log":
                return np.asarray(np.outer([1, 1, 0.5], np.exp(eta + variances / 2)))
            if not variances.any():
                return np.array([link.mean(eta), link.slope(eta), 0 * eta])
            found = np.zeros((3, len(eta)))
            for node, weight in zip(_NODES, _WEIGHTS / _WEIGHTS.sum(), strict=True):
                if weight > 1e-18:
                    at = eta + sd * node
                    mean = special.expit(at) if name == "logit" else link.mean(at)
                    slope = mean * (1 - mean) if name == "logit" else link.slope(at)
                    found += weight * np.array([mean, slope, slope * node])
            found[2] /= np.where(sd > 0, 2 * sd, np.inf)
            return found

    def variance_slopes(self, block: Block, *, only_new: bool = False) -> Matrix:
        """Return how `prior_variances` change along each direction of `moves`."""
        slopes = np.zeros((len(block), len(self.coupling)))
        for factor, moves in zip(self.factors, self.moves, strict=True):
            z, groups = factor.columns(block)
            slopes += ((groups < 0) | (not only_new))[:, None] * np.einsum(
                "mi,kij,mj->mk", z, moves, z
            )
        return slopes

    def at_draw(self, block: Block, generator: np.random.Generator) -> "GeneralisedRule":
        """Return the fit with its effects drawn from their distribution given a block of all rows.

        If the model holds, responses given that draw are as they would be given the true effects.
        """
        design = sparse.hstack([factor.design(block) for factor in self.factors], format="csr")
        prior, weights = self.new_effects(generator), self.working(block).weights
        assert weights is not None
        noise = weights * (design @ prior) + np.sqrt(weights) * generator.standard_normal(
            len(block)
        )
        change = prior - self.state.spread(self.state.solve((design.T @ noise)[:, None]))[:, 0]
        parts = np.split(change, np.cumsum([each.size for each in self.modes])[:-1])
        return replace(
            self, modes=[a + b.reshape(a.shape) for a, b in zip(self.modes, parts, strict=True)]
        )

    def new_effects(self, generator: np.random.Generator) -> Vector:
        """Return effects for every group, drawn anew."""
        pairs = zip(self.psi, self.modes, strict=True)
        return np.concatenate(
            [
                (square_root(psi) @ generator.standard_normal(each.shape)).ravel()
                for psi, each in pairs
            ]
        )


def working_block(likelihood: Likelihood, spread: float, eta: Vector, block: Block) -> Block:
    """Return the rows on which the fit at `eta` is a linear mixed one."""
    terms = Conditional.of(likelihood, block).terms(eta, spread)
    weights = np.maximum(terms.information, 1e-12)
    return replace(block, y=eta + terms.score / weights, weights=weights)


@dataclass(frozen=True, eq=False)
class AveragedMean(GroupPredictor):
    """The mean given the effects of some `parts`, and averaged over those of the others."""

    rule: GeneralisedRule

    @property
    def range_link(self) -> str:
        """That of the family."""
        return self.rule.likelihood.range_link

    def weights(self, block: Block) -> Vector:
        """Return how many observations each row stands for."""
        return self.rule.likelihood.observations(block)

    def mean(self, block: Block) -> Matrix:
        """Return each row's prediction."""
        return np.asarray(self._averaged(block)[0][:, None])

    def jacobian(self, block: Block) -> Matrix:
        """Return its derivatives: those of a linear fit, and then those in the variances."""
        _, by_eta, by_variance = self._averaged(block)
        moved = by_variance[:, None] * self.rule.variance_slopes(self._others(block))
        linear = by_eta[:, None] * super().jacobian(block)[:, 0]
        linear[:, : self.rule.solution.rank] += moved @ self.rule.coupling
        return np.hstack([linear, moved])[:, None]

    def with_errors(
        self, estimates: Estimates, values: Vector, gradients: Matrix, cells: pd.DataFrame
    ) -> Linear:
        """Add what the variances leave uncertain, given the coefficients."""
        found = super().with_errors(estimates, values, gradients, cells)
        own = gradients[:, gradients.shape[1] - len(self.rule.coupling) :]
        return replace(found, se=np.sqrt(found.se**2 + row_products(own, own)))

    def _averaged(self, block: Block) -> Matrix:
        rule = self.rule
        return rule.averaged(
            rule.linear(self._own(block)), rule.prior_variances(self._others(block))
        )

    def _others(self, block: Block) -> Block:
        rest = [at for at in range(len(block.parts["random"])) if at not in self.parts]
        return replace(self, parts=rest)._own(block)  # noqa: SLF001


def prediction_moments(
    rule: GeneralisedRule, estimates: Estimates, block: Block
) -> tuple[Vector, Vector, float, Vector]:
    """Return the `Moments` of `GeneralisedRule.predicted`, on the scale of the link."""
    eta, unknown = rule.linear(block), rule.prior_variances(block, only_new=True)
    (mean, by_eta, by_variance), link = rule.averaged(eta, unknown), rule.likelihood.link
    with np.errstate(all="ignore"):
        value = np.where(unknown > 0, link.link(mean), eta)
        by_eta, by_variance = (
            np.where(unknown > 0, each / link.slope(value), usual)
            for each, usual in ((by_eta, 1), (by_variance, 0))
        )
    moved = by_variance[:, None] * rule.variance_slopes(block, only_new=True)
    q = by_eta[:, None] * rule.unexplained(block) + rule.solution.orthonormal(moved @ rule.coupling)
    own = by_eta**2 * (rule.random_variances(block) - unknown) + row_products(moved, moved)
    df = estimates.at(value, rule.solution.unwhitened(block)).df
    return value, estimates.errors(q) ** 2 + np.maximum(own, 0), np.nan, df


def in_new_groups(function: Any, block: Block) -> Any:
    """Return what `function` gives for the rows if all their groups were new."""
    parts = [PartBlock(part.x, np.full(len(block), -1)) for part in block.parts["random"]]
    return function(replace(block, parts={"random": parts}))
