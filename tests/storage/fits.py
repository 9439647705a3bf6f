"""One fit of each kind. `python -m tests.storage.fits` saves those that have no file yet.

A saved file is never written again: later releases must open it as it is.
"""

import functools
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import linstat as ls

FOLDER = Path(__file__).parent / "saved"
ROWS = np.arange(48)
# No random generator, whose stream may change between releases of numpy.
DATA = pd.DataFrame(
    {
        "x": np.sin(ROWS * 1.7) * 3 + 5,
        "z": np.cos(ROWS**2 * 0.37),
        "v": np.sin(ROWS**3 * 0.11) + np.sin(ROWS * 1.7),
        "g": np.resize(["b", "a", "c", "a", "b"], 48),
        "w": 1 + ROWS % 3,
        "firm": ROWS // 4,
        "secret": [f"private note {row}" for row in ROWS],
    },
    index=pd.Index([f"person {row}" for row in ROWS], name="who"),
)
DATA["y"] = DATA.x + 2 * DATA.z + (DATA.g == "a") + np.sin(ROWS**2 * 0.91) + np.sin(DATA.firm)
DATA.loc["person 47", "x"] = np.nan
NUMBERS = DATA[["x", "z", "v", "y"]]
FLAGS = pd.DataFrame({f"q{k}": np.sin(ROWS**2 * k) + DATA.z * (k % 3 - 1) > 0 for k in range(1, 9)})
CURVED = "y ~ ns(x, df=3) + poly(z, 2) + bs(v, df=3) + C(g, Sum):center(np.log(x))"
PLAIN = "y ~ x + z + v + g"
JACKKNIFE = ls.SurveyDesign(
    "w", replicates=DATA[["w"]].to_numpy() * (ROWS[:, None] % 8 != ROWS[:8]), method="jk2"
)

