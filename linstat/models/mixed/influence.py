"""The influence of each row on a mixed fit, with its variances held at their estimates."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.inference.digest import digest_sample
from linstat.inference.plotting.residuals import ResidualRows, resid_name
from linstat.inference.terms import response_name
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix, Vector
from linstat.models.mixed.random_effects import MixedRule

_COLUMNS = {"leverage": "hat_diag", "scaled": "standard_resid", "cooks": "cooks_d"}


class MixedInfluence:
    """Leverage h, the studentised residual t, and Cook's distance ``t**2 h / (rank (1 - h))``."""

    def __init__(self, sample: Sample, rule: MixedRule) -> None:
        self._sample, self._rule = sample, rule

    @property
    def hat_matrix_diag(self) -> Any:
        """The leverage of each row."""
        return self._column("hat_diag")

    @property
    def resid_studentized_internal(self) -> Any:
        """Each residual over its standard error."""
        return self._column("standard_resid")

    resid_studentized = resid_studentized_internal

    @property
    def cooks_distance(self) -> tuple[Any, Any]:
        """Cook's distances, as in lme4, and their upper tail areas under F(rank, n - rank)."""
        distances, solution = self._column("cooks_d"), self._rule.solution
        return distances, special.fdtrc(solution.rank, solution.df_resid, distances)

    def summary_frame(self) -> Any:
        """Return the three measures as a frame with a row for each row used."""
        return self._frame.copy()

    @derived
    def _frame(self) -> Any:
        return self._sample.per_row(partial(_table, self._rule), list(_COLUMNS.values()))

    def _column(self, name: str) -> Any:
        return self._frame[name] if self._sample.is_lazy else self._frame[name].to_numpy(copy=True)


def mixed_residual_rows(sample: Sample, rule: MixedRule) -> ResidualRows:
    """Digest the residuals within groups, for the plots that least squares has."""
    views = [("fitted", "resid"), ("fitted", "root"), ("pull", "scaled")]
    digest = digest_sample(sample, partial(_measures, rule), views, ["scaled"])
    names = response_name(sample), resid_name(sample), "Studentised residual"
    return ResidualRows(digest, *names, rank=rule.solution.rank)


def _measures(rule: MixedRule, block: Block) -> dict[str, Vector]:
    fitted, leverage = rule.fitted(block), rule.leverage(block)
    resid = (block.y - fitted) / np.sqrt(block.whitener.variances())
    slack = np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
    scaled = resid / np.sqrt(rule.state.scale * slack)
    return {
        "fitted": fitted,
        "resid": resid,
        "scaled": scaled,
        "root": np.sqrt(np.abs(scaled)),
        "leverage": leverage,
        "pull": leverage,
        "cooks": scaled**2 * leverage / slack / (rule.solution.rank or np.nan),
    }


def _table(rule: MixedRule, block: Block) -> Matrix:
    measures = _measures(rule, block)
    return np.column_stack([measures[name] for name in _COLUMNS])
