"""Remove the lasso's shrinkage bias, so that its coefficients get standard errors.

Each column x_j gets a score z_j: what is left of it after regression on other columns. With r the
lasso's residual, m the number of dimensions that y varies in, and s coefficients in use,

    b_j + m / (m - s) * z_j'r / z_j'x_j    has standard error    sqrt(m) / (m - s) * |r| / |z_j|.

The correction is that of Zhang and Zhang (2014) with the degrees-of-freedom factor of Bellec and
Zhang (2022). The bias that remains is bounded by the largest correlation of z_j with another
column, so columns are projected out, most correlated first, until that is at the level of chance.
A lasso for z_j would leave part of each close neighbour in it, and non-zero coefficients would
then be covered too rarely.

With rows to spare, every other column is projected out. The result is then least squares, exactly.

Without them, a sandwich on the z_j allows for unequal variances or clusters. The factor m / (m - s)
is the average of 1 / (1 - h), for the leverages h on the selected columns, so ``r / (1 - h)``, the
residual that a row would have if left out, takes the place of the error.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from linstat.inference.satterthwaite import by_size
from linstat.linalg.ridge import Spectrum
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import Indices, Mask, Matrix, Vector
from linstat.models.penalised.active_set import Controls

_TALL = 0.8
_COLUMNS_AT_ONCE = 256
_NEGLIGIBLE = 1e-7
_LARGEST_CORRELATION = 0.9
_BEYOND_CHANCE = 1.5


@dataclass(frozen=True)
class Debiased:
    """Estimates and errors, NaN for a column that others reproduce.

    Each has one more entry at its end, for ``means @ coef``. `sigma` is the errors' deviation.
    """

    coef: Vector
    se: Vector
    sigma: float
    df_resid: int
    exact: bool
    # The residual is far more correlated with some column than noise would be.
    underfitted: bool = False
    # The degrees of freedom of each sandwich error.
    df: Vector | None = None


@dataclass(frozen=True)
class Sandwich:
    """Each row's cluster, and the unit vector of the intercept, which is zero if there is none.

    With a `power` of 1, a cluster's residuals become those of a fit without it. With 0 all
    residuals grow by the same factor.
    """

    clusters: Indices
    constant: Vector
    power: float

    def errors(self, selected: Matrix, resid: Vector, inflation: float) -> Vector:
        """Return the stand-ins for the errors, given the `selected` columns."""
        errors = resid * inflation ** (1 - self.power)
        if not self.power:
            count = self.clusters.max() + 1
            return np.asarray(errors * np.sqrt(count / (count - 1)))
        q = np.column_stack([self.constant, Controls(selected, np.ones(selected.shape[1])).q])
        for rows in by_size(self.clusters):
            values, vectors = np.linalg.eigh(q[rows] @ q[rows].swapaxes(1, 2))
            # A direction that one cluster alone decides has no residual.
            gains = np.where(values < 1 - _NEGLIGIBLE, 1 - values, np.inf) ** -self.power
            turned = np.einsum("gij,gi->gj", vectors, errors[rows]) * gains
            errors[rows] = np.einsum("gij,gj->gi", vectors, turned)
        return np.asarray(errors)

    def spread(self, z: Matrix, errors: Vector) -> Matrix:
        """Return the deviation of each ``z @ errors``, and Satterthwaite's degrees of freedom."""
        order = np.argsort(self.clusters, kind="stable")
        starts = np.flatnonzero(np.diff(self.clusters[order], prepend=-1))
        sums, shares = (np.add.reduceat(v[:, order], starts, axis=1) for v in (z * errors, z**2))
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), np.finfo(float).tiny)
        df = 1 / np.maximum(np.sum(shares**2, axis=1), 1 / (len(starts) - 1))
        return np.column_stack([np.linalg.norm(sums, axis=1), df])


def has_rows_to_spare(x: Matrix, size: int) -> bool:
    """Tell whether `debias` is least squares on all columns."""
    return bool(size and np.count_nonzero(x.any(axis=0)) <= _TALL * size)


