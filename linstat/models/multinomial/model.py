"""The multinomial logit: its likelihood, its model and its results."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd

from linstat.data import prepare
from linstat.data.frames import listing
from linstat.data.sample import Sample
from linstat.data.survey import SurveyDesign
from linstat.exceptions import ArgumentError
from linstat.likelihood.density import VANISHING, Density, Derivatives, Margin
from linstat.linalg.solution import Solution
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.report.cells import format_label
from linstat.results.base import FromFormula, Scope, build
from linstat.results.density_model import Declared, DensityModel, density_options, level_totals
from linstat.results.levels import LevelResults
from linstat.stored import stored


@stored("multinomial_density")
@dataclass(frozen=True)
class Multinomial(Density):
    """The predictors are the log odds of every other level against the one at `reference`."""

    reference: int

    def derivatives(self, y: Vector, eta: Matrix) -> Derivatives:
        """Return the log of the chance of each row's level, with its derivatives."""
        logs = self._logs(eta)
        chances = np.exp(logs)[others := self._others(eta)]
        information = {
            (a, b): chances[a] * ((a == b) - chances[b])
            for a, b in combinations_with_replacement(range(len(eta)), 2)
        }
        first = (others[:, None] == y) - chances
        return Derivatives(logs[y.astype(np.intp), np.arange(len(y))], list(first), information)

    def margins(self, y: Vector, eta: Matrix) -> list[Margin]:
        """Return the log odds of each row's own level against every level."""
        own = list(enumerate(self._others(eta)))
        return [
            Margin(
                {at: 1.0 * (y == level) - (rival == level) for at, level in own},
                1.0 * ((chance < VANISHING) & (y != rival)),
            )
            for rival, chance in enumerate(self.means("mean", eta))
        ]

    def means(self, which: str, eta: Matrix) -> Matrix:
        """Return the chance of each level."""
        return np.exp(self._logs(eta))

    def slopes(self, which: str, eta: Matrix) -> Matrix:
        """Return the derivatives of those chances."""
        chances, others = self.means(which, eta), self._others(eta)
        return np.asarray(
            chances[:, None] * (np.eye(len(chances))[:, others, None] - chances[others])
        )

    def _others(self, eta: Matrix) -> Indices:
        return np.delete(np.arange(len(eta) + 1), self.reference)

    def _logs(self, eta: Matrix) -> Matrix:
        logs = np.insert(eta, self.reference, 0.0, axis=0)
        logs -= logs.max(axis=0)
        return np.asarray(logs - np.log(np.exp(logs).sum(axis=0)))


@stored("multinomial_results")
@dataclass(frozen=True, eq=False, repr=False)
class MNLogitResults(LevelResults):
    """A multinomial fit. `params`, `bse` and the like have a column for each level but one.

    Tables, tests and `cov_params` name each coefficient as ``"level:column"``.
    """

    @property
    def reference(self) -> Any:
        """The level with which the others are compared."""
        assert isinstance(self._rule.density, Multinomial)
        return self.levels[self._rule.density.reference]

    @property
    def _choices(self) -> Mapping[str, str]:
        return {"Reference": format_label(self.reference)}

    @property
    def _numbers(self) -> list[range]:
        return [range(len(self.levels) - 1)]

    def _refusals(self) -> dict[str, str]:
        reason = (
            "Each level has its own predictor. Use average_predictions() or marginal_effects()."
        )
        return dict.fromkeys(["adjusted_means", "adjusted_differences"], reason)

    def _by_parameter(self, values: Vector) -> Any:
        others = [level for level in self.levels if level != self.reference]
        table = values.reshape(len(others), -1).T
        return (
            pd.DataFrame(table, self._design.index.view(), others)
            if self._design.labelled
            else table
        )


def mnlogit(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    reference: Any = None,
    weights: Any = None,
    freq_weights: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "MNLogit":
    """Make a regression of an unordered response: ``log(P_j / P_reference) = X b_j``.

    Parameters
    ----------
    formula, data, subset, weights, freq_weights, panel, missing, eval_env
        As in `ordinal`. The response may be text.
    reference : level, optional
        By default the first level.

    Examples
    --------
    >>> from linstat import datasets, mnlogit
    >>> fit = mnlogit("species ~ bill_length_mm", datasets.load("penguins")).fit()
    >>> fit.params.round(2)
                    Chinstrap  Gentoo
    Intercept          -56.99  -50.12
    bill_length_mm       1.29    1.16
    """
    options = density_options(["levels"], missing, subset, weights, freq_weights)
    sample = prepare.from_formula(
        formula, data, options, eval_env=eval_env, design=design, panel=panel
    )
    return build(MNLogit, sample, reference, freq_weights is not None)


@stored("multinomial_model")
class MNLogit(DensityModel[MNLogitResults]):
    """A multinomial logit from arrays. See `linstat.mnlogit`."""

    _results = MNLogitResults

    def __init__(
        self,
        endog: Any,
        exog: Any,
        missing: str = "drop",
        *,
        reference: Any = None,
        weights: Any = None,
        freq_weights: Any = None,
    ) -> None:
        options = density_options(["levels"], missing, None, weights, freq_weights)
        sample = prepare.from_arrays(endog, exog, options, intercept=False)
        self._initialise(sample, reference, freq_weights is not None)

    from_formula = FromFormula(mnlogit)

    def _initialise(self, sample: Sample, *settings: Any) -> None:
        (reference, counted), levels = settings, sample.design.response_levels or []
        if reference is not None and reference not in levels:
            raise ArgumentError(
                f"reference must be a level of the response in the rows used, "
                f"{listing(map(repr, levels), joiner='or')}, not {reference!r}."
            )
        super()._initialise(
            sample, Multinomial(0 if reference is None else levels.index(reference)), counted
        )

    def _declare(self, plains: list[Solution]) -> list[Declared]:
        logs = np.log(level_totals(self._sample))
        return [
            Declared(0, each) for each in np.delete(logs - logs[self._reference], self._reference)
        ]

    def _names(self) -> list[Any]:
        design = self._sample.design
        others = (
            level for at, level in enumerate(design.response_levels or ()) if at != self._reference
        )
        return [f"{format_label(level)}:{name}" for level in others for name in design.names]

    @property
    def _reference(self) -> int:
        assert isinstance(self._density, Multinomial)
        return self._density.reference
