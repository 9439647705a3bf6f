"""Probabilistic principal component analysis (Tipping and Bishop, 1999)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import (
    check_choice,
    check_count,
    check_each,
    check_positive,
    random_generator,
)
from linstat.data.frames import listing, plural
from linstat.data.labelled import Frame, Values
from linstat.data.new_data import map_new
from linstat.data.prepare import Options, from_table
from linstat.derived import derived
from linstat.exceptions import (
    ArgumentError,
    ConvergenceWarning,
    DataError,
    LimitError,
    RankWarning,
    warn,
)
from linstat.inference.projection import check_rank
from linstat.linalg.block import Block
from linstat.linalg.factor import factorise_arrays
from linstat.linalg.principal import principal_axes
from linstat.linalg.subspace import Centred
from linstat.linalg.triangular import column_norms
from linstat.linalg.types import EPS, Indices, Matrix, Vector
from linstat.models.decomposition.base import (
    Decomposition,
    DecompositionResults,
    parallel_analysis,
    refuse_constant,
)
from linstat.models.decomposition.probabilistic import (
    Gaps,
    Maximum,
    Parameters,
    closed_form,
    count_parameters,
    expectation_maximization,
    greatest_loglike,
)
from linstat.models.decomposition.rotated import RotatedResults, rotate
from linstat.report.progress import progress_bar
from linstat.report.tables import Summary
from linstat.stored import stored
from linstat.tuning.search import Axis, Choice, Trials, choose, grid, search

_MOST_VARIABLES_IN_COV = 20_000
# Each EM step costs the square of the number of components, so an open search stops here.
_MOST_BY_EM = 20
_PATIENCE = 2


@stored("ppca_model")
class PPCA(Decomposition):
    """Probabilistic PCA. The arguments are those of `ppca`."""

    _standardize: bool

    _name = "PPCA"

    def __init__(
        self,
        table: object = None,
        data: object = None,
        *,
        standardize: bool = False,
        missing: str = "keep",
        subset: object = None,
    ) -> None:
        missing = check_choice("missing", missing, ("keep", "drop", "raise"))
        self._standardize = bool(check_choice("standardize", standardize, (False, True)))
        self._refuse_dask(table, data)
        self._sample = from_table(table, data, Options(missing, subset=subset))

    @property
    def standardize(self) -> bool:
        """Whether the variables are scaled to unit variance."""
        return self._standardize

    def fit(
        self,
        n_components: int | Iterable[int] | str | None = None,
        *,
        max_iter: int = 1000,
        tol: float = 1e-12,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "PPCAResults":
        """Maximise the likelihood: in closed form, or by EM if cells are missing.

        Parameters
        ----------
        n_components : int, list of int or "parallel", optional
            A count, which must be below the rank, or counts to choose among by BIC. By default
            BIC chooses from 1 upwards. "parallel" is as in `PCA.fit`, with missing cells at their
            column's mean; it is the better guide where the variables' noise differs.
        max_iter : int
            The most iterations of EM.
        tol : float
            EM stops when an iteration gains less log-likelihood than this for each observed cell.
        random_state : int, Generator or None
            Makes the draws of parallel analysis.
        progress : bool, optional
            Show a progress bar. By default it appears after two seconds.

        Returns
        -------
        PPCAResults
        """
        counts, scale = None, np.ones(len(self.names))
        if isinstance(n_components, str):
            check_choice("n_components", n_components, ["parallel"])
        elif n_components is not None:
            counts = sorted(check_each("n_components", n_components, check_count))
        max_iter, tol = check_count("max_iter", max_iter), check_positive("tol", tol)
        x = self._sample.rows("ppca").block().x
        gaps = np.isnan(x)
        empty, centre, chosen = gaps.all(axis=1), 0 * scale, list[str]()
        if self._standardize:
            x = x - (centre := _observed_means(x, gaps))
            scale = column_norms(np.nan_to_num(x)) / np.sqrt(
                np.maximum(np.sum(~gaps, axis=0) - 1, 1)
            )
            refuse_constant(self._sample.design.index[scale <= 8 * EPS * np.abs(centre)])
            x /= scale
        with progress_bar(progress, "EM") as tick:
            search = LikelihoodSearch(x[~empty] if empty.any() else x, max_iter, tol, tick)
            if isinstance(n_components, str):
                count, _, chosen = parallel_analysis(
                    search.data, search.axes.values, random_state, progress
                )
                counts = [count]
            choice = search.compare(counts)
        count, notes, criteria = (
            int(choice.settings["n_components"]),
            chosen + choice.notes,
            choice.table,
        )
        assert criteria is not None
        estimate = search.estimate(count)
        if unsettled := search.unsettled:
            message = f"EM had not converged after {plural(max_iter, 'iteration')}"
            if unsettled != [count]:
                message += f" for n_components {listing(map(str, unsettled))}, so BIC may mislead"
            message += ". Raise max_iter."
            notes.append(warn(message, ConvergenceWarning))
        if empty.any():
            notes.append(f"Not counted in BIC, as wholly missing: {plural(empty.sum(), 'row')}.")
        notes += self._warn_of_scarce_columns(len(x) - gaps.sum(axis=0), count)
        progress_made = estimate.iterations, estimate.converged
        found = replace(
            estimate.parameters, mean=centre + scale * estimate.parameters.mean, scale=scale
        )
        return PPCAResults(self, found, notes, criteria, int(gaps.sum()), *progress_made)

    def _warn_of_scarce_columns(self, observed: Indices, count: int) -> list[str]:
        if not len(scarce := self._sample.design.index[observed <= count]):
            return []
        message = (
            f"The loadings and imputations of {listing(map(repr, scarce))} are not to be trusted: "
            f"a column needs more than {plural(count, 'observed cell')} here. Leave it out."
        )
        return [warn(message, RankWarning)]


@stored("ppca")
@dataclass(frozen=True, eq=False, repr=False)
class PPCAResults(DecompositionResults[PPCA, Parameters]):
    """A fit of ``x = mean + W z + e``. `loadings` is W, and `scores` are posterior means of z.

    With ``standardize=True``, W, `noise_variance`, `cov` and `llf` are of the standardised rows.
    `mean`, `impute`, `fittedvalues` and `rvs` are always in the data's units.

    Attributes
    ----------
    n_iter : int
        The iterations of EM; 0 if no cell was missing.
    converged : bool
        Whether EM met its tolerance.
    """

    _criteria: pd.DataFrame
    _missing_cells: int
    n_iter: int
    converged: bool

    @derived
    def scale(self) -> Values:
        """What each variable was divided by: its standard deviation, or 1 if not standardised."""
        return self._sample.design.label(
            np.ones(len(self.model.names)) * self._projection.scale, "scale"
        )

    @property
    def noise_variance(self) -> float:
        """The variance of e in each variable."""
        return self._projection.noise

    @property
    def llf(self) -> float:
        """The log-likelihood of the observed cells."""
        return self._criterion("llf")

    @property
    def aic(self) -> float:
        """Akaike's criterion, with ``p + p k - k (k - 1) / 2 + 1`` parameters."""
        return self._criterion("aic")

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the parameters of `aic`."""
        return self._criterion("bic")

    @derived
    def bic_results(self) -> pd.DataFrame:
        """The ``n_components`` that were tried, each with its ``llf``, ``aic`` and ``bic``."""
        return self._criteria

    @derived
    def cov(self) -> Frame:
        """The covariance of a row, ``W W' + noise_variance I``."""
        loadings = self._projection.loadings
        if len(loadings) > _MOST_VARIABLES_IN_COV:
            raise LimitError(
                f"cov is limited to {_MOST_VARIABLES_IN_COV:,} variables, and this fit has "
                f"{len(loadings):,}. Work with loadings and noise_variance, which determine it."
            )
        cov = loadings @ loadings.T
        cov[np.diag_indices_from(cov)] += self.noise_variance
        return self._sample.design.label(cov)

    def score_std(self, data: object = None) -> Values:
        """Return the posterior standard deviation of each score, which missing cells increase.

        `data` are new rows, by default the fitted ones. The parameters are taken as known.
        """
        return self._by_row(data, self._projection.score_std, self._components)

    def impute(self, data: object = None) -> Frame:
        """Return the rows with each missing cell at its mean given the row's observed cells.

        `data` are new rows, by default the fitted ones. Observed cells are unchanged.
        """
        return self._by_row(data, self._projection.impute, self._sample.design.index)

    def rvs(self, size: int = 1, random_state: object = 0) -> Frame:
        """Return `size` rows drawn from the fitted normal distribution.

        `random_state` is a seed or a generator; None gives different rows each time.
        """
        size, rng = check_count("size", size), random_generator(random_state)
        rows = self._projection.reconstruct(rng.standard_normal((size, self.n_components)))
        rows += (
            np.sqrt(self.noise_variance) * self._projection.scale * rng.standard_normal(rows.shape)
        )
        design = self._sample.design
        return pd.DataFrame(rows, columns=design.index.view()) if design.labelled else rows

    def rotate(self, method: str = "varimax", *, normalize: bool = True) -> RotatedResults:
        """Turn the components so that each variable loads on few of them.

        What is rotated is W. The arguments are those of `PCAResults.rotate`.
        """
        rotated, notes = rotate(self._projection, np.ones(self.n_components), method, normalize)
        total = float(self._projection.variances[0] / self._shares()[0])
        return RotatedResults(self.model, rotated, self._notes + notes, method, total, True)

    def summary(self) -> Summary:
        """Return the likelihood, the variance along each component, and the loadings."""
        method = f"EM, {plural(self.n_iter, 'iteration')}" if self._missing_cells else "closed form"
        facts = [
            ("Missing cells", self._missing_cells),
            ("Standardised", "yes" if self.model.standardize else "no"),
            ("Method", method),
            ("Noise variance", self.noise_variance),
            ("Log-Likelihood", self.llf),
            ("AIC", self.aic),
            ("BIC", self.bic),
        ]
        shares, tried = self._shares(), self._criteria["n_components"]
        columns = {"variance": self._projection.variances, "share": shares}
        columns["cumulative"] = np.cumsum(shares)
        choice = (
            f"BIC chose among {len(tried)} component counts from {tried.min()} to {tried.max()}."
        )
        notes = [choice] * (len(tried) > 1) + self._dominance_notes("pass standardize=True")
        return self._summary("Probabilistic PCA", facts, columns, notes)

    @property
    def _keeps_gaps(self) -> bool:
        return True

    def _shares(self) -> Vector:
        variances = self._projection.variances
        rest = (len(self._projection.mean) - self.n_components) * self.noise_variance
        return np.asarray(variances / (variances.sum() + rest))

    def _criterion(self, name: str) -> float:
        return float(self._criteria.set_index("n_components")[name][self.n_components])

    def _by_row(self, data: object, function: Callable[[Block], Matrix], columns: pd.Index) -> Any:
        if data is None:
            return self._sample.per_row(function, columns)
        return map_new(self._sample.design, data, function, columns, keep_gaps=True)


