"""The formula functions, for ``import linstat.formula.api as smf``."""

from functools import partial
from typing import TYPE_CHECKING

from linstat import ported
from linstat.models.gee.model import gee
from linstat.models.glm.model import glm, logit, negativebinomial, poisson, probit
from linstat.models.gls.model import gls
from linstat.models.least_squares.model import ols, wls
from linstat.models.mixed.model import mixedlm
from linstat.models.multinomial.model import mnlogit
from linstat.models.quantile.model import quantreg
from linstat.models.robust.model import rlm

__all__ = [
    "gee",
    "glm",
    "gls",
    "logit",
    "mixedlm",
    "mnlogit",
    "negativebinomial",
    "ols",
    "poisson",
    "probit",
    "quantreg",
    "rlm",
    "wls",
]


if not TYPE_CHECKING:
    __getattr__ = partial(ported.find, "formula", asked=__name__)
