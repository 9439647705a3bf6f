"""The families of a table's columns, as one."""

from collections.abc import Callable, Sequence

import numpy as np

from linstat.likelihood.families import NATURAL
from linstat.likelihood.family import NaturalForm
from linstat.linalg.types import Matrix


class ByColumn(NaturalForm):
    """A family for each column."""

    def __init__(self, names: Sequence[str]) -> None:
        labels = np.asarray(names)
        self._parts = [(NATURAL[name], np.flatnonzero(labels == name)) for name in set(names)]

    def mean(self, theta: Matrix) -> Matrix:
        """Return each column's mean."""
        return self._gather(theta, lambda family, part: family.mean(part))

    def variance(self, mu: Matrix) -> Matrix:
        """Return each column's variance."""
        return self._gather(mu, lambda family, part: family.variance(part))

    def natural(self, mu: Matrix) -> Matrix:
        """Return each column's natural parameter."""
        return self._gather(mu, lambda family, part: family.natural(part))

    def anchor(self, x: Matrix) -> Matrix:
        """Return each column's anchor."""
        return self._gather(x, lambda family, part: family.anchor(part))

    def misfit(self, x: Matrix, anchor: Matrix, theta: Matrix) -> tuple[Matrix, Matrix]:
        """Return each column's half deviance and mean."""
        half, mean = np.empty(x.shape), np.empty(x.shape)
        for family, at in self._parts:
            half[:, at], mean[:, at] = family.misfit(x[:, at], anchor[:, at], theta[:, at])
        return half, mean

    def _gather(self, cells: Matrix, function: Callable[[NaturalForm, Matrix], Matrix]) -> Matrix:
        result = np.empty(cells.shape)
        for family, at in self._parts:
            result[:, at] = function(family, cells[:, at])
        return result


def family_of(names: Sequence[str]) -> NaturalForm:
    """Return the family of a table whose columns have these families."""
    return NATURAL[names[0]] if len(set(names)) == 1 else ByColumn(names)
