"""Normal regression of a censored response: its likelihood, its model and its results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy import special

from linstat.data import prepare
from linstat.data.survey import SurveyDesign
from linstat.derived import kept
from linstat.exceptions import ArgumentError, DataError, warn
from linstat.inference.diagnostics.assumptions import Check
from linstat.inference.working import WorkingSample, plain_solution
from linstat.likelihood.density import VANISHING, Density, Derivatives, Margin
from linstat.linalg.block import Block
from linstat.linalg.solution import Solution
from linstat.linalg.types import Mask, Matrix, Vector
from linstat.report.summary import Facts
from linstat.results.base import FromFormula, Scope, build
from linstat.results.density import DensityResults
from linstat.results.density_model import Declared, DensityModel, density_options
from linstat.stored import stored

_LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


@stored("censored_density")
@dataclass(frozen=True)
class Censored(Density):
    """A normal response, recorded at a limit when past it. The second predictor is log sigma."""

    left: float
    right: float

    ranges: ClassVar[Mapping[str, str]] = {
        "mean": "identity",
        "latent": "identity",
        "uncensored": "logit",
    }

    def sides(self, y: Vector) -> Vector:
        """Return -1 at the left limit, 1 at the right one, and otherwise 0."""
        return 1.0 * _is_at(y, self.right) - _is_at(y, self.left)

    def impossible(self, y: Vector) -> tuple[Mask, str]:
        """Mark the responses beyond a limit."""
        allowed = (
            f"between left={self.left!r} and right={self.right!r} (set these, or None for no limit)"
        )
        return ((y < self.left) | (y > self.right)) & (self.sides(y) == 0), allowed

    def derivatives(self, y: Vector, eta: Matrix) -> Derivatives:
        """Return each row's log density, or the log of its chance of being censored."""
        sides, precision = self.sides(y), np.exp(-eta[1])
        sign, is_seen, censored = np.where(sides > 0, -1.0, 1.0), sides == 0, np.flatnonzero(sides)
        t = sign * (y - eta[0]) * precision
        # The slope of the value in t, and minus its second derivative.
        value, slope, bend = -t * t / 2 - _LOG_ROOT_TWO_PI, -t, np.ones(len(y))
        logs = special.log_ndtr(t[censored])
        ratio = np.exp(value[censored] - logs)
        value -= eta[1]
        value[censored], slope[censored], bend[censored] = (
            logs,
            ratio,
            ratio * (t[censored] + ratio),
        )
        mixed = bend * t - slope
        information = {
            (0, 0): bend * precision**2,
            (0, 1): sign * precision * mixed,
            (1, 1): t * mixed,
        }
        return Derivatives(value, [-sign * slope * precision, -slope * t - is_seen], information)

    def margins(self, y: Vector, eta: Matrix) -> list[Margin]:
        """Return the mean, which may run past the limit of a censored row, and the spread."""
        sides = self.sides(y)
        is_past = sides * (eta[0] - y) * np.exp(-eta[1]) > -special.ndtri(VANISHING)
        return [Margin({0: 1.0}, sides * is_past), Margin({1: 1.0}, 0 * sides)]

    def means(self, which: str, eta: Matrix) -> Matrix:
        """Return the mean of the observed or the "latent" response, or the chance "uncensored"."""
        low, high, inside = self._standard(eta)
        if which != "mean":
            return eta[:1] if which == "latent" else inside[None]
        mean = eta[0] * inside + np.exp(eta[1]) * (_height(low) - _height(high))
        for limit, t in ((self.left, low), (self.right, -high)):
            mean += limit * special.ndtr(t) if np.isfinite(limit) else 0.0
        return np.asarray(mean[None])

    def slopes(self, which: str, eta: Matrix) -> Matrix:
        """Return their derivatives."""
        (low, high, inside), sigma = self._standard(eta), np.exp(eta[1])
        gap = _height(low) - _height(high)
        if which == "uncensored":
            return np.array([[gap / sigma, low * _height(low) - high * _height(high)]])
        return np.array([[inside, sigma * gap] if which == "mean" else [1 + 0 * gap, 0 * gap]])

    def tails(self, y: Vector, eta: Matrix) -> tuple[Vector, Vector, Vector]:
        """Return the chances below, above and at each response."""
        sides, t = self.sides(y), (y - eta[0]) * np.exp(-eta[1])
        below, above = special.ndtr(t), special.ndtr(-t)
        return below * (sides >= 0), above * (sides <= 0), below * (sides < 0) + above * (sides > 0)

    def _standard(self, eta: Matrix) -> tuple[Vector, Vector, Vector]:
        """Return the limits in standard deviations from the mean, and the chance between them."""
        low, high = (
            np.clip((at - eta[0]) * np.exp(-eta[1]), -40, 40) for at in (self.left, self.right)
        )
        flip = np.where(low > 0, -1.0, 1.0)
        return low, high, flip * (special.ndtr(flip * high) - special.ndtr(flip * low))


def _height(t: Vector) -> Vector:
    return np.asarray(np.exp(-t * t / 2 - _LOG_ROOT_TWO_PI))


def _is_at(y: Vector, limit: float) -> Mask:
    """Tell which responses are the limit, perhaps after rounding or single precision."""
    if np.isinf(limit):
        return np.zeros(len(y), dtype=bool)
    is_single = (y == float(np.float32(limit))) & (abs(limit) < 2**24)
    return np.asarray(is_single | (np.abs(y - limit) <= 8 * np.spacing(abs(limit))))


