"""Fits to several responses: one fit for each, and their numbers side by side."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np
import pandas as pd

from linstat.data.frames import listing, plural
from linstat.data.new_data import Wanted, map_new
from linstat.data.prepare import split_responses
from linstat.data.sample import Sample
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.effects.evaluation import Predictor
from linstat.linalg.block import Block
from linstat.linalg.factor import Factor, factorise_arrays
from linstat.linalg.types import Matrix
from linstat.report.tables import Summary, Table
from linstat.results.base import (
    Model,
    RegressionResults,
    described,
    family_name,
    predictor_of,
    sample_of,
)
from linstat.results.lacking import ExplainsLacking, lacking
from linstat.storage import archive

R = TypeVar("R", bound=RegressionResults)


@dataclass(frozen=True, eq=False, repr=False)
class SeveralResults(ExplainsLacking, archive.Saveable, Generic[R]):
    """A fit to several responses. ``fit["a"]`` is that of one, with its plots and intervals."""

    model: Model
    _fits: list[R]

    @property
    def responses(self) -> list[str]:
        """The names of the responses."""
        return [fit.model.endog_names for fit in self._fits]

    @property
    def nobs(self) -> int:
        """The number of rows used, which are those that have every response."""
        return self.model.nobs

    @property
    def params(self) -> Any:
        """The coefficients, with a column for each response."""
        return self._joined([fit.params for fit in self._fits])

    @derived
    def fittedvalues(self) -> Any:
        """The predictions for the rows used, with a column for each response."""
        return self.predict()

    @derived
    def resid(self) -> Any:
        """The responses less `fittedvalues`."""
        return self._sample.per_row(self._residuals, self.responses)

    @property
    def rsquared(self) -> Any:
        """The R-squared of each response."""
        values = np.array([fit.rsquared for fit in self._fits])
        return pd.Series(values, self.responses) if self._sample.design.labelled else values

    @property
    def resid_cov(self) -> Any:
        """The residuals' cross-products over their degrees of freedom, weighted as the fit is."""
        cov, names = self._residual_products / (self._df_resid or np.nan), self.responses
        return pd.DataFrame(cov, names, names) if self._sample.design.labelled else cov

    def predict(self, exog: object = None, transform: bool = True, *, unseen: str = "error") -> Any:
        """Return a column of predictions for each response, as each one's ``predict`` does."""
        return self._predict(
            [predictor_of(fit, exog) for fit in self._fits], exog, transform, unseen
        )

    def evaluate(
        self, data: object, endog: object = None, *, path: bool = False, unseen: str = "error"
    ) -> pd.DataFrame:
        """Return each response's ``evaluate`` as a row, or with `path` as rows under its name."""
        given = [None] * len(self._fits) if endog is None else split_responses(endog)[1]
        if len(given) != len(self._fits):
            raise DataError(f"endog has {len(given)} columns, for {len(self._fits)} in the fit.")
        pairs = zip(self._fits, given, strict=True)
        scores: list[Any] = [fit.evaluate(data, y, path=path, unseen=unseen) for fit, y in pairs]
        if path:
            return pd.concat(map(pd.DataFrame, scores), keys=self.responses, names=["response"])
        return pd.DataFrame(scores).set_axis(pd.Index(self.responses, name="response"))

    def coef_table(self, *args: Any, **options: Any) -> pd.DataFrame:
        """Return each response's ``coef_table``, with the same arguments, under its name."""
        tables = [fit.coef_table(*args, **options) for fit in self._fits]
        return pd.concat(tables, keys=self.responses, names=["response", None])

    def summary(self, **options: Any) -> Summary:
        """Return the summary of each response, with `options`, and the residual covariance."""
        each: list[Summary] = [fit.summary(**options) for fit in self._fits]  # type: ignore[attr-defined]
        tables = [table for summary in each for table in summary.tables]
        cov = pd.DataFrame(np.asarray(self.resid_cov), self.responses, self.responses)
        notes = {
            note if all(note in other.notes for other in each) else f"{name}: {note}": None
            for name, summary in zip(self.responses, each, strict=True)
            for note in summary.notes
        }
        return Summary(each[0].title, [*tables, Table(cov, "Residual covariance")], notes)

    def __getitem__(self, response: str) -> R:
        if response not in self.responses:
            raise ArgumentError(
                f"The responses are {listing(map(repr, self.responses))}, not {response!r}."
            )
        return self._fits[self.responses.index(response)]

    def __iter__(self) -> Iterator[str]:
        return iter(self.responses)

    def _lacking(self, name: str) -> AttributeError:
        advice = " It has several responses: fit['name'] is the fit of one."
        return lacking(self, family_name(self.model), name, advice)

    def __repr__(self) -> str:
        name, formula = family_name(self.model), described(self.model)
        return f"<{name} fit of {formula}: {plural(self.nobs, 'row')}; see .summary()>"

    @property
    def _sample(self) -> Sample:
        return sample_of(self.model)

    @property
    @abstractmethod
    def _df_resid(self) -> float:
        """The degrees of freedom of each response's residuals."""

    @property
    def _residuals(self) -> Predictor:
        return partial(_residuals, [predictor_of(fit, None) for fit in self._fits])

    @kept
    def _residual_products(self) -> Matrix:
        factor = self._sample.reduce_blocks(partial(_factor, self._residuals), Factor.merge)
        return np.asarray(factor.uncentred.T @ factor.uncentred * factor.nobs / factor.weight)

    def _predict(
        self, predictors: Sequence[Predictor], exog: object, transform: bool, unseen: str
    ) -> Any:
        each, wanted = partial(side_by_side, predictors), Wanted(unseen=unseen)
        if exog is None:
            return self._sample.per_row(each, self.responses)
        design = self._sample.design
        return map_new(design, exog, each, self.responses, transform=transform, wanted=wanted)

    def _joined(self, columns: list[Any]) -> Any:
        values = np.column_stack(columns)
        is_labelled = self._sample.design.labelled
        return pd.DataFrame(values, columns[0].index, self.responses) if is_labelled else values

    def __has_rows__(self) -> bool:
        return self._sample.in_memory


def side_by_side(predictors: Sequence[Predictor], block: Block) -> Matrix:
    """Return a column for each predictor."""
    return np.column_stack([predictor(block) for predictor in predictors])


def _residuals(predictors: Sequence[Predictor], block: Block) -> Matrix:
    return np.asarray(block.y - side_by_side(predictors, block))


def _factor(residuals: Predictor, block: Block) -> Factor:
    return factorise_arrays(residuals(block), None, block.weights)
