"""Exploratory factor analysis."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice, check_count, check_probability
from linstat.data.frames import listing, plural
from linstat.data.labelled import Frame, Values
from linstat.data.sample import Sample
from linstat.derived import derived
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, RankWarning, warn
from linstat.inference.hypotheses.likelihood_ratio import LRComparison
from linstat.linalg.subspace import Scaled, Subspace
from linstat.linalg.types import Matrix, Vector
from linstat.models.decomposition.base import Decomposition, parallel_analysis, warn_of_covariance
from linstat.models.decomposition.pca import CovarianceSample
from linstat.models.decomposition.rotated import PatternResults, Rotated, rotate
from linstat.models.factors import adequacy
from linstat.models.factors.extraction import (
    Extraction,
    degrees_of_freedom,
    extract,
    is_definite,
    most_factors,
)
from linstat.models.factors.items import (
    Levels,
    correlations_of,
    numbered,
    read_items,
    standardised,
    why_singular,
)
from linstat.models.factors.polychoric import LARGEST, Polychoric
from linstat.report.summary import Facts
from linstat.report.tables import Summary
from linstat.stored import stored

# Principal axes, iterated to the end, minimise the residuals.
_METHODS = {"ml": "ml", "minres": "minres", "pa": "minres"}
_SCORES = ("regression", "bartlett")
_SCREE_BARS = 10


def factor_analysis(
    table: object = None,
    data: object = None,
    *,
    correlation: str = "pearson",
    missing: str = "drop",
    subset: object = None,
) -> "Factor":
    """Return a model in which a few common factors account for all correlations.

    The correlation matrix is ``L L' + diag(psi)``, with loadings L and a uniqueness psi for each
    variable. Unlike components, factors need not explain what a variable shares with no other.

    Parameters
    ----------
    table, data, subset
        As in `linstat.pca`. Ordered categories count as 1, 2, 3 and so on.
    correlation : {"pearson", "polychoric"}
        Polychoric correlations are those of normal variables that were cut into ratings. They
        need the rows in memory.
    missing : {"drop", "raise"}
        What a row with a missing cell gets.

    Examples
    --------
    >>> from linstat import datasets, factor_analysis
    >>> adelie = datasets.load("penguins").query("species == 'Adelie'")
    >>> fit = factor_analysis(adelie.filter(regex="_(mm|g)$")).fit(n_factors=1)
    >>> fit.loadings["F1"].round(2).tolist()
    [0.61, 0.63, 0.51, 0.91]
    """
    check_choice("correlation", correlation, ("pearson", "polychoric"))
    model, is_polychoric = object.__new__(Factor), correlation == "polychoric"
    if is_polychoric:
        model._refuse_dask(table, data)
    model._initialise(*read_items(table, data, missing, subset), is_polychoric)
    model._sample.notes += warn_of_covariance(table, "Factor")
    return model


@stored("factor_analysis_model")
class Factor(Decomposition):
    """Factor analysis with statsmodels' arguments. See `linstat.factor_analysis`.

    `corr` and `nobs` may stand in for the rows `endog`. `n_factor` and `method` are the defaults of
    `fit`. `smc` has no effect, since the search has several starts.

    Examples
    --------
    >>> from linstat import Factor
    >>> Factor(corr=[[1, 0.72, 0.45], [0.72, 1, 0.4], [0.45, 0.4, 1]]).fit().loadings.T.round(6)
    array([[0.9, 0.8, 0.5]])
    """

    _levels: Levels
    _is_polychoric: bool
    _n_factors: int | str
    _method: str

    _name = "Factor"

    def __init__(
        self,
        endog: Any = None,
        n_factor: int = 1,
        corr: Any = None,
        method: str = "pa",
        smc: bool = True,
        endog_names: Any = None,
        nobs: int | None = None,
        missing: str = "drop",
    ) -> None:
        if (endog is None) == (corr is None):
            raise ArgumentError("Give the rows as endog, or their correlations as corr.")
        given = corr if endog is None else endog
        if endog_names is not None:
            if len(endog_names) != np.shape(given)[-1]:
                raise ArgumentError("endog_names must have one name for each column.")
            given = pd.DataFrame(given).set_axis(list(endog_names), axis=1)
        if endog is None:
            self._initialise(CovarianceSample.of(given, nobs, None), {}, False)
        else:
            self._initialise(*read_items(given, None, missing, None), False)
        self._n_factors = check_count("n_factor", n_factor)
        self._method = check_choice("method", method, _METHODS)

    @classmethod
    def from_covariance(cls, cov: object, *, nobs: int | None = None, mean: object = None) -> Self:
        """Return the model of a covariance or correlation matrix, as `PCA.from_covariance` does."""
        model = object.__new__(cls)
        model._initialise(CovarianceSample.of(cov, nobs, mean), {}, False)
        return model

    @derived
    def corr(self) -> Frame:
        """The correlations between the variables: Pearson's, or the polychoric ones."""
        return _square(self._sample, self._correlations)

    def fit(
        self,
        n_factors: int | str | None = None,
        *,
        method: str | None = None,
        scores: str = "regression",
        random_state: object = 0,
        progress: bool | None = None,
        maxiter: object = None,
        tol: object = None,
    ) -> "FactorResults":
        """Find the factors, unrotated.

        Parameters
        ----------
        n_factors : int or "parallel", optional
            By default as many as parallel analysis finds in Pearson's correlations.
        method : {"ml", "minres"}, optional
            Maximum likelihood, or the least sum of squared residual correlations, which "pa" also
            names. The default is "ml", but "minres" for polychoric correlations.
        scores : {"regression", "bartlett"}
            Scores with the least squared error, or with the least among the unbiased.
        random_state, progress
            As in `PCA.fit`, for parallel analysis.
        maxiter, tol
            Accepted for statsmodels' sake. A fit runs to the limit of float64.
        """
        method = _METHODS[check_choice("method", method or self._method, _METHODS)]
        check_choice("scores", scores, _SCORES)
        data, correlations = self._standardised, self._correlations
        asked = self._n_factors if n_factors is None else n_factors
        count, chance, notes = self._count(asked, random_state, progress)
        if method == "ml" and not is_definite(correlations):
            reason = "Polychoric ones need not be, since each comes from its own pair."
            reason = reason if self._is_polychoric else why_singular(correlations, self._sample)
            raise DataError(
                "Maximum likelihood needs positive definite correlations, and method='minres' does "
                f"not. {reason}"
            )
        found = extract(correlations, count, by_likelihood=method == "ml")
        if (real := int(np.sum(np.sum(found.loadings**2, axis=0) > 1e-8))) < count:
            raise DataError(
                f"The correlations are fitted as well by {plural(real, 'factor')} as by {count}, "
                "so the others have no loadings. Ask for fewer, or add related variables."
            )
        subspace = data.subspace(_score_weights(found, scores), found.loadings, np.ones(count))
        unturned = Rotated(subspace, np.eye(count), found.loadings, np.eye(count))
        notes += self._rating_notes() + _trouble(found, self._sample.design.index)
        pearson = np.linalg.eigvalsh(correlations_of(data))[::-1]
        fitted = found.uniquenesses, self._statistic(found, method), correlations, pearson, chance
        return FactorResults(self, unturned, notes, method, None, notes, *fitted)

    def _initialise(self, sample: Sample, levels: Levels, is_polychoric: bool) -> None:
        self._sample, self._levels, self._is_polychoric = sample, levels, is_polychoric
        self._n_factors, self._method = "parallel", "minres" if is_polychoric else "ml"

    @derived
    def _standardised(self) -> Scaled:
        return standardised(self._sample, 3, "Factor analysis")

    @derived
    def _ratings(self) -> Polychoric:
        return Polychoric.of(self._sample.rows().block().x, self.names)

    @derived
    def _correlations(self) -> Matrix:
        pearson = correlations_of(self._standardised)
        return self._ratings.matrix if self._is_polychoric else pearson

    def _count(
        self, asked: int | str, random_state: object, progress: bool | None
    ) -> tuple[int, Vector | None, list[str]]:
        """Return the number of factors, any eigenvalues by chance, and notes."""
        data, most = self._standardised, most_factors(len(self.names))
        if not isinstance(asked, str):
            if check_count("n_factors", asked) > most:
                raise ArgumentError(
                    f"The correlations of {len(self.names)} variables determine at most "
                    f"{plural(most, 'factor')}, not {asked}. Ask for fewer, or use pca."
                )
            return int(asked), None, []
        check_choice("n_factors", asked, ["parallel"])
        if not self.nobs:
            raise DataError(
                "Parallel analysis needs the number of rows. Give nobs=, or n_factors=."
            )
        values = np.linalg.svd(data.matrix, compute_uv=False)
        count, chance, notes = parallel_analysis(data, values, random_state, progress)
        if count > most:
            notes.append(f"So few variables determine only {plural(most, 'factor')}.")
        return min(count, most), chance**2 / (data.nobs - 1), notes

    def _statistic(self, found: Extraction, method: str) -> float:
        """Return the test of fit, for which each kind of correlation has its own method."""
        correlations, (width, count) = self._correlations, found.loadings.shape
        has_test = self._is_polychoric or is_definite(correlations)
        if not (has_test and self.nobs and degrees_of_freedom(width, count)):
            return np.nan
        if method != ("minres" if self._is_polychoric else "ml"):
            found = extract(correlations, count, by_likelihood=not self._is_polychoric)
        if self._is_polychoric:
            return adequacy.adjusted_statistic(found, self._ratings)
        return adequacy.bartlett_statistic(found, self.nobs)

    def _rating_notes(self) -> list[str]:
        if not self._is_polychoric:
            return []
        notes, names = [], self.names
        if padded := self._ratings.padded:
            notes.append(f"Half a row was moved to the empty cell of {plural(padded, 'table')}.")
        if len(pairs := np.argwhere(np.abs(np.triu(self._correlations, 1)) > LARGEST - 1e-6)):
            both = (f"{names[i]!r} with {names[j]!r}" for i, j in pairs)
            message = (
                f"The polychoric correlation of {listing(both)} is perfect, and is held at "
                f"{LARGEST} in size. Leave out one item of each such pair."
            )
            notes.append(warn(message))
        return notes


