"""Quantile regression."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_choice, check_each, check_probability
from linstat.data import prepare
from linstat.data.sample import Sample
from linstat.data.survey import SurveyDesign
from linstat.derived import kept
from linstat.exceptions import ArgumentError, DataError, RankWarning, warn
from linstat.inference.covariance.request import kind_of
from linstat.inference.covariance.sandwich import covariance_of_fit
from linstat.inference.covariance.scores import (
    ScoreRule,
    inverse_curvature,
    psi_scores,
    sandwich,
    with_non_estimable,
)
from linstat.inference.diagnostics.one_step import scaled_residuals
from linstat.inference.estimates import Covariance, Estimates
from linstat.inference.plotting.residuals import ResidualRows
from linstat.inference.satterthwaite import ByCoefficient
from linstat.inference.terms import as_list, check_panels, design_column
from linstat.inference.working import WorkingSample, solve_sample, warn_of_degeneracy
from linstat.linalg.block import Block, RowFunction, gathered
from linstat.linalg.solution import Solution
from linstat.linalg.types import Matrix, Vector
from linstat.models.quantile.density import Density, density_at, hall_sheather
from linstat.models.quantile.restarts import settled
from linstat.models.quantile.simplex import fit_quantile
from linstat.report.tables import Summary
from linstat.results.base import (
    FromFormula,
    Model,
    Scope,
    build,
    sample_of,
)
from linstat.results.estimating import EstimatingResults
from linstat.results.groups import takes_by
from linstat.results.normal import data_options
from linstat.results.several import SeveralFits
from linstat.results.survey import takes_design
from linstat.stored import stored

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def quantreg(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    weights: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "QuantReg":
    """Make a quantile regression, whose ``fit(q)`` minimises ``sum(e * (q - (e < 0)))`` exactly.

    Here ``e = y - X b``. The arguments are those of `linstat.ols`, but `weights` multiply each
    row's loss, as in R's ``rq``.

    Examples
    --------
    >>> from linstat import datasets, quantreg
    >>> fit = quantreg("invest ~ value", datasets.load("grunfeld")).fit([0.1, 0.5, 0.9])
    >>> fit.params.loc["value"].round(3).tolist()
    [0.054, 0.123, 0.207]
    """
    sample = prepare.from_formula(
        formula,
        data,
        data_options(missing, subset, weights),
        eval_env=eval_env,
        design=design,
        panel=panel,
    )
    return build(QuantReg, sample)


@stored("quantreg_model")
class QuantReg(Model):
    """Quantile regression from arrays. See `linstat.quantreg`. No constant is added to `exog`."""

    def __init__(
        self,
        endog: Any,
        exog: Any,
        missing: str = "drop",
        *,
        subset: Any = None,
        weights: Any = None,
    ) -> None:
        self._initialise(
            prepare.from_arrays(
                endog, exog, data_options(missing, subset, weights), intercept=False
            )
        )

    from_formula = FromFormula(quantreg)

    @takes_by
    @takes_design
    def fit(
        self,
        q: float | Iterable[float] = 0.5,
        vcov: str = "adaptive",
        *,
        cov_type: str = "nonrobust",
        cov_kwds: Mapping[str, Any] | None = None,
        cluster: Any = None,
        by: Any = None,
        kernel: str = "epa",
        bandwidth: str = "hsheather",
        max_iter: int | None = None,
        p_tol: float | None = None,
    ) -> "QuantileResults | SeveralQuantileResults":
        """Fit one quantile, or each of a list.

        Parameters
        ----------
        q : float or list of float
            Strictly between 0 and 1.
        vcov : {"adaptive", "sandwich", "iid", "robust"}
            The default holds its level in the tails, under unequal spread and with ties, and gives
            each test its own degrees of freedom. "sandwich" is Powell's. The others are
            statsmodels', which take the density at the quantile to be the same in every row. Those
            three use Epanechnikov's kernel with Hall and Sheather's bandwidth.
        by
            As in `linstat.OLS.fit`.
        cov_type, cov_kwds, cluster
            Another sum of the scores' products for the sandwich, as in `linstat.OLS.fit`.
        kernel, bandwidth, max_iter, p_tol
            Accepted for statsmodels' sake. The first two must keep their defaults, and the fit is
            exact.
        """
        check_choice("kernel", kernel, ["epa"])
        check_choice("bandwidth", bandwidth, ["hsheather"])
        levels = list(dict.fromkeys(check_each("q", q, check_probability)))
        robust = (
            None if kind_of(cov_type, cluster) == "nonrobust" else (cov_type, cov_kwds, cluster)
        )
        check_choice("vcov", vcov, ("adaptive", "sandwich", "iid", "robust"))
        if robust and vcov in ("iid", "robust"):
            raise ArgumentError("Clusters and cov_type need vcov='adaptive' or 'sandwich'.")
        plain = solve_sample(_working(self._sample))
        warnings = warn_of_degeneracy(self._sample, plain)
        fits = [self._fit(plain, level, warnings, vcov, robust) for level in levels]
        return SeveralQuantileResults(self, fits, plain) if isinstance(q, Iterable) else fits[0]

    def _fit(
        self,
        plain: Solution,
        level: float,
        warnings: list[str],
        vcov: str,
        robust: tuple[Any, ...] | None,
    ) -> "QuantileResults":
        sample = self._sample
        solution, is_unique = _solved(_working(sample), plain, level)
        residuals = gathered(_working(sample).reduce_blocks, solution.whitened_residuals)
        residuals[np.abs(residuals) <= solution.noise] = 0.0
        loss = float(np.sum(residuals * (level - (residuals < 0))))
        spread = np.sqrt((plain.rss + plain.ess) / sample.nobs)
        rule = QuantileRule(solution, level, _bandwidth(residuals, level, spread), loss)
        if not is_unique:
            warnings = [*warnings, warn(_NOT_UNIQUE.format(level), RankWarning)]
        covariance = Covariance(vcov, np.nan, np.nan, True)
        density = None
        if vcov == "adaptive" and not plain.is_perfect:
            density = density_at(_working(sample), solution, level, residuals)
        if density:
            rule = replace(rule, density=density.curvature)
            covariance = _adaptive(sample, rule, density, robust)
        elif rule.bandwidth <= 0 or vcov == "adaptive":
            warnings = (
                warnings
                if plain.is_perfect
                else [*warnings, warn(_NO_DENSITY.format(level), RankWarning)]
            )
        elif vcov == "iid":
            scale = level * (1 - level) / rule.kernel(residuals).mean() ** 2
            covariance = Covariance(vcov, float(scale), plain.df_resid, True)
        elif vcov == "robust":
            bare = replace(psi_scores(sample, rule)[0], inverse=None)
            meat = covariance_of_fit(sample, bare, "HC0").matrix
            meat = meat / rule.kernel(residuals).mean() ** 2
            covariance = Covariance(
                vcov, float(np.trace(meat)) / len(meat), plain.df_resid, True, meat
            )
        elif robust is None:
            covariance = replace(
                sandwich(sample, rule, "HC0", None, True, None), kind=vcov, notes=[]
            )
        else:
            covariance = sandwich(sample, rule, robust[0], robust[1], True, robust[2])
        beyond = sample.nobs * min(level, 1 - level)
        if (
            (density or rule.bandwidth > 0)
            and beyond < (1 if density else 5 * plain.rank)
            and abs(level - 0.5) > 0.3
        ):
            note = _FEW.format(beyond, level)
            # With no row beyond the fit, the bandwidth and the errors shrink towards zero.
            warnings = [*warnings, warn(note) if beyond < 1 else note]
        return QuantileResults(self, rule, warnings, covariance)


_NOT_UNIQUE = (
    "At q={:g} the solution is not unique: other coefficients have the same least loss, as any "
    "number between the middle two is a median of an even count. These are one corner of that set."
)
_NO_DENSITY = (
    "At q={:g} so many residuals are tied that they have no density, so standard errors and tests "
    "are NaN. Use vcov='adaptive', or a glm for a discrete response."
)
_FEW = "The rows beyond q={1:g}, about {0:.2g}, are too few to trust these standard errors."


def _squared_weights(block: Block) -> Block:
    """Make whitening multiply each row by its weight, and so its loss too."""
    return block if block.weights is None else replace(block, weights=block.weights**2)


def _working(sample: Sample) -> Sample:
    return WorkingSample(sample, _squared_weights) if sample.weighted else sample


def _response_and_weight(block: Block) -> Matrix:
    return np.column_stack([block.y, np.broadcast_to(block.whitener.precisions(), len(block))])


def _solved(sample: Sample, plain: Solution, level: float) -> tuple[Solution, bool]:
    if plain.is_perfect or not plain.rank:
        return plain, True

    def search(start: Solution) -> tuple[Vector, bool]:
        found = fit_quantile(partial(sample.reduce_blocks, ordered=True), start, level)
        if found is None:
            raise DataError(
                f"The search at q={level:g} failed. The columns may be too nearly collinear."
            )
        return found

    return settled(sample.reduce_blocks, plain, search)


def _adaptive(
    sample: Sample, rule: "QuantileRule", density: Density, robust: tuple[Any, ...] | None
) -> Covariance:
    """Return the sandwich, with degrees of freedom for the uncertainty of the density."""
    solution, df = rule.solution, density.df
    if robust:
        covariance = sandwich(sample, rule, robust[0], robust[1], True, robust[2])
        own = Estimates(solution, covariance).coefficients().df
        if kind_of(robust[0], None) != "nonrobust" or not (df < own / 2).any():
            return covariance
        df = np.fmin(df, own)
    else:
        bread, non_estimable = inverse_curvature(density.curvature)
        meat = rule.level * (1 - rule.level) * bread @ bread
        scale = float(np.trace(meat)) / len(meat)
        covariance = with_non_estimable(
            Covariance("adaptive", scale, solution.df_resid, True, meat), non_estimable
        )
    return replace(covariance, adjustment=ByCoefficient.of(solution.coefficient_rows(), df))


def _bandwidth(residuals: Vector, level: float, spread: float) -> float:
    """Return that of Hall and Sheather (1988), in the units of the response."""
    reach = hall_sheather(level, len(residuals))
    while reach >= min(level, 1 - level):
        reach /= 2
    spread = min(spread, np.diff(np.quantile(residuals, [0.25, 0.75]))[0] / 1.34)
    return float(spread * (special.ndtri(level + reach) - special.ndtri(level - reach)))


@stored("quantile_rule")
@dataclass(frozen=True, eq=False)
class QuantileRule(ScoreRule):
    """The fit at a quantile `level`, with its `loss` and the `bandwidth` for its density.

    `density` is the sum of ``density * q q'``, if that was found without the kernel.
    """

    level: float
    bandwidth: float
    loss: float
    density: Matrix | None = None

    def sums(self, block: Block) -> Matrix:
        """Return the products of [psi q] with psi, over the block's share of the curvature."""
        if self.density is None:
            return super().sums(block)
        q, residuals = self.solution.whitened(block)
        scores, sums = self.scores(residuals), np.zeros((self.solution.rank + 1,) * 2)
        sums[0] = np.r_[scores @ scores, scores @ q]
        sums[1:, 1:] = self.density * (len(block) / self.solution.nobs)
        return sums

    def working(self, block: Block) -> Block:
        """Return the rows with the weights of least squares that multiply them as the loss does."""
        return _squared_weights(block)

    def scores(self, residuals: Vector) -> Vector:
        """Return the slope of the check loss; for a row on the fit, its root mean square."""
        return np.where(
            np.abs(residuals) <= self.solution.noise,
            np.sqrt(self.level * (1 - self.level)),
            self.level - (residuals < 0),
        )

    def kernel(self, residuals: Vector) -> Vector:
        """Return each residual's part in the density at zero."""
        distances = np.minimum(np.abs(residuals / self.bandwidth), 1)
        return np.asarray(0.75 / self.bandwidth * (1 - distances**2))

    def slopes(self, residuals: Vector) -> Vector:
        """Return the `kernel`, with little weight on the rows that the fit was made to meet."""
        is_met = np.abs(residuals) <= self.solution.noise
        return np.asarray(self.kernel(residuals) * np.where(is_met, 0.25, 1.0))


