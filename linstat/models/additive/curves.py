"""The fitted smooths on a grid, with their bands and their partial residuals."""

from functools import partial

import numpy as np
import pandas as pd

from linstat.data.design import Design, Smooth
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.inference.digest import Digest
from linstat.inference.estimates import Estimates
from linstat.inference.hypotheses.multiplicity import joint_level
from linstat.inference.mean_rule import MeanRule
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector
from linstat.models.additive.significance import columns_of, smooth_of


def grid_of(term: Smooth, points: int) -> list[Vector]:
    """Return even steps along each margin, in all combinations."""
    axes = [np.linspace(margin.knots[0], margin.knots[-1], points) for margin in term.margins]
    return [each.ravel() for each in np.meshgrid(*axes, indexing="ij")]


def band(
    estimates: Estimates, values: Vector, q: Matrix, index: pd.Index, alpha: float, joint: bool
) -> pd.DataFrame:
    """Return functions with standard errors and intervals, which are `joint` or each by itself."""
    found = estimates.at(values, q)
    if joint and (known := found.se > 0).any():
        alpha = joint_level(estimates.between(q[known]), alpha, np.random.default_rng(0))
    return found.table(index, alpha, tests=False).rename(columns={"coef": "estimate"})


def smooth_rows(
    estimates: Estimates, term: Smooth, columns: Matrix, means: Vector
) -> tuple[Vector, Matrix]:
    """Return a smooth's values where it has these `columns`, and the rows q of their errors.

    A smooth that sums to zero is exact where it crosses zero, and its band would miss the truth
    there. So it carries the error of the mean of the rest too (Marra and Wood, 2012).
    """
    solution = smooth_of(estimates)
    own, z = columns_of(solution, term), np.zeros((len(columns), solution.rank))
    is_centred = term.margins and (term.by is None or term.by.dummies is not None)
    if is_centred and solution.basis.constant and solution.unbounded is None:
        z += means
        z[:, own] = -solution.basis.shift[term.start : term.stop]
    z[:, own] += columns
    return columns @ solution.coefficients[own], solution.orthonormal(z)


def partial_residuals(sample: Sample, rule: MeanRule, term: Smooth) -> Digest:
    """Return a smooth's rows: its margins "x0" and "x1", and its partial residuals "y"."""
    return sample.reduce(partial(_digest, rule, term), Digest.merge, ordered=True)


def _digest(rule: MeanRule, term: Smooth, rows: Rows) -> Digest:
    design: Design = rows.design
    slots = [design.variables[margin.variable].slot for margin in term.margins]
    columns = {f"x{at}": rows.numbers[:, slot] for at, slot in enumerate(slots)}
    columns["y"] = rows.gather(partial(_partial_residuals, rule, term))
    own = np.arange(len(rows))
    if term.by is not None and term.by.dummies is not None:
        own = own[term.by.dummies[rows.codes[design.variables[term.by.variable].slot]] == 0]
    columns = {name: values[own] for name, values in columns.items()}
    return Digest.of(columns, rows.index[own], rows.start + own, [("x0", list(columns)[1])])


def _partial_residuals(rule: MeanRule, term: Smooth, block: Block) -> Vector:
    own = rule.solution.params()[rule.solution.basis.intercept :][term.start : term.stop]
    return np.asarray(
        block.x[:, term.start : term.stop] @ own + rule.residuals_of("working", block)
    )
