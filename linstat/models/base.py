"""What every regression model, and every regression's results, have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.factor import Factor, factorise_arrays
from linstat.core.rule import Rule
from linstat.core.types import Matrix, Vector
from linstat.data.design import Design
from linstat.data.formula.lexing import shorten
from linstat.data.frames import plural
from linstat.data.new_data import map_new
from linstat.data.sample import Sample
from linstat.derived import derived, kept
from linstat.regression.plots import ResidualPlots
from linstat.storage import archive


class Model(archive.Picklable):
    """Data and what they mean. Fitting never changes a model."""

    _sample: Sample

    _name: ClassVar[str]

    @property
    def formula(self) -> str | None:
        """The formula, or None if the model was made from arrays."""
        return self._sample.design.formula

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._sample.nobs

    @property
    def exog(self) -> Matrix:
        """The design matrix of the rows used, built anew each time it is asked for."""
        return self._sample.design.with_intercept(self._sample.rows("exog").block().x)

    @property
    def endog(self) -> Vector:
        """The response in the rows used."""
        return self._sample.rows("endog").numbers[:, -1].copy()

    @property
    def exog_names(self) -> list[Any]:
        """The names of the design's columns."""
        return self._sample.design.names

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        response = self._sample.design.response
        assert response is not None
        return response.name

    def __repr__(self) -> str:
        return f"<{self._name} model of {self._described()}; call .fit()>"

    def _described(self) -> str:
        columns = plural(len(self.exog_names), "column")
        return shorten(self.formula or f"{self.endog_names} on {columns}")

    def __has_rows__(self) -> bool:
        return self._sample.in_memory


@dataclass(frozen=True, eq=False, repr=False)
class RegressionResults(ResidualPlots, archive.Saveable):
    """A fitted regression. Values by row are on the frame's index, and lazy for a Dask frame."""

    model: Model
    _rule: Rule
    # The warnings that fitting gave. Those about the data are the sample's.
    _warnings: list[str]

    @derived
    def params(self) -> Any:
        """The coefficients, in the data's own units."""
        return self._design.label(self._rule.params())

    @derived
    def fittedvalues(self) -> Any:
        """The prediction for each row used."""
        return self._sample.per_row(self._rule.fitted)

    @derived
    def resid(self) -> Any:
        """The response less `fittedvalues`."""
        return self._sample.per_row(self._rule.residuals)

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self._sample.nobs

    @property
    def rsquared(self) -> float:
        """``1 - RSS / TSS``, weighted as the fit is, and uncentred if there is no intercept."""
        unexplained, total = self._sums_of_squares
        return 1 - unexplained / total if total else np.nan

    def predict(self, exog: Any = None, transform: bool = True) -> Any:
        """Return ``X @ params`` for new rows, or else the fitted values.

        Parameters
        ----------
        exog : frame, dict or array, optional
            New rows. Columns are matched by name where they have names.
        transform : bool
            Apply the formula. If False, `exog` holds the design's own columns.

        Returns
        -------
        Series or array
            One value for each row given, in order, and NaN where a row is incomplete.

        Examples
        --------
        >>> from linstat import datasets, ols
        >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
        >>> fit.predict({"flipper_length_mm": [200, None]}).round(1).tolist()
        [4156.3, nan]
        """
        if exog is None:
            return self.fittedvalues
        return map_new(self._design, exog, self._predictor(exog), transform=transform)

    def coef_table(self) -> pd.DataFrame:
        """Return a frame with a row for each coefficient."""
        return pd.DataFrame({"coef": self._rule.params()}, index=self._design.index.view())

    def __repr__(self) -> str:
        name, described = self.model._name, self.model._described()
        return f"<{name} fit of {described}: {plural(self.nobs, 'row')}; see .summary()>"

    @property
    def _sample(self) -> Sample:
        return self.model._sample

    @property
    def _design(self) -> Design:
        return self.model._sample.design

    @property
    def _notes(self) -> list[str]:
        """What the summary must say about the data and the fitting."""
        return [*self._sample.notes, *self._warnings]

    @kept
    def _sums_of_squares(self) -> tuple[float, float]:
        """The residual and the total sum of squares."""
        both = self._sample.reduce_blocks(
            partial(_residuals_and_response, self._rule), Factor.merge
        )
        response = (both.centred if self._design.intercept else both.uncentred)[:, 1]
        return float(np.sum(both.uncentred[:, 0] ** 2)), float(response @ response)

    def _predictor(self, exog: Any) -> Callable[[Block], Vector]:
        """Return the function that predicts blocks of `exog`."""
        return self._rule.fitted

    def __has_rows__(self) -> bool:
        return self._sample.in_memory


def _residuals_and_response(rule: Rule, block: Block) -> Factor:
    return factorise_arrays(rule.residuals(block)[:, None], block.y, block.weights)