@stored("tobit_results")
@dataclass(frozen=True, eq=False, repr=False)
class TobitResults(DensityResults):
    """A tobit fit. The coefficients are those of the latent response.

    Predictions and effects are of the observed response. They take ``which="latent"``, or
    ``which="uncensored"`` for the chance of lying between the limits.
    """

    _ancillary_name = "sigma"

    @property
    def sigma(self) -> float:
        """The standard deviation of the latent response, by maximum likelihood."""
        return self._ancillary

    @property
    def sigma_se(self) -> float:
        """The standard error of `sigma`, under the fit's covariance."""
        return self._ancillary_error

    @kept
    def _censored(self) -> Vector:
        counts = self._sample.sum_blocks(
            partial(_by_side, self._rule.density, self._scores.counted)
        )
        return counts[::2]

    @property
    def _facts(self) -> Facts:
        limits = self._rule.density
        assert isinstance(limits, Censored)
        pairs = zip((limits.left, limits.right), self._censored, strict=True)
        counts = [(f"Censored at {at:g}", round(count)) for at, count in pairs if np.isfinite(at)]
        return [*counts, *super()._facts]

    @property
    def _has_ratios(self) -> bool:
        return False

    def _error_checks(self) -> list[Check]:
        # Robust errors are no remedy, since either failure biases the coefficients.
        return self._shape_checks("normal errors", "transform the response, or use quantreg")


def tobit(
    formula: str,
    data: Any,
    subset: Any = None,
    *,
    left: float | None = 0,
    right: float | None = None,
    weights: Any = None,
    freq_weights: Any = None,
    offset: Any = None,
    design: SurveyDesign | None = None,
    panel: tuple[str, str] | None = None,
    missing: str = "drop",
    eval_env: Scope = None,
) -> "Tobit":
    """Make a regression of ``y = min(max(X b + e, left), right)``, where e is normal.

    Parameters
    ----------
    formula, data, subset, weights, freq_weights, offset, panel, missing, eval_env
        As in `ordinal`, but the response is numbers.
    left, right : float or None
        A response at a limit is censored there. None is no limit.

    Examples
    --------
    >>> from linstat import datasets, tobit
    >>> birds = datasets.load("penguins")
    >>> birds["weighed"] = birds["body_mass_g"].clip(upper=5000)
    >>> fit = tobit("weighed ~ flipper_length_mm", birds, left=None, right=5000).fit()
    >>> round(float(fit.params["flipper_length_mm"])), round(fit.sigma)
    (49, 383)
    """
    options = density_options(["offset"], missing, subset, weights, freq_weights, offset)
    sample = prepare.from_formula(
        formula, data, options, eval_env=eval_env, design=design, panel=panel
    )
    return build(Tobit, sample, _limits(left, right), freq_weights is not None)


@stored("tobit_model")
class Tobit(DensityModel[TobitResults]):
    """A tobit regression from arrays. See `linstat.tobit`."""

    _results = TobitResults

    def __init__(
        self,
        endog: Any,
        exog: Any,
        left: float | None = 0,
        right: float | None = None,
        missing: str = "drop",
        *,
        weights: Any = None,
        freq_weights: Any = None,
        offset: Any = None,
    ) -> None:
        options = density_options(["offset"], missing, None, weights, freq_weights, offset)
        sample = prepare.from_arrays(endog, exog, options, intercept=False)
        self._initialise(sample, _limits(left, right), freq_weights is not None)

    from_formula = FromFormula(tobit)

    def _declare(self, plains: list[Solution]) -> list[Declared]:
        sample, (plain,) = self._sample, plains
        below, between, above = sample.sum_blocks(partial(_by_side, self._density, False))
        if not between:
            raise DataError(
                f"Every value of {self.endog_names!r} is at a limit. Use logit or probit."
            )
        limits = self._density
        assert isinstance(limits, Censored)
        if not below + above and np.isfinite([limits.left, limits.right]).any():
            warn(
                f"No value of {self.endog_names!r} is at left={limits.left!r} or "
                f"right={limits.right!r}, so none is censored. Give the limits in full, as the "
                "response records them, or use ols."
            )
        if sample.design.parts_of("offset"):
            plain = plain_solution(WorkingSample(sample, _less_offset))
        if plain.is_perfect:
            raise DataError(
                "The predictors give the response exactly, so there is no sigma to estimate."
            )
        sigma = float(np.sqrt(plain.rss / sample.factor().weight))
        return [Declared(0, plain.coefficients, sigma), Declared(None, np.log(sigma))]


def _limits(left: object, right: object) -> Censored:
    ends = []
    for name, given, none in (("left", left, -np.inf), ("right", right, np.inf)):
        if not (given is None or (isinstance(given, Real) and given == given)):
            raise ArgumentError(f"{name} must be one number, or None, not {given!r:.40}.")
        ends.append(none if given is None else float(given))
    if ends[0] >= ends[1]:
        raise ArgumentError(
            f"left={left} must be below right={right}. Give left=None for no limit."
        )
    return Censored(*ends)


def _less_offset(block: Block) -> Block:
    return block if block.offset is None else replace(block, y=block.y - block.offset, offset=None)


def _by_side(density: Any, counted: bool, block: Block) -> Vector:
    places = density.sides(block.y).astype(np.intp) + 1
    return np.bincount(places, block.weights if counted else None, 3).astype(np.float64)
