"""Probabilistic principal component analysis (Tipping and Bishop, 1999)."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_count, check_positive, random_generator
from linstat.core.probabilistic import Parameters
from linstat.core.types import Indices, Vector
from linstat.data.frames import listing, plural
from linstat.data.new_data import map_new
from linstat.data.prepare import Options, from_table
from linstat.derived import derived
from linstat.exceptions import (
    ArgumentError,
    ConvergenceWarning,
    LimitError,
    RankWarning,
    warn,
)
from linstat.models.decomposition.base import Decomposition, DecompositionResults
from linstat.models.decomposition.likelihood_search import LikelihoodSearch
from linstat.report.progress import progress_bar
from linstat.stored import stored

if TYPE_CHECKING:
    from linstat.report.tables import Summary

_MOST_VARIABLES_IN_COV = 20_000


@stored("ppca_model")
class PPCA(Decomposition):
    """Probabilistic PCA. The arguments are those of `ppca`."""

    _name = "PPCA"

    def __init__(
        self, table: Any = None, data: Any = None, *, missing: str = "keep", subset: Any = None
    ) -> None:
        missing = check_choice("missing", missing, ("keep", "drop", "raise"))
        self._refuse_dask(table, data)
        self._sample = from_table(table, data, Options(missing, subset=subset))

    def fit(
        self,
        n_components: int | Iterable[int] | None = None,
        *,
        max_iter: int = 1000,
        tol: float = 1e-12,
        progress: bool | None = None,
    ) -> "PPCAResults":
        """Maximise the likelihood: in closed form, or by EM if cells are missing.

        Parameters
        ----------
        n_components : int or list of int, optional
            A count, which must be below the rank, or counts to choose among by BIC. By default
            BIC chooses from 1 upwards.
        max_iter : int
            The most iterations of EM.
        tol : float
            EM stops when an iteration gains less log-likelihood than this for each observed cell.
        progress : bool, optional
            Show a progress bar. By default it appears after two seconds.

        Returns
        -------
        PPCAResults
        """
        counts = _counts(n_components)
        max_iter, tol = check_count("max_iter", max_iter), check_positive("tol", tol)
        x = self._sample.rows("ppca").block().x
        gaps = np.isnan(x)
        empty = gaps.all(axis=1)
        with progress_bar(progress, "EM") as tick:
            search = LikelihoodSearch(x[~empty] if empty.any() else x, max_iter, tol, tick)
            choice = search.compare(counts)
        count, notes, criteria = int(choice.settings["n_components"]), choice.notes, choice.table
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
        return PPCAResults(
            self, estimate.parameters, notes, criteria, int(gaps.sum()), *progress_made
        )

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

    _keeps_gaps: ClassVar[bool] = True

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
    def cov(self) -> Any:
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

    def score_std(self, data: Any = None) -> Any:
        """Return the posterior standard deviation of each score, which missing cells increase.

        `data` are new rows, by default the fitted ones. The parameters are taken as known.
        """
        return self._by_row(data, self._projection.score_std, self._components)

    def impute(self, data: Any = None) -> Any:
        """Return the rows with each missing cell at its mean given the row's observed cells.

        `data` are new rows, by default the fitted ones. Observed cells are unchanged.
        """
        return self._by_row(data, self._projection.impute, self._sample.design.index)

    def rvs(self, size: int = 1, random_state: Any = 0) -> Any:
        """Return `size` rows drawn from the fitted normal law.

        `random_state` is a seed or a generator; None gives different rows each time.
        """
        size, rng = check_count("size", size), random_generator(random_state)
        rows = self._projection.reconstruct(rng.standard_normal((size, self.n_components)))
        rows += np.sqrt(self.noise_variance) * rng.standard_normal(rows.shape)
        design = self._sample.design
        return pd.DataFrame(rows, columns=design.index) if design.labelled else rows

    def summary(self) -> "Summary":
        """Return the likelihood, the variance along each component, and the loadings."""
        method = f"EM, {plural(self.n_iter, 'iteration')}" if self._missing_cells else "closed form"
        facts = [
            ("Missing cells", self._missing_cells),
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
        notes = [choice] * (len(tried) > 1) + self._dominance_notes("standardise them first")
        return self._summary("Probabilistic PCA", facts, columns, notes)

    def _shares(self) -> Vector:
        variances = self._projection.variances
        rest = (len(self._projection.mean) - self.n_components) * self.noise_variance
        return np.asarray(variances / (variances.sum() + rest))

    def _criterion(self, name: str) -> float:
        return float(self._criteria.set_index("n_components")[name][self.n_components])

    def _by_row(self, data: Any, function: Any, columns: pd.Index) -> Any:
        if data is None:
            return self._sample.per_row(function, columns)
        return map_new(self._sample.design, data, function, columns, keep_gaps=True)


def ppca(table: Any = None, data: Any = None, *, missing: str = "keep", subset: Any = None) -> PPCA:
    """Return a model for probabilistic PCA, which allows missing cells.

    Each row is ``x = mean + W z + e``, with ``z ~ N(0, I)`` and ``e ~ N(0, s2 I)``. Since the
    noise is the same in every variable, they should be in comparable units.

    Parameters
    ----------
    table : DataFrame, array or str
        A numeric table, or a formula without a response such as ``"~ a + log(b)"``.
    data : DataFrame, optional
        The data for a formula.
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
    return PPCA(table, data, missing=missing, subset=subset)


def _counts(n_components: Any) -> list[int] | None:
    if n_components is None:
        return None
    given = n_components if isinstance(n_components, Iterable) else [n_components]
    if not (counts := sorted({check_count("n_components", count) for count in given})):
        raise ArgumentError("n_components is an empty list. Leave it out to let BIC choose.")
    return counts
