"""A survey's design: what the user declares, and what it becomes on a model's rows."""

import re
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_positive, check_probability
from linstat.data.frames import Columns, align, listing, name_rows, plural, uncovered_error
from linstat.exceptions import ArgumentError, DataError
from linstat.linalg.block import Block
from linstat.linalg.types import Indices, Matrix, Vector
from linstat.stored import stored

# The extras of a survey's rows: each one's place in the arrays of `Survey`, and its weight.
PLACE, WEIGHT = "survey place", "sampling weight"

_LONELY = ("raise", "adjust", "average", "certainty")
_METHODS = {
    "brr": "balanced repeated replication",
    "fay": "Fay's method",
    "jackknife": "the jackknife",
    "jk2": "the paired jackknife",
    "jkn": "the stratified jackknife",
    "bootstrap": "the bootstrap",
    "sdr": "successive differences",
}
_SPELLINGS = {"jk1": "jackknife", "successive-difference": "sdr", "acs": "sdr"}


@dataclass(frozen=True, eq=False, repr=False)
class SurveyDesign:
    """How a sample was drawn. Give it to a model as ``design=``.

    The model then solves its score equations under the sampling weights. With totals z of the
    scores in the n sampling units of a stratum that has N, their variance is the sum over strata
    of ``(1 - n / N) n / (n - 1) sum((z - mean(z))^2)``. With `replicates` it is
    ``sum(scale * (b_r - b)^2)`` over the fits to each.

    Parameters
    ----------
    weights : column name, Series or array, optional
        How many members of the population each row stands for. Their unit does not matter.
    strata, psu : column name, Series or array, optional
        The strata, and the units of the first stage of sampling. A unit's label need be distinct
        only within its stratum. Without `psu` each row is a unit.
    fpc : column name, Series, array or number, optional
        The number of units in the population of each row's stratum; or the share that was drawn.
        If a large share was, and rows were then sampled within the units, leave it out: it would
        shrink the variance of that second stage too.
    replicates : list of column names, regular expression, frame or array, optional
        Replicate weights, in place of `strata`, `psu` and `fpc`. They are whole weights, and not
        factors by which to multiply `weights`.
    method : {"brr", "fay", "jackknife", "jk2", "jkn", "bootstrap", "sdr"}
        How the R `replicates` were made. In that order `scale` is ``1 / R``,
        ``1 / (R (1 - fay)^2)``, ``(R - 1) / R``, 1, ``(n - 1) / n`` for the replicate's stratum,
        ``1 / (R - 1)`` and ``4 / R``.
    fay : float, optional
        Fay's coefficient: the factor on the weights of the half that is left out.
    scale : number, or one for each replicate, optional
        The multiplier that the survey's documentation gives, in place of that of `method`.
    mse : bool, optional
        Take the replicates about the whole sample's estimate, and not about their mean. By default
        only for "sdr".
    lonely : {"raise", "adjust", "average", "certainty"}
        What a stratum with one unit adds to the variance: its total's square, which errs on the
        safe side; the average of the other strata; or nothing.
    df : float, optional
        The design's degrees of freedom, in place of units less strata, or of the replicates' rank
        less 1. A model with p parameters has ``df + 1 - p``.

    Examples
    --------
    >>> from linstat import SurveyDesign, datasets, ols
    >>> firms = datasets.load("grunfeld").eval("w = 1 + (value < 500)")
    >>> design = SurveyDesign(weights="w", psu="firm")
    >>> ols("invest ~ value", firms, design=design).fit().df_resid_inference
    9
    """

    weights: Any = None
    strata: Any = None
    psu: Any = None
    fpc: Any = None
    replicates: Any = None
    _: KW_ONLY
    method: str | None = None
    fay: float | None = None
    scale: Any = None
    mse: bool | None = None
    lonely: str = "raise"
    df: float | None = None

    def __post_init__(self) -> None:
        check_choice("lonely", self.lonely, _LONELY)
        check_choice("mse", self.mse, (None, True, False))
        if self.df is not None:
            check_positive("df", self.df)
        for what in ("strata", "psu", "fpc"):
            given = getattr(self, what)
            if isinstance(given, list | tuple) and len(given) < 4 and _are_names(given):
                raise ArgumentError(
                    f"{what} takes one column, that of the first stage. The variation between its "
                    "units holds that of the later stages, or with fpc= the share 1 - n / N of it."
                )
        if self.replicates is None:
            if any(each is not None for each in (self.method, self.fay, self.scale, self.mse)):
                raise ArgumentError("method, fay, scale and mse describe replicates=. Give those.")
            return
        if self.weights is None:
            raise ArgumentError("replicates need weights=, those of the whole sample.")
        if any(each is not None for each in (self.strata, self.psu, self.fpc)):
            raise ArgumentError("Give replicates, or strata, psu and fpc, but not both.")
        if self._method is None and self.scale is None:
            raise ArgumentError(
                "The standard errors depend on how the replicates were made, which the survey's "
                f"documentation says. Give method={listing(map(repr, _METHODS), 7, 'or')}."
            )
        if self._method is not None:
            check_choice("method", self._method, _METHODS)
        if (self._method == "fay") != (self.fay is not None):
            raise ArgumentError("method='fay' and its coefficient, such as fay=0.5, go together.")
        if self.fay is not None:
            check_probability("fay", self.fay)

    def __repr__(self) -> str:
        given = (
            f"{name}={value!r}" if np.isscalar(value) else f"{name}=..."
            for name, value in vars(self).items()
            if value is not None and (name != "lonely" or value != "raise")
        )
        return f"SurveyDesign({', '.join(given)})"

    @property
    def _method(self) -> str | None:
        if self.fay is not None and self.method in (None, "brr"):
            return "fay"
        name = None if self.method is None else str(self.method).lower()
        return _SPELLINGS.get(str(name), name)


