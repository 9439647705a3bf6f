"""Principal component analysis."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count
from linstat.core.block import block_length
from linstat.core.principal import RESOLVED, SOLVERS, choose_solver, principal_axes
from linstat.core.subspace import Centred, Scaled, Subspace
from linstat.core.triangular import column_norms
from linstat.core.types import EPS, Matrix, Vector
from linstat.data.design import Design
from linstat.data.frames import listing
from linstat.data.new_data import read_new
from linstat.data.prepare import Options, check_missing, from_table
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.inference.outliers import Monitor
from linstat.inference.projection import check_rank
from linstat.models.decomposition.base import Decomposition, DecompositionResults
from linstat.report.component_views import OutlierViews
from linstat.stored import stored

if TYPE_CHECKING:
    from linstat.report.tables import Summary

_MISSING_ADVICE = "Use ppca, which models missing cells, or pass missing='drop' to drop those rows."
_SCREE_BARS = 10


@stored("pca_model")
class PCA(Decomposition):
    """Principal component analysis. The arguments are those of `pca`."""

    _standardize: bool

    _name = "PCA"

    def __init__(
        self,
        table: Any = None,
        data: Any = None,
        *,
        standardize: bool = False,
        missing: str = "raise",
        subset: Any = None,
    ) -> None:
        self._standardize = bool(check_choice("standardize", standardize, (False, True)))
        options = Options(check_missing(missing), _MISSING_ADVICE, subset)
        self._sample = from_table(table, data, options)
        if self._sample.nobs < 2:
            raise DataError("PCA needs at least two rows, and the data have one.")
        if _looks_like_covariance(data if table is None else table):
            self._sample.notes.append(
                warn(
                    "The data look like a covariance or correlation matrix, but are taken as rows "
                    "of observations. To decompose the matrix itself, use PCA.from_covariance."
                )
            )

    @classmethod
    def from_covariance(
        cls, cov: Any, *, nobs: int | None = None, mean: Any = None, standardize: bool = False
    ) -> Self:
        """Return the model of a given covariance or correlation matrix.

        Parameters
        ----------
        cov : DataFrame or array
            Symmetric and positive semidefinite, with divisor n - 1.
        nobs : int, optional
            The number of rows behind it, which `singular_values` and `outlier_scores` need.
        mean : Series or array, optional
            The variables' means, which scoring rows needs. The rows must be in the units of
            `cov`, so standardised if it is a correlation matrix.
        standardize : bool
            Turn covariances into correlations first.

        Examples
        --------
        >>> from linstat import PCA
        >>> PCA.from_covariance([[1, 0.6], [0.6, 1]]).fit().explained_variance
        array([1.6, 0.4])
        """
        model = object.__new__(cls)
        model._standardize = bool(check_choice("standardize", standardize, (False, True)))
        model._sample = CovarianceSample.of(cov, nobs, mean)
        return model

    def fit(self, n_components: float | None = None, *, solver: str = "auto") -> "PCAResults":
        """Find the components.

        Parameters
        ----------
        n_components : int or float, optional
            A count, or a share of the variance between 0 and 1 for the fewest components that
            reach it. By default as many as the rank.
        solver : {"auto", "svd", "eigh", "truncated"}
            Only the speed depends on it: a solver that cannot reach full accuracy on the data
            hands over to one that can.

        Returns
        -------
        PCAResults
        """
        check_choice("solver", solver, SOLVERS)
        count, share = _count_or_share(n_components)
        if (quick := self._quickly_scaled(count, solver)) is not None:
            fit = self._decompose(quick, count, share, solver)
            norms = fit._projection.norms
            if len(norms) == count and norms[-1] >= RESOLVED * norms[0]:
                return fit
        fit = self._decompose(self._scaled(count, solver), count, share, solver)
        check_rank(count or 1, fit.n_components)
        return fit

    def _decompose(
        self, data: Scaled, count: int | None, share: float | None, solver: str
    ) -> "PCAResults":
        if self._standardize and data.constant.any():
            names = listing(map(repr, self._sample.design.index[data.constant]))
            raise DataError(
                f"standardize=True cannot scale a constant column to unit variance: {names}. "
                "Leave it out, or pass standardize=False."
            )
        axes = principal_axes(data.matrix, count or len(self.names), data.noise, solver)
        total = float(column_norms(column_norms(data.matrix)[:, None])[0])
        if share is not None:
            count = 1 + int(np.searchsorted(np.cumsum((axes.values / total) ** 2), share - 1e-12))
        vectors = np.ascontiguousarray(axes.vectors[:, :count])
        return PCAResults(self, data.subspace(vectors, vectors, axes.values[:count]), [], total)

    def _quickly_scaled(self, count: int | None, solver: str) -> Scaled | None:
        """Return cross-products of many rows: a few leading axes need no QR, however collinear."""
        sample, width = self._sample, len(self.names)
        is_tall = sample.in_memory and sample.nobs > block_length(width) > width
        if not is_tall or count is None or solver not in ("auto", "eigh"):
            return None
        if solver == "auto" and choose_solver((sample.nobs, width), count) == "truncated":
            return None
        centred = Centred.of_cross_products(sample.rows().blocks())
        return None if centred is None else centred.scaled(standardize=self._standardize)

    def _scaled(self, count: int | None, solver: str = "auto") -> Scaled:
        """Return the rows themselves where that is quicker, and otherwise their factor."""
        sample, shape = self._sample, (self._sample.nobs, len(self.names))
        if isinstance(sample, CovarianceSample):
            centred = sample.centred()
            # The mean is no source of rounding error in a matrix that was given.
            scaled = replace(centred, offset=centred.centre).scaled(standardize=self._standardize)
            return replace(scaled, offset=centred.offset)
        if solver == "auto":
            solver = choose_solver(shape, count or shape[1])
        if sample.in_memory and (shape[0] <= shape[1] or solver == "truncated"):
            centred = Centred.of_rows(sample.rows().block().x)
        else:
            centred = Centred.of_factor(sample.factor())
        return centred.scaled(standardize=self._standardize)


@stored("pca")
@dataclass(frozen=True, eq=False, repr=False)
class PCAResults(DecompositionResults[PCA, Subspace], OutlierViews):
    """Principal components. `loadings` has orthonormal columns, and `scores` uncorrelated ones."""

    _total_norm: float

    @derived
    def scale(self) -> Any:
        """What each variable was divided by: its standard deviation, or 1 if not standardised."""
        return self._sample.design.label(self._projection.scale, "scale")

    @derived
    def explained_variance(self) -> Any:
        """The variance of each component's scores, with divisor n - 1: the eigenvalues."""
        variances = self._projection.norms**2 / (self._projection.nobs - 1)
        return self._by_component(variances, "explained_variance")

    @derived
    def explained_variance_ratio(self) -> Any:
        """Each component's share of the variance of all the variables."""
        shares = (self._projection.norms / self._total_norm) ** 2
        return self._by_component(shares, "explained_variance_ratio")

    @derived
    def singular_values(self) -> Any:
        """The singular values of the centred, and perhaps standardised, data."""
        self._require("singular_values", nobs=True)
        return self._by_component(self._projection.norms, "singular_values")

    def transform(self, data: Any) -> Any:
        """Return the scores of new rows, with NaN for a row that has a missing cell."""
        self._require("transform", mean=True)
        return super().transform(data)

    def inverse_transform(self, scores: Any) -> Any:
        """Return the rows, on the data's scale, that scores stand for."""
        self._require("inverse_transform", mean=True)
        return super().inverse_transform(scores)

    def summary(self) -> "Summary":
        """Return the variance that each component explains, and the loadings."""
        shares = np.asarray(self.explained_variance_ratio)
        variances = np.asarray(self.explained_variance)
        facts = [
            ("Matrix", "correlation" if self.model._standardize else "covariance"),
            ("Total variance", variances[0] / shares[0]),
            ("Share explained", shares.sum()),
        ]
        columns = {"std dev": np.sqrt(variances), "variance": variances, "share": shares}
        columns["cumulative"] = np.cumsum(shares)
        notes = self._dominance_notes("pass standardize=True")
        return self._summary("Principal Component Analysis", facts, columns, notes)

    def _shares(self) -> Vector:
        return (self._leading_values / self._total_norm) ** 2

    @kept
    def _leading_values(self) -> Vector:
        """The kept singular values, and enough others for a scree plot to show its elbow."""
        if self.n_components >= _SCREE_BARS:
            return self._projection.norms
        data = self.model._scaled(self.n_components)
        return principal_axes(data.matrix, _SCREE_BARS, data.noise).values

    def _monitor(self) -> Monitor:
        self._require("Scoring outliers", nobs=True, mean=True)
        return self._residual_monitor

    @kept
    def _residual_monitor(self) -> Monitor:
        return Monitor.of(self._projection, self.model._scaled(self.n_components))

    def _require(self, what: str, *, nobs: bool = False, mean: bool = False) -> None:
        lacking = ["nobs="] * (nobs and not self._sample.nobs)
        lacking += ["mean="] * (mean and bool(np.isnan(self._projection.offset[0])))
        if lacking:
            raise DataError(
                f"{what} needs more than the covariance matrix: pass {listing(lacking)} to "
                "PCA.from_covariance."
            )


