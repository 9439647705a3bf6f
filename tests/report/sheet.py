"""Every family's plots under a right and a wrong model.

``python -m tests.report.sheet FOLDER`` draws them, to be looked at.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import linstat as ls


def data(seed, wrong, count=400):
    """Return responses of every kind. If `wrong`, the mean is bent and the errors are skewed."""
    rng, group = np.random.default_rng(seed), np.arange(count) // 10
    x, z, u = rng.normal(size=(3, count))
    eta, effects = 0.5 * x + 0.3 * z + wrong * 0.6 * (x**2 - 1), rng.normal(size=count)[group]
    noise = rng.exponential(size=count) - 1 if wrong else rng.normal(size=count)
    mean = np.exp(1 + np.minimum(eta, 3)) * (rng.gamma(1.5, 1 / 1.5, count) if wrong else 1)
    frame = pd.DataFrame({"x": x, "z": z, "group": group, "arm": rng.choice(list("abc"), count)})
    return frame.assign(
        y=eta + noise,
        nested=eta + noise + (np.exp(effects) if wrong else effects),
        price=x + u,
        sales=eta - u + 0.3 * noise,
        flag=1 * (2 * eta > rng.logistic(size=count)),
        events=1 * (2 * eta + effects > rng.logistic(size=count)),
        count=rng.poisson(mean),
        catch=rng.poisson(mean) * (rng.random(count) < 0.7),
        amount=rng.gamma(4, mean / 4),
        rating=np.searchsorted([-1, 0, 1], 2 * eta + rng.logistic(size=count)),
        hours=np.maximum(eta + noise, 0),
    )


FITS = {
    "ols": lambda d: ls.ols("y ~ x + z", d).fit(),
    "absorbed": lambda d: ls.ols("nested ~ x + z | group", d).fit(),
    "iv": lambda d: ls.iv("sales ~ z + [price ~ x]", d).fit(),
    "rlm": lambda d: ls.rlm("y ~ x + z", d).fit(),
    "quantreg": lambda d: ls.quantreg("y ~ x + z", d).fit(0.8),
    "ridge": lambda d: ls.ridge("y ~ x + z", d).fit(alpha=0.1),
    "bayes": lambda d: ls.bayes("y ~ x + z", d).fit(),
    "lmer": lambda d: ls.lmer("nested ~ x + z + (1 | group)", d).fit(),
    "logit": lambda d: ls.logit("flag ~ x + z", d).fit(),
    "lasso logit": lambda d: ls.lasso("flag ~ x + z", d, family="binomial").fit(alpha=0.002),
    "poisson": lambda d: ls.poisson("count ~ x + z", d).fit(),
    "quasipoisson": lambda d: ls.glm("count ~ x + z", d, family="quasipoisson").fit(),
    "gamma": lambda d: ls.glm("amount ~ x + z", d, family="gamma", link="log").fit(),
    "glmer": lambda d: ls.glmer("events ~ x + z + (1 | group)", d).fit(),
    "ordinal": lambda d: ls.ordinal("rating ~ x + z", d).fit(),
    "zeroinflated": lambda d: ls.zeroinflated("catch ~ x + z", d).fit(),
    "tobit": lambda d: ls.tobit("hours ~ x + z", d).fit(),
}
# The plots that need arguments, or that the diagnostics already show.
ARGUMENTS = {"plot_predictions": ["x"], "plot_groups": ["x"], "plot_residuals": [True]}
SKIPPED = "qq scale_location resid_leverage means hat_matrix".split()


def fit_of(name, seed, wrong):
    with warnings.catch_warnings(action="ignore"):
        return FITS[name](data(seed, wrong))


if __name__ == "__main__":
    from matplotlib import pyplot

    for name in FITS:
        for wrong in (False, True):
            fit = fit_of(name, 0, wrong)
            for plot in (
                each for each in dir(fit) if each.startswith("plot_") and each[5:] not in SKIPPED
            ):
                try:
                    figure = getattr(fit, plot)(*ARGUMENTS.get(plot, []))
                except ls.LinstatError:
                    continue
                figure.savefig(
                    Path(sys.argv[1], f"{plot} {name} {'wrong' if wrong else 'right'}.png"), dpi=60
                )
                pyplot.close("all")
