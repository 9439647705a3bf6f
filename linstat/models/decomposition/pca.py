"""Principal component analysis."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count
from linstat.data.design import Design
from linstat.data.labelled import Values
from linstat.data.new_data import read_new
from linstat.data.prepare import Options, check_missing, from_table
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.data.spectra import Steps, preprocessed
from linstat.derived import derived, kept
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.diagnostics.outliers import Monitor
from linstat.inference.projection import check_rank
from linstat.linalg.block import block_length
from linstat.linalg.principal import RESOLVED, SOLVERS, choose_solver, principal_axes
from linstat.linalg.subspace import Centred, Scaled, Subspace
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Matrix, Vector
from linstat.models.decomposition.base import (
    Decomposition,
    DecompositionResults,
    parallel_analysis,
    refuse_constant,
    table_of,
    warn_of_covariance,
)
from linstat.models.decomposition.rotated import RotatedResults, rotate
from linstat.report.component_views import OutlierViews
from linstat.report.tables import Summary
from linstat.stored import stored

_MISSING_ADVICE = "Use ppca, which models missing cells, or pass missing='drop' to drop those rows."
_SCREE_BARS = 10


@stored("pca_model")
class PCA(Decomposition):
    """Principal component analysis. The arguments are those of `pca`."""

    _standardize: bool

    _name = "PCA"

    def __init__(
        self,
        table: object = None,
        data: object = None,
        *,
        standardize: bool = False,
        preprocess: Steps = (),
        missing: str = "raise",
        subset: object = None,
    ) -> None:
        self._standardize = bool(check_choice("standardize", standardize, (False, True)))
        options = Options(check_missing(missing), _MISSING_ADVICE, subset)
        self._sample = preprocessed(from_table(table, data, options), preprocess)
        if self._sample.nobs < 2:
            raise DataError("PCA needs at least two rows, and the data have one.")
        self._sample.notes += warn_of_covariance(data if table is None else table, "PCA")

    @classmethod
    def from_covariance(
        cls, cov: object, *, nobs: int | None = None, mean: object = None, standardize: bool = False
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

    @property
    def standardize(self) -> bool:
        """Whether the variables are scaled to unit variance."""
        return self._standardize

    def fit(
        self,
        n_components: float | str | None = None,
        *,
        solver: str = "auto",
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "PCAResults":
        """Find the components.

        Parameters
        ----------
        n_components : int, float or "parallel", optional
            A count, or a share of the variance between 0 and 1 for the fewest components that
            reach it. "parallel" keeps components while their variance exceeds the 95th percentile
            of what independent normal variables give. By default as many as the rank.
        solver : {"auto", "svd", "eigh", "truncated"}
            Only the speed depends on it: a solver that cannot reach full accuracy on the data
            hands over to one that can.
        random_state : int, Generator or None
            Makes the draws of parallel analysis.
        progress : bool, optional
            Show a bar over those draws; by default only if they take long.

        Returns
        -------
        PCAResults
        """
        check_choice("solver", solver, SOLVERS)
        if isinstance(n_components, str):
            check_choice("n_components", n_components, ["parallel"])
            return self._in_parallel(solver, random_state, progress)
        count, share = _count_or_share(n_components)
        if (quick := self._quickly_scaled(count, solver)) is not None:
            fit = self._decompose(quick, count, share, solver)
            norms = np.asarray(fit.singular_values)
            if len(norms) == count and norms[-1] >= RESOLVED * norms[0]:
                return fit
        fit = self._decompose(_scaled(self, count, solver), count, share, solver)
        check_rank(count or 1, fit.n_components)
        return fit

    def _in_parallel(
        self, solver: str, random_state: object, progress: bool | None
    ) -> "PCAResults":
        if not self.nobs:
            raise DataError(
                "Parallel analysis needs the number of rows: pass nobs= to PCA.from_covariance."
            )
        data = _scaled(self, None, solver)
        self._check_scalable(data)
        values = principal_axes(data.matrix, len(self.names), data.noise, solver).values
        check_rank(1, len(values))
        count, chance, notes = parallel_analysis(data, values, random_state, progress)
        return replace(self._decompose(data, count, None, solver), _notes=notes, _chance=chance)

    def _check_scalable(self, data: Scaled) -> None:
        if self._standardize:
            refuse_constant(self._sample.design.index[data.constant])

    def _decompose(
        self, data: Scaled, count: int | None, share: float | None, solver: str
    ) -> "PCAResults":
        self._check_scalable(data)
        axes = principal_axes(data.matrix, count or len(self.names), data.noise, solver)
        total = float(column_norms(column_norms(data.matrix)[:, None])[0])
        if share is not None:
            count = 1 + int(np.searchsorted(np.cumsum((axes.values / total) ** 2), share - 1e-12))
        vectors = np.ascontiguousarray(axes.vectors[:, :count])
        return PCAResults(
            self, data.subspace(vectors, vectors, axes.values[:count]), [], total, None
        )

    def _quickly_scaled(self, count: int | None, solver: str) -> Scaled | None:
        """Return cross-products of many rows: a few leading axes need no QR, however collinear."""
        sample, width = self._sample, len(self.names)
        is_tall = sample.in_memory and sample.nobs > block_length(width) > width
        if not is_tall or count is None or solver not in ("auto", "eigh"):
            return None
        if solver == "auto" and choose_solver((sample.nobs, width), count) == "truncated":
            return None
        first = next(sample.rows().blocks())
        centred = Centred.of_cross_products(first, sample.reduce_blocks, sample.nobs)
        return None if centred is None else centred.scaled(standardize=self._standardize)


@stored("pca")
@dataclass(frozen=True, eq=False, repr=False)
class PCAResults(DecompositionResults[PCA, Subspace], OutlierViews):
    """Principal components. `loadings` has orthonormal columns, and `scores` uncorrelated ones."""

    _total_norm: float
    # The singular values that parallel analysis compared with.
    _chance: Vector | None

    @derived
    def scale(self) -> Values:
        """What each variable was divided by: its standard deviation, or 1 if not standardised."""
        return self._sample.design.label(self._projection.scale, "scale")

    @derived
    def explained_variance(self) -> Values:
        """The variance of each component's scores, with divisor n - 1: the eigenvalues."""
        variances = self._projection.norms**2 / (self._projection.nobs - 1)
        return self._by_component(variances, "explained_variance")

    @derived
    def explained_variance_ratio(self) -> Values:
        """Each component's share of the variance of all the variables."""
        shares = (self._projection.norms / self._total_norm) ** 2
        return self._by_component(shares, "explained_variance_ratio")

    @derived
    def singular_values(self) -> Values:
        """The singular values of the centred, and perhaps standardised, data."""
        self._require("singular_values", nobs=True)
        return self._by_component(self._projection.norms, "singular_values")

    def rotate(self, method: str = "varimax", *, normalize: bool = True) -> RotatedResults:
        """Turn the components so that each variable loads on few of them.

        What is rotated is `loadings` times the components' standard deviations. The fitted rows
        and each variable's communality stay as they are.

        Parameters
        ----------
        method : {"varimax", "promax", "oblimin"}
            Varimax keeps the components uncorrelated. Promax has power 4, and oblimin gamma 0.
        normalize : bool
            Give each variable's loadings length 1 during the search, as Kaiser proposed.

        Examples
        --------
        >>> from linstat import datasets, pca
        >>> sizes = datasets.load("penguins").filter(regex="_(mm|g)$").dropna()
        >>> pca(sizes, standardize=True).fit(2).rotate().loadings.round(2)
                            RC1   RC2
        bill_length_mm     0.92  0.00
        bill_depth_mm     -0.15  0.95
        flipper_length_mm  0.79 -0.54
        body_mass_g        0.79 -0.46
        """
        spreads = np.sqrt(np.asarray(self.explained_variance))
        rotated, notes = rotate(self._projection, spreads, method, normalize)
        total = self._total_norm**2 / (self._projection.nobs - 1)
        return RotatedResults(self.model, rotated, self._notes + notes, method, total, False)

    def summary(self) -> Summary:
        """Return the variance that each component explains, and the loadings."""
        shares = np.asarray(self.explained_variance_ratio)
        variances = np.asarray(self.explained_variance)
        facts = [
            ("Matrix", "correlation" if self.model.standardize else "covariance"),
            ("Total variance", variances[0] / shares[0]),
            ("Share explained", shares.sum()),
        ]
        columns = {"std dev": np.sqrt(variances), "variance": variances, "share": shares}
        columns["cumulative"] = np.cumsum(shares)
        notes = self._dominance_notes("pass standardize=True")
        return self._summary("Principal Component Analysis", facts, columns, notes)

    def _shares(self) -> Vector:
        return (self._leading_values / self._total_norm) ** 2

    def _chance_shares(self) -> Vector | None:
        return None if self._chance is None else (self._chance / self._total_norm) ** 2

    @kept
    def _leading_values(self) -> Vector:
        """The kept singular values, and enough others for a scree plot to show its elbow."""
        if self.n_components >= _SCREE_BARS and self._chance is None:
            return self._projection.norms
        data = _scaled(self.model, self.n_components)
        return principal_axes(
            data.matrix,
            max(_SCREE_BARS, self.n_components + (self._chance is not None)),
            data.noise,
        ).values

    def _monitor(self) -> Monitor:
        self._require("Scoring outliers", nobs=True, mean=True)
        return self._residual_monitor

    @kept
    def _residual_monitor(self) -> Monitor:
        return Monitor.of(self._projection, _scaled(self.model, self.n_components))


