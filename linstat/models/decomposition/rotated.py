"""Rotated principal components."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_positive
from linstat.data.labelled import Frame, Values
from linstat.derived import derived
from linstat.exceptions import ConvergenceWarning, warn
from linstat.inference.projection import Projection
from linstat.linalg.block import Block
from linstat.linalg.principal import fixed_signs
from linstat.linalg.types import Matrix, Vector
from linstat.models.decomposition.base import Decomposition, DecompositionResults, M
from linstat.models.decomposition.rotation import METHODS, rotation
from linstat.report.summary import Facts, most_listed
from linstat.report.tables import Summary, Table
from linstat.stored import stored


@stored("rotated_components")
@dataclass(frozen=True, eq=False)
class Rotated:
    """Scores are the `unrotated` ones times `turn`, and have the `correlations` given."""

    unrotated: Projection
    turn: Matrix
    loadings: Matrix
    correlations: Matrix

    @property
    def mean(self) -> Vector:
        """The centre."""
        return self.unrotated.mean

    def scores(self, block: Block) -> Matrix:
        """Return the scores of each row."""
        return self.unrotated.scores(block) @ self.turn

    def reconstruct(self, scores: Matrix) -> Matrix:
        """Return the rows that `scores` stand for."""
        return self.unrotated.reconstruct(scores @ np.linalg.inv(self.turn))


@dataclass(frozen=True, eq=False, repr=False)
class PatternResults(DecompositionResults[M, Rotated]):
    """Base class of rotated components and of factors, which have variance 1 and may correlate."""

    @derived
    def communalities(self) -> Values:
        """The variance of each variable that the components explain: its share, if standardised."""
        return self._sample.design.label(self._parts.sum(axis=1), "communality")

    @derived
    def correlations(self) -> Frame:
        """The correlations between the components."""
        matrix, names = self._projection.correlations, self._components
        return pd.DataFrame(matrix, names, names) if self._sample.design.labelled else matrix

    @derived
    def explained_variance(self) -> Values:
        """Each component's part of the summed `communalities`."""
        return self._by_component(self._parts.sum(axis=0), "explained_variance")

    @derived
    def explained_variance_ratio(self) -> Values:
        """Each component's share of the variance of all the variables."""
        return self._by_component(self._shares(), "explained_variance_ratio")

    @property
    @abstractmethod
    def _total(self) -> float:
        """The variance of all the variables."""

    @property
    def _parts(self) -> Matrix:
        loadings = self._projection.loadings
        return np.asarray(loadings * (loadings @ self._projection.correlations))

    def _shares(self) -> Vector:
        return np.asarray(self._parts.sum(axis=0) / self._total)

    def _pattern_summary(
        self, title: str, facts: Facts, cutoff: float, beside: dict[str, Vector]
    ) -> Summary:
        """Return a summary whose sorted loadings have more columns `beside` them."""
        loadings, shares = self._loadings(), self._shares()
        sizes, most = np.abs(self._projection.loadings), most_listed(self.model.names) * 5
        least = check_positive("cutoff", cutoff, or_zero=True) * np.sqrt(self._total / len(sizes))
        table = loadings.astype(object).where(sizes >= least, None)
        table = table.assign(communality=self._parts.sum(axis=1), **beside)
        shown = np.argsort(-sizes.max(axis=1), kind="stable")[:most]
        shown = shown[np.argsort(sizes.argmax(axis=1)[shown], kind="stable")]
        between, names = self._projection.correlations, self._components
        is_oblique = not np.array_equal(between, np.eye(len(between)))
        heading = "Pattern loadings" if is_oblique else "Loadings"
        heading += f" of size {least:.3g} or more" * bool(least)
        heading += f": the {most} largest of {len(sizes):,} variables" * (len(sizes) > most)
        tables = [Table(table.iloc[shown], heading)]
        if is_oblique:
            caption = f"Correlations between the {self._noun}s"
            tables.append(Table(pd.DataFrame(between, names, names), caption))
        columns = {
            "variance": self._parts.sum(axis=0),
            "share": shares,
            "cumulative": np.cumsum(shares),
        }
        facts = [*facts, ("Share explained", shares.sum())]
        return self._summary_of(title, facts, columns, tables, [])


@stored("rotated_results")
@dataclass(frozen=True, eq=False, repr=False)
class RotatedResults(PatternResults[Decomposition]):
    """Rotated components, of variance 1 and in order of the variance that they explain.

    ``scores @ loadings.T`` reproduces the rows just as the unrotated components do. After promax or
    oblimin the components are correlated, and `loadings` is the pattern matrix.

    Attributes
    ----------
    method : str
        The rotation.
    """

    method: str
    _total_variance: float
    _scores_gaps: bool

    _prefix: ClassVar[str] = "RC"

    def summary(self, cutoff: float = 0.3) -> Summary:
        """Return the loadings, sorted by the component that each variable loads on most.

        A loading is left blank if it is below `cutoff` times the variables' typical standard
        deviation, which is 1 if they are standardised.
        """
        return self._pattern_summary("Rotated Components", [("Rotation", self.method)], cutoff, {})

    @property
    def _keeps_gaps(self) -> bool:
        return self._scores_gaps

    @property
    def _total(self) -> float:
        return self._total_variance


def rotate(
    unrotated: Projection, spreads: Vector, method: str, normalize: bool
) -> tuple[Rotated, list[str]]:
    """Rotate components whose scores have the standard deviations `spreads`, and return notes."""
    loadings = unrotated.loadings * spreads
    normalize = check_choice("normalize", normalize, (True, False))
    turn, converged = rotation(
        loadings, check_choice("method", method, METHODS), normalize=normalize
    )
    pattern, inverse = loadings @ turn, np.linalg.inv(turn)
    order = np.argsort(-np.sum(pattern * (pattern @ inverse @ inverse.T), axis=0), kind="stable")
    turn = (turn * fixed_signs(pattern))[:, order]
    inverse = np.linalg.inv(turn)
    between = np.eye(len(turn)) if method == "varimax" else inverse @ inverse.T
    notes = [
        "Each variable's loadings were scaled to length 1 for the rotation (Kaiser)."
    ] * normalize
    if not converged:
        notes.append(
            warn(
                f"The {method} rotation did not converge. Rotate fewer components.",
                ConvergenceWarning,
            )
        )
    return Rotated(unrotated, inverse.T / spreads[:, None], loadings @ turn, between), notes
