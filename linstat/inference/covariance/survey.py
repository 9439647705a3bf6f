"""The design-based covariance of a fit's scores (Binder, 1983), and its degrees of freedom."""

import operator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.frames import plural
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.data.survey import PLACE, WEIGHT, Survey
from linstat.exceptions import DataError, RankWarning, warn
from linstat.inference.estimates import Covariance
from linstat.inference.protocols import Scores
from linstat.inference.satterthwaite import DfRule, hotelling
from linstat.linalg.block import Block
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.linalg.whitening import group_sums
from linstat.stored import stored

# A plain F test at 5% stands while its size, with so few degrees of freedom, is at most this.
_MOST_SIZE = 0.06
_ROWS_FOR_RANK = 20_000
# Whole weights that average this, on so many rows, are unlikely to be counts.
_LARGE_WEIGHT, _MANY_ROWS = 10, 40
_WAY_OUT = "Or leave the correlation out of the model: the design's errors allow for it."


@stored("design_df")
@dataclass(frozen=True, eq=False)
class DesignDf(DfRule):
    """A covariance with `design` degrees of freedom, whose tests have `residual` ones."""

    design: float
    residual: float

    def separately(self, contrasts: Matrix) -> Vector:
        """Return the same for each row of `contrasts`."""
        return np.full(len(contrasts), float(self.residual))

    def jointly(self, contrasts: Matrix) -> tuple[float, float]:
        """Return the plain F, or Korn and Graubard's (1990) where that would reject too often."""
        count = len(contrasts)
        shrink, df = hotelling(self.design, count)
        critical = special.fdtri(count, self.residual, 0.95)
        if df > 0 and special.fdtrc(count, df, shrink * critical) <= _MOST_SIZE:
            return 1.0, self.residual
        return shrink, df


def design_based(base: Covariance, sample: Sample, scores: Scores, survey: Survey) -> Covariance:
    """Return the variance of the scores' total. For replicates it is that of one step of each."""
    rows, df = sample.rows("A design-based covariance"), survey.df
    places, described = rows.extras[PLACE], survey.described
    if survey.factors is not None:
        meat = between_replicates(survey, replicate_totals(sample, scores, survey.factors))
        df = _rank(survey.factors, places) - 1 if df is None else df
    else:
        assert survey.units is not None and survey.strata is not None  # noqa: PT018
        units = pd.unique(survey.units[places])
        totals = unit_totals(sample, scores, survey)[units]
        meat, strata = _between_units(survey, totals, survey.strata[units])
        df = len(units) - strata if df is None else df
        if len(units) < len(survey.strata):
            described += f"; the rows used lie in {len(units):,} of the units"
    # A penalised fit counts its effective parameters.
    spent = (
        scores.coordinates.rank if scores.prior is None else round(scores.nobs - scores.df_resid)
    )
    count = spent + bool(sample.design.parts_of("absorbed"))
    residual = max(df + 1 - count, 1)
    notes = [f"Standard errors are design-based: {described}. Tests have {residual:,g} df."]
    if df < count:
        message = (
            f"The design has {df:g} degrees of freedom, too few for {plural(count, 'parameter')}. "
            "Tests are given 1, and so have little power. Fit fewer terms."
        )
        notes.append(warn(message, RankWarning))
    return replace(
        base,
        matrix=meat,
        df=residual,
        adjustment=DesignDf(max(df, 1), residual),
        settings={"design_df": df},
        notes=notes,
    )


def unit_totals(sample: Sample, scores: Scores, survey: Survey) -> Matrix:
    """Return the total of the scores in each sampling unit of the design."""
    assert survey.units is not None and survey.strata is not None  # noqa: PT018
    totals = np.zeros((len(survey.strata), scores.coordinates.rank))
    for block in sample.rows().blocks():
        codes, units = pd.factorize(survey.units[block.extras[PLACE]])
        totals[units] += group_sums(scores.of(block).scores, codes, len(units))
    return totals


def _between_units(survey: Survey, totals: Matrix, strata: Indices) -> tuple[Matrix, int]:
    """Return the variance, and the number of strata. Units without rows have totals of zero."""
    assert survey.sizes is not None
    sizes, present = survey.sizes, np.bincount(strata, minlength=len(survey.sizes))
    means = group_sums(totals, strata, len(sizes)) / np.where(sizes > 1, sizes, np.inf)[:, None]
    own = (totals - means[strata]) * np.sqrt(survey.scales)[strata, None]
    absent = means * np.sqrt(survey.scales * (sizes - present))[:, None]
    return own.T @ own + absent.T @ absent, int(np.count_nonzero(present))


