"""The power of the response that best suits a normal linear model (Box and Cox, 1964)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import special

from linstat.arguments import check_probability
from linstat.data.sample import Sample
from linstat.exceptions import DataError
from linstat.linalg.solution import Solution
from linstat.linalg.solvers import least_between

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_REACH = 10


@dataclass(frozen=True, eq=False, repr=False)
class BoxCox:
    """The best `power`, its ``1 - alpha`` `interval`, and the `profile` log-likelihood by power.

    An end of the interval that lies beyond 10 in size is infinite.
    """

    power: float
    interval: tuple[float, float]
    profile: pd.Series
    alpha: float

    def plot(self, *, ax: "Axes | None" = None) -> "Figure":
        """Plot the profile, with the best power and its interval."""
        from linstat.report.plots import teaching

        return teaching.profile(ax, self.profile, self.power, self.interval, self.alpha)

    def __repr__(self) -> str:
        level, (low, high) = 100 * (1 - self.alpha), self.interval
        return f"Box-Cox power {self.power:.3f}, with {level:g}% interval {low:.3f} to {high:.3f}"


def box_cox(sample: Sample, solution: Solution, alpha: float) -> BoxCox:
    """Maximise the likelihood of ``(y**power - 1) / power`` on the design."""
    from scipy.optimize import brentq

    drop = special.chdtri(1, check_probability("alpha", alpha)) / 2
    llf, grid = _likelihood(sample, solution), np.linspace(-_REACH, _REACH, 41)
    heights = np.array([llf(each) for each in grid])
    if (top := int(np.argmax(heights))) in (0, len(grid) - 1):
        raise DataError(
            f"The likelihood still rises at a power of {grid[top]:g}. Powers hardly bend a "
            "response that varies little beside its size."
        )
    best = least_between(lambda at: -llf(at), grid[top - 1], grid[top + 1], 1e-9)
    floor, ends = llf(best) - drop, []
    for side in (-1, 1):
        beyond = grid[(heights < floor) & (side * (grid - best) > 0)][::side]
        end = brentq(lambda at: llf(at) - floor, best, beyond[0]) if len(beyond) else side * np.inf
        ends.append(float(end))
    shown = np.clip([min(-2, ends[0] - 0.5), max(2, ends[1] + 0.5)], -_REACH, _REACH)
    powers = np.union1d(np.arange(np.ceil(10 * shown[0]), 10 * shown[1] + 0.5) / 10, [best])
    profile = pd.Series([llf(each) for each in powers], pd.Index(powers, name="power"), name="llf")
    return BoxCox(float(best), (ends[0], ends[1]), profile, alpha)


def _likelihood(sample: Sample, solution: Solution) -> Callable[[float], float]:
    block = sample.rows("box_cox").block()
    if block.y.min() <= 0:
        raise DataError(f"Box-Cox needs a positive response, and its least is {block.y.min():g}.")
    if not solution.basis.constant or solution.df_resid < 2 or solution.is_perfect:
        raise DataError("Box-Cox needs a fit with a constant, and with residuals.")
    q, logs, n = solution.whitened(block)[0], np.log(block.y), len(block)
    # Over its geometric mean, the response has a Jacobian that does not depend on the power.
    centred, fixed = logs - logs.mean(), logs.sum() + block.whitener.log_det() / 2

    def llf(power: float) -> float:
        with np.errstate(all="ignore"):
            z = block.whitener.whiten(centred * special.exprel(power * centred))
            rss = np.sum((z - q @ (z @ q)) ** 2)
            value = -n / 2 * (np.log(2 * np.pi * rss / n) + 1) - fixed
        return -np.inf if np.isnan(value) else float(value)

    return llf
