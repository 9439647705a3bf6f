"""From a factor of ``[1 X y]`` to regressions on components, in the data's units."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from linstat.linalg.factor import Factor
from linstat.linalg.principal import column_noise
from linstat.linalg.rule import LinearRule
from linstat.linalg.subspace import Centred, Scaled
from linstat.linalg.types import Matrix, Vector
from linstat.models.components import latent
from linstat.models.components.continuum import continuum_grid
from linstat.models.components.latent import Components

PLS_PSI, PCR_PSI = 0.5, 1.0
_KERNELS: dict[float, latent.Kernel] = {PLS_PSI: latent.pls, PCR_PSI: latent.pcr}


@dataclass(frozen=True, eq=False)
class Calibration:
    """The predictors `x` as components see them, and the responses `y` less their `levels`.

    `y` has a column for each response, and so the slopes of components have a row for each.
    """

    x: Scaled
    y: Matrix
    levels: Vector
    intercept: bool

    @classmethod
    def of(cls, factor: Factor, width: int, *, intercept: bool, standardize: bool) -> Self:
        """Centre, unless there is no intercept, and scale the `width` predictors of `factor`.

        Any weights are scaled to a mean of 1.
        """
        if abs((mean_weight := factor.weight / factor.nobs) - 1) > 1e-12:
            factor = replace(factor, r=factor.r / np.sqrt(mean_weight))
        both, own = Centred.of_factor(factor), slice(width)
        centred = Centred(both.matrix[:, own], both.centre[own], both.offset[own], factor.nobs)
        x = centred.scaled(standardize=standardize)
        if intercept:
            return cls(x, both.matrix[:, width:], factor.mean[width:], True)
        rows, zeros = factor.uncentred, np.zeros_like(x.scale)
        raw = Centred(rows[:, own] / x.scale, zeros, zeros, factor.nobs).scaled(standardize=False)
        return cls(replace(raw, scale=x.scale), rows[:, width:], 0 * factor.shift[width:], False)

    def components(self, count: int, psis: Sequence[float]) -> list[Components]:
        """Return, for each of `psis`, `count` components or as many as the rank allows."""
        # Kernels square what they are given, so it is brought near 1 by an exact power of two.
        x_unit, y_unit = _unit_of(self.x.matrix), _unit_of(self.y)
        x = self.x.matrix if x_unit == 1 else self.x.matrix / x_unit
        y = self.y if len(self.levels) > 1 else self.y[:, 0]
        problem = x, y / y_unit, count, self.x.noise / x_unit
        kernel = _KERNELS.get(psis[0]) if len(psis) == 1 else None
        fits = continuum_grid(*problem, psis) if kernel is None else [kernel(*problem)]
        varies = ~self.x.constant[:, None]
        return [
            Components(
                fit.weights * varies,
                fit.loadings,
                np.atleast_2d(fit.slopes) * y_unit / x_unit,
                fit.norms * x_unit,
            )
            for fit in fits
        ]

    def slopes(self, components: Components, count: int) -> Matrix:
        """Return slopes (responses, 1 + count, p) from no component on; past the rank, the last."""
        path = np.insert(components.path().swapaxes(1, 2) / self.x.scale, 0, 0.0, axis=1)
        return np.asarray(path[:, np.minimum(np.arange(count + 1), components.count)])

    def rule(self, components: Components, response: int) -> LinearRule:
        """Return the prediction rule that uses all of `components`."""
        slopes = components.weights @ components.slopes[response] / self.x.scale
        level = float(self.levels[response] - self.x.offset @ slopes)
        return LinearRule(self.x.centre, level, slopes, self.intercept)

    def residual_squares(self, components: Components, response: int) -> tuple[Vector, bool]:
        """Return the residual squares with 0, 1, ..., k components, and if the last is rounding."""
        y, slopes = self.y[:, response], components.slopes[response]
        coef = components.weights @ slopes
        residuals = y - self.x.matrix @ coef
        explained = np.append((slopes * components.norms) ** 2, residuals @ residuals)
        own = column_noise(y[:, None], self.levels[[response]], self.x.nobs)[0]
        no_freedom = components.count + self.intercept >= self.x.nobs
        is_exact = no_freedom or np.sqrt(explained[-1]) <= own + np.abs(coef) @ self.x.noise
        return np.cumsum(explained[::-1])[::-1], bool(is_exact)


def _unit_of(values: Matrix) -> float:
    size = max(values.max(initial=0.0), -values.min(initial=0.0))
    return 1.0 if size == 0 or 1e-20 < size < 1e20 else float(np.ldexp(1.0, np.frexp(size)[1]))
