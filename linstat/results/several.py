"""Several fits in one container, which forwards what is asked of it to each."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar, cast

import numpy as np
import pandas as pd

from linstat.data.frames import plural
from linstat.data.labelled import Frame, Values
from linstat.data.new_data import NewRowRequest, map_new
from linstat.data.prepare import split_responses
from linstat.data.sample import Sample
from linstat.derived import derived, kept
from linstat.exceptions import DataError
from linstat.inference.effects.evaluation import Predictions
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
from linstat.results.capabilities import Capable
from linstat.results.each import Each
from linstat.storage import archive

R = TypeVar("R", bound=RegressionResults)


@dataclass(frozen=True, eq=False, repr=False)
class SeveralFits(Capable, archive.Saveable, Generic[R]):
    """Fits of one model. ``fit[key]`` is one of them, and whatever that has, so has the whole.

    Numbers come back side by side, and tables stacked under their keys. Anything else, such as a
    test or a figure, comes back in a mapping by key that forwards in the same way.
    """

    model: Model
    _fits: list[R]

    @property
    def nobs(self) -> int:
        """The number of rows used."""
        return self.model.nobs

    @derived
    def fittedvalues(self) -> Frame:
        """The predictions for the rows used, with a column for each fit."""
        return self.predict()

    @derived
    def resid(self) -> Frame:
        """The response less `fittedvalues`."""
        return self._sample.per_row(self._residuals, self._keys.tolist())

    def predict(
        self, exog: object = None, transform: bool = True, *, unseen: str = "error"
    ) -> Frame:
        """Return a column of predictions for each fit, as each one's ``predict`` does."""
        return self._predict(
            [predictor_of(fit, exog) for fit in self._fits], exog, transform, unseen
        )

    def summary(self, *args: Any, **options: Any) -> Summary:
        """Return the summary of each fit, with the same arguments."""
        each: list[Summary] = list(self._each.summary(*args, **options).values())
        notes = {
            note if all(note in other.notes for other in each) else f"{key}: {note}": None
            for key, summary in zip(self._keys, each, strict=True)
            for note in summary.notes
        }
        tables = [table for summary in each for table in summary.tables]
        return Summary(each[0].title, [*tables, *self._joint_tables()], notes)

    def __getitem__(self, key: Any) -> R:
        return cast(R, self._each[key])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(n for n in dir(self._fits[0]) if n[0] != "_")})

    def __repr__(self) -> str:
        name, formula, keys = self._family_name, described(self.model), self._keys
        return (
            f"<{name} fit of {formula}: {plural(self.nobs, 'row')}, {len(keys)} fits by "
            f"{', '.join(map(str, keys.names))}; see .summary()>"
        )

    @property
    @abstractmethod
    def _keys(self) -> pd.Index:
        """What tells the fits apart, with a name."""

    @property
    def _each(self) -> Each:
        return Each(self._keys, self._fits)

    @property
    def _family_name(self) -> str:
        return family_name(self.model)

    @property
    def _sample(self) -> Sample:
        return sample_of(self.model)

    @property
    def _residuals(self) -> Predictions:
        return partial(_residuals, [predictor_of(fit, None) for fit in self._fits])

    def _joint_tables(self) -> list[Table]:
        return []

    def _reason(self, name: str) -> str:
        return str(self._fits[0].capabilities()[name])

    def _missing(self, name: str) -> object:
        return getattr(self._each, name)

    def _predict(
        self, predictors: Sequence[Predictions], exog: object, transform: bool, unseen: str
    ) -> Any:
        each, requested, keys = (
            partial(side_by_side, predictors),
            NewRowRequest(unseen=unseen),
            list(self),
        )
        if exog is None:
            return self._sample.per_row(each, keys)
        return map_new(
            self._sample.design, exog, each, keys, transform=transform, requested=requested
        )

    def __has_rows__(self) -> bool:
        return self._sample.in_memory


@dataclass(frozen=True, eq=False, repr=False)
class SeveralResults(SeveralFits[R]):
    """A fit to several responses, on the rows that have all of them."""

    @property
    def responses(self) -> list[str]:
        """The names of the responses."""
        return [fit.model.endog_names for fit in self._fits]

    @property
    def rsquared(self) -> Values:
        """The R-squared of each response."""
        values = np.array([fit.rsquared for fit in self._fits])
        return pd.Series(values, self.responses) if self._sample.design.labelled else values

    @property
    def resid_cov(self) -> Frame:
        """The residuals' cross-products over their degrees of freedom, weighted as the fit is."""
        cov, names = self._residual_products / (self._df_resid or np.nan), self.responses
        return pd.DataFrame(cov, names, names) if self._sample.design.labelled else cov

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

    @property
    def _keys(self) -> pd.Index:
        return pd.Index(self.responses, name="response")

    def _joint_tables(self) -> list[Table]:
        cov = pd.DataFrame(np.asarray(self.resid_cov), self.responses, self.responses)
        return [Table(cov, "Residual covariance")]

    @property
    @abstractmethod
    def _df_resid(self) -> float:
        """The degrees of freedom of each response's residuals."""

    @kept
    def _residual_products(self) -> Matrix:
        factor = self._sample.reduce_blocks(partial(_factor, self._residuals), Factor.merge)
        return np.asarray(factor.uncentred.T @ factor.uncentred * factor.nobs / factor.weight)


def side_by_side(predictors: Sequence[Predictions], block: Block) -> Matrix:
    """Return a column for each predictor."""
    return np.column_stack([predictor(block) for predictor in predictors])


def _residuals(predictors: Sequence[Predictions], block: Block) -> Matrix:
    return np.asarray(
        block.y.reshape(len(block), -1 if len(block) else 1) - side_by_side(predictors, block)
    )


def _factor(residuals: Predictions, block: Block) -> Factor:
    return factorise_arrays(residuals(block), None, block.weights)
