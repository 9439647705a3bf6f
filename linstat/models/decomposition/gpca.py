"""Generalised PCA: Landgraf and Lee's projection of the saturated natural parameters."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from linstat.data.cells import is_by_cell, read_cell_weights
from linstat.data.sample import refuse_gaps
from linstat.models.decomposition.descent import Search
from linstat.models.decomposition.deviance import (
    DevianceModel,
    DevianceResults,
    check_search,
    refuse_as_variable,
    set_aside,
)
from linstat.models.decomposition.landgraf import Projector, fit_projection
from linstat.models.decomposition.lowrank import Kernel, LowRank
from linstat.stored import stored


@stored("gpca_model")
class GPCA(DevianceModel):
    """Generalised PCA of binary, count or mixed data. `gpca` describes the arguments.

    Examples
    --------
    >>> from linstat import GPCA, datasets
    >>> GPCA("~ . - party", datasets.load("house_votes"), family="binomial")
    <GPCA model of ~ . - party; call .fit()>
    """

    _name: ClassVar[str] = "GPCA"
    _tuning_name: ClassVar[str] = "m"

    def __init__(
        self,
        table: object = None,
        data: object = None,
        *,
        family: str | Mapping[Any, str] | Sequence[str],
        weights: object = None,
    ) -> None:
        self._refuse_dask(table, data, weights)
        if is_by_cell(weights):
            sample = self._read(table, data, family)
            cell_weights = read_cell_weights(sample, weights, sample.held.block().x)
            self._sample = sample.with_rows(extras={"cell_weights": cell_weights})
            return
        table, data = (data, None) if table is None else (table, data)
        table, values = set_aside(table, weights)
        self._sample = sample = self._read(table, data, family, values)
        refuse_as_variable(sample, "weights", weights)
        if weights is not None:
            refuse_gaps(pd.Series(sample.held.weights, index=sample.held.index), "weights")

    def fit(
        self,
        n_components: int | Iterable[int] | None = None,
        *,
        m: float | Iterable[float] = 4,
        cv: object = None,
        tol: float = Search.tol,
        max_iter: int = Search.max_iter,
        n_init: int = 1,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "GPCAResults":
        """Minimise the deviance over the main effects and the loadings.

        Parameters
        ----------
        n_components : int or list of int, optional
            By default 2, or with `cv` the best of 1 to 8. A list is cross-validated.
        m : float or list of float
            What stands in for an infinite natural parameter: ``m (2x - 1)`` for binary x, and
            ``-m`` for a count of zero. A list is cross-validated.
        cv : int, "loo", labels or splitter, optional
            A count of folds of cells (5 if there is a list), or a table of each cell's fold.
            "loo", a label for each row or a scikit-learn splitter leaves whole rows out of the
            fit, and predicts each fifth of such a row from the rest.
        tol : float
            The search ends when the gain still in sight is below this share of the deviance.
        max_iter : int
            The most steps from one start.
        n_init : int
            The number of starts: the principal axes, then random ones. The best fit is kept.
        random_state : int, Generator or None
            Seeds the folds and the random starts.
        progress : bool, optional
            Whether to show a bar. By default it appears after two seconds.

        Returns
        -------
        GPCAResults
        """
        search = check_search(tol, max_iter, n_init, random_state)
        solved = self._solve(n_components, m, cv, search, progress)
        return GPCAResults(self, *solved)

    @property
    def _kernel(self) -> Kernel:
        return fit_projection

    def _fit_notes(self, fit: LowRank, search: Search) -> list[str]:
        notes = super()._fit_notes(fit, search)
        if isinstance(fit.subspace, Projector) and fit.subspace.fenced:
            notes.append(
                "Only missing cells determine the main effects along the loadings, and there they "
                "were held near the column means."
            )
        return notes


@stored("gpca")
@dataclass(frozen=True, eq=False, repr=False)
class GPCAResults(DevianceResults[GPCA]):
    """A fitted generalised PCA, with natural parameters ``mean + scores @ loadings.T``."""

    _title: ClassVar[str] = "Generalised PCA"
    _tuning_name: ClassVar[str] = "m"

    @property
    def m(self) -> float:
        """What stands in for an infinite natural parameter, as given or chosen."""
        return self._outcome.tuning


def gpca(
    table: object = None,
    data: object = None,
    *,
    family: str | Mapping[Any, str] | Sequence[str],
    weights: object = None,
) -> GPCA:
    r"""Set up generalised PCA of binary, count or mixed data (Landgraf and Lee, 2015).

    The fit projects the saturated natural parameters :math:`\tilde\Theta`,

    .. math:: \Theta = 1\mu' + (\tilde\Theta - 1\mu') U U', \qquad U'U = I,

    and minimises the deviance over :math:`\mu` and :math:`U`. A missing cell has
    :math:`\tilde\theta = \mu`. Any row's scores are :math:`U'(\tilde\theta - \mu)`.

    Parameters
    ----------
    table : DataFrame, array or str
        The table, with NaN where it is missing, or a formula such as ``"~ a + b"``.
    data : DataFrame, optional
        The formula's data.
    family : {"gaussian", "binomial", "poisson"}, dict or list
        "binomial" takes 0 and 1, booleans and proportions. A dict by column, or a list in column
        order, allows a mix; each Gaussian column's deviance is then divided by its variance.
    weights : str, Series, array or DataFrame, optional
        What multiplies the deviance of each row, or of each cell. A column named here is not a
        variable. A row of weight 0 is dropped, and a cell of weight 0 is missing.

    Returns
    -------
    GPCA

    See Also
    --------
    epca : Free scores, which fit more closely and allow for unequal sampling effort.

    Examples
    --------
    >>> from linstat import datasets, gpca
    >>> votes = datasets.load("house_votes").drop(columns="party")
    >>> fit = gpca(votes, family="binomial").fit(n_components=2, m=4)
    >>> round(fit.deviance_explained, 3)
    0.564
    """
    return GPCA(table, data, family=family, weights=weights)
