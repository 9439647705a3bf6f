"""What a release gave for its saved fits and pickles, as plain JSON.

Run with that release on the path, this writes the files that it lacks and records their values:

    PYTHONPATH=<checkout of the release> python -P tests/storage/snapshots.py

Format 1 is commit 0662bf6 and format 2 is commit 8d431d3. A file is never written twice.
"""

import contextlib
import gzip
import inspect
import io
import json
import pickle
import runpy
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import linstat as ls
import linstat.api as sm
from linstat.sklearn import Regressor

HERE = Path(__file__).parent
_fits = runpy.run_path(str(HERE / "fits.py"))
DATA, FLAGS, NUMBERS, PLAIN, ROWS = (_fits[n] for n in "DATA FLAGS NUMBERS PLAIN ROWS".split())
COUNTS = pd.DataFrame({f"n{k}": np.round(np.exp(1 + DATA.z * (k - 2) / 2)) for k in range(5)})
COUNTS += np.round(1 + np.sin(np.outer(ROWS**2, range(1, 6))))
WIDE = pd.DataFrame(np.sin(np.outer(ROWS[:20] + 1, np.arange(1, 25)) ** 2)).add_prefix("c")
WIDE["y"] = 2 * WIDE.c0 + np.cos(ROWS[:20] ** 2) / 2
PANEL = DATA.assign(t=ROWS % 4)
STATEFUL = (
    "np.log(y + 9) ~ standardize(x) + scale(center(z) ** 2) + cr(v, df=3, constraints='center')"
    " + C(g, Treatment('b')) + I(center(x) * center(z)) + C(w, Poly)"
)


def _robust(cov_type, **cov_kwds):
    return lambda: ls.ols(PLAIN, DATA).fit(cov_type=cov_type, cov_kwds=cov_kwds)


# With those of fits.py, these hold every tag and each way of filling it.
MORE = {
    "stateful": lambda: ls.ols(STATEFUL, DATA).fit(),
    "cyclic": lambda: ls.ols("y ~ 0 + cc(x, df=4) + Q('z'):g + g.isin(['a']):v", DATA).fit(),
    "cluster": _robust("cluster", groups="firm"),
    "two_way": _robust("cluster", groups=DATA[["firm", "w"]]),
    "hac": _robust("HAC", maxlags=2),
    "hc1": _robust("HC1"),
    "aliased": lambda: ls.ols("y ~ x + I(2 * x) + g", DATA).fit(),
    "cell_means": lambda: ls.ols("y ~ 0 + g", DATA).fit(),
    "debiased": lambda: ls.lasso(PLAIN, DATA).fit(alpha=0.1).debiased(),
    "debiased_wide": lambda: ls.lasso("y ~ .", WIDE).fit(alpha=0.2).debiased(),
    "ridge_given": lambda: ls.ridge(PLAIN, DATA, "w", penalty_factor={"g": 0}).fit(df=3),
    "ridge_dummies": lambda: ls.ridge("y ~ 0 + g", DATA).fit(alpha=0.1),
    "continuum_cv": lambda: ls.continuum(PLAIN, DATA).fit(psi=[0.2, 0.7], cv=ROWS % 4, rule="1se"),
    "pca_covariance": lambda: ls.PCA.from_covariance(
        NUMBERS.cov(), nobs=47, mean=NUMBERS.mean()
    ).fit(2),
    "ppca_bic": lambda: ls.ppca(NUMBERS).fit(),
    "epca_offset": lambda: ls.epca(COUNTS, family="poisson", offset=ROWS % 3 / 4).fit([1, 2]),
    "gpca_cv": lambda: ls.gpca(COUNTS, family="poisson", weights=DATA.w).fit(1, m=[2, 4]),
    # From format 2 on.
    "cr1": lambda: ls.ols(PLAIN, DATA).fit(cluster="firm"),
    "cr1_two_way": lambda: ls.ols(PLAIN, DATA).fit(cluster=["firm", "w"]),
    "cr3": _robust("CR3", groups="firm"),
    "driscoll_kraay": lambda: ls.ols(PLAIN, PANEL).fit(
        cov_type="hac-groupsum", cov_kwds={"time": "t", "maxlags": 1}
    ),
    "gls_timed": lambda: ls.gls(PLAIN, PANEL, correlation="ar1", groups="firm", time="t").fit(),
    "absorbed_one": lambda: ls.wls("y ~ x + z | firm", DATA, weights="w").fit(cov_type="HC3"),
    "absorbed_three": lambda: ls.ols("y ~ x + C(t):z | firm + g + t", PANEL).fit(),
    "iv_plain": lambda: ls.iv("y ~ g + [x ~ v + z]", DATA).fit(),
    "iv_weighted": lambda: ls.iv("y ~ g + [x ~ v]", DATA, weights="w").fit(cov_type="HC1"),
    "logit_plain": lambda: ls.logit("I(z > 0) ~ x + g", DATA).fit(),
    "logit_clustered": lambda: ls.logit("I(z > 0) ~ x + g", DATA).fit(cluster="firm"),
    "trials": lambda: ls.logit("cbind(w, 4 - w) ~ x + g", DATA).fit(),
    "poisson_cr2": lambda: ls.poisson("w ~ x + g", DATA).fit(cov_type="CR2", cluster="firm"),
    "quasipoisson": lambda: ls.glm("firm ~ x + g + offset(z)", DATA, family="quasipoisson").fit(),
    "gaussian": lambda: ls.glm(PLAIN, DATA).fit(),
    "inverse_gaussian": lambda: ls.glm(
        "x ~ z + g", DATA, family="inverse_gaussian", link="log"
    ).fit(),
    "glm_object": lambda: ls.glm(
        "firm ~ x + g", DATA, family=sm.families.NegativeBinomial(alpha=0.5)
    ).fit(),
    "lmer_plain": lambda: ls.lmer("y ~ x + g + (1 | firm)", DATA).fit(),
    "lmer_ml": lambda: ls.lmer("y ~ x + g + (z | firm)", DATA, weights="w").fit("ml"),
    "rlm_plain": lambda: ls.rlm(PLAIN, DATA).fit(),
    "rlm_mm": lambda: ls.rlm(PLAIN, DATA).fit("mm"),
    "median": lambda: ls.quantreg(PLAIN, DATA).fit(),
    "bayes_given": lambda: ls.bayes(PLAIN, DATA, prior_sd=2.0).fit(),
    "logit_ridge": lambda: ls.ridge("I(z > 0) ~ x + g", DATA, family="binomial").fit(cv=ROWS % 4),
    "stepwise": lambda: ls.stepwise(PLAIN, DATA).fit,
}
NEW_ROWS = {
    "ols_arrays": DATA[["w", "z"]].to_numpy(),
    "epca": FLAGS,
    "gpca": FLAGS,
    "gpca_cv": COUNTS,
    "epca_offset": COUNTS,
    "absorbed_three": PANEL,
}
TAKE_ROWS = ("predict", "get_prediction", "transform", "outlier_scores", "impute", "score_std")
ARGUMENTS = {
    "t_test": ["x = 0"],
    "f_test": ["x = 0, z = 0"],
    "wald_test": ["x = 0, z = 0"],
    "adjusted_means": ["g"],
    "adjusted_differences": ["g"],
    "bootstrap": [8],
    "wild_bootstrap": ["x"],
}
# Their values follow a random generator, whose stream may change between releases of numpy.
RANDOM = ("rvs", "sample", "selection_frequencies", "simulate", "resid_quantile")