@stored("quantile_results")
@dataclass(frozen=True, eq=False, repr=False)
class QuantileResults(EstimatingResults):
    """The fit at one quantile, which passes through as many rows as it has coefficients."""

    _rule: QuantileRule

    @property
    def q(self) -> float:
        """The quantile."""
        return self._rule.level

    @property
    def loss(self) -> float:
        """The least check loss, ``sum(resid * (q - (resid < 0)))``."""
        return self._rule.loss

    @kept
    def prsquared(self) -> float:
        """``1 - loss / loss of a constant alone`` (Koenker and Machado, 1999)."""
        y, weights = gathered(self._sample.reduce_blocks, _response_and_weight).T
        below = np.cumsum(weights[order := np.argsort(y)])
        gaps = weights * (y - y[order[np.searchsorted(below, self.q * below[-1])]])
        return 1 - self.loss / (float(np.sum(gaps * (self.q - (gaps < 0)))) or np.nan)

    @property
    def rsquared(self) -> float:
        """Not defined for this family: see `prsquared`."""
        raise AttributeError("A quantile fit has no R-squared. See prsquared.")

    def summary(
        self, alpha: float = 0.05, *, exponentiate: bool = False, standardize: bool = False
    ) -> Summary:
        """Return the facts of the fit, the coefficients with ``1 - alpha`` intervals, and notes.

        `exponentiate` shows ratios, and `standardize` the effects of one standard deviation.
        """
        facts = [
            ("Quantile", f"{self.q:g}"),
            ("Pseudo R-squared", self.prsquared),
            ("Covariance Type", self.cov_type),
        ]
        return self._summary(
            "Quantile Regression Results",
            facts,
            self._tested_table(alpha, exponentiate, standardize),
            alpha=alpha,
        )

    @property
    def _noise(self) -> None:
        return None

    @property
    def _scaled_residuals(self) -> RowFunction:
        squares = np.sum(
            gathered(self._working.reduce_blocks, self._solution.whitened_residuals) ** 2
        )
        return partial(scaled_residuals, self._rule.residuals, squares / self.df_resid)

    def _check_comparable(self, other: object) -> None:
        super()._check_comparable(other)
        if getattr(other, "q", None) != self.q:
            raise DataError("The fits are at different quantiles. Fit both at the same.")

    def _refitter(self) -> Callable[[Sample], Vector]:
        return lambda drawn: _solved(rows := _working(drawn), solve_sample(rows), self.q)[
            0
        ].params()

    @property
    def _panels(self) -> Sequence[str]:
        return "residuals", "below", "leverage", "resid_leverage"

    def _digest_residuals(self) -> ResidualRows:
        return replace(super()._digest_residuals(), level=self.q)