def factors_of(factors: Matrix, block: Block) -> Matrix:
    """Return the replicates' factors for the rows of a block."""
    places = block.extras[PLACE]
    is_run = len(places) and places[-1] - places[0] == len(places) - 1
    return factors[places[0] : places[-1] + 1] if is_run else factors[places]


def replicate_totals(sample: Sample, scores: Scores, factors: Matrix) -> Matrix:
    """Return how far each replicate's weights move the total of the scores."""

    def total(block: Block) -> Matrix:
        own = scores.of(block).scores
        return np.asarray(factors_of(factors, block).T @ own - own.sum(axis=0))

    return sample.sum_blocks(total)


def between_replicates(survey: Survey, moves: Matrix) -> Matrix:
    """Return the covariance that the replicates' departures show. A row of NaN is left out."""
    is_known = np.isfinite(moves).all(axis=1) & (survey.scales > 0)
    moves, scales = moves[is_known], survey.scales[is_known]
    moves = moves if survey.mse else moves - moves.mean(axis=0)
    return np.asarray(moves.T * scales @ moves * (survey.scales.sum() / scales.sum()))


def _rank(factors: Matrix, places: Indices) -> int:
    for step in dict.fromkeys([1 + len(places) // _ROWS_FOR_RANK, 1]):
        some = factors[places[::step]]
        values = np.linalg.eigvalsh(some.T @ some)
        if (rank := int(np.sum(values > 1e-11 * values[-1]))) == len(values):
            break
    return rank


def is_self_weighting(sample: Sample) -> bool:
    """Tell whether a survey's rows all have one weight, and no replicate weights."""
    assert sample.survey is not None
    return sample.survey.factors is None and np.ptp(sample.rows().extras[WEIGHT]) < 1e-9


def check_groups(sample: Sample, groups: Indices | None, way_out: str = _WAY_OUT) -> None:
    """Raise unless a design samples whole `groups`, whose rows a model takes to be correlated.

    None stands for one group of all rows.
    """
    if (survey := sample.survey) is None:
        return
    rows, groups = sample.rows(), np.zeros(sample.nobs, np.intp) if groups is None else groups
    places, first = rows.extras[PLACE], np.empty(groups.max() + 1, np.intp)
    first[groups] = np.arange(len(groups))
    whole = survey.factors if survey.units is None else survey.units
    assert whole is not None and rows.weights is not None  # noqa: PT018
    if not np.allclose(whole[places], whole[places[first[groups]]], 1e-6 * (whole.ndim - 1)):
        raise DataError(
            "The model correlates rows that the design puts in different sampling units. Give a "
            f"psu=, or replicates, that keep each group whole. {way_out}"
        )
    if not np.allclose(rows.weights, rows.weights[first[groups]], 1e-6, 0):
        raise DataError(
            "The sampling weights vary within a group of correlated rows, where they would not "
            f"remove the bias of sampling. Give each group one weight. {way_out}"
        )


def warn_of_sampling_weights(sample: Sample) -> list[str]:
    """Warn of whole weights, about to be taken for counts, that look like a survey's."""
    if not sample.weighted or sample.nobs < _MANY_ROWS:
        return []
    total, squares, fractions = sample.reduce(_weight_sums, operator.add)
    mean = total / sample.nobs
    is_varied = squares / sample.nobs > 1.0001 * mean**2
    if fractions or mean < _LARGE_WEIGHT or not is_varied or _is_table(sample):
        return []
    return [
        warn(
            f"The weights are taken as counts, as if the {sample.nobs:,} rows were {total:,.0f} "
            f"observations. If they are sampling weights these standard errors are at least "
            f"{np.sqrt(mean):.0f} times too small: give design=SurveyDesign(weights=...) instead. "
            "If they are counts, give them as freq_weights=, which for a logit is in glm."
        )
    ]


def _weight_sums(rows: Rows) -> Vector:
    weights = np.empty(0) if rows.weights is None else rows.weights
    return np.array([weights.sum(), weights @ weights, np.sum(weights != np.rint(weights))])


def _is_table(sample: Sample) -> bool:
    """Tell whether each row is another cell of a table of the response by the predictors."""
    if not sample.in_memory:
        return False
    rows = sample.rows()
    cells = pd.DataFrame(np.column_stack([*rows.codes, rows.numbers]))
    if cells.shape[1] < 2 or cells.duplicated().any():
        return False
    return bool(cells.iloc[:, :-1].duplicated(keep=False).mean() > 0.5)
