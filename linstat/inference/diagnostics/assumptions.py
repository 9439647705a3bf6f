"""The table of checks of a fit's assumptions, and the checks of least squares."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from linstat.data.design import Design
from linstat.data.sample import Sample
from linstat.inference.covariance.request import CLUSTERED
from linstat.inference.diagnostics import auxiliary
from linstat.inference.diagnostics.collinearity import (
    NOTABLE_INFLATION,
    inflation_table,
)
from linstat.inference.diagnostics.null_distributions import (
    NullResiduals,
    jarque_bera_statistics,
    unequal_variance,
)
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Vector

# White's test has a column for each product of two predictors.
MOST_PRODUCTS = 300
_LEAST_P = 1e-300
_HETEROSKEDASTIC = ("HC0", "HC1", "HC2", "HC3", "HAC", "DK", "conley", *CLUSTERED)
# Stands for the advice that `gam_advice` spells out.
CURVED = "try gam"
NOT_NORMAL = "see plot_qq; prediction intervals suffer most"


class _Unabridged(pd.DataFrame):
    """A frame that prints whole, since pandas would hide the verdicts in a narrow terminal."""

    def __repr__(self) -> str:
        return str(self.to_string(float_format=_number, na_rep=""))


def _number(value: float) -> str:
    return f"{'<' if value == _LEAST_P else ''}{value:.4g}"


class Check(NamedTuple):
    """A test of an assumption. One with no p-value is `doubtful` by a rule of thumb."""

    name: str
    assumption: str
    statistic: float
    pvalue: float
    advice: str
    doubtful: bool | None = None


def checks_table(checks: Iterable[Check], alpha: float) -> pd.DataFrame:
    """Return a row for each check, with a verdict and, where that is doubtful, advice."""
    rows = {}
    for name, assumption, statistic, pvalue, advice, doubtful in checks:
        verdict = _verdict(pvalue, pvalue < alpha, advice)
        verdict = verdict if doubtful is None else _verdict(statistic, doubtful, advice)
        rows[name] = assumption, statistic, max(pvalue, _LEAST_P), *verdict
    columns = ["assumption", "statistic", "pvalue", "verdict", "advice"]
    return _Unabridged(list(rows.values()), pd.Index(list(rows), name="test"), columns)


def collinearity_check(design: Design, solution: Solution) -> Check:
    """Return the greatest variance inflation factor of any term."""
    factors = inflation_table(design, solution)["se_factor"] ** 2
    worst = np.inf if len(solution.basis.aliased) else factors.max()
    advice = "see aliased" if np.isinf(worst) else "see vif(); separate effects are imprecise"
    return Check("VIF", "no collinearity", worst, np.nan, advice, worst > NOTABLE_INFLATION)


def variance_advice(cov_type: str, otherwise: str) -> str:
    """Return what to do about unequal variances, unless the covariance has seen to them."""
    return f"the {cov_type} errors allow for this" if cov_type in _HETEROSKEDASTIC else otherwise


class _Checks:
    """The tests whose chi-squared distributions may not suit the design, with their p-values."""

    def __init__(self, sample: Sample, solution: Solution, lags: int) -> None:
        self._sample, self._solution, self._lags = sample, solution, lags
        n, rank = solution.nobs, solution.rank + solution.absorbed
        # Each coefficient can bias a correlation of residuals by 1 / n.
        self._is_large = n > 400 and lags * rank**2 < 0.3 * n
        width = max(solution.rank, min(MOST_PRODUCTS, solution.rank**2 // 2))
        is_drawn = not (self._is_large or solution.absorbed) and NullResiduals.fit_in_memory(
            n, width
        )
        self._null = NullResiduals(sample, solution) if is_drawn else None

    def variance(self, columns: str) -> tuple[float, float]:
        test = auxiliary.variance_test(self._sample, self._solution, columns)
        statistic, pvalue = test.lagrange()[:2]
        if self._null is None:
            return statistic, pvalue if test.df**1.5 < 0.2 * self._solution.nobs else np.nan
        x = self._null.gather(partial(auxiliary.variance_columns, self._solution, columns))
        basis = test.solution.unwhitened(Block(x, np.empty(0)))[:, 1:]
        return statistic, self._null.pvalue(partial(unequal_variance, basis), test.df, pvalue)

    def serial(self) -> tuple[float, float]:
        sample, solution, lags = self._sample, self._solution, self._lags
        statistic, pvalue = auxiliary.serial_test(sample, solution, lags).lagrange()[:2]
        if self._null is not None:
            return statistic, self._null.pvalue(partial(self._null.serial, lags), lags, pvalue)
        if self._is_large:
            return statistic, pvalue
        # Independent errors give a Durbin-Watson near 2 unless neighbouring rows are alike.
        bias = auxiliary.durbin_watson_moments(sample, solution)[0] / 2 - 1
        crowding = 1 - solution.df_resid / solution.nobs
        return statistic, pvalue if lags * (solution.nobs * bias**2 + crowding) < 0.6 else np.nan

    def normality(self, statistic: float, pvalue: float) -> tuple[float, float]:
        if self._null is None:
            return statistic, pvalue
        return statistic, self._null.pvalue(jarque_bera_statistics, 2, pvalue)


def least_squares_checks(
    sample: Sample, solution: Solution, shape: Mapping[str, float], cov_type: str, lags: int
) -> list[Check]:
    """Return the classical tests of the whitened residuals."""
    width = len(solution.basis.columns)
    is_narrow = width * (width + 3) / 2 <= min(MOST_PRODUCTS, solution.nobs - 2)
    reset = pagan = white = watson = godfrey = (np.nan, np.nan)
    normal = shape["jarque_bera"], shape["jarque_bera_pvalue"]
    if not solution.is_perfect:
        powers = partial(auxiliary.fitted_powers, solution, (2, 3))
        test = auxiliary.addition_test(sample, solution, powers)
        reset = test.fvalue, test.f_pvalue
        checks = _Checks(sample, solution, lags)
        pagan, white = map(checks.variance, ("predictors", "products" if is_narrow else "fitted"))
        steps = shape["durbin_watson"]
        watson = steps, auxiliary.durbin_watson_pvalue(sample, solution, steps)
        godfrey, normal = checks.serial(), checks.normality(*normal)
    spread = f"use cov_type='HC3', or {'other weights' if sample.weighted else 'wls'}"
    spread = variance_advice(cov_type, spread)
    serial = "if rows are in order, use HAC, CR2 or gls"
    if cov_type == "HAC":
        serial = "the HAC errors allow for this, up to maxlags"
    elif cov_type in CLUSTERED:
        serial = "the standard errors allow for this within clusters"
    tests = {
        "RESET": ("linear mean", *reset, CURVED),
        "Breusch-Pagan": ("constant variance", *pagan, spread),
        "White" if is_narrow else "White (fitted values)": ("constant variance", *white, spread),
        "Durbin-Watson": ("uncorrelated errors", *watson, serial),
        "Breusch-Godfrey": ("uncorrelated errors", *godfrey, serial),
        "Jarque-Bera": ("normal errors", *normal, NOT_NORMAL),
    }
    return [Check(name, *test) for name, test in tests.items()]


def _verdict(evidence: float, is_doubtful: bool, advice: str) -> tuple[str, str]:
    if np.isnan(evidence):
        return "cannot be tested", ""
    return ("doubtful", advice) if is_doubtful else ("no evidence against", "")


@dataclass(frozen=True, eq=False)
class Shape:
    """`powers` sums ``(e - centre) ** k`` for k up to 4, and `steps` sums ``diff(e) ** 2``."""

    centre: float
    powers: Vector
    steps: float
    first: float
    last: float

    @classmethod
    def of(cls, values: Vector) -> "Shape":
        """Summarise consecutive values."""
        if not len(values):
            return cls(0.0, np.zeros(5), 0.0, 0.0, 0.0)
        centre = float(values.mean())
        deviations, steps = values - centre, np.diff(values)
        squares = deviations**2
        sums = [deviations.sum(), squares.sum(), (squares * deviations).sum(), (squares**2).sum()]
        return cls(centre, np.array([len(values), *sums]), (steps**2).sum(), values[0], values[-1])

    @classmethod
    def of_residuals(cls, solution: Solution, block: Block) -> "Shape":
        """Summarise a block's whitened residuals, scaled so that their powers cannot overflow."""
        return cls.of(solution.whitened_residuals(block) / math.sqrt(solution.rss))

    def merge(self, other: "Shape") -> "Shape":
        """Return the shape of these values followed by the other's."""
        if not self.powers[0] or not other.powers[0]:
            return self if self.powers[0] else other
        share = other.powers[0] / (self.powers[0] + other.powers[0])
        centre = self.centre + share * (other.centre - self.centre)
        steps = self.steps + other.steps + (other.first - self.last) ** 2
        powers = self._about(centre) + other._about(centre)  # noqa: SLF001
        return Shape(centre, powers, steps, self.first, other.last)

    def statistics(self) -> dict[str, float]:
        """Return skewness, kurtosis, Durbin-Watson and two tests of normality."""
        count, _, second, third, fourth = self.powers
        with np.errstate(all="ignore"):
            skew, kurtosis = third / second * np.sqrt(count / second), count * fourth / second**2
            durbin_watson = self.steps / self._about(0.0)[2]
            omnibus = _omnibus(count, skew, kurtosis)
        jarque_bera = count / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4)
        statistics = {
            "skew": skew,
            "kurtosis": kurtosis,
            "durbin_watson": durbin_watson,
            "jarque_bera": jarque_bera,
            "jarque_bera_pvalue": special.chdtrc(2, jarque_bera),
            "omnibus": omnibus,
            "omnibus_pvalue": special.chdtrc(2, omnibus),
        }
        return {name: float(value) for name, value in statistics.items()}

    def _about(self, centre: float) -> Vector:
        move = self.centre - centre
        return np.array(
            [
                sum(math.comb(k, j) * self.powers[j] * move ** (k - j) for j in range(k + 1))
                for k in range(5)
            ]
        )


