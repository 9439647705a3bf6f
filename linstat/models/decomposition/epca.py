"""Exponential-family PCA: Collins, Dasgupta and Schapire's two free factors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from linstat.arguments import check_positive
from linstat.data.cells import read_offset
from linstat.data.frames import Columns, align, is_dask, uncovered_error
from linstat.data.labelled import Frame
from linstat.data.new_data import map_new, new_frame, read_new
from linstat.data.sample import label_rows
from linstat.exceptions import ArgumentError, ConvergenceWarning, DataError, RankWarning, warn
from linstat.linalg.block import Block
from linstat.linalg.types import Matrix
from linstat.models.decomposition.collins import RowFitter, fit_factors
from linstat.models.decomposition.descent import Search
from linstat.models.decomposition.deviance import (
    BLOWN_UP,
    DevianceModel,
    DevianceResults,
    check_search,
    is_list,
    refuse_as_variable,
    set_aside,
)
from linstat.models.decomposition.lowrank import Kernel, LowRank, learn_coding
from linstat.stored import stored
from linstat.tuning.search import Trials, grid

# An overfitted log-mean is exponentiated, so counts need a firmer hand than probabilities.
_PENALTY, _COUNT_PENALTY, _FIRMEST = 1.0, 4.0, 1e4
# A component whose singular value is below this share of the penalty is on its way to zero.
_VANISHED = 1e-3


@stored("epca_model")
class EPCA(DevianceModel):
    """Exponential-family PCA of binary, count or mixed data. `epca` describes the arguments.

    Examples
    --------
    >>> from linstat import EPCA, datasets
    >>> EPCA("~ . - year", datasets.load("portal_rodents"), family="poisson")
    <EPCA model of ~ . - year; call .fit()>
    """

    _has_offset: bool
    _offset_column: str | None

    _name: ClassVar[str] = "EPCA"
    _tuning_name: ClassVar[str] = "penalty"

    def __init__(
        self,
        table: object = None,
        data: object = None,
        *,
        family: str | Mapping[Any, str] | Sequence[str],
        offset: object = None,
    ) -> None:
        self._refuse_dask(table, data, offset)
        self._has_offset = offset is not None
        self._offset_column = offset if isinstance(offset, str) else None
        table, data = (data, None) if table is None else (table, data)
        table, values = set_aside(table, offset)
        self._sample = sample = self._read(table, data, family)
        if offset is None:
            return
        if "poisson" not in self._families:
            raise ArgumentError("offset applies to counts, but no column has the poisson family.")
        refuse_as_variable(sample, "offset", offset)
        effort = read_offset(sample.values(_by_row(values, sample.nobs), "offset"))
        self._sample = sample.with_rows(extras={"offset": effort})

    def fit(
        self,
        n_components: int | Iterable[int] | None = None,
        *,
        penalty: float | Iterable[float] | None = None,
        cv: object = None,
        tol: float = Search.tol,
        max_iter: int = Search.max_iter,
        n_init: int = 1,
        random_state: object = 0,
        progress: bool | None = None,
    ) -> "EPCAResults":
        """Minimise ``deviance + penalty * (||A||^2 + ||B||^2)``.

        Parameters
        ----------
        n_components : int or list of int, optional
            By default 2, or with `cv` the best of 1 to 8. A list is cross-validated.
        penalty : float or list of float, optional
            By default 1, or 4 if there are counts. With ``family="gaussian"`` it has the data's
            units, and is by default 0, which gives PCA; with missing cells or ``cv`` it is then
            a tenth of the smallest standard deviation of a column. A list is cross-validated, and
            so are multiples of the default if it predicts held-out counts wildly.
        cv, tol, max_iter, n_init, random_state, progress
            As in `GPCA.fit`.

        Returns
        -------
        EPCAResults
        """
        search = check_search(tol, max_iter, n_init, random_state)
        may_grow = penalty is None and "poisson" in self._families
        if penalty is None:
            penalty = self._default_penalty(hides_cells=cv is not None or is_list(n_components))
        further = _firmer if may_grow else lambda trials: None
        solved = self._solve(n_components, penalty, cv, search, progress, further)
        return EPCAResults(self, *solved)

    def _default_penalty(self, hides_cells: bool) -> float:
        if self.family != "gaussian":
            return _COUNT_PENALTY if "poisson" in self._families else _PENALTY
        data = self._observations()
        if data.counted.all() and not hides_cells:
            return 0.0
        coding = learn_coding(data, self._families, dispersed=True)
        return float(coding.scale[coding.varying].min()) / 10

    def _check_tuning(self, name: str, value: object) -> float:
        return check_positive(name, value, or_zero=True)

    @property
    def _kernel(self) -> Kernel:
        return fit_factors

    def _fit_notes(self, fit: LowRank, search: Search) -> list[str]:
        assert isinstance(fit.subspace, RowFitter)
        penalty = fit.subspace.penalty
        if not fit.converged and penalty == 0:
            message = (
                "epca did not converge. With penalty=0 the optimum is often at infinity: give a "
                "penalty above zero, or leave it out."
            )
            return [warn(message, ConvergenceWarning)]
        notes = super()._fit_notes(fit, search)
        alive = int(np.sum(np.sqrt(self.nobs * fit.score_variance) >= _VANISHED * penalty))
        if alive < len(fit.score_variance):
            message = (
                f"penalty={penalty:g} shrinks PC{alive + 1} and any later components to nothing, "
                "so their loadings mean nothing. Lower the penalty, or ask for fewer components."
            )
            notes.append(warn(message, RankWarning))
        return notes


@stored("epca")
@dataclass(frozen=True, eq=False, repr=False)
class EPCAResults(DevianceResults[EPCA]):
    """A fitted exponential-family PCA, with natural parameters ``mean + scores @ loadings.T``.

    A count's also has its row's offset, so `inverse_transform` gives counts per unit of effort.
    """

    _title: ClassVar[str] = "Exponential-family PCA"
    _tuning_name: ClassVar[str] = "penalty"
    _trace_label: ClassVar[str] = "Deviance plus penalty"

    @property
    def penalty(self) -> float:
        """The penalty, as given or chosen."""
        return self._outcome.tuning

    def transform(self, data: object, *, offset: object = None) -> Frame:
        """Return the scores of new rows, each from a penalised fit to its observed cells.

        Parameters
        ----------
        data : DataFrame or array
            Columns are matched by name if the fit had names, and otherwise by position.
        offset : str, float, Series or array, optional
            The new rows' offsets, if the fit had any. By default the column that it named.
        """
        return self._map_new(data, offset, self._projection.scores, self._components)

    def impute(self, data: object = None, *, offset: object = None) -> Frame:
        """Return the rows with a fitted mean in each missing cell, and the others as they were.

        Parameters
        ----------
        data : DataFrame or array, optional
            New rows. By default the fitted ones.
        offset : str, float, Series or array, optional
            As in `transform`.
        """
        if data is not None:
            self._check_imputations(data)
            return self._map_new(data, offset, self._projection.filled, self._sample.design.index)
        if offset is not None:
            raise ArgumentError("offset is for new rows. The fitted ones have their own.")
        return super().impute()

    def _map_new(
        self, data: object, offset: object, function: Callable[[Block], Matrix], columns: pd.Index
    ) -> Any:
        design = self._sample.design
        if not self.model._has_offset:  # noqa: SLF001
            if offset is not None:
                raise ArgumentError("The fit had no offset, so new rows cannot have one.")
            return map_new(design, data, function, columns, keep_gaps=True)
        if is_dask(data):
            raise DataError("New rows with offsets must be in memory. Call .compute() on them.")
        offset = self.model._offset_column if offset is None else offset  # noqa: SLF001
        if offset is None:
            raise ArgumentError(
                "The fit had an offset, so new rows need one: pass offset=np.log(effort)."
            )
        new = read_new(design, data, keep_gaps=True)
        if isinstance(offset, str):
            offset = Columns(new_frame(design, data))[offset]
        given = _by_row(offset, len(new.index))
        effort, uncovered = align(given, new.index, None, "offset", by_label=new.labelled)
        if uncovered is not None and uncovered.any():
            raise uncovered_error("offset", new.index[uncovered])
        values = replace(new.rows, extras={"offset": read_offset(effort)}).gather(function)
        return label_rows(values, new.index, columns, None) if new.labelled else values


def _firmer(trials: Trials) -> Trials | None:
    """Go on to a larger penalty while held-out counts are predicted wildly, or it still helps."""
    penalties, losses = trials["penalty"], trials["deviance"]
    last = penalties == penalties[-1]
    helps = not last.all() and last[losses.argmin()]
    if penalties[-1] > _FIRMEST or not (helps or (losses > BLOWN_UP * trials["null"])[last].any()):
        return None
    return grid(n_components=trials["n_components"][last], penalty=[4 * penalties[-1]])


def _by_row(offset: object, count: int) -> Any:
    return offset if isinstance(offset, str) or is_list(offset) else np.full(count, offset)


def epca(
    table: object = None,
    data: object = None,
    *,
    family: str | Mapping[Any, str] | Sequence[str],
    offset: object = None,
) -> EPCA:
    r"""Set up exponential-family PCA (Collins, Dasgupta and Schapire, 2001).

    The natural parameters are :math:`\Theta = 1\mu' + AB'`, and the fit minimises

    .. math:: D(\Theta) + \text{penalty}\,(\|A\|^2 + \|B\|^2)

    for the deviance :math:`D` of the observed cells. :math:`AB'` is reported as centred,
    uncorrelated scores and orthonormal loadings.

    Parameters
    ----------
    table : DataFrame, array or str
        The table, with NaN where it is missing, or a formula such as ``"~ a + b"``.
    data : DataFrame, optional
        The formula's data.
    family : {"gaussian", "binomial", "poisson"}, dict or list
        As in `gpca`.
    offset : str, Series or array, optional
        The logarithm of each row's sampling effort, which is added to the natural parameter of
        its counts. A column named here is not a variable.

    Returns
    -------
    EPCA

    See Also
    --------
    gpca : A projection, which has no parameters by row and scores new rows by a product.

    Examples
    --------
    >>> from linstat import datasets, epca
    >>> counts = datasets.load("portal_rodents").set_index("year")
    >>> fit = epca(counts, family="poisson").fit(n_components=2)
    >>> round(fit.deviance_explained, 2)
    0.77
    """
    return EPCA(table, data, family=family, offset=offset)
