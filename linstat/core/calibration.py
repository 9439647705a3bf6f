"""From a factor of ``[1 X y]`` to regressions on components, in the data's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from linstat.core import latent
from linstat.core.continuum import continuum_grid
from linstat.core.factor import Factor
from linstat.core.latent import Components
from linstat.core.principal import column_noise
from linstat.core.rule import LinearRule
from linstat.core.subspace import Centred, Scaled
from linstat.core.types import Matrix, Vector

PLS_PSI, PCR_PSI = 0.5, 1.0
_KERNELS: dict[float, latent.Kernel] = {PLS_PSI: latent.pls, PCR_PSI: latent.pcr}


@dataclass(frozen=True, eq=False)
class Calibration:
    """The predictors `x` as components see them, and the response `y` less its `level`."""

    x: Scaled
    y: Vector
    level: float
    intercept: bool

    @classmethod
    def of(cls, factor: Factor, *, intercept: bool, standardize: bool) -> Self:
        """Centre, unless there is no intercept, and scale the rows that `factor` stands for."""
        both = Centred.of_factor(factor)
        centred = Centred(both.matrix[:, :-1], both.centre[:-1], both.offset[:-1], factor.nobs)
        x = centred.scaled(standardize=standardize)
        if intercept:
            return cls(x, both.matrix[:, -1], float(factor.mean[-1]), True)
        rows, zeros = factor.uncentred, np.zeros_like(x.scale)
        raw = Centred(rows[:, :-1] / x.scale, zeros, zeros, factor.nobs).scaled(standardize=False)
        return cls(replace(raw, scale=x.scale), rows[:, -1], 0.0, False)

    def components(self, count: int, psis: Sequence[float]) -> list[Components]:
        """Return, for each of `psis`, `count` components or as many as the rank allows."""
        # Kernels square what they are given, so it is brought near 1 by an exact power of two.
        x_unit, y_unit = _unit_of(self.x.matrix), _unit_of(self.y)
        x = self.x.matrix if x_unit == 1 else self.x.matrix / x_unit
        problem = x, self.y / y_unit, count, self.x.noise / x_unit
        kernel = _KERNELS.get(psis[0]) if len(psis) == 1 else None
        fits = continuum_grid(*problem, psis) if kernel is None else [kernel(*problem)]
        varies = ~self.x.constant[:, None]
        return [
            Components(
                fit.weights * varies, fit.loadings, fit.slopes * y_unit / x_unit, fit.norms * x_unit
            )
            for fit in fits
        ]

    def slopes(self, components: Components, count: int) -> Matrix:
        """Return coefficients (count, p) with 1, ..., count components; past the rank, the last."""
        path = np.vstack([np.zeros_like(self.x.scale), components.path().T / self.x.scale])
        return np.asarray(path[np.minimum(np.arange(1, count + 1), components.count)])

    def rule(self, components: Components) -> LinearRule:
        """Return the prediction rule that uses all of `components`."""
        slopes = components.weights @ components.slopes / self.x.scale
        level = float(self.level - self.x.offset @ slopes)
        return LinearRule(self.x.centre, level, slopes, self.intercept)

    def residual_squares(self, components: Components) -> Vector:
        """Return the residual sum of squares with 0, 1, ..., k components."""
        residuals = self.y - self.x.matrix @ (components.weights @ components.slopes)
        explained = np.append((components.slopes * components.norms) ** 2, residuals @ residuals)
        return np.cumsum(explained[::-1])[::-1]

    def is_fitted_exactly(self, components: Components, residual_squares: float) -> bool:
        """Tell whether the residuals are no more than rounding error."""
        own = column_noise(self.y[:, None], np.array([self.level]), self.x.nobs)[0]
        inherited = np.abs(components.weights @ components.slopes) @ self.x.noise
        no_freedom = components.count + self.intercept >= self.x.nobs
        return bool(no_freedom or np.sqrt(residual_squares) <= own + inherited)


def _unit_of(values: Matrix) -> float:
    size = max(values.max(initial=0.0), -values.min(initial=0.0))
    return 1.0 if size == 0 or 1e-20 < size < 1e20 else float(np.ldexp(1.0, np.frexp(size)[1]))
