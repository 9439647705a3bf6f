"""Checks that any family can make of its residuals, against its own linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from linstat.data.sample import Sample
from linstat.inference.diagnostics.assumptions import CURVED, Check, Shape
from linstat.inference.diagnostics.auxiliary import Auxiliary
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.factor import Factor, factorise_arrays
from linstat.linalg.types import Matrix, Vector

# Gives the whitened columns that the residuals were made orthogonal to, and those residuals.
Whitened = Callable[[Block], tuple[Matrix, Vector]]


@dataclass(frozen=True, eq=False)
class ResidualChecks:
    """Tests on a `sample` whose linear predictor is `fitted`. They hold in large samples."""

    sample: Sample
    fitted: RowFunction

    def curvature(self, whitened: Whitened, assumption: str = "linear mean") -> Check:
        """Test whether the square and the cube of the linear predictor explain the residuals."""
        summed = partial(_with_powers, self._standard, whitened)
        factor = self.sample.reduce_blocks(summed, Factor.merge)
        test = Auxiliary.of(factor, len(factor.shift) - 3, intercept=False).wald
        return Check("RESET", assumption, test.fvalue, test.f_pvalue, CURVED)

    def on_fitted(self, residuals: RowFunction) -> Whitened:
        """Return, for a fit that shrinks, the residuals beside a line in the fitted values."""
        return partial(_beside_line, self._standard, residuals)

    def variance(self, residuals: RowFunction, advice: str, assumption: str = "") -> Check:
        """Test whether squared scaled residuals follow a parabola in the linear predictor."""
        factor = self.sample.reduce_blocks(
            partial(_squares, self._standard, residuals), Factor.merge
        )
        test = Auxiliary.of(factor, 0, intercept=True).lagrange()[:2]
        return Check("White (fitted values)", assumption or "constant variance", *test, advice)

    def normality(self, residuals: RowFunction, assumption: str, advice: str) -> Check:
        """Test the skewness and kurtosis of residuals of variance 1."""
        shape = self.sample.reduce_blocks(partial(_shape, residuals), Shape.merge, ordered=True)
        return normality_check("Jarque-Bera", shape, assumption, advice)

    @cached_property
    def _standard(self) -> RowFunction:
        factor = self.sample.reduce_blocks(partial(_spread, self.fitted), Factor.merge)
        size = float(np.linalg.norm(factor.centred)) / np.sqrt(factor.weight or 1.0)
        is_flat = size <= 1e-12 * abs(factor.mean[0])
        return partial(_standardised, self.fitted, factor.mean[0], np.inf if is_flat else size)


def normality_check(name: str, shape: Shape, assumption: str, advice: str) -> Check:
    """Return Jarque and Bera's test of values with this shape."""
    found = shape.statistics()
    return Check(name, assumption, found["jarque_bera"], found["jarque_bera_pvalue"], advice)


def _spread(fitted: RowFunction, block: Block) -> Factor:
    values = fitted(block)
    return factorise_arrays(values[np.isfinite(values), None])


def _standardised(fitted: RowFunction, centre: float, size: float, block: Block) -> Matrix:
    values = fitted(block)
    return np.asarray((np.where(np.isfinite(values), values, centre) - centre) / size)[:, None]


def _with_powers(standard: RowFunction, whitened: Whitened, block: Block) -> Factor:
    columns, residuals = whitened(block)
    powers = block.whitener.whiten(standard(block) ** np.array([2, 3]))
    return factorise_arrays(np.column_stack([columns, powers]), np.nan_to_num(residuals))


def _beside_line(
    standard: RowFunction, residuals: RowFunction, block: Block
) -> tuple[Matrix, Vector]:
    return block.whitener.whiten(standard(block) ** np.array([0, 1])), residuals(block)


def _squares(standard: RowFunction, residuals: RowFunction, block: Block) -> Factor:
    known = np.isfinite(values := residuals(block))
    return factorise_arrays(standard(block)[known] ** np.array([1, 2]), values[known] ** 2)


def _shape(residuals: RowFunction, block: Block) -> Shape:
    values = residuals(block)
    return Shape.of(values[np.isfinite(values)])