@stored("survey")
@dataclass(frozen=True, eq=False)
class Survey:
    """A design, on the rows that a model read. Its `scales` multiply sums of squares.

    With sampling units, `units` has that of each row, `strata` that of each unit, and `sizes` and
    `scales` a value for each stratum of the whole sample, whatever rows were left out. With
    replicates, `factors` has each one's weights over the rows' own, and `scales` a value for each.
    """

    scales: Vector
    described: str
    df: float | None
    units: Indices | None = None
    strata: Indices | None = None
    sizes: Indices | None = None
    factors: Matrix | None = None
    mse: bool = False

    def __without_rows__(self) -> "Survey":
        return replace(self, units=None, strata=None, factors=None)


def sampling_weights(block: Block) -> Vector | None:
    """Return the sampling weights of a block, if its model has a design."""
    weights: Vector | None = block.extras.get(WEIGHT)
    return weights


def design_columns(design: SurveyDesign, columns: Columns) -> list[str]:
    """Return the columns that a design names."""
    given = design.weights, design.strata, design.psu, design.fpc
    return [each for each in given if isinstance(each, str)] + _replicate_names(design, columns)


def read_survey(
    design: SurveyDesign, columns: Columns, used: Indices | None, weights: Vector, by_label: bool
) -> Survey:
    """Return the design of a whole frame, for the rows `used`, which have these `weights`."""
    reader = _Reader(columns, np.arange(len(weights)) if used is None else used, by_label)
    if design.replicates is None:
        return _of_units(design, reader)
    return _of_replicates(design, reader, weights)


@dataclass(frozen=True, eq=False)
class _Reader:
    columns: Columns
    used: Indices
    by_label: bool

    def values(self, given: Any, what: str) -> pd.Series:
        """Return an argument's value in every row of the frame."""
        index = self.columns.frame.index
        if isinstance(given, str):
            return self.columns[given]
        given = np.full(len(index), given) if np.isscalar(given) else given
        values, lacking = align(given, index, None, what, by_label=self.by_label)
        if lacking is not None and lacking.any():
            raise uncovered_error(what, index[lacking])
        return values

    def numbers(self, given: Any, what: str) -> Vector:
        """Return the same as numbers."""
        values = self.values(given, what)
        if not pd.api.types.is_numeric_dtype(values):
            raise DataError(f"{what} must be numbers, but holds categories or text.")
        return values.to_numpy(np.float64, na_value=np.nan)

    def named(self, positions: Any) -> str:
        """Name some rows of the frame."""
        return name_rows(self.columns.frame.index[positions])