def pca(
    table: Any = None,
    data: Any = None,
    *,
    standardize: bool = False,
    missing: str = "raise",
    subset: Any = None,
) -> PCA:
    """Return a model for principal component analysis.

    With each column centred, ``X = U D V'``. The loadings are the first columns of V, the scores
    are ``X V``, and the explained variances are ``d**2 / (n - 1)``. The entry of largest
    magnitude in each loading is positive.

    Parameters
    ----------
    table : DataFrame, array or str
        A numeric table, or a formula without a response such as ``"~ a + log(b)"``.
    data : DataFrame, optional
        The data for a formula.
    standardize : bool
        Scale the columns to unit variance, which decomposes the correlation matrix.
    missing : {"raise", "drop"}
        What a row with a missing cell gets. To keep such rows, use `ppca`.
    subset : array, optional
        A boolean mask or index labels of the rows to use.

    Examples
    --------
    >>> from linstat import datasets, pca
    >>> sizes = datasets.load("penguins").filter(regex="_(mm|g)$")
    >>> fit = pca(sizes, standardize=True, missing="drop").fit(n_components=2)
    >>> fit.explained_variance_ratio.round(3).tolist()
    [0.688, 0.193]
    """
    return PCA(table, data, standardize=standardize, missing=missing, subset=subset)


