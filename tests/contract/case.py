"""One data set with a response of every kind, and how a family is fitted to it."""

import functools
import importlib
import pkgutil
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd


def _data(count=180):
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(count, 4)), columns=["x", "z", "u", "v"])
    frame["g"], frame["firm"] = rng.choice(list("abc"), count), np.arange(count) // 6
    frame["w"], frame["n"] = rng.uniform(0.5, 3, count), rng.integers(1, 5, count)
    frame["x"] += frame.u + frame.v
    eta = 0.3 * frame.x - 0.4 * frame.z + 0.5 * (frame.g == "b")
    eta += 0.4 * rng.normal(size=count)[frame.firm]
    chance = 1 / (1 + np.exp(-eta))
    frame["y"], frame["y2"] = 2 * eta + rng.normal(size=count), eta + rng.normal(size=count)
    frame["flag"], frame["hits"] = rng.binomial(1, chance), rng.binomial(frame.n, chance)
    frame["count"] = rng.poisson(np.exp(1 + eta) * rng.gamma(3, 1 / 3, count))
    frame["size"] = rng.gamma(4, np.exp(eta) / 4)
    rating = pd.cut(eta + rng.logistic(size=count), [-99, -1, 0, 1.2, 99], labels=list("wxyz"))
    catch = rng.poisson(np.exp(1.2 + eta / 2) * rng.gamma(4, 1 / 4, count))
    catch *= rng.logistic(size=count) > frame.u - 0.8
    frame["pair"], frame["turn"] = np.divmod(frame.index, 3)
    return frame.assign(rating=rating, eta=eta, catch=catch, hours=frame.y.clip(-1, 3))


DATA = _data()
TERMS = "x + z + g"


@dataclass(frozen=True)
class Case:
    """`make(formula, data, **model)`, then ``fit(**options)``.

    The `formula` has a place for the terms. Its fitted values are `linear` in the response if that
    is so with everything that is estimated besides the coefficients held still by the options.
    """

    make: Callable
    formula: str = "y ~ {}"
    model: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    linear: bool = False
    # How far one Newton step may be from a refit, as a share of the largest change.
    one_step: float = 0.25
    robust: tuple = ("HC1", "HC3", "cluster", "CR2", "CR3")
    invariant_to_units: bool = True
    # Maps what predict gives to the scale of the linear predictor.
    link: Callable | None = None
    # The options of predict that give the latent response.
    latent: dict = field(default_factory=dict)
    on_dask: bool = True
    # Whether a row's information can be negative, so that its leverage is cut off at zero.
    is_concave: bool = True
    # Follow-ups that this brute force cannot check, as if they are corrected for bias.
    apart: tuple = ()
    # The parameter that is the slope of z.
    slope: str = "z"

    def fit(self, terms=TERMS, data=DATA, **options):
        with warnings.catch_warnings(action="ignore"):
            model = self.make(self.formula.format(terms), data, **self.model)
            return model.fit(**self.options | options)


@functools.cache
def cases():
    """Return the cases of every file in `families`."""
    found = {}
    for module in pkgutil.iter_modules([str(Path(__file__).with_name("families"))]):
        found |= importlib.import_module(f"tests.contract.families.{module.name}").CASES
    return found


@functools.cache
def fit_of(name):
    return cases()[name].fit()


def first(fit):
    """Return the first of several fits, or the fit itself."""
    return fit[next(iter(fit))] if hasattr(type(fit), "__iter__") else fit