def _of_units(design: SurveyDesign, reader: _Reader) -> Survey:
    count = len(reader.columns.frame)
    strata, labels = np.zeros(count, np.intp), pd.Index(["all"])
    units, width = np.arange(count), count
    if design.strata is not None:
        strata, labels = pd.factorize(reader.values(design.strata, "strata"))
    if design.psu is not None:
        units, names = pd.factorize(reader.values(design.psu, "psu"))
        width = len(names)
    known = (strata >= 0) & (units >= 0)
    if not known.all():
        # A row without a weight was not sampled, and needs no place in the design.
        weights = reader.numbers(1 if design.weights is None else design.weights, "weights")
        if (lacking := ~known & (weights > 0)).any():
            what = "strata" if (strata[lacking] < 0).any() else "psu"
            raise DataError(
                f"{what} is missing in {reader.named(lacking)}. Every sampled row needs it, even "
                "one outside the subset. Fill it in, or drop those rows."
            )
    units[known], cells = pd.factorize(strata[known] * np.int64(width) + units[known])
    owners = np.asarray(cells // width, np.intp)
    sizes, shares = np.bincount(owners, minlength=len(labels)), np.zeros(len(labels))
    if design.fpc is not None:
        fpc = reader.numbers(design.fpc, "fpc")[known]
        shares = _sampled_shares(fpc, strata[known], sizes, labels)
    present = np.bincount(strata[reader.used], minlength=len(labels)) > 0
    lonely = (sizes == 1) & (shares < 1) & present
    if lonely.any() and (design.lonely == "raise" or lonely.sum() == present.sum() == 1):
        _refuse_lonely(labels[lonely], len(labels))
    if design.lonely != "adjust" and lonely.sum() == present.sum():
        raise DataError(
            "Every stratum has one sampling unit, so none shows how units vary. Check strata= and "
            "psu=, merge strata in pairs, or give lonely='adjust'."
        )
    scales = (1 - shares) * sizes / np.maximum(sizes - 1, 1)
    scales[lonely] *= design.lonely == "adjust"
    if design.lonely == "average":
        scales *= present.sum() / (present.sum() - lonely.sum())
    described = plural(len(owners), "sampling unit")
    if design.strata is not None:
        described += f" in {len(labels):,} {'stratum' if len(labels) == 1 else 'strata'}"
    if design.fpc is not None:
        described += ", drawn from a finite population"
    if lonely.any():
        described += f"; lonely={design.lonely!r} for {lonely.sum():,} with one unit"
    return Survey(scales, described, design.df, units[reader.used], owners, sizes)


def _refuse_lonely(named: pd.Index, strata: int) -> None:
    if strata == 1:
        raise DataError(
            "All rows are in one sampling unit, and standard errors need two. Check psu=."
        )
    which = "stratum {} has" if len(named) == 1 else "strata {} have"
    raise DataError(
        f"The {which.format(listing(map(repr, named.tolist())))} only one sampling unit, which "
        "cannot show how units vary. If the frame was cut down, pass it whole with subset=. "
        "Otherwise merge strata, or give SurveyDesign lonely='adjust' (on the safe side), "
        "'average' or 'certainty'."
    )


def _sampled_shares(fpc: Vector, strata: Indices, sizes: Indices, labels: pd.Index) -> Vector:
    """Return the share of each stratum's units that was drawn."""
    if not (fpc > 0).all():
        raise DataError("fpc must be above zero in every row, and is missing, zero or negative.")
    own = np.full(len(sizes), np.inf if fpc.max() > 1 else 0.0)
    own[strata] = fpc
    if (varies := ~np.isclose(own[strata], fpc, rtol=1e-9, atol=0)).any():
        raise DataError(
            f"fpc varies within the stratum {labels.tolist()[strata[varies][0]]!r}. It is the "
            "number of sampling units in the population of each row's stratum."
        )
    shares = sizes / own if fpc.max() > 1 else own
    if (shares > 1 + 1e-9).any():
        at = int(shares.argmax())
        raise DataError(
            f"fpc says that the stratum {labels.tolist()[at]!r} has {own[at]:g} units, but "
            f"{sizes[at]:,} were drawn from it. Give the number in the population."
        )
    return np.asarray(np.minimum(shares, 1.0))


def _are_names(given: Any) -> bool:
    is_list = isinstance(given, list | tuple | pd.Index) and len(given) > 0
    return is_list and all(isinstance(each, str) for each in given)


def _replicate_names(design: SurveyDesign, columns: Columns) -> list[str]:
    given = design.replicates
    if not isinstance(given, str | re.Pattern):
        return list(given) if _are_names(given) else []
    try:
        names = [name for name in columns.names if re.match(given, name)]
    except re.error as error:
        raise ArgumentError(f"replicates={given!r} is no regular expression: {error}.") from None
    own = design.weights if isinstance(design.weights, str) else None
    if len(names := [name for name in names if name != own]) < 2:
        raise DataError(
            f"replicates={given!r} matches {plural(len(names), 'column')}. Give how the names "
            "of the replicate weights begin, or a list of them."
        )
    return names


def _of_replicates(design: SurveyDesign, reader: _Reader, weights: Vector) -> Survey:
    given: Any = _replicate_names(design, reader.columns)
    if not given and isinstance(design.replicates, pd.DataFrame):
        given = [column for _, column in design.replicates.items()]
    elif not given and np.ndim(design.replicates) == 2:
        given = np.asarray(design.replicates).T
    if (count := len(given)) < 2:
        raise ArgumentError("replicates must have two columns or more, one for each replicate.")
    factors, totals = np.empty((len(weights), count), order="F"), np.empty(count)
    for number, (each, column) in enumerate(zip(given, factors.T, strict=True)):
        values = reader.numbers(each, "replicates")
        own = values if len(values) == len(weights) else values[reader.used]
        if not (np.isfinite(own.sum()) and own.min() >= 0):
            raise DataError(
                f"Replicate weights must be finite and not negative, but replicate {number + 1} "
                f"is not in {reader.named(reader.used[~(own >= 0) | np.isinf(own)])}."
            )
        totals[number] = own.sum() / weights.sum()
        np.divide(own, weights, out=column)
    if not 1 / 3 < totals.mean() < 3:
        raise DataError(
            f"The replicate weights are {totals.mean():.3g} times the size of weights=. If they "
            "are factors, multiply each by the weights."
        )
    method = design._method  # noqa: SLF001
    described = f"{count:,} replicates" + (f" by {_METHODS[method]}" if method else "")
    mse = method == "sdr" if design.mse is None else design.mse
    return Survey(_scales(design, method, factors), described, design.df, factors=factors, mse=mse)


def _scales(design: SurveyDesign, method: str | None, factors: Matrix) -> Vector:
    count = factors.shape[1]
    if design.scale is not None:
        scales = np.array(
            [check_positive("scale", v, or_zero=True) for v in np.ravel(design.scale)]
        )
        if len(scales) not in (1, count) or not scales.any():
            raise ArgumentError(f"scale must be above zero: one number, or {count:,} of them.")
        return np.full(count, scales)
    if method == "jkn":
        # The rest of a stratum makes up for the unit that is left out, by n / (n - 1).
        grown = factors.max(axis=0)
        is_plain = np.isclose(factors, 1, 1e-4) | np.isclose(factors, grown, 1e-4) | (factors == 0)
        if not is_plain.all() or ((factors == 0).any(axis=0) & (grown < 1 + 1e-9)).any():
            raise ArgumentError(
                "These replicates do not show the size n of each one's stratum. Give scale=, with "
                "(n - 1) / n for each."
            )
        return np.asarray(1 / np.maximum(grown, 1))
    if method == "jackknife" and np.mean(np.abs(factors[:2000] - 1) < 1e-9) > 0.4:
        raise ArgumentError(
            "Each of these replicates leaves most weights as they are, so the jackknife is "
            "stratified. Give method='jkn', or 'jk2' if a stratum has one replicate."
        )
    each = {
        "brr": 1 / count,
        "fay": 1 / (count * (1 - (design.fay or 0)) ** 2),
        "jackknife": (count - 1) / count,
        "jk2": 1.0,
        "bootstrap": 1 / (count - 1),
        "sdr": 4 / count,
    }
    return np.full(count, each[str(method)])
