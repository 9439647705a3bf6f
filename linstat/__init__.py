"""Linear statistical inference: least squares and the models that are built on it."""

import importlib as _importlib
import typing as _typing

from linstat import ported as _ported
from linstat.exceptions import (
    ArgumentError,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    LimitError,
    LinstatError,
    LinstatWarning,
    RankWarning,
    StorageError,
    UnavailableError,
)
from linstat.storage import moved as _moved

if _typing.TYPE_CHECKING:
    from linstat import datasets, preprocess
    from linstat.data.constant import add_constant
    from linstat.data.survey import SurveyDesign
    from linstat.loading import load
    from linstat.models.additive.model import gam
    from linstat.models.bayes.model import Bayes, bayes
    from linstat.models.components.model import PCR, PLS, Continuum, continuum, pcr, pls
    from linstat.models.decomposition.epca import EPCA, epca
    from linstat.models.decomposition.gpca import GPCA, gpca
    from linstat.models.decomposition.pca import PCA, pca
    from linstat.models.decomposition.ppca import PPCA, ppca
    from linstat.models.did.model import did
    from linstat.models.factors.model import Factor, factor_analysis
    from linstat.models.factors.reliability import reliability
    from linstat.models.gee.model import GEE
    from linstat.models.generalised_mixed.model import glmer
    from linstat.models.glm.model import (
        GLM,
        Logit,
        NegativeBinomial,
        Poisson,
        Probit,
        glm,
        logit,
        negativebinomial,
        poisson,
        probit,
    )
    from linstat.models.gls.model import GLS, gls
    from linstat.models.imputation.chained import impute
    from linstat.models.imputation.pooled import pool
    from linstat.models.iv.model import iv
    from linstat.models.least_squares.anova import anova_lm
    from linstat.models.least_squares.hausman import hausman
    from linstat.models.least_squares.mle import MLE, mle
    from linstat.models.least_squares.model import OLS, WLS, ols, wls
    from linstat.models.least_squares.selection import best_subsets, stepwise
    from linstat.models.meta.model import metareg
    from linstat.models.mixed.model import MixedLM, lmer, mixedlm
    from linstat.models.multinomial.model import MNLogit, mnlogit
    from linstat.models.ordinal.model import OrderedModel, ordinal
    from linstat.models.penalised.lasso import ElasticNet, Lasso, elastic_net, lasso
    from linstat.models.penalised.ridge import Ridge, ridge
    from linstat.models.quantile.model import QuantReg, quantreg
    from linstat.models.robust.model import RLM, rlm
    from linstat.models.tobit.model import Tobit, tobit
    from linstat.models.zeros.model import (
        ZeroInflatedNegativeBinomialP,
        ZeroInflatedPoisson,
        hurdle,
        zeroinflated,
    )
    from linstat.report.labels import Math
    from linstat.side_by_side import summary_col

__version__ = "0.3.0"

_moved.stand_in_for_moved_modules()

__all__ = [
    "EPCA",
    "GEE",
    "GLM",
    "GLS",
    "GPCA",
    "MLE",
    "OLS",
    "PCA",
    "PCR",
    "PLS",
    "PPCA",
    "RLM",
    "WLS",
    "ArgumentError",
    "Bayes",
    "Continuum",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "ElasticNet",
    "Factor",
    "FormulaError",
    "Lasso",
    "LimitError",
    "LinstatError",
    "LinstatWarning",
    "Logit",
    "MNLogit",
    "Math",
    "MixedLM",
    "NegativeBinomial",
    "OrderedModel",
    "Poisson",
    "Probit",
    "QuantReg",
    "RankWarning",
    "Ridge",
    "StorageError",
    "SurveyDesign",
    "Tobit",
    "UnavailableError",
    "ZeroInflatedNegativeBinomialP",
    "ZeroInflatedPoisson",
    "add_constant",
    "anova_lm",
    "bayes",
    "best_subsets",
    "continuum",
    "datasets",
    "did",
    "elastic_net",
    "epca",
    "factor_analysis",
    "gam",
    "glm",
    "glmer",
    "gls",
    "gpca",
    "hausman",
    "hurdle",
    "impute",
    "iv",
    "lasso",
    "lmer",
    "load",
    "logit",
    "metareg",
    "mixedlm",
    "mle",
    "mnlogit",
    "negativebinomial",
    "ols",
    "ordinal",
    "pca",
    "pcr",
    "pls",
    "poisson",
    "pool",
    "ppca",
    "preprocess",
    "probit",
    "quantreg",
    "reliability",
    "ridge",
    "rlm",
    "stepwise",
    "summary_col",
    "tobit",
    "wls",
    "zeroinflated",
]

# A family is imported on first use, so nobody waits for the ones they do not need.
_HOMES = {
    "models.decomposition.epca": ("EPCA", "epca"),
    "models.decomposition.gpca": ("GPCA", "gpca"),
    "models.decomposition.pca": ("PCA", "pca"),
    "models.decomposition.ppca": ("PPCA", "ppca"),
    "models.bayes.model": ("Bayes", "bayes"),
    "models.components.model": ("PCR", "PLS", "Continuum", "continuum", "pcr", "pls"),
    "models.glm.model": (
        "GLM",
        "Logit",
        "NegativeBinomial",
        "Poisson",
        "Probit",
        "glm",
        "logit",
        "negativebinomial",
        "poisson",
        "probit",
    ),
    "models.ordinal.model": ("OrderedModel", "ordinal"),
    "models.multinomial.model": ("MNLogit", "mnlogit"),
    "models.tobit.model": ("Tobit", "tobit"),
    "models.zeros.model": (
        "ZeroInflatedNegativeBinomialP",
        "ZeroInflatedPoisson",
        "hurdle",
        "zeroinflated",
    ),
    "models.generalised_mixed.model": ("glmer",),
    "models.meta.model": ("metareg",),
    "models.gee.model": ("GEE",),
    "models.mixed.model": ("MixedLM", "lmer", "mixedlm"),
    "models.robust.model": ("RLM", "rlm"),
    "models.quantile.model": ("QuantReg", "quantreg"),
    "models.gls.model": ("GLS", "gls"),
    "models.iv.model": ("iv",),
    "models.least_squares.model": ("OLS", "WLS", "ols", "wls"),
    "models.least_squares.mle": ("MLE", "mle"),
    "models.penalised.ridge": ("Ridge", "ridge"),
    "models.penalised.lasso": ("ElasticNet", "Lasso", "elastic_net", "lasso"),
    "models.least_squares.anova": ("anova_lm",),
    "models.least_squares.selection": ("best_subsets", "stepwise"),
    "models.additive.model": ("gam",),
    "models.did.model": ("did",),
    "models.least_squares.hausman": ("hausman",),
    "data.survey": ("SurveyDesign",),
    "models.imputation.chained": ("impute",),
    "models.imputation.pooled": ("pool",),
    "models.factors.model": ("Factor", "factor_analysis"),
    "models.factors.reliability": ("reliability",),
    "report.labels": ("Math",),
    "side_by_side": ("summary_col",),
    "data.constant": ("add_constant",),
    "loading": ("load",),
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("api", "datasets", "preprocess"):
            return _importlib.import_module(f"linstat.{name}")
        for home, names in _HOMES.items():
            if name in names:
                globals()[name] = getattr(_importlib.import_module(f"linstat.{home}"), name)
                return globals()[name]
        return _ported.find("", name, __name__)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