def residual_shape(sample: Sample, solution: Solution) -> dict[str, float]:
    """Return skewness, kurtosis, Durbin-Watson and normality tests of the whitened residuals."""
    if solution.is_perfect:
        return Shape.of(np.empty(0)).statistics()
    return sample.reduce_blocks(partial(Shape.of_residuals, solution), Shape.merge).statistics()


def _omnibus(n: float, skew: float, kurtosis: float) -> float:
    """Return K-squared of D'Agostino, Belanger and D'Agostino (1990), which needs 8 values."""
    if n < 8:
        return np.nan
    y = skew * np.sqrt((n + 1) * (n + 3) / (6 * (n - 2)))
    tails = 3 * (n**2 + 27 * n - 70) * (n + 1) * (n + 3) / ((n - 2) * (n + 5) * (n + 7) * (n + 9))
    w2 = np.sqrt(2 * (tails - 1)) - 1
    z_skew = np.arcsinh(y * np.sqrt((w2 - 1) / 2)) / np.sqrt(np.log(w2) / 2)
    variance = 24 * n * (n - 2) * (n - 3) / ((n + 1) ** 2 * (n + 3) * (n + 5))
    x = (kurtosis - 3 * (n - 1) / (n + 1)) / np.sqrt(variance)
    lean = 6 * (n**2 - 5 * n + 2) / ((n + 7) * (n + 9))
    lean *= np.sqrt(6 * (n + 3) * (n + 5) / (n * (n - 2) * (n - 3)))
    a = 6 + 8 / lean * (2 / lean + np.sqrt(1 + 4 / lean**2))
    root = np.cbrt((1 - 2 / a) / (1 + x * np.sqrt(2 / (a - 4))))
    z_kurtosis = (1 - 2 / (9 * a) - root) / np.sqrt(2 / (9 * a))
    return float(z_skew**2 + z_kurtosis**2)
