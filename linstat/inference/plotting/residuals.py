"""What the residual and influence plots show, gathered in one pass over the rows."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.inference.diagnostics.influence import Deletion
from linstat.inference.diagnostics.one_step import Hat
from linstat.inference.digest import Digest, OrderStatistics, digest_sample
from linstat.inference.terms import response_name
from linstat.linalg.block import Block
from linstat.linalg.rule import Rule
from linstat.linalg.solution import Solution
from linstat.linalg.types import EPS, Indices, Matrix, Vector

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
    fitted_name: str = ""
    # Whether the scaled residuals should be standard normal as they are, and not only in shape.
    is_standard: bool = False
    # Whether the smoother resists outliers; or else the quantile that it follows.
    is_robust: bool = True
    level: float | None = None

    @property
    def surprise(self) -> Vector:
        """What ranks the rows for labelling. It has none of a quantile residual's randomness."""
        return self.digest["surprise" if "surprise" in self.digest.rows else "resid"]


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
    return ResidualRows(digest, response_name(sample), resid_name(sample), name, scale or 1.0)


def studentised_rows(sample: Sample, solution: Solution) -> ResidualRows:
    """Digest a least-squares fit's residuals, and the measures of `Deletion` under their names."""
    views = [*_RESIDUAL_VIEWS, *_INFLUENCE_VIEWS]
    digest = digest_sample(sample, partial(studentised_columns, solution), views, ["scaled"])
    names = response_name(sample), resid_name(sample), "Studentised residual"
    return ResidualRows(digest, *names, rank=solution.rank + solution.absorbed)


def one_step_rows(sample: Sample, hat: Hat, rule: Rule, *, left_out: bool = False) -> ResidualRows:
    """Digest any fit's residuals, with the measures of its `hat`.

    If `left_out`, each fitted value is that without its own row.
    """
    views = [*_RESIDUAL_VIEWS, *_INFLUENCE_VIEWS]
    digest = digest_sample(
        sample, partial(_one_step_columns, hat, rule, left_out), views, ["scaled"]
    )
    names = response_name(sample), resid_name(sample), "Studentised residual"
    return ResidualRows(digest, *names, rank=round(hat.rank))


def _one_step_columns(hat: Hat, rule: Rule, left_out: bool, block: Block) -> dict[str, Matrix]:
    found, resid = hat.measures(block), rule.residuals(block)
    pull = found["leverage"] / np.maximum(1 - found["leverage"], 1e-6) if left_out else 0.0
    return {
        "order": block.start + np.arange(len(block), dtype=np.float64),
        "fitted": rule.fitted(block) - pull * resid,
        "resid": _weighted(resid, block),
        "root": np.sqrt(np.abs(found["scaled"])),
        "external": found["scaled"],
        "pull": found["leverage"],
    } | {name: found[name] for name in ("scaled", "leverage", "cooks")}


def column_of(sample: Sample, column: object, digest: Digest) -> pd.Series:
    """Return a column's values in the rows of a digest."""
    chosen = partial(_chosen_values, digest.positions)
    found = sample.attach(allow_missing=True, column=column).reduce(chosen, _joined, ordered=True)
    name = column if isinstance(column, str) else getattr(column, "name", None)
    return found.reindex(pd.Index(digest.positions)).rename(name)


def _chosen_values(positions: Indices, rows: Rows) -> pd.Series:
    own = positions[(positions >= rows.start) & (positions < rows.start + len(rows))]
    return pd.Series(rows.extras["column"][own - rows.start], own)


def _joined(left: pd.Series, right: pd.Series) -> pd.Series:
    return pd.concat([left, right]) if len(left) and len(right) else left if len(left) else right


def visible_residuals(solution: Solution, block: Block) -> Vector:
    """Return the residuals; zeros for a perfect fit, whose rounding errors would mislead."""
    return np.zeros(len(block)) if solution.is_perfect else solution.residuals(block)


def resid_name(sample: Sample) -> str:
    """Return the label of an axis of residuals."""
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


def studentised_columns(solution: Solution, block: Block) -> dict[str, Matrix]:
    """Return the residuals and the measures of `Deletion` under their names."""
    deletion = Deletion(solution, block)
    with np.errstate(invalid="ignore"):
        dffits = deletion.dffits
    return {
        "order": block.start + np.arange(len(block), dtype=np.float64),
        "fitted": solution.fitted(block) + block.extras.get("absorbed_level", 0.0),
        "resid": _weighted(visible_residuals(solution, block), block),
        "scaled": deletion.internal,
        "root": np.sqrt(np.abs(deletion.internal)),
        "external": deletion.external,
        "leverage": deletion.leverage,
        "pull": deletion.pull,
        "cooks": deletion.cooks,
        "dffits": dffits,
    }
