"""How reliable the sum of a scale's items is."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice, check_probability, listed
from linstat.data.frames import listing, plural
from linstat.data.sample import Sample
from linstat.exceptions import DataError, warn
from linstat.linalg.block import Block
from linstat.linalg.subspace import Scaled
from linstat.linalg.types import Matrix, Vector
from linstat.models.factors.extraction import Extraction, extract, is_definite
from linstat.models.factors.items import correlations_of, read_items, standardised, why_singular
from linstat.report.summary import headings
from linstat.report.tables import Summary, Table, facts_table
from linstat.storage import archive
from linstat.stored import stored


def reliability(
    table: object = None,
    data: object = None,
    *,
    reverse: Any = (),
    missing: str = "drop",
    subset: object = None,
) -> "Reliability":
    """Return the reliability of the sum of some items: the share of its variance that is no error.

    With k items whose covariance is S, Cronbach's alpha is ``k / (k - 1) (1 - tr(S) / sum(S))``.
    With the loadings l and error variances psi of one factor, by maximum likelihood, McDonald's
    omega is ``sum(l)^2 / (sum(l)^2 + sum(psi))``. Alpha is too low unless the loadings are equal.

    Parameters
    ----------
    table, data, missing, subset
        As in `linstat.factor_analysis`.
    reverse : name, or list of them
        Items that are worded the other way, and are to be scored backwards. A warning names any
        that seem to be.

    Examples
    --------
    >>> from linstat import datasets, reliability
    >>> votes = datasets.load("house_votes")[["el_salvador_aid", "crime", "mx_missile"]]
    >>> round(reliability(votes, reverse="mx_missile").alpha, 2)
    0.88
    """
    sample = read_items(table, data, missing, subset)[0]
    scaled, names = standardised(sample, 2, "Reliability"), sample.design.index
    turned = [check_choice("reverse", name, names.tolist()) for name in listed(reverse)]
    signs, sizes = np.where(names.isin(turned), -1.0, 1.0), scaled.scale / scaled.scale.max()
    correlations = correlations_of(scaled) * np.outer(signs, signs)
    cov, notes = correlations * np.outer(sizes, sizes), list(sample.notes)
    if cov.sum() < 1e-12:
        raise DataError("The items have the same sum in every row. Give reverse=, or drop one.")
    if turned:
        notes.append(f"Scored backwards: {listing(map(repr, turned), len(turned))}.")
    notes += _warn_of_reversed(correlations, sample, signs)
    found, more = _one_factor(correlations, sample)
    each = [_alpha(cov), (np.nan, np.zeros_like(cov)) if found is None else _omega(found, sizes)]
    # The slopes are now in the correlations of the items as they were given.
    slopes = np.array([each[0][1] * np.outer(sizes, sizes), each[1][1]]) * np.outer(signs, signs)
    errors, df = _errors(sample, scaled, slopes)
    items = {
        "mean": scaled.centre + scaled.offset,
        "sd": scaled.scale,
        **_without_each(cov),
        "loading": np.full(len(cov), np.nan) if found is None else found.loadings[:, 0],
    }
    estimates, standard = np.array([value for value, _ in each]), _alpha(correlations)[0]
    return Reliability(
        sample.nobs, standard, estimates, errors, df, names.tolist(), items, notes + more
    )


def _alpha(cov: Matrix) -> tuple[float, Matrix]:
    """Return alpha, and its slope in each covariance."""
    factor, total, own = len(cov) / (len(cov) - 1), cov.sum() or np.nan, np.trace(cov)
    return float(factor * (1 - own / total)), factor * (own / total - np.eye(len(cov))) / total


def _omega(found: Extraction, sizes: Vector) -> tuple[float, Matrix]:
    """Return omega for items with these standard deviations, and its slope in each correlation."""
    loadings, inverse = found.loadings[:, 0], np.linalg.inv(found.fitted)
    true, error = loadings @ sizes, found.uniquenesses @ sizes**2
    gradient = np.r_[2 * true * error * sizes, -((true * sizes) ** 2)] / (true**2 + error) ** 2
    weights = inverse @ loadings
    own, mixed = (loadings @ weights) * inverse + np.outer(weights, weights), 2 * inverse * weights
    information = np.block([[2 * own, mixed], [mixed.T, inverse**2]])
    by_loading, by_uniqueness = np.split(np.linalg.lstsq(information, gradient, rcond=1e-12)[0], 2)
    move = np.outer(by_loading, loadings)
    slopes = inverse @ (move + move.T + np.diag(by_uniqueness)) @ inverse
    return float(true**2 / (true**2 + error)), slopes


def _one_factor(correlations: Matrix, sample: Sample) -> tuple[Extraction | None, list[str]]:
    if len(correlations) < 3:
        return None, ["Omega needs three items. For two, report the standardised alpha."]
    if not is_definite(correlations):
        return None, [warn(f"Omega is undefined. {why_singular(correlations, sample)}")]
    found, notes = extract(correlations, 1, by_likelihood=True), []
    if len(lost := sample.design.index[found.uniquenesses == 0]):
        notes.append(
            f"The factor behind omega is just {lost[0]!r}, whose uniqueness is 0. The items may "
            "measure several things; see factor_analysis."
        )
    return found._replace(loadings=found.loadings * (np.sign(found.loadings.sum()) or 1)), notes


def _without_each(cov: Matrix) -> dict[str, Vector]:
    own, shared, count = cov.diagonal(), cov.sum(axis=0) - cov.diagonal(), len(cov) - 1
    rest = cov.sum() - 2 * shared - own
    rest = np.where(rest > 1e-13 * cov.sum(), rest, np.nan)
    alphas = count / (count - 1 or np.nan) * (1 - (own.sum() - own) / rest)
    return {"item_rest": shared / np.sqrt(own * rest), "alpha_if_dropped": alphas}


def _warn_of_reversed(correlations: Matrix, sample: Sample, signs: Vector) -> list[str]:
    """Warn of items that clearly run against most of the others."""
    ways = np.where(np.linalg.eigh(correlations)[1][:, -1] < 0, -1, 1)
    ways *= np.sign(ways.sum()) or ways[0]
    agreement = _without_each(correlations * np.outer(ways, ways))["item_rest"]
    is_against = (ways < 0) & (agreement * np.sqrt(sample.nobs) > 2)
    if not is_against.any():
        return []
    names = sample.design.index
    return [
        warn(
            f"The other items correlate negatively with {listing(map(repr, names[is_against]))}, "
            "which lowers the reliability. If that is due to wording, give "
            f"reverse={names[is_against != (signs < 0)].tolist()!r}."
        )
    ]


def _errors(sample: Sample, scaled: Scaled, slopes: Matrix) -> tuple[Vector, Vector]:
    """Return errors that assume no distribution, and Satterthwaite's df for their squares."""
    nobs = sample.nobs
    sums = sample.sum_blocks(partial(_powers, scaled.centre, scaled.offset, scaled.scale, slopes))
    squares, fourths = sums
    with np.errstate(invalid="ignore", divide="ignore"):
        df = 2 / np.maximum(fourths / squares**2 - 1 / nobs, 2 / (nobs - 1))
    return np.sqrt(squares / ((nobs - 1) * (nobs - 3))), df