def ppca(
    table: object = None,
    data: object = None,
    *,
    standardize: bool = False,
    missing: str = "keep",
    subset: object = None,
) -> PPCA:
    """Return a model for probabilistic PCA, which allows missing cells.

    Each row is ``x = mean + W z + e``, with ``z ~ N(0, I)`` and ``e ~ N(0, s2 I)``. Since the
    noise is the same in every variable, they should be in comparable units, or standardised.

    Parameters
    ----------
    table : DataFrame, array or str
        A numeric table, or a formula without a response such as ``"~ a + log(b)"``.
    data : DataFrame, optional
        The data for a formula.
    standardize : bool
        Scale each column by the standard deviation of its observed cells. Imputations stay in the
        data's units.
    missing : {"keep", "drop", "raise"}
        What a row with a missing cell gets.
    subset : array, optional
        A boolean mask or index labels of the rows to use.

    Examples
    --------
    >>> from linstat import datasets, ppca
    >>> votes = datasets.load("house_votes").drop(columns="party")
    >>> fit = ppca(votes).fit(n_components=2)
    >>> int(votes.isna().sum().sum()), int(fit.impute().isna().sum().sum())
    (392, 0)
    """
    return PPCA(table, data, standardize=standardize, missing=missing, subset=subset)


class LikelihoodSearch:
    """Maximum likelihood for the rows `x`, each of which has an observed cell.

    The closed form on rows whose gaps hold the column means is the answer if there are no gaps,
    and otherwise the start of EM.
    """

    def __init__(self, x: Matrix, max_iter: int, tol: float, tick: Callable[[], None]) -> None:
        self._x, self._settings = x, (max_iter, tol, tick)
        self._estimates: dict[int, Maximum] = {}
        gaps = np.isnan(x)
        filled = np.where(gaps, _observed_means(x, gaps), x) if gaps.any() else x
        is_wide = x.shape[0] <= x.shape[1]
        centred = (
            Centred.of_rows(filled) if is_wide else Centred.of_factor(factorise_arrays(filled))
        )
        self.data = centred.scaled(standardize=False)
        self.axes = principal_axes(self.data.matrix, x.shape[1], self.data.noise)
        self._check(1)
        self._mean = self.data.centre + self.data.offset
        self._gaps = Gaps(x, self._mean) if gaps.any() else None

    def estimate(self, count: int) -> Maximum:
        """Return the maximum with `count` components."""
        self._check(count)
        discarded = float(np.sum(self.axes.values[count:] ** 2))
        start = closed_form(self.axes, count, discarded, self._mean, len(self._x))
        if self._gaps is None:
            return start
        if count not in self._estimates:
            self._estimates[count] = expectation_maximization(
                self._gaps, start.parameters, *self._settings
            )
        return self._estimates[count]

    @property
    def unsettled(self) -> list[int]:
        """The counts for which EM ran out of iterations on its way to a finite maximum."""
        found = self._estimates.items()
        return [count for count, each in found if not each.converged and np.isfinite(each.llf)]

    def compare(self, counts: Sequence[int] | None) -> Choice:
        """Choose by BIC among `counts`, or among enough counts to pass the best."""
        self._check(max(counts or [1]))
        # With more columns than rows, the likelihood soars as the count nears the number of rows.
        most = min(len(self.axes.values) - 1, max(len(self._x) // 2, 1))
        if counts is not None or self._gaps is None:
            trials = search(grid(n_components=counts or range(1, most + 1)), self._score)
        else:
            limit = min(most, _MOST_BY_EM)
            trials = search(grid(n_components=[1]), self._score, partial(self._next, most, limit))
            most = limit
        if np.isnan(trials["bic"]).all():
            raise DataError(
                f"With {plural(trials['n_components'].min(), 'component')} the observed cells "
                "are fitted exactly, which leaves nothing for the noise. Ask for fewer."
            )
        choice = choose(trials, Axis("n_components"), "BIC", loss="bic")
        if counts is None and choice.settings["n_components"] == most < self._x.shape[1] - 1:
            message = (
                f"BIC still fell at {most} components, the most that were tried, so it has not "
                "found a best number. Pass n_components, as a number or a list to compare."
            )
            choice.notes.append(warn(message, ConvergenceWarning))
        return choice

    def _next(self, most: int, limit: int, trials: Trials) -> Trials | None:
        """Go on past the best count so far, and to the best by the closed form on filled rows."""
        count, bic = len(trials["bic"]), trials["bic"]
        if count == limit or np.isnan(bic[-1]):
            return None
        if count > bic.argmin() + _PATIENCE:
            values = self.axes.values
            if self._gaps is not None and self._gaps.are_few:
                variances = self._gaps.variances(self.estimate(count).parameters)
                values = np.sqrt(np.maximum(variances, EPS * variances[0]))
            counts = np.arange(1, most + 1)
            if count > self._criteria(counts, self._closed(values, counts))["bic"].argmin():
                return None
        return grid(n_components=[count + 1])

    def _score(self, candidates: Trials) -> Trials:
        counts = candidates["n_components"]
        if self._gaps is None:
            return self._criteria(counts, self._closed(self.axes.values, counts))
        return self._criteria(counts, np.array([self.estimate(int(k)).llf for k in counts]))

    def _closed(self, values: Vector, counts: Indices) -> Vector:
        """Return the greatest log-likelihoods of complete rows with these singular values."""
        (nobs, width), discarded = self._x.shape, np.cumsum(values[::-1] ** 2)[::-1]
        return np.array([greatest_loglike(values[:k], discarded[k], width, nobs) for k in counts])

    def _criteria(self, counts: Indices, llf: Vector) -> Trials:
        # An unbounded likelihood is no maximum, so that count cannot be chosen.
        llf = np.where(np.isfinite(llf), llf, np.nan)
        free = np.array([count_parameters(self._x.shape[1], count) for count in counts])
        return {"llf": llf, "aic": 2 * (free - llf), "bic": np.log(len(self._x)) * free - 2 * llf}

    def _check(self, count: int) -> None:
        rank = len(self.axes.values)
        check_rank(1, rank)
        if rank == 1:
            raise DataError(
                "The data have rank 1, which leaves nothing for the noise beside one component. "
                "Use pca."
            )
        if count >= rank:
            raise ArgumentError(
                f"n_components={count} leaves nothing for the noise, as the rank of the data is "
                f"{rank}. Ask for at most {rank - 1}, or use pca."
            )


def _observed_means(x: Matrix, gaps: Matrix) -> Matrix:
    """Return the mean of each column's observed cells, exact if they are all the same."""
    first = x[gaps.argmin(axis=0), np.arange(x.shape[1])]
    return np.asarray(first + np.nanmean(x - first, axis=0))