def pca(
    table: object = None,
    data: object = None,
    *,
    standardize: bool = False,
    preprocess: Steps = (),
    missing: str = "raise",
    subset: object = None,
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
    preprocess : list, optional
        Steps from `linstat.preprocess`, applied in order along each row. New rows get them too,
        and `inverse_transform` gives rows as the steps leave them.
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
    return PCA(
        table, data, standardize=standardize, preprocess=preprocess, missing=missing, subset=subset
    )


def _scaled(model: PCA, count: int | None, solver: str = "auto") -> Scaled:
    """Return the rows themselves where that is quicker, and otherwise their factor."""
    sample, shape = table_of(model), (model.nobs or 0, len(model.names))
    if isinstance(sample, CovarianceSample):
        return sample.scaled(standardize=model.standardize)
    if solver == "auto":
        solver = choose_solver(shape, count or shape[1])
    if sample.in_memory and (shape[0] <= shape[1] or solver == "truncated"):
        centred = Centred.of_rows(sample.rows().block().x)
    else:
        centred = Centred.of_factor(sample.factor())
    return centred.scaled(standardize=model.standardize)


def _count_or_share(value: object) -> tuple[int | None, float | None]:
    if not isinstance(value, float | np.floating):
        return None if value is None else check_count("n_components", value), None
    if not 0 < value < 1:
        raise ArgumentError(
            f"n_components must be a whole number, or a share of the variance between 0 and 1, "
            f"not {value!r}. Leave it out to keep every component."
        )
    return None, float(value)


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
    def of(cls, cov: object, nobs: int | None, mean: object) -> Self:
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

    def scaled(self, *, standardize: bool) -> Scaled:
        """Return a matrix with the cross-products of centred rows: of two, if `nobs` is unknown."""
        nobs, zeros = max(self.nobs, 2), np.zeros(self.root.shape[1])
        offset = zeros + np.nan if self.mean is None else self.mean
        # The mean is no source of rounding error in a matrix that was given.
        centred = Centred(self.root * np.sqrt(nobs - 1), zeros, zeros, nobs)
        return replace(centred.scaled(standardize=standardize), offset=offset)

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
