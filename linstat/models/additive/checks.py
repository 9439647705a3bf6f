"""Whether each smooth has knots enough, and whether the other terms could stand in for it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from linstat.data.design import Design, Smooth
from linstat.data.sample import Sample
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.diagnostics.auxiliary import Auxiliary
from linstat.inference.diagnostics.collinearity import working_columns
from linstat.inference.mean_rule import MeanRule
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor, factorise_arrays
from linstat.linalg.types import Indices, Vector
from linstat.models.additive.bases import finer
from linstat.models.additive.fitting import SmoothSolution
from linstat.models.additive.significance import columns_of

_MOST_CONCURVITY = 0.9


def basis_checks(sample: Sample, rule: MeanRule) -> Iterator[Check]:
    """Test for each smooth whether twice the knots would explain the working residuals."""
    design = sample.design
    for term in (each for each in design.smooths if each.margins):
        width = len(design.predictors)
        wider = sample.redesigned(finer(design, term))
        factor = wider.reduce_blocks(partial(_beside_finer, rule, width), Factor.merge)
        test = Auxiliary.of(factor, rule.solution.rank, intercept=False).wald
        knots = ", ".join(str(2 * len(margin.knots)) for margin in term.margins)
        advice = f"fit again with k={knots if len(term.margins) == 1 else f'({knots})'}"
        yield Check(
            f"Basis of {term.name}", "k is large enough", test.fvalue, test.f_pvalue, advice
        )


def _beside_finer(rule: MeanRule, width: int, block: Block) -> Factor:
    working = rule.working(replace(block, x=block.x[:, :width]))
    z, whiten = rule.solution.basis.rows(working.x), working.whitener.whiten
    columns = whiten(np.column_stack([z, block.x[:, width:]]))
    return factorise_arrays(columns, np.nan_to_num(whiten(rule.solution.residuals(working, z))))


def concurvity_checks(design: Design, solution: SmoothSolution) -> Iterator[Check]:
    """Give for each smooth the share of it that the terms in other variables could make.

    Those keep their penalties, or else many columns would explain anything.
    """
    constant = solution.basis.constant
    for term in (each for each in design.smooths if each.margins):
        own = columns_of(solution, term)
        related = [
            working_columns(solution, other.start, other.stop) + constant
            for other in design.terms
            if other is not term
            and _columns(design, other.variables) & _columns(design, term.variables)
        ]
        base = np.concatenate([np.arange(constant), *related])
        others = np.setdiff1d(np.arange(solution.rank), own)
        if len(base) < len(others):
            share = 1 - _left(solution, term, others) / (_left(solution, term, base) or np.nan)
            advice = (
                "other terms can make nearly this curve, so their separate shapes are imprecise"
            )
            name, is_high = f"Concurvity of {term.name}", share > _MOST_CONCURVITY
            yield Check(name, "no concurvity", max(share, 0.0), np.nan, advice, is_high)


def _columns(design: Design, variables: tuple[int, ...]) -> set[str]:
    return {name for at in variables for name in design.variables[at].columns}


def _left(solution: SmoothSolution, term: Smooth, others: Indices) -> float:
    """Return the penalised sum of squares that some columns leave of a fitted smooth."""
    own = columns_of(solution, term)
    curve: Vector = solution.r[:, own] @ solution.coefficients[own]
    along = (solution.share @ curve) @ np.linalg.qr(solution.r[:, others])[0]
    return float(curve @ solution.share @ curve - along @ along)
