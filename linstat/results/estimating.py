"""The results of an M-estimate: a robust or a quantile fit."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import DataError
from linstat.inference.covariance.scores import ScoreRule, psi_scores, sandwich
from linstat.inference.diagnostics.influence import leverage
from linstat.inference.diagnostics.one_step import Hat
from linstat.inference.estimates import Covariance
from linstat.inference.protocols import Scores
from linstat.inference.working import working_rows
from linstat.linalg.block import RowFunction
from linstat.results.capabilities import NOT_LINEAR
from linstat.results.wald import WaldResults


@dataclass(frozen=True, eq=False, repr=False)
class EstimatingResults(WaldResults):
    """A fit that sets a sum of scores to zero, and has the leverage of least squares."""

    _rule: ScoreRule

    _lacks: ClassVar[Mapping[str, str]] = {
        "likelihood": "It assumes no distribution for the errors. Use compare_f_test().",
        "linearity": NOT_LINEAR,
    }

    @derived
    def _scores(self) -> Scores:
        if np.isnan(self._covariance.df):
            raise DataError(
                "The fit has no errors, and so no scores. See the notes of its summary."
            )
        return psi_scores(self._sample, self._rule)[0]

    @derived
    def _working(self) -> Sample:
        return working_rows(self._sample, self._rule)[0]

    @property
    def _hat(self) -> Hat:
        return replace(super()._hat, leverage=self._leverage())

    def _leverage(self) -> RowFunction:
        return partial(leverage, self._solution)

    def _other_covariance(
        self, cov_type: str, cov_kwds: Mapping[str, Any] | None, use_t: bool | None
    ) -> Covariance:
        _ = self._scores
        return sandwich(self._sample, self._rule, cov_type, cov_kwds, use_t, None)