MAKERS = {
    "ols": lambda: ls.ols(CURVED, DATA).fit(),
    "ols_arrays": lambda: ls.OLS(DATA.y.to_numpy(), DATA[["w", "z"]].to_numpy()).fit("qr", "HC3"),
    "wls_cr2": lambda: ls.wls(PLAIN, DATA, weights="w").fit("qr", "CR2", {"groups": "firm"}),
    "by_group": lambda: ls.ols("y ~ x + z", DATA).fit(by="g"),
    "gls_dense": lambda: ls.gls(PLAIN, DATA, sigma=0.5 ** abs(ROWS - ROWS[:, None])).fit(),
    "gls_ar1": lambda: ls.gls(PLAIN, DATA, correlation="ar1", groups="firm").fit(),
    "gls_exchangeable": lambda: ls.gls(
        PLAIN, DATA, correlation="exchangeable", groups="firm"
    ).fit(),
    "absorbed": lambda: ls.ols("y ~ x + z | firm + g", DATA).fit("qr", "cluster", cluster="firm"),
    "iv": lambda: ls.iv("y ~ [x ~ v + z] | g", DATA).fit(
        "liml", "cluster", cluster="firm", inference="wald"
    ),
    "conditional_logit": lambda: ls.logit("I(w > 1) ~ x + z | firm", DATA).fit(cluster="firm"),
    "absorbed_probit": lambda: ls.probit("I(w > 1) ~ x | firm + g", DATA).fit(),
    "absorbed_gamma": lambda: ls.glm("I(w + 1) ~ x | firm", DATA, family="gamma", link="log").fit(),
    "absorbed_poisson": lambda: ls.poisson("w ~ x + z | firm", DATA).fit(),
    "mle": lambda: ls.mle(PLAIN, DATA).fit(),
    "logit": lambda: ls.logit("I((y > 5) & (g != 'c')) ~ z + g", DATA).fit(),
    "probit": lambda: ls.probit("I(y > 5) ~ z + g", DATA).fit(method="firth"),
    "poisson": lambda: ls.poisson("firm ~ x + g", DATA, exposure="w").fit(cov_type="HC1"),
    "negativebinomial": lambda: ls.negativebinomial("firm ~ x + g", DATA).fit(),
    "glm": lambda: ls.glm("x ~ z + g", DATA, family="gamma", freq_weights="w").fit(),
    "gam": lambda: ls.gam("y ~ s(x, k=5, by=g) + g + te(z, v, k=3) + (1 | firm)", DATA).fit(),
    "gam_poisson": lambda: ls.gam("firm ~ s(x, cyclic=(0, 9))", DATA, family="poisson").fit(),
    "ordinal": lambda: ls.ordinal("w ~ x + g", DATA, link="probit").fit(cluster="firm"),
    "mnlogit": lambda: ls.mnlogit("g ~ x + z", DATA, reference="b", freq_weights="w").fit(),
    "zeroinflated": lambda: ls.zeroinflated(
        "I(firm * (w > 1)) ~ x + g", DATA, zero="~ z", family="negative_binomial"
    ).fit(),
    "zip": lambda: ls.ZeroInflatedPoisson(DATA.firm * (DATA.w > 1), DATA[["w", "z"]]).fit(),
    "zinb": lambda: ls.ZeroInflatedNegativeBinomialP(DATA.firm * (DATA.w > 1), DATA[["z"]]).fit(),
    "hurdle": lambda: ls.hurdle("I(firm * (w > 1)) ~ x", DATA, exposure="w").fit(),
    "tobit": lambda: ls.tobit("I(np.maximum(y, 4)) ~ x + g", DATA, left=4).fit(),
    "lmer": lambda: ls.lmer("y ~ x + (z | firm) + (1 | g)", DATA).fit(df_method="kenward-roger"),
    "glmer": lambda: ls.glmer("I(y > 5) ~ z + (1 | firm)", DATA).fit(),
    "glmer_crossed": lambda: ls.glmer(
        "I(w**3) ~ z + (1 | firm) + (1 | g)", DATA, family="negative_binomial"
    ).fit(),
    "lmer_ar1": lambda: ls.lmer("y ~ x + (1 | firm)", DATA, correlation="ar1", variance="g").fit(),
    "gls_variance": lambda: ls.gls(PLAIN, DATA, variance="g").fit(),
    "gls_unstructured": lambda: ls.gls(
        "y ~ x + z", DATA, correlation="unstructured", groups=ROWS // 3, time="w"
    ).fit(),
    "gee": lambda: ls.glm(
        "w ~ x + g", DATA, family="poisson", correlation="ar1", groups="firm"
    ).fit(),
    "iv_gmm": lambda: ls.iv("y ~ g + [x ~ v + z]", DATA).fit("gmm"),
    "conley": lambda: ls.ols(PLAIN, DATA).fit(
        cov_type="conley", cov_kwds={"lat": "firm", "lon": "w", "cutoff": 120}
    ),
    "absorbed_slopes": lambda: ls.ols("y ~ x | firm[z]", DATA).fit(),
    "did": lambda: ls.did(
        "y ~ z", DATA, unit="firm", time=ROWS % 4 + 1, cohort=ROWS // 4 % 3 + 3
    ).fit(),
    "metareg": lambda: ls.metareg("y ~ x", DATA, variance="w").fit(),
    "mixedlm": lambda: ls.mixedlm("y ~ x + z", DATA, groups="firm").fit(),
    "rlm": lambda: ls.rlm(PLAIN, DATA).fit(cov_type="cluster", cluster="firm"),
    "quantreg": lambda: ls.quantreg(PLAIN, DATA).fit([0.3, 0.6], "sandwich"),
    "ols_several": lambda: ls.wls("y + v ~ x + g", DATA, weights="w").fit(),
    "survey": lambda: ls.ols(PLAIN, DATA, design=ls.SurveyDesign("w", psu="firm")).fit(),
    "replicates": lambda: ls.poisson("firm ~ x + g", DATA, design=JACKKNIFE).fit(),
    "pooled": lambda: ls.pool(ls.ols(PLAIN, DATA.fillna({"x": x})).fit() for x in (3, 5, 6)),
    "factors": lambda: ls.factor_analysis(FLAGS, correlation="polychoric").fit(2).rotate("oblimin"),
    "bayes": lambda: ls.bayes(PLAIN, DATA).fit("evidence"),
    "ridge": lambda: ls.ridge(CURVED, DATA).fit(),
    "lasso": lambda: ls.lasso(PLAIN, DATA).fit(cv=ROWS % 4),
    "elastic_net": lambda: ls.elastic_net(PLAIN, DATA, weights="w").fit(alpha=0.1),
    "poisson_lasso": lambda: ls.lasso("firm ~ x + g", DATA, family="poisson").fit(alpha=0.05),
    "fit_regularized": lambda: ls.ols(PLAIN, DATA).fit_regularized(alpha=0.1),
    "pcr": lambda: ls.pcr(PLAIN, DATA).fit(n_components=2),
    "pls": lambda: ls.pls(PLAIN, DATA).fit(cv=ROWS % 4),
    "pls2": lambda: ls.pls("y + w ~ x + z + v + g", DATA).fit(2, cv=ROWS % 4),
    "pcr2": lambda: ls.pcr("y + w ~ x + z + v + g", DATA).fit(n_components=2),
    "ridge2": lambda: ls.ridge("y + w ~ x + z + v + g", DATA).fit(alpha=0.1),
    "preprocessed": lambda: ls.pls(
        PLAIN,
        DATA,
        preprocess=[ls.preprocess.SavitzkyGolay(3, 2), ls.preprocess.SNV(), ls.preprocess.MSC()],
    ).fit(n_components=2),
    "rotated": lambda: ls.ppca(NUMBERS, standardize=True).fit(n_components=2).rotate("promax"),
    "continuum": lambda: ls.continuum(PLAIN, DATA).fit(n_components=2, psi=0.3),
    "pca": lambda: ls.pca(NUMBERS, standardize=True, missing="drop").fit(n_components=2),
    "ppca": lambda: ls.ppca(NUMBERS).fit(n_components=2),
    "epca": lambda: ls.epca(FLAGS, family="binomial").fit(n_components=1),
    "gpca": lambda: ls.gpca(FLAGS, family="binomial").fit(n_components=1),
}


@functools.cache
def fit_of(name):
    with warnings.catch_warnings(action="ignore"):
        return MAKERS[name]()


def apply(name, fit):
    """Return the fit's predictions or scores for the data."""
    if name == "did":
        return fit.by_period()
    if hasattr(fit, "predict"):
        return fit.predict(DATA[["w", "z"]].to_numpy() if name == "ols_arrays" else DATA)
    return fit.transform(FLAGS if name in ("epca", "gpca", "factors") else NUMBERS)


if __name__ == "__main__":
    from linstat.stored import FORMAT_VERSION

    folder = FOLDER / f"format{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in MAKERS:
        for suffix, remove_data in (("whole", False), ("rowless", True)):
            if not (path := folder / f"{name}.{suffix}.linstat").exists():
                fit_of(name).save(path, remove_data=remove_data)