def _count_or_share(value: Any) -> tuple[int | None, float | None]:
    if not isinstance(value, float | np.floating):
        return None if value is None else check_count("n_components", value), None
    if not 0 < value < 1:
        raise ArgumentError(
            f"n_components must be a whole number, or a share of the variance between 0 and 1, "
            f"not {value!r}. Leave it out to keep every component."
        )
    return None, float(value)


def _looks_like_covariance(data: Any) -> bool:
    if not isinstance(data, pd.DataFrame) or isinstance(data.columns, pd.RangeIndex):
        return False
    if not data.index.equals(data.columns):
        return False
    values = data.to_numpy(dtype=float, na_value=np.nan)
    return bool(np.allclose(values, values.T, atol=0) and (values.diagonal() > 0).all())


@stored("covariance_sample")
@dataclass(eq=False)
class CovarianceSample(Sample):
    """The covariance is ``root.T @ root``. `nobs` is 0, and `mean` None, if not given."""

    design: Design
    nobs: int
    notes: list[str]
    weighted: bool
    weight_column: str | None
    root: Matrix
    mean: Vector | None

    @classmethod
    def of(cls, cov: Any, nobs: int | None, mean: Any) -> Self:
        """Check a user's covariance matrix, row count and means."""
        advice = "A covariance matrix must be complete."
        table = from_table(cov, None, Options("raise", advice))
        rows, design = table.rows("A covariance matrix"), table.design
        matrix = rows.block().x
        if matrix.shape[0] != matrix.shape[1]:
            raise DataError(
                f"cov must be square, not of shape {matrix.shape}. For rows of data use pca(data)."
            )
        if set(rows.index) == set(design.names):
            matrix = matrix[rows.index.get_indexer(design.index)]
        root = _root(matrix, design.names)
        count = 0 if nobs is None else check_count("nobs", nobs, 2)
        centre = None if mean is None else _read_mean(design, mean)
        notes = ["Fitted from a covariance or correlation matrix, without rows."]
        return cls(design, count, notes, False, None, root, centre)

    def rows(self, purpose: str = "This") -> Rows:
        """Raise, since there are none."""
        raise DataError(
            f"{purpose} needs the fitted rows, but this fit was made from a covariance matrix. "
            "Pass rows to transform, or fit on the data."
        )

    def centred(self) -> Centred:
        """Return a matrix with the cross-products of centred rows: of two, if `nobs` is unknown."""
        nobs, zeros = max(self.nobs, 2), np.zeros(self.root.shape[1])
        offset = zeros + np.nan if self.mean is None else self.mean
        return Centred(self.root * np.sqrt(nobs - 1), zeros, offset, nobs)

    def __without_rows__(self) -> Self:
        return self


def _root(cov: Matrix, names: list[Any]) -> Matrix:
    """Return a square root, found on the scale of correlations so that units do not matter."""
    if (cov.diagonal() < 0).any():
        raise DataError(f"cov gives {names[cov.diagonal().argmin()]!r} a negative variance.")
    spread = np.sqrt(cov.diagonal())
    unit = np.where(spread > 0, spread, 1.0)
    correlation = cov / unit / unit[:, None]
    gaps = np.abs(correlation - correlation.T)
    if gaps.max() > 1e-7:
        row, column = np.unravel_index(gaps.argmax(), gaps.shape)
        raise DataError(
            f"cov is not symmetric: its two entries for {names[row]!r} and {names[column]!r} "
            "differ. Fill in both triangles, or for rows of data use pca(data)."
        )
    values, vectors = np.linalg.eigh((correlation + correlation.T) / 2)
    if values[0] < -1e-7 * values[-1]:
        raise DataError(
            f"cov is not a covariance matrix: as correlations it has the negative eigenvalue "
            f"{values[0]:.3g}. Rounded entries, or pairs computed from different rows, can cause "
            "this; for data with missing cells use ppca."
        )
    real = values > max(16 * EPS * len(values) * values[-1], -2 * values[0])
    return np.asarray((vectors[:, real] * np.sqrt(values[real])).T * spread)


def _read_mean(design: Design, mean: Any) -> Vector:
    given = mean if isinstance(mean, pd.Series | dict) else np.reshape(mean, (1, -1))
    rows = read_new(design, given).rows.block().x
    if len(rows) != 1:
        raise DataError("mean must have one value for each variable, and none missing.")
    return np.array(rows[0])
