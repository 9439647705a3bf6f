"""What the residual and influence plots show, gathered in one pass over the rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from linstat.core.block import Block
from linstat.core.rule import Rule
from linstat.core.solution import Solution
from linstat.core.types import EPS, Matrix, Vector
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.inference.digest import Digest, OrderStatistics
from linstat.inference.estimates import Estimates
from linstat.inference.hat import unwhitened
from linstat.inference.influence import Deletion

Measure = Callable[[Block], Mapping[str, Vector]]
Views = Sequence[tuple[str, str]]

_RESIDUAL_VIEWS = [("fitted", "resid"), ("fitted", "root")]
_INFLUENCE_VIEWS = [("pull", "scaled"), ("pull", "external"), ("order", "leverage")]


@dataclass(frozen=True)
class ResidualRows:
    """A digest of residuals, and the words for its columns.

    Every digest has ``fitted``, ``resid``, ``scaled`` and ``root``, the square root of the size of
    ``scaled``. Dividing ``scaled`` by `scale` gives it unit variance.
    """

    digest: Digest
    response: str
    resid_name: str
    scaled_name: str
    scale: float = 1.0
    rank: int = 0


def standardised_rows(sample: Sample, rule: Rule) -> ResidualRows:
    """Digest any rule's residuals, scaled by their root mean square, and its ``observed``."""
    views = [*_RESIDUAL_VIEWS, ("fitted", "observed")]
    digest = digest_sample(sample, partial(_standardised, rule), views, ["scaled"])
    summary = digest.ranked["scaled"]
    scale = float(np.hypot(summary.mean, np.sqrt(summary.spread / summary.count)))
    if (np.abs(digest["unweighted"]) <= 8 * EPS * np.abs(digest["observed"]).max()).all():
        rows = digest.rows.assign(resid=0.0, scaled=np.nan, root=np.nan)
        digest = replace(digest, rows=rows, ranked={"scaled": OrderStatistics.of(np.empty(0))})
    name = "Standardised residual"
    return ResidualRows(digest, response_name(sample), _resid_name(sample), name, scale or 1.0)


def studentised_rows(sample: Sample, solution: Solution) -> ResidualRows:
    """Digest a least-squares fit's residuals, and the measures of `Deletion` under their names."""
    views = [*_RESIDUAL_VIEWS, *_INFLUENCE_VIEWS]
    digest = digest_sample(sample, partial(_studentised, solution), views, ["scaled"])
    names = response_name(sample), _resid_name(sample), "Studentised residual"
    return ResidualRows(digest, *names, rank=solution.rank)


def leverage_rows(sample: Sample, solution: Solution) -> ResidualRows:
    """Digest the same columns for a plot of leverage against ``resid``, which is ranked."""
    measure, name = partial(_studentised, solution), _resid_name(sample)
    digest = digest_sample(sample, measure, [("resid", "leverage")], ["resid"])
    return ResidualRows(digest, response_name(sample), name, name, rank=solution.rank)


def column_rows(sample: Sample, estimates: Estimates, column: int, *, limits: bool) -> Digest:
    """Digest ``observed``, ``fitted``, ``resid`` and ``partial`` residuals along a design column.

    The column is ``x``. With `limits`, ``lower`` and ``upper`` bound 95% prediction intervals.
    """
    views = [("x", name) for name in ("observed", "fitted", "resid", "partial")]
    measure = partial(_along_column, estimates, column, limits)
    return digest_sample(sample, measure, views)


def digest_sample(
    sample: Sample, measure: Measure, views: Views, ranked: Sequence[str] = ()
) -> Digest:
    """Digest the columns that `measure` gives for each block."""
    require_rows(sample)
    function = partial(digest_rows, measure, views, ranked)
    return sample.reduce(function, Digest.merge, ordered=True)


def digest_rows(
    measure: Measure, views: Views, ranked: Sequence[str], rows: Rows, **more: Vector
) -> Digest:
    """Digest one partition, with any `more` columns that are already at hand."""
    parts = [measure(block) for block in rows.blocks()]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    positions = rows.start + np.arange(len(rows))
    return Digest.of(columns | more, rows.index, positions, views, ranked)


def require_rows(sample: Sample) -> None:
    """Raise if the fit was saved without its rows."""
    if not sample.is_lazy:
        sample.rows("This plot")


def response_name(sample: Sample) -> str:
    """Return the name of a regression's response."""
    assert sample.design.response is not None
    return sample.design.response.name


def visible_residuals(solution: Solution, block: Block) -> Vector:
    """Return the residuals; zeros for a perfect fit, whose rounding errors would mislead."""
    return np.zeros(len(block)) if solution.is_perfect else solution.residuals(block)


def _resid_name(sample: Sample) -> str:
    varies = sample.weighted or (
        sample.in_memory and bool(np.ptp(sample.rows().whitener.variances()) > 1e-12)
    )
    return "Weighted residual" if varies else "Residual"


def _weighted(resid: Vector, block: Block) -> Vector:
    """Give the errors one variance. Whitening would also mix correlated rows together."""
    return np.asarray(resid / np.sqrt(block.whitener.variances()))


def _standardised(rule: Rule, block: Block) -> dict[str, Matrix]:
    unweighted = rule.residuals(block)
    resid = _weighted(unweighted, block)
    return {
        "fitted": rule.fitted(block),
        "observed": block.y,
        "unweighted": unweighted,
        "resid": resid,
        "scaled": resid,
        "root": np.sqrt(np.abs(resid)),
    }


def _along_column(
    estimates: Estimates, column: int, limits: bool, block: Block
) -> dict[str, Matrix]:
    solution = estimates.solution
    predictor = column - solution.basis.intercept
    x = block.x[:, predictor].copy() if predictor >= 0 else np.ones(len(block))
    fitted, resid = solution.fitted(block), visible_residuals(solution, block)
    columns = {"x": x, "observed": block.y, "fitted": fitted, "resid": resid}
    columns["partial"] = solution.params()[column] * x + resid
    if limits:
        mean = estimates.at(fitted, unwhitened(solution, block))
        noise = estimates.covariance.scale * block.whitener.variances()
        new = replace(mean, se=np.sqrt(mean.se**2 + noise))
        columns["lower"], columns["upper"] = new.intervals(0.05).T
    return columns


def _studentised(solution: Solution, block: Block) -> dict[str, Matrix]:
    deletion = Deletion(solution, block)
    with np.errstate(invalid="ignore"):
        dffits = deletion.dffits
    return {
        "order": block.start + np.arange(len(block), dtype=np.float64),
        "fitted": solution.fitted(block),
        "resid": _weighted(visible_residuals(solution, block), block),
        "scaled": deletion.internal,
        "root": np.sqrt(np.abs(deletion.internal)),
        "external": deletion.external,
        "leverage": deletion.leverage,
        "pull": deletion.pull,
        "cooks": deletion.cooks,
        "dffits": dffits,
    }
