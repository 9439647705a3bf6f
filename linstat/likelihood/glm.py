"""The likelihood of a generalised linear model: a family, a link, and what the weights mean."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from linstat.likelihood import families
from linstat.likelihood.family import Family, RowTerms
from linstat.likelihood.link_objects import BY_NAME
from linstat.likelihood.links import LINKS, Link
from linstat.likelihood.tweedie import Tweedie
from linstat.linalg.block import Block
from linstat.linalg.types import Vector
from linstat.stored import stored

FAMILIES: dict[str, type[Family]] = {
    family.name: family
    for family in (
        families.Gaussian,
        families.Binomial,
        families.Poisson,
        families.NegativeBinomial,
        families.Gamma,
        families.InverseGaussian,
        families.QuasiBinomial,
        families.QuasiPoisson,
        Tweedie,
    )
}


class Limit(NamedTuple):
    """An end of the range of eta, which it reaches by moving in the direction `side`.

    Rows whose response is `bound` can have their mean there. If that is NaN no row can, and if it
    is None every row can.
    """

    eta: float
    side: float
    bound: float | None

    @property
    def is_reached(self) -> bool:
        return self.bound is None or not np.isnan(self.bound)

    @property
    def separates(self) -> bool:
        """Whether some response draws eta to infinity."""
        return self.is_reached and np.isinf(self.eta)

    def reaches(self, y: Vector) -> Vector:
        """Return 1 for each row whose mean can be at this end, and else 0."""
        return np.ones(len(y)) if self.bound is None else (y == self.bound) * 1.0


@stored("likelihood")
@dataclass(frozen=True)
class Likelihood:
    """A family and a link. The `definition` is the name of one of `FAMILIES`, or a user's class.

    The weights of a `counted` sample are frequencies. If the response is `whole`, any weight of a
    discrete family repeats its row; otherwise it is the number of trials or the exposure.
    """

    definition: str | type[Family]
    link_name: str
    parameters: dict[str, Any] = field(default_factory=dict)
    counted: bool = False
    whole: bool = False

    @classmethod
    def of(cls, family: Family, link_name: str) -> "Likelihood":
        """Return the likelihood of a family as it is now."""
        is_shipped = FAMILIES.get(family.name) is type(family)
        return cls(family.name if is_shipped else type(family), link_name, family.parameters)

    @cached_property
    def family(self) -> Family:
        """The family. A negative binomial is Poisson until it has an alpha."""
        return families.Poisson() if self.lacks_alpha else self.declared()

    def declared(self) -> Family:
        """Return a new object for the family as it was asked for, with its link."""
        family = object.__new__(self._class)
        vars(family).update(self.parameters, given_link=BY_NAME[self.link_name]())
        return family

    @property
    def name(self) -> str:
        return self._class.name

    @property
    def title(self) -> str:
        """The name as a summary shows it."""
        power = f" (power {self.parameters['var_power']:g})" if self._class is Tweedie else ""
        return self.name.replace("_", " ") + power

    @property
    def link(self) -> Link:
        return LINKS[self.link_name]

    @property
    def alpha(self) -> float | None:
        """The negative binomial's alpha, 0 until it is estimated; None in other families."""
        if not issubclass(self._class, families.NegativeBinomial):
            return None
        return float(self.parameters["alpha"] or 0.0)

    @property
    def lacks_alpha(self) -> bool:
        return self.alpha == 0

    def with_alpha(self, alpha: float | None) -> "Likelihood":
        return replace(self, parameters=self.parameters | {"alpha": alpha})

    @property
    def is_binomial(self) -> bool:
        return isinstance(self.family, families.Binomial)

    @property
    def is_poisson(self) -> bool:
        return isinstance(self.family, families.Poisson)

    @property
    def is_canonical(self) -> bool:
        """Whether the observed information is the expected one."""
        return self.link_name == self.family.canonical_link

    @property
    def is_least_squares(self) -> bool:
        return self.name == "gaussian" and self.is_canonical

    @property
    def range_link(self) -> str:
        """The link that maps the range of the mean onto all numbers."""
        low, high = self.family.bounds
        return "identity" if low < 0 else "logit" if high <= 1 else "log"

    @cached_property
    def limits(self) -> list[Limit]:
        """The two ends of the range of eta, from that of the lowest mean."""
        family, link = self.family, self.link
        if self.link_name == "inverse" and family.bounds[0] < 0:
            return [Limit(-np.inf, -1, np.nan), Limit(np.inf, 1, np.nan)]
        means = np.clip(family.bounds, *link.means)
        with np.errstate(all="ignore"):
            etas = link.link(means)
        side, ends = float(np.sign(etas[0] - etas[1])), []
        for eta, mean, bound, sign in zip(etas, means, family.bounds, (1, -1), strict=True):
            own = float(bound) if family.includes_bounds and np.isfinite(bound) else np.nan
            # Where the link's range ends inside the family's, nothing repels any row.
            is_open = mean != bound and np.isfinite(eta)
            ends.append(Limit(float(eta), sign * side, None if is_open else own))
        return ends

    @cached_property
    def edges(self) -> list[Limit]:
        """The `limits` that are finite."""
        return [limit for limit in self.limits if np.isfinite(limit.eta)]

    @property
    def has_edge(self) -> bool:
        """Whether the maximum can put the mean of some row on the edge of its range."""
        return any(edge.is_reached for edge in self.edges)

    @property
    def can_separate(self) -> bool:
        """Whether only an infinite eta would give some possible response."""
        return any(end.separates for end in self.limits)

    def sides(self, y: Vector) -> Vector:
        """Return -1 or 1 where only an infinite eta of that sign would give `y`, and else 0."""
        sides = np.zeros(len(y), np.int8)
        for end in self.limits:
            if end.separates:
                sides += np.int8(end.side) * (y == end.bound)
        return sides

    def observed(self, block: Block) -> tuple[Vector, Vector]:
        """Return the response, as a proportion if it has two columns, and its weights."""
        weights = np.ones(len(block)) if block.weights is None else block.weights
        if "var_weights" in block.extras:
            weights = weights * np.asarray(block.extras["var_weights"], dtype=np.float64)
        if block.y.ndim == 1:
            return block.y, weights
        trials = block.y.sum(axis=1)
        return block.y[:, 0] / trials, weights * trials

    def copies(self, block: Block) -> Vector:
        """Return how many independent observations each row stands for."""
        repeats = self.counted or (self.family.is_discrete and self.whole)
        return block.weights if repeats and block.weights is not None else np.ones(len(block))

    def observations(self, block: Block) -> Vector:
        """Return how much each row counts in an average: its trials, or else its `copies`."""
        return self.observed(block)[1] if self.is_binomial else self.copies(block)

    def starting_eta(self, y: Vector, weights: Vector, mean: float) -> Vector:
        """Return an eta for each row that is near its response, given their `mean`."""
        start = self.family.starting_mean(y, weights, mean)
        if self.family.bounds[0] < self.link.means[0]:
            start = np.where(start > self.link.means[0], start, mean)
        return self.link.link(start)

    def terms(self, y: Vector, eta: Vector) -> RowTerms:
        """Return the terms of each row. The deviance is not finite where `eta` is impossible."""
        with np.errstate(all="ignore"):
            return self.family.terms(y, eta, self.link_name)

    def derivatives(self, y: Vector, eta: Vector) -> tuple[Vector, Vector]:
        """Return the score and the expected information of each row."""
        with np.errstate(all="ignore"):
            return self.family.derivatives(y, eta, self.link_name)

    def curvature(
        self, y: Vector, eta: Vector, score: Vector, reach: Vector | None = None
    ) -> Vector:
        """Return the observed information. It only steers, so seven digits are plenty.

        `reach` is a change in eta over which that is of one size.
        """
        usual = np.abs(eta) if self.link.has_units else 1.0
        moved = eta + 1e-7 * (usual if reach is None else reach)
        with np.errstate(all="ignore"):
            return np.asarray((score - self.derivatives(y, moved)[0]) / (moved - eta))

    @property
    def _class(self) -> type[Family]:
        return FAMILIES[self.definition] if isinstance(self.definition, str) else self.definition