@stored("several_quantile_results")
@dataclass(frozen=True, eq=False, repr=False)
class SeveralQuantileResults(SeveralFits[QuantileResults]):
    """The fits at several quantiles. ``fit[0.5]`` is that at one. Straight lines may cross."""

    model: QuantReg
    _plain: Solution

    @property
    def q(self) -> list[float]:
        """The quantiles."""
        return [fit.q for fit in self._fits]

    def plot_coefficients(
        self, alpha: float = 0.05, *, terms: Any = None, fig: "Figure | None" = None
    ) -> "Figure":
        """Plot each coefficient across the quantiles, beside that of least squares.

        `terms` names the coefficients to draw. Each interval has level ``1 - alpha``.
        """
        from linstat.report.plots import margins

        design = sample_of(self.model).design
        least_squares = pd.Series(self._plain.params(), design.index)
        if terms is None:
            check_panels(len(least_squares := least_squares.dropna()))
        else:
            least_squares = least_squares.iloc[
                [design_column(design, name) for name in as_list(terms)]
            ]
        return margins.across_quantiles(fig, self._each.coef_table(alpha), least_squares, alpha)

    @property
    def params(self) -> pd.DataFrame:
        """The coefficients, with a column for each quantile."""
        return pd.DataFrame({fit.q: fit.coef_table()["coef"] for fit in self._fits})

    @property
    def _keys(self) -> pd.Index:
        return pd.Index(self.q, name="q")
