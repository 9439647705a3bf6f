"""Predictions with their confidence and prediction intervals."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_probability
from linstat.data.design import Design
from linstat.data.frames import align, is_dask, uncovered_error
from linstat.data.labelled import Array, Frame
from linstat.data.new_data import NewRowRequest, map_new, new_frame, read_new, with_weights
from linstat.data.sample import Sample, label_rows
from linstat.data.survey import sampling_weights
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.inference.estimates import Estimates, critical
from linstat.inference.protocols import Predictor
from linstat.likelihood.links import LINKS
from linstat.linalg.basis import Basis
from linstat.linalg.block import Block, RowFunction
from linstat.linalg.types import Matrix, Vector

_COLUMNS = ["mean", "var_mean", "var_noise", "df"]
_ONLY_MEANS = (
    "This fit gives intervals for what it predicts, and not for new responses: its errors are not "
    "normal about that. For the range of a response, fit quantreg at a low and a high quantile."
)

# For a block: the means, their variances, the error variance at weight 1, and the degrees of
# freedom (inf for normal intervals). The last two may be single numbers.
Moments = Callable[[Block], tuple[Any, Any, Any, Any]]


class Prediction:
    """Predicted means, their standard errors, and intervals for them and for new responses.

    Members are arrays, as in statsmodels, or lazy Dask collections for a Dask frame.

    Examples
    --------
    >>> from linstat import datasets, ols
    >>> fit = ols("body_mass_g ~ flipper_length_mm", datasets.load("penguins")).fit()
    >>> fit.get_prediction({"flipper_length_mm": [200]}).summary_frame().round()
         mean  mean_se  mean_ci_lower  mean_ci_upper  obs_ci_lower  obs_ci_upper
    0  4156.0     21.0         4114.0         4198.0        3380.0        4933.0
    """

    def __init__(self, table: Any) -> None:
        is_bare = type(table) is np.ndarray
        self._table: Any = pd.DataFrame(table, columns=_COLUMNS) if is_bare else table

    @property
    def predicted_mean(self) -> Array:
        """The prediction for each row."""
        return self._column("mean")

    @property
    def var_pred_mean(self) -> Array:
        """The variance of each predicted mean."""
        return self._column("var_mean")

    @property
    def var_resid(self) -> Array:
        """The variance of each row's error."""
        return self._column("var_noise")

    @property
    def se_mean(self) -> Array:
        """The standard error of each predicted mean."""
        return self.var_pred_mean**0.5

    @property
    def se_obs(self) -> Array:
        """The standard error of predicting each row's response."""
        return (self.var_pred_mean + self.var_resid) ** 0.5

    predicted, var_pred, se = predicted_mean, var_pred_mean, se_mean

    @property
    def df(self) -> Array:
        """The intervals' degrees of freedom: one number if the rows share it, inf if normal."""
        df = self._column("df")
        distinct = np.empty(0) if is_dask(df) else np.unique(df[~np.isnan(df)])
        return float(distinct[0]) if len(distinct) == 1 else df

    @property
    def row_labels(self) -> pd.Index | Any:
        """The index of the rows."""
        return self._table.index

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Return the ends of each interval: for the mean, or with `obs` for a new response."""
        if not isinstance(obs, bool | np.bool_):
            raise ArgumentError(f"obs must be True or False, not {obs!r}. Pass alpha by name.")
        kind = "obs" if obs else "mean"
        ends = self.summary_frame(alpha)[[f"{kind}_ci_lower", f"{kind}_ci_upper"]]
        return ends if is_dask(ends) else ends.to_numpy(copy=True)

    def summary_frame(self, alpha: float = 0.05) -> Frame:
        """Return the mean, its standard error and both ``1 - alpha`` intervals for each row."""
        check_probability("alpha", alpha)
        if is_dask(self._table):
            return self._table.map_partitions(_intervals, alpha)
        return _intervals(self._table, alpha)

    def __repr__(self) -> str:
        return f"Prediction with 95% intervals\n{self.summary_frame()!r}"

    def _column(self, name: str) -> Any:
        column = self._table[name]
        return column if is_dask(column) else column.to_numpy(copy=True)


class MeanPrediction(Prediction):
    """Predicted means, probabilities or quantiles, with standard errors and intervals.

    An interval is that of the linear predictor, mapped through the inverse link, so it stays in
    the mean's range. The standard error is by the delta method.
    """

    def __init__(self, table: Any, link: str) -> None:
        super().__init__(table)
        self._link = link

    @property
    def linpred(self) -> "MeanPrediction":
        """The same predictions on the scale of the linear predictor."""
        return MeanPrediction(self._table, "identity")

    def conf_int(self, obs: bool = False, alpha: float = 0.05) -> Array:
        """Return the ends of each mean's interval."""
        if obs is True:
            raise ArgumentError(_ONLY_MEANS)
        return super().conf_int(obs, alpha)

    def summary_frame(self, alpha: float = 0.05) -> Frame:
        """Return the mean, its standard error and its ``1 - alpha`` interval for each row."""
        return self._mapped(_mean_intervals, check_probability("alpha", alpha))

    def _column(self, name: str) -> Any:
        if name == "var_noise":
            raise AttributeError(_ONLY_MEANS)
        column = self._mapped(_mean_moments)[name]
        return column if is_dask(column) else column.to_numpy(copy=True)

    def _mapped(self, function: Callable[..., pd.DataFrame], *more: float) -> Any:
        mapping = self._table.map_partitions if is_dask(self._table) else self._table.pipe
        return mapping(function, self._link, *more)


