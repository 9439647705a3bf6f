"""Many comparisons at once, with the arguments and results of ``statsmodels.stats``."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from linstat.arguments import check_choice, check_probability
from linstat.exceptions import ArgumentError, DataError
from linstat.inference.hypotheses import multiplicity
from linstat.report.tables import Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SPELLINGS = {"fdr_i": "fdr_bh", "fdr_p": "fdr_bh", "fdr_n": "fdr_by", "fdr_c": "fdr_by"}


def multipletests(
    pvals: Any,
    alpha: float = 0.05,
    method: str = "hs",
    maxiter: int = 1,
    is_sorted: bool = False,
    returnsorted: bool = False,
) -> tuple[Any, Any, float, float]:
    """Return which to reject, the adjusted p-values, and Sidak's and Bonferroni's levels.

    `method` is "bonferroni", "sidak", "holm", "holm-sidak", "simes-hochberg", "hommel", "fdr_bh"
    or "fdr_by". A NaN is no test, and is not counted.

    Examples
    --------
    >>> multipletests([0.01, 0.04], method="holm")[1].tolist()
    [0.02, 0.04]
    """
    name = multiplicity.method_name("method", _SPELLINGS.get(method, method), joint=False)
    p, alpha = np.asarray(pvals, dtype=float), check_probability("alpha", alpha)
    if p.ndim != 1 or ((p < 0) | (p > 1)).any():
        raise DataError("pvals must be a vector of numbers from 0 to 1.")
    adjusted = multiplicity.adjusted_pvalues(np.sort(p) if returnsorted else p, name)
    count = max(int(np.sum(~np.isnan(p))), 1)
    return adjusted <= alpha, adjusted, float(-np.expm1(np.log1p(-alpha) / count)), alpha / count


def fdrcorrection(
    pvals: Any, alpha: float = 0.05, method: str = "indep", is_sorted: bool = False
) -> tuple[Any, Any]:
    """Return the first two of `multipletests`, for "fdr_bh" ("indep") or "fdr_by" ("negcorr")."""
    check_choice("method", method, ("i", "indep", "p", "poscorr", "n", "negcorr"))
    return multipletests(pvals, alpha, f"fdr_{method[0]}")[:2]


def pairwise_tukeyhsd(
    endog: Any, groups: Any, alpha: float = 0.05, use_var: str = "equal"
) -> "TukeyHSDResults":
    """Compare all pairs of group means, referring ``sqrt(2) |t|`` to the studentised range.

    ``use_var="unequal"`` gives Games and Howell's test. For means adjusted for other columns, use
    ``adjusted_differences`` of a fit.

    Examples
    --------
    >>> from linstat import datasets
    >>> birds = datasets.load("penguins").dropna()
    >>> pairwise_tukeyhsd(birds["body_mass_g"], birds["species"]).reject.tolist()
    [False, True, True]
    """
    return MultiComparison(endog, groups).tukeyhsd(alpha, use_var)


class MultiComparison:
    """Values in groups, which are sorted unless `group_order` lists them all."""

    def __init__(self, data: Any, groups: Any, group_order: Any = None) -> None:
        labelled = isinstance(data, pd.Series) and isinstance(groups, pd.Series)
        if labelled and groups.index.is_unique and data.index.isin(groups.index).all():
            groups = groups.loc[data.index]
        values, labels = np.asarray(data, dtype=float), np.asarray(groups)
        if values.ndim != 1 or values.shape != labels.shape:
            raise DataError(f"The data have shape {values.shape}, and the groups {labels.shape}.")
        if not np.isfinite(values).all() or pd.isna(labels).any():
            raise DataError("The data or the groups have missing values. Drop those rows first.")
        table = pd.Series(values).groupby(labels).agg(["mean", "var", "size"])
        if group_order is not None:
            if len(group_order) != len(table) or set(group_order) != set(table.index):
                raise ArgumentError("group_order must list each of the groups once.")
            table = table.loc[list(group_order)]
        if not 2 <= len(table) < len(values):
            raise DataError("A comparison needs two groups or more, and more rows than groups.")
        self._table, self.groupsunique = table, table.index.to_numpy()

    def tukeyhsd(self, alpha: float = 0.05, use_var: str = "equal") -> "TukeyHSDResults":
        """Return `pairwise_tukeyhsd` of the groups."""
        equal = check_choice("use_var", use_var, ("equal", "unequal")) == "equal"
        return TukeyHSDResults(self._table, alpha, equal=equal)


class TukeyHSDResults:
    """Each pair's ``meandiffs``, ``confint``, ``pvalues`` and ``reject``; it prints as a table."""

    def __init__(self, groups: pd.DataFrame, alpha: float, *, equal: bool) -> None:
        means, variances, sizes = groups.to_numpy(float).T
        count, self._pairs = len(means), np.triu_indices(len(means), 1)
        self.df_total = int(sizes.sum()) - count
        self.variance = np.nansum(variances * (sizes - 1)) / self.df_total if equal else variances
        shares = (self.variance / sizes)[np.array(self._pairs)]
        se = np.sqrt(shares.sum(axis=0))
        if not (se > 0).all():
            raise DataError("Some groups have no variation within them to judge a difference by.")
        df = np.full(len(se), float(self.df_total))
        if not equal:
            df = se**4 / np.sum(shares**2 / (sizes - 1)[np.array(self._pairs)], axis=0)
        self.alpha, self.groupsunique, self._means = alpha, groups.index.to_numpy(), means
        self.group_c, self.group_t = self.groupsunique[np.array(self._pairs)]
        self.meandiffs = means[self._pairs[1]] - means[self._pairs[0]]
        self.pvalues = multiplicity.pairwise_pvalues(self.meandiffs / se, se, df, "tukey", count)
        reach = multiplicity.pairwise_critical(alpha, df, "tukey", count, len(se))
        self.q_crit = np.sqrt(2) * (reach[0] if equal else reach)
        self.std_pairs, self._reach = se / np.sqrt(2), reach * se
        self.confint = self.meandiffs[:, None] + np.outer(self._reach, [-1, 1])
        self.reject = np.abs(self.meandiffs) > self._reach

    def summary_frame(self) -> pd.DataFrame:
        """Return a row for each pair, whose difference is ``group_t`` less ``group_c``."""
        names = ["group_t", "group_c", "meandiff", "p-adj", "lower", "upper", "reject"]
        pairs = self.group_t, self.group_c, self.meandiffs, self.pvalues, *self.confint.T
        return pd.DataFrame(dict(zip(names, (*pairs, self.reject), strict=True)))

    def summary(self) -> Table:
        """Return the table, whose difference is ``group2`` less ``group1``."""
        frame = self.summary_frame().set_index(["group_c", "group_t"])
        title = f"Multiple comparison of means: Tukey HSD, FWER={self.alpha:g}"
        return Table(frame.rename_axis(["group1", "group2"]), title)

    def plot_simultaneous(
        self,
        comparison_name: Any = None,
        ax: "Axes | None" = None,
        figsize: tuple[float, float] = (10, 6),
        xlabel: str | None = None,
        ylabel: str | None = None,
    ) -> "Figure":
        """Plot the means with intervals that overlap about when a pair does not differ.

        The groups that differ from `comparison_name` stand out.
        """
        from linstat.api import plots

        names, count = self.groupsunique.tolist(), len(self._means)
        # Half-widths whose sums are nearest, in least squares, to each pair's own.
        members = sum(np.eye(count)[at] for at in self._pairs)
        halves = np.linalg.lstsq(members, self._reach, rcond=None)[0]
        differs, chosen = np.zeros(count, dtype=bool), None
        if comparison_name is not None:
            chosen = names.index(check_choice("comparison_name", comparison_name, names))
            for one, other in (self._pairs, self._pairs[::-1]):
                differs[other[(one == chosen) & self.reject]] = True
        return plots.simultaneous(
            ax, figsize, names, self._means, halves, chosen, differs, (xlabel, ylabel)
        )

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()