def members(thing, rows=None, names=None):
    """Return the value of each public attribute, and of each method that is easy to call."""
    found = {}
    for name in dir(thing) if names is None else names:
        if name.startswith(("_", "plot", "save", "remove_data")) or name in RANDOM:
            continue
        try:
            found[name] = member(thing, name, rows)
        except (ls.LinstatError, TypeError, AttributeError):
            continue
    return found


def member(thing, name, rows=None):
    with warnings.catch_warnings(action="ignore"):
        value = getattr(thing, name)
        if not inspect.ismethod(value):
            return value
        if name in TAKE_ROWS and rows is not None:
            offset = getattr(getattr(thing, "model", None), "names", [0])[0] == "n0"
            offset = offset and "offset" in inspect.signature(value).parameters
            return value(rows[:3], **({"offset": 0.5} if offset else {}))
        return value(*ARGUMENTS.get(name, []))


def plain(value):
    """Return numbers and labels. A long array gives a few entries, and a sum of all."""
    if isinstance(value, pd.DataFrame):
        return {str(name): plain(column) for name, column in list(value.items())[:8]}
    if isinstance(value, pd.Series):
        return {"labels": list(map(str, value.index[:3])), "values": plain(value.to_numpy())}
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        flat = value.ravel().astype(float)
        total = np.nansum(np.abs(flat) * (2 + np.cos(np.arange(flat.size))))
        return [*value.shape, *map(plain, flat[:3]), plain(total)]
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return [plain(item) for item in list(value)[:8]]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in list(value.items())[:8]}
    if isinstance(value, int | float | np.number | np.bool_):
        return float(f"{float(value):.11g}")
    if hasattr(value, "summary_frame"):
        return plain(member(value, "summary_frame"))
    if hasattr(value, "pvalue"):
        return plain(value.pvalue)
    return value if isinstance(value, str) else None