def debias(
    x: Matrix,
    y: Vector,
    coef: Vector,
    free: Mask,
    means: Vector,
    size: int,
    step: Callable[[], object] = lambda: None,
    sandwich: Sandwich | None = None,
) -> Debiased:
    """Correct the lasso solution `coef`, whose `free` columns were not penalised.

    `x` and `y` may be any arrays with the cross-products of the data, on any common scale. With a
    `sandwich` they are the rows, and the last error is that of their mean less ``means @ coef``.
    """
    norms = np.linalg.norm(x, axis=0)
    varying = int(np.count_nonzero(norms))
    means = np.where(norms > 0, means, 0.0)
    norms[norms == 0] = 1
    x, means = x / norms, means / norms
    if has_rows_to_spare(x, size):
        return _least_squares(x, y, norms, means, size)
    df_resid = size - int(np.count_nonzero(coef))
    if df_resid < 1:
        undefined = np.full(len(coef) + 1, np.nan)
        return Debiased(undefined, undefined, np.nan, 0, exact=False)
    resid = y - x @ (coef * norms)
    chance = min(np.sqrt(2 * np.log(max(varying, 2)) / size), _LARGEST_CORRELATION)
    # Each estimate moves with the residual along z / |z|^2: keep their lengths and their sum.
    reach, products, combined = np.empty(len(coef)), np.empty(len(coef)), np.zeros(len(y))
    robust = np.full((len(coef) + 1, 2), np.nan)
    if sandwich:
        errors = sandwich.errors(x[:, coef != 0], resid, size / df_resid)
    for group in (np.flatnonzero(~free), *np.flatnonzero(free)[:, None]):
        others = free.copy()
        others[group] = False
        left = Controls(x, others).residual(x)
        sizes = np.linalg.norm(left, axis=0)
        units = np.ascontiguousarray((left / np.where(sizes > _NEGLIGIBLE, sizes, np.inf)).T)
        for start in range(0, len(group), _COLUMNS_AT_ONCE):
            columns = group[start : start + _COLUMNS_AT_ONCE]
            z = _scores(units, columns, chance, size // 2) * sizes[columns, None]
            lengths = np.linalg.norm(z, axis=1)
            reach[columns] = 1 / np.where(lengths > _NEGLIGIBLE, lengths, np.nan)
            z *= reach[columns, None] ** 2
            products[columns] = z @ resid
            if sandwich:
                robust[columns] = sandwich.spread(z, errors)
            counts = means[columns] != 0
            combined += means[columns][counts] @ z[counts]
            for _ in columns:
                step()
    if combined.any():
        # The slopes' small biases add up in means @ coef, if they share a sign. Like each
        # z / |z|^2, the sum's direction must answer one for one to a change in its own target.
        unit = means / np.abs(means).max()
        combined *= (means @ unit) / (combined @ (x @ unit))
    length = np.linalg.norm(resid)
    sigma = float(np.sqrt(size) / df_resid * length)
    correction = size / df_resid * np.append(products / norms, combined @ resid)
    se = sigma * np.append(reach / norms, np.linalg.norm(combined))
    estimates = np.append(coef, means @ (coef * norms)) + correction
    underfitted = bool(np.abs(resid @ x).max() > _BEYOND_CHANCE * chance * length)
    if not sandwich:
        return Debiased(estimates, se, sigma, df_resid, False, underfitted)
    mean = sandwich.constant / np.sqrt(len(y))
    robust[-1] = sandwich.spread((mean - combined)[None], errors)[0]
    se, df = robust[:, 0] / np.append(norms, 1.0), np.minimum(robust[:, 1], df_resid)
    return Debiased(estimates, se, sigma, df_resid, False, underfitted, df)


def _scores(units: Matrix, columns: Indices, chance: float, max_steps: int) -> Matrix:
    """Return z for each of `columns`, by forward selection among the rows of `units`."""
    scores = units[columns]
    live = np.arange(len(columns))
    basis = np.empty((len(live), 0, units.shape[1]))
    for _ in range(max_steps):
        z = scores[live]
        products = np.abs(z @ units.T)
        products[np.arange(len(live)), columns[live]] = 0
        lengths = np.linalg.norm(z, axis=1)
        going = (products.max(axis=1) > chance * lengths) & (lengths > _NEGLIGIBLE)
        if not going.any():
            break
        live, z, basis = live[going], z[going], basis[going]
        new = units[products.argmax(axis=1)[going]]
        for _ in range(2):  # one pass of Gram-Schmidt is not orthogonal to working precision
            new -= np.einsum("jk,jki->ji", np.einsum("jki,ji->jk", basis, new), basis)
        new /= np.linalg.norm(new, axis=1, keepdims=True)
        scores[live] = z - np.sum(z * new, axis=1, keepdims=True) * new
        basis = np.concatenate([basis, new[:, None]], axis=1)
    return scores


def _least_squares(x: Matrix, y: Vector, norms: Vector, means: Vector, size: int) -> Debiased:
    spectrum = Spectrum.of(x, y)
    df_resid = size - len(spectrum.values)
    sigma = float(np.sqrt(spectrum.unexplained / df_resid))
    inside = means @ spectrum.directions
    outside = np.linalg.norm(means - spectrum.directions @ inside)
    determined = np.append(
        spectrum.determined, outside <= _NEGLIGIBLE * (1 + np.linalg.norm(means))
    )
    units = np.where(determined, np.append(norms, 1.0), np.nan)
    root = np.vstack([spectrum.directions, inside]) / spectrum.values / units[:, None]
    se = np.where(determined, sigma * column_norms(np.nan_to_num(root).T), np.nan)
    coef = np.where(determined, root @ spectrum.response, np.nan)
    return Debiased(coef, se, sigma, df_resid, exact=True)