def _mean_moments(table: pd.DataFrame, link: str) -> pd.DataFrame:
    eta = table["mean"].to_numpy()
    with np.errstate(all="ignore"):
        mean, slope = LINKS[link].mean(eta), LINKS[link].slope(eta)
    return table.assign(mean=mean, var_mean=table["var_mean"] * slope**2)


def _mean_intervals(table: pd.DataFrame, link: str, alpha: float) -> pd.DataFrame:
    sides, moments = ["mean_ci_lower", "mean_ci_upper"], _mean_moments(table, link)
    frame = moments[["mean"]].assign(mean_se=np.sqrt(moments["var_mean"].to_numpy()))
    frame[sides] = LINKS[link].ends(_intervals(table, alpha)[sides].to_numpy())
    return frame


def _intervals(table: pd.DataFrame, alpha: float) -> pd.DataFrame:
    mean, var_mean, var_noise, df = table.to_numpy().T
    reach = critical(alpha, df)
    columns = {"mean": mean, "mean_se": np.sqrt(var_mean)}
    for kind, se in (("mean", columns["mean_se"]), ("obs", np.sqrt(var_mean + var_noise))):
        columns |= {f"{kind}_ci_lower": mean - reach * se, f"{kind}_ci_upper": mean + reach * se}
    return pd.DataFrame(columns, index=table.index)


def linear_moments(
    estimates: Estimates, basis: Basis, linear: RowFunction, noise: float, block: Block
) -> tuple[Vector, Vector, float, Vector]:
    """Return the `Moments` of a linear predictor, whose errors have the variance `noise`."""
    found = estimates.at(linear(block), estimates.coordinates.orthonormal(basis.rows(block.x)))
    return found.value, found.se**2, noise, found.df


def outcome_moments(
    estimates: Estimates, predictor: Predictor, outcome: int, block: Block
) -> tuple[Vector, Vector, float, Vector]:
    """Return the `Moments` of any predictor's mean, on the scale of its ``range_link``."""
    link, z = LINKS[predictor.range_link], predictor.jacobian(block)[:, outcome]
    found = estimates.at(predictor.mean(block)[:, outcome], estimates.coordinates.orthonormal(z))
    with np.errstate(all="ignore"):
        eta = link.link(found.value)
        return eta, (found.se / link.slope(eta)) ** 2, np.nan, found.df


def tabulate_moments(
    sample: Sample,
    moments: Moments,
    exog: Any,
    transform: bool,
    requested: NewRowRequest,
    weights: Any = None,
    row_labels: Any = None,
    mean_variance: Callable[[], float] | None = None,
) -> Any:
    """Return the table of a `Prediction`, for the fitted rows or for new ones.

    `mean_variance` gives the fitted rows' mean of ``1 / weight``, which new rows have if they have
    no weights. It is None if only means are predicted.
    """
    function = partial(_tabulate, moments, 1.0)
    if exog is not None:
        if mean_variance is not None and sample.survey is None:
            weights = _named_weights(sample, exog, transform) if weights is None else weights
            if weights is None and sample.weighted:
                function = partial(_tabulate, moments, mean_variance())
                warn(
                    "The fitted rows differ in variance, and the new rows have no weights, so "
                    "their prediction intervals take the fitted rows' mean variance. Pass weights= "
                    "to say otherwise."
                )
        table = _predict_new(sample.design, function, exog, transform, weights, requested)
    elif weights is None:
        table = sample.per_row(function, _COLUMNS)
    else:
        raise ArgumentError("weights are for new rows; the fitted rows have their own.")
    if row_labels is not None:
        if is_dask(table) or len(row_labels) != len(table):
            raise ArgumentError("row_labels must have one label for each row of data in memory.")
        table = pd.DataFrame(np.asarray(table), index=row_labels, columns=_COLUMNS)
    return table


def _named_weights(sample: Sample, exog: Any, transform: bool) -> str | None:
    """Return the column that the fitted rows' weights came from, if the new rows have it."""
    if sample.weight_column is None or not transform:
        return None
    frame = exog if is_dask(exog) else new_frame(sample.design, exog)
    return sample.weight_column if sample.weight_column in frame.columns else None


def _tabulate(moments: Moments, variance: float, block: Block) -> Matrix:
    table = np.empty((len(block), len(_COLUMNS)), order="F")
    for column, values in enumerate(moments(block)):
        table[:, column] = values
    if sampling_weights(block) is None:
        with np.errstate(divide="ignore"):
            table[:, 2] *= variance * block.whitener.variances()
    return table


def _predict_new(
    design: Design,
    function: Callable[[Block], Matrix],
    exog: Any,
    transform: bool,
    weights: Any,
    requested: NewRowRequest,
) -> Any:
    if weights is None or isinstance(weights, str):
        return map_new(
            design,
            exog,
            function,
            _COLUMNS,
            transform=transform,
            weights=weights,
            requested=requested,
        )
    if is_dask(exog):
        raise DataError("With a Dask frame, give weights as the name of a column.")
    new = read_new(design, exog, transform=transform, requested=requested)
    given = np.full(len(new.index), weights) if np.isscalar(weights) else weights
    aligned, uncovered = align(given, new.index, None, "weights", by_label=new.labelled)
    if uncovered is not None and uncovered.any():
        raise uncovered_error("weights", new.index[uncovered])
    return label_rows(with_weights(new, aligned).gather(function), new.index, _COLUMNS, None)