def values(thing, rows=None, names=None):
    if isinstance(thing, pd.DataFrame | tuple):
        return {"": plain(thing)}
    found = {}
    for name, value in members(thing, rows, names).items():
        with contextlib.suppress(ls.LinstatError):
            found[name] = plain(value)
    return {name: value for name, value in found.items() if not name.startswith(("as_", "to_"))}


def fit_values(name, fit, names=None):
    found = values(fit, NEW_ROWS.get(name, DATA), names)
    return found | {"model": values_of_model(fit)}


def values_of_model(fit):
    names = ("formula", "nobs", "exog_names", "endog_names", "names")
    return {name: plain(getattr(getattr(fit, "model", None), name, None)) for name in names}


def pickled_things():
    """Return an object of each class that a fit hands out, by each route."""
    things = {}
    fits = {name: _fits["fit_of"](name) for name in ("wls_cr2", "gls_ar1", "bayes", "ridge", "pls")}
    fits |= {"ols": ls.ols(PLAIN, DATA[:24]).fit(), "mle": _fits["fit_of"]("mle")}
    fits |= {name: _fits["fit_of"](name) for name in _fits["MAKERS"] if name != "ols"}
    fits |= {name: make() for name, make in MORE.items()}
    for name, fit in fits.items():
        for attribute, value in members(fit, NEW_ROWS.get(name, DATA)).items():
            if type(value).__module__.startswith("linstat."):
                things[f"{name}.{attribute}"] = value
    ols = fits["ols"]
    things["summary_col"] = ls.summary_col([ols, ls.ols("y ~ x", DATA).fit()])
    things["table"] = ols.summary().tables[1]
    things["ols"] = ols
    things["compare_f_test"] = ols.compare_f_test(ls.ols("y ~ x", DATA[:24]).fit())
    things["compare_lr_test"] = ols.compare_lr_test(ls.ols("y ~ x", DATA[:24]).fit())
    things["t_test_pairwise"] = ols.t_test_pairwise("g")
    things["het_breuschpagan"] = sm.stats.het_breuschpagan(ols.resid, ols.model.exog)
    things["curved.get_influence"] = _fits["fit_of"]("ols").get_influence()
    for name in ("gls_dense", "gls_exchangeable"):
        things[f"{name}.resid_distribution"] = _fits["fit_of"](name).resid_distribution()
    things["stepwise"] = ls.stepwise(PLAIN, DATA)
    things["best_subsets"] = ls.best_subsets(PLAIN, DATA)
    things["preprocess"] = ls.preprocess.SavitzkyGolay(3, 2)
    things["family"] = sm.families.Gamma(sm.families.links.Log())
    things["norm"] = sm.robust.norms.TukeyBiweight()
    things["tukey"] = sm.stats.pairwise_tukeyhsd(DATA.y, DATA.g)
    things["adapter"] = Regressor("lasso").fit(NUMBERS[:40].drop(columns="y"), DATA.y[:40])
    seen, unique = set(), {}
    for name, thing in things.items():
        try:
            content = pickle.dumps(thing, protocol=4)
        except (pickle.PicklingError, AttributeError, TypeError):
            continue
        if (key := (name.split(".")[-1], classes_in(content))) not in seen:
            seen.add(key)
            unique[name] = content
    return unique


def classes_in(content):
    """Return the module and name of whatever a pickle imports from linstat."""
    found = set()

    class Watcher(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            return super().find_class(module, name)

    Watcher(io.BytesIO(content)).load()
    return frozenset(each for each in found if each[0].startswith("linstat"))


def read_json(path):
    return json.loads(gzip.decompress(path.read_bytes())) if path.exists() else {}


def write_json(path, content):
    path.write_bytes(gzip.compress(json.dumps(content, sort_keys=True).encode(), mtime=0))


def main():
    from linstat.stored import FORMAT_VERSION

    warnings.simplefilter("ignore")
    folder = HERE / "released" / f"format{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name, make in MORE.items():
        for suffix, remove_data in (("whole", False), ("rowless", True)):
            if not (path := folder / f"{name}.{suffix}.linstat").exists():
                make().save(path, remove_data=remove_data)
    for name, content in pickled_things().items():
        if not (path := folder / f"{name}.pickle.gz").exists():
            path.write_bytes(gzip.compress(content, mtime=0))
    recorded = read_json(folder / "values.json.gz")
    for path in [*folder.glob("*.linstat"), *(HERE / "saved" / folder.name).glob("*.linstat")]:
        recorded.setdefault(path.name, fit_values(path.name.split(".")[0], ls.load(path)))
    for path in folder.glob("*.pickle.gz"):
        recorded.setdefault(path.name, values(pickle.loads(gzip.decompress(path.read_bytes()))))
    recorded.setdefault("written with", {"pandas": pd.__version__, "numpy": np.__version__})
    write_json(folder / "values.json.gz", recorded)


if __name__ == "__main__":
    main()