def _score_weights(found: Extraction, kind: str) -> Matrix:
    weights = np.linalg.pinv(found.fitted, hermitian=True) @ found.loadings
    if kind == "bartlett":
        weights = weights @ np.linalg.inv(found.loadings.T @ weights)
    return np.asarray(weights)


def _trouble(found: Extraction, names: pd.Index) -> list[str]:
    notes = []
    if not found.converged:
        message = "The search for the uniquenesses did not converge. Ask for fewer factors."
        notes.append(warn(message, ConvergenceWarning))
    if len(lost := names[found.uniquenesses == 0]):
        message = (
            f"The uniqueness of {listing(map(repr, lost))} is 0 (a Heywood case): the fit takes "
            "it to have no error. Too many factors, a factor with under three variables, or too "
            "few rows can cause this."
        )
        notes.append(warn(message, RankWarning))
    return notes


def _square(sample: Sample, matrix: Matrix) -> Any:
    names = sample.design.index
    return pd.DataFrame(matrix, names, names) if sample.design.labelled else matrix


@stored("factor_results")
@dataclass(frozen=True, eq=False, repr=False)
class FactorResults(PatternResults[Factor]):
    """Factors of variance 1, in order of the variance that they explain.

    `loadings` are on the scale of standardised variables. After promax or oblimin they are the
    pattern matrix, and the factors have `correlations`.

    Attributes
    ----------
    method : {"ml", "minres"}
    rotation : str or None
    """

    method: str
    rotation: str | None
    _unrotated_notes: list[str]
    _uniquenesses: Vector
    _statistic: float
    _observed: Matrix
    # The eigenvalues of Pearson's correlations, and those that parallel analysis compared with.
    _eigenvalues: Vector
    _chance: Vector | None

    _prefix: ClassVar[str] = "F"
    _noun: ClassVar[str] = "factor"

    @property
    def n_factors(self) -> int:
        """The number of factors."""
        return self.n_components

    @derived
    def uniquenesses(self) -> Values:
        """The share of each variable's variance that the factors leave."""
        return self._sample.design.label(self._uniquenesses, "uniqueness")

    @property
    def uniqueness(self) -> Values:
        """`uniquenesses`, by statsmodels' name."""
        return self.uniquenesses

    @property
    def communality(self) -> Values:
        """`communalities`, by statsmodels' name."""
        return self.communalities

    @derived
    def fitted_cov(self) -> Frame:
        """The correlations between the variables that the factors imply."""
        return _square(self._sample, self._found.fitted)

    @derived
    def resid_corr(self) -> Frame:
        """The observed correlations less `fitted_cov`. Large ones show what the factors miss."""
        return _square(self._sample, self._observed - self._found.fitted)

    @property
    def kmo(self) -> float:
        """Kaiser, Meyer and Olkin's measure. Below about 0.6 the variables share too little.

        It is the sum of the squared correlations, over that plus the squared partial ones.
        """
        return adequacy.sampling_adequacy(self._observed)[0]

    @derived
    def kmo_by_variable(self) -> Values:
        """`kmo` from each variable's own correlations."""
        return self._sample.design.label(adequacy.sampling_adequacy(self._observed)[1], "kmo")

    @property
    def rmsea(self) -> float:
        """``sqrt(max(statistic - df, 0) / (df (n - 1)))``, from `lr_test`. Under 0.05 is close."""
        test = self.lr_test()
        return float(self._approximation_error(np.maximum(test.statistic - test.df_diff, 0)))

    def rmsea_interval(self, alpha: float = 0.1) -> tuple[float, float]:
        """Return an interval for `rmsea`; by custom, of 90%."""
        test, alpha = self.lr_test(), check_probability("alpha", alpha)
        ends = adequacy.noncentrality_interval(test.statistic, test.df_diff, alpha)
        low, high = self._approximation_error(ends)
        return float(low), float(high)

    def lr_test(self) -> LRComparison:
        """Test that so many factors account for all correlations.

        For Pearson's it is the likelihood ratio with Bartlett's correction. For polychoric ones,
        which vary far more, it is the sum of squared residuals, adjusted in mean and variance.
        Neither depends on `method`. It is NaN without degrees of freedom, or a likelihood.
        """
        self._require("lr_test", nobs=True)
        pvalue = float(special.chdtrc(self._df, self._statistic))
        return LRComparison(self._statistic, pvalue, self._df)

    def rotate(self, method: str = "varimax", *, normalize: bool = True) -> "FactorResults":
        """Return a new fit, turned so that each variable loads on few factors.

        The arguments are those of `PCAResults.rotate`. The uniquenesses and the test stay the same.
        """
        turned, notes = rotate(self._subspace, np.ones(self.n_factors), method, normalize)
        notes = self._unrotated_notes + notes
        return replace(self, _projection=turned, _notes=notes, rotation=method)

    def transform(self, data: object) -> Frame:
        """Return the scores of new rows, with NaN for one that is incomplete."""
        return super().transform(numbered(data, self.model._levels))  # noqa: SLF001

    def factor_scoring(self, endog: object = None, method: str = "bartlett") -> Frame:
        """Return `scores`, or those of new rows, by "bartlett" or "regression"."""
        weights = _score_weights(self._found, check_choice("method", method, _SCORES))
        projection = replace(self._projection, unrotated=replace(self._subspace, weights=weights))
        fit = replace(self, _projection=projection)
        return fit.scores if endog is None else fit.transform(endog)

    def summary(self, cutoff: float = 0.3) -> Summary:
        """Return the test of fit, and the sorted loadings with those below `cutoff` left blank."""
        facts: Facts = [
            ("Method", "maximum likelihood" if self.method == "ml" else "minimum residuals"),
            ("Correlations", "polychoric" if self._is_polychoric else "Pearson"),
            ("Rotation", self.rotation or "none"),
            *([] if np.isnan(self.kmo) else [("KMO", self.kmo)]),
        ]
        if not np.isnan(self._statistic):
            test, (low, high) = self.lr_test(), self.rmsea_interval()
            name = "Adjusted chi2" if self._is_polychoric else "Chi2"
            facts = [
                *facts,
                (f"{name} ({test.df_diff:,} df)", test.statistic),
                ("Prob (chi2)", test.pvalue),
                ("RMSEA", self.rmsea),
                ("RMSEA, 90%", f"{low:.3f} to {high:.3f}"),
            ]
        beside = {"uniqueness": self._uniquenesses}
        return self._pattern_summary("Factor Analysis", facts, cutoff, beside)

    @property
    def _is_polychoric(self) -> bool:
        return self.model._is_polychoric  # noqa: SLF001

    @property
    def _subspace(self) -> Subspace:
        assert isinstance(self._projection.unrotated, Subspace)
        return self._projection.unrotated

    @property
    def _found(self) -> Extraction:
        return Extraction(self._subspace.loadings, self._uniquenesses, np.nan, True)

    @property
    def _df(self) -> int:
        return degrees_of_freedom(len(self._observed), self.n_factors)

    @property
    def _total(self) -> float:
        return len(self._observed)

    def _approximation_error(self, noncentrality: Any) -> Any:
        return np.sqrt(noncentrality / (max(self._df, 1) * (self._sample.nobs - 1)))

    def _scree(self) -> Vector:
        shown = max(_SCREE_BARS, self.n_factors + 1)
        shown = shown if self._chance is None else min(shown, len(self._chance))
        return self._eigenvalues[:shown] / self._total

    def _chance_shares(self) -> Vector | None:
        return None if self._chance is None else self._chance / self._total