def _powers(centre: Vector, offset: Vector, scale: Vector, slopes: Matrix, block: Block) -> Matrix:
    """Sum powers of the rows' influences, whose mean is 0 since no unit changes a reliability."""
    z = (block.x - centre - offset) / scale
    squares = np.sum(z @ slopes * z, axis=2) ** 2
    return np.array([squares.sum(axis=1), np.sum(squares**2, axis=1)])


@stored("reliability")
@dataclass(frozen=True, eq=False, repr=False)
class Reliability(archive.Saveable):
    """What `linstat.reliability` found.

    Attributes
    ----------
    nobs : int
        The number of rows used.
    standardized_alpha : float
        The alpha of the items after each is scaled to variance 1.
    """

    nobs: int
    standardized_alpha: float
    _estimates: Vector
    _errors: Vector
    _df: Vector
    _names: list[Any]
    _items: dict[str, Vector]
    _notes: list[str]

    @property
    def alpha(self) -> float:
        """Cronbach's alpha."""
        return float(self._estimates[0])

    @property
    def omega(self) -> float:
        """McDonald's omega."""
        return float(self._estimates[1])

    @property
    def items(self) -> pd.DataFrame:
        """A row for each item.

        It has its ``mean`` and ``sd`` as given, its correlation ``item_rest`` with the sum of the
        others, their ``alpha_if_dropped``, and its standardised ``loading`` on the one factor.
        """
        return pd.DataFrame(self._items, pd.Index(self._names), copy=True)

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Return ``1 - alpha`` intervals for alpha and omega, which do not assume normal items.

        They come from the delta method for ``log(1 - reliability)``.
        """
        quantile = special.stdtrit(self._df, 1 - check_probability("alpha", alpha) / 2)
        left = np.where(self._estimates < 1 - 1e-12, 1 - self._estimates, np.nan)
        with np.errstate(over="ignore"):
            ends = 1 - left * np.exp(np.outer([1, -1], quantile * self._errors / left))
        ends[:, 1] = np.maximum(ends[:, 1], 0)
        return pd.DataFrame(ends.T, ["alpha", "omega"], ["ci_lower", "ci_upper"])

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return both coefficients with ``1 - alpha`` intervals, the table of items, and notes."""
        both = self.conf_int(alpha).rename(columns=headings(alpha))
        both.insert(0, "estimate", self._estimates)
        both.insert(1, "std err", self._errors)
        facts = [
            ("Rows", self.nobs),
            ("Items", len(self._names)),
            ("Standardised alpha", self.standardized_alpha),
        ]
        items = self.items.dropna(axis=1, how="all")
        tables = [facts_table(facts), Table(both.dropna(subset="estimate")), Table(items)]
        return Summary("Reliability", tables, self._notes)

    def __repr__(self) -> str:
        return (
            f"<Reliability of {plural(len(self._names), 'item')}: alpha {self.alpha:.3f}, "
            f"omega {self.omega:.3f}; see .summary()>"
        )

    def __has_rows__(self) -> bool:
        return False
