"""Principal component regression, partial least squares and continuum regression."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any

from linstat.core.calibration import PCR_PSI, PLS_PSI
from linstat.exceptions import ArgumentError
from linstat.models.component_model import ComponentModel
from linstat.models.component_results import ComponentResults, ContinuumResults, PLSResults
from linstat.stored import stored

_DEFAULT_PSIS = tuple(tenths / 10 for tenths in range(11))


@stored("pls_model")
class PLS(ComponentModel):
    """Partial least squares of `endog` on the columns of `exog`; see `pls`.

    An intercept is added unless ``intercept=False``, in which case nothing is centred.
    """

    _name = "PLS"

    def fit(
        self,
        n_components: int | None = None,
        *,
        cv: Any = None,
        rule: str = "min",
        max_components: int | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
    ) -> PLSResults:
        """Fit a given number of components, or the number that cross-validates best.

        Parameters
        ----------
        n_components : int, optional
            At most the rank of the predictors. Given together with `cv` or `max_components`, it
            is kept, and `cv_results` shows how it compares.
        cv : int, "loo", labels or splitter, optional
            A fold count (10 by default), leave-one-out, fold labels or their column's name, or an
            object with scikit-learn's ``split``. Each fold learns its own centring and scaling.
        rule : {"min", "1se"}
            Take the least error, or the fewest components within one standard error of it.
        max_components : int, optional
            The most to try. By default 20, doubled for as long as the error still falls.
        random_state : int or Generator
            Deals the rows to the folds.
        progress : bool, optional
            Show a progress bar. By default it appears after two seconds.
        """
        search = cv, rule, max_components, random_state, progress
        return self._fit(PLSResults, [PLS_PSI], n_components, *search)


@stored("pcr_model")
class PCR(ComponentModel):
    """Principal component regression of `endog` on the columns of `exog`; see `pcr`.

    An intercept is added unless ``intercept=False``, in which case nothing is centred.
    """

    _name = "PCR"

    def fit(
        self,
        n_components: int | None = None,
        *,
        cv: Any = None,
        rule: str = "min",
        max_components: int | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
    ) -> ComponentResults:
        """Fit the components. The arguments are those of `PLS.fit`."""
        search = cv, rule, max_components, random_state, progress
        return self._fit(ComponentResults, [PCR_PSI], n_components, *search)


@stored("continuum_model")
class Continuum(ComponentModel):
    """Continuum regression of `endog` on the columns of `exog`; see `continuum`.

    An intercept is added unless ``intercept=False``, in which case nothing is centred.
    """

    _name = "Continuum"

    def fit(
        self,
        n_components: int | None = None,
        *,
        psi: float | Iterable[float] | None = None,
        cv: Any = None,
        rule: str = "min",
        max_components: int | None = None,
        random_state: Any = 0,
        progress: bool | None = None,
    ) -> ContinuumResults:
        """Fit the components. The arguments other than `psi` are those of `PLS.fit`.

        Parameters
        ----------
        psi : float or list of float, optional
            From 0 (least squares) through 0.5 (PLS) to 1 (PCR). Cross-validation chooses from a
            list, by default 0, 0.1, ..., 1. It takes the psi with the least error, and `rule` then
            applies to the number of components at that psi.
        """
        search = cv, rule, max_components, random_state, progress
        return self._fit(ContinuumResults, _read_psis(psi), n_components, *search)


def pls(
    formula: str,
    data: Any,
    standardize: bool = False,
    *,
    missing: str = "drop",
    subset: Any = None,
    eval_env: int | Mapping[str, Any] | None = None,
) -> PLS:
    """Return a partial least squares model.

    The response is regressed on uncorrelated scores ``X w``, where each unit vector w in turn
    maximises ``Cov(y, X w)**2``.

    Parameters
    ----------
    formula : str
        Such as ``"fat ~ . - water"``. Without an intercept, nothing is centred.
    data : DataFrame
        A pandas, polars or Dask frame, or a dict of columns.
    standardize : bool
        Scale the predictors to unit variance first. Coefficients stay in the data's units.
    missing : {"drop", "raise"}
        What a row with a missing value gets.
    subset : array, optional
        A boolean mask or index labels of the rows to use.
    eval_env : int or dict, optional
        Where the formula finds names that are not columns. By default, in the calling code.

    Examples
    --------
    >>> from linstat import datasets, pls
    >>> fit = pls("fat ~ . - water - protein", datasets.load("tecator")).fit(n_components=12)
    >>> round(fit.rsquared, 3)
    0.974
    """
    options: dict[str, Any] = {"missing": missing, "subset": subset, "eval_env": eval_env}
    return PLS.from_formula(formula, data, standardize, **options)


def pcr(
    formula: str,
    data: Any,
    standardize: bool = False,
    *,
    missing: str = "drop",
    subset: Any = None,
    eval_env: int | Mapping[str, Any] | None = None,
) -> PCR:
    """Return a principal component regression model. The arguments are those of `pls`.

    With centred ``X = U D V'``, the coefficients from k components are ``V_k D_k^-1 U_k' y``.

    Examples
    --------
    >>> from linstat import datasets, pcr
    >>> fit = pcr("fat ~ . - water - protein", datasets.load("tecator")).fit(n_components=12)
    >>> round(fit.rsquared, 3)
    0.961
    """
    options: dict[str, Any] = {"missing": missing, "subset": subset, "eval_env": eval_env}
    return PCR.from_formula(formula, data, standardize, **options)


def continuum(
    formula: str,
    data: Any,
    standardize: bool = False,
    *,
    missing: str = "drop",
    subset: Any = None,
    eval_env: int | Mapping[str, Any] | None = None,
) -> Continuum:
    """Return a continuum regression model. The arguments are those of `pls`.

    The response is regressed on uncorrelated scores ``X w``, where each unit vector w in turn
    maximises ``Cov(y, X w)**2 * Var(X w)**(psi / (1 - psi) - 1)`` (Stone and Brooks, 1990).

    Examples
    --------
    >>> from linstat import continuum, datasets
    >>> model = continuum("fat ~ . - water - protein", datasets.load("tecator"))
    >>> round(model.fit(n_components=6, psi=0.25).rsquared, 3)
    0.978
    """
    options: dict[str, Any] = {"missing": missing, "subset": subset, "eval_env": eval_env}
    return Continuum.from_formula(formula, data, standardize, **options)


def _read_psis(psi: Any) -> Sequence[float]:
    if psi is None:
        return _DEFAULT_PSIS
    given = list(psi) if isinstance(psi, Iterable) else [psi]
    if not given or not all(isinstance(each, Real) and 0 <= float(each) <= 1 for each in given):
        raise ArgumentError(f"psi must be a number from 0 to 1, or a list of them, not {psi!r}.")
    return sorted(set(map(float, given)))
