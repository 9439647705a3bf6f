"""Least squares, from frame and formula to p-values."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload, in_r, untold

MILLION = 1_000_000


def numeric(rows, columns=20):
    """Return a frame that wraps a row-major array, with weak effects so that p-values vary."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((int(rows), columns + 1))
    values[:, -1] += values[:, :-1].sum(axis=1) / np.sqrt(rows)
    return pd.DataFrame(values, columns=[*(f"x{j}" for j in range(columns)), "y"], copy=False)


def labelled(rows, levels=50):
    data = numeric(rows).copy()
    names = np.array([f"level {level:04}" for level in range(levels)], dtype=object)
    return data.assign(g=names[np.random.default_rng(1).integers(0, levels, len(data))])


def with_gaps(data):
    rng = np.random.default_rng(2)
    return data.assign(**{c: data[c].mask(rng.random(len(data)) < 0.01) for c in ("x1", "x7")})


def through(write, read):
    def make(scale):
        write(with_gaps(numeric(MILLION * scale)), buffer := io.BytesIO())
        buffer.seek(0)
        return read(buffer)

    return make


def slopes(data):
    return [name for name in data if name.startswith("x")]


def formula(data, extra=""):
    return "y ~ " + " + ".join(slopes(data)) + extra


def pvalues(extra="", family="ols", model=None, **options):
    def run(data):
        fit = getattr(linstat, family)(formula(data, extra), data, **model or {}).fit(**options)
        return fit.pvalues.iloc[-5:]

    return run


def statsmodels(extra="", **options):
    def run(data):
        import statsmodels.formula.api as smf

        clusters = {"cov_kwds": {"groups": data.firm}} if "firm" in data else {}
        return smf.ols(formula(data, extra), data).fit(**options, **clusters).pvalues.iloc[-5:]

    return run


def pyfixest(extra=""):
    def run(data):
        from pyfixest import feols

        return feols(formula(data, extra), data, vcov="iid").pvalue()[slopes(data)[-5:]]

    return run


R_LM = """
d <- read.csv(file("stdin")); f <- y ~ x0 + x1 + x2 + x3 + x4
p <- coef(summary(lm(f, d)))[-1, 4]
now <- function() unclass(Sys.time())
seconds <- replicate(2000, { start <- now(); summary(lm(f, d)); now() - start })
cat(format(c(p, min(seconds)), digits = 17))
"""


def r_lm(data):
    text = data.to_csv(index=False)
    run = subprocess.run(["Rscript", "-e", R_LM], input=text, capture_output=True, text=True)
    *answer, seconds = map(float, run.stdout.split())
    return answer, seconds


R_LOOP = """
run <- function(d) {
  each <- split(d, d$group)
  sapply(each, function(rows) coef(summary(lm(y ~ x0 + x1 + x2 + x3 + x4, rows)))[6, 4])
}
"""


def influence(module):
    def run(data):
        api = __import__(f"{module}.formula.api", fromlist=["ols"])
        return api.ols(formula(data), data).fit().get_influence().summary_frame()

    return run


def fresh_process(statement):
    return lambda _: subprocess.check_call([sys.executable, "-c", statement]) or None


def floor(data):
    return data[[*slopes(data), "y"]].fillna(0).to_numpy()


def firms(scale):
    return numeric(MILLION * scale).copy().assign(firm=np.arange(int(MILLION * scale)) % 1000)


SOURCES = {
    "row-major array": lambda scale: numeric(MILLION * scale),
    "read_csv, 2% of rows incomplete": through(
        lambda data, file: data.round(6).to_csv(file, index=False), pd.read_csv
    ),
    "read_parquet, 2% of rows incomplete": through(pd.DataFrame.to_parquet, pd.read_parquet),
}
CLUSTERED = {"cov_kwds": {"groups": "firm"}}


def small_clusters(count):
    return numeric(10 * count, 2).assign(firm=np.arange(10 * count) // 10)


def cr2_with_dummies(data):
    return linstat.ols("y ~ x0 + x1 + C(firm)", data).fit(cov_type="CR2", **CLUSTERED).pvalues


def pairs(data):
    return linstat.ols("y ~ C(firm)", data).fit().adjusted_differences("firm")["pvalue"]


WORKLOADS = [
    *(
        Workload(
            f"OLS, 1e6 x 20, {source}",
            make,
            pvalues(),
            [
                Peer("statsmodels", statsmodels(), 15),
                Peer("pyfixest", pyfixest(), 4, needs="pyfixest"),
            ],
            matrix=floor,
            floor_multiple=2,
            scales=(1, 10) if source == "row-major array" else None,
        )
        for source, make in SOURCES.items()
    ),
    Workload(
        "OLS, 1e6 x 20 and a 50-level string column",
        lambda scale: labelled(MILLION * scale),
        pvalues(" + g"),
        [
            Peer("statsmodels", statsmodels(" + g"), 25),
            Peer("pyfixest, dummies", pyfixest(" + g"), 5, needs="pyfixest"),
            Peer("pyfixest, absorbed", pyfixest(" | g"), 1, needs="pyfixest"),
            Peer("linstat without the factor", untold(pvalues()), 1 / 1.5),
        ],
        memory_limit=MILLION * 70 * 8 / 2,
    ),
    Workload(
        "OLS, 200 x 5, a new frame each time",
        lambda scale: numeric(200 * scale, 5),
        pvalues(),
        [
            Peer("statsmodels", statsmodels(), 8),
            Peer("R summary(lm())", r_lm, 1, needs="R:stats", self_timed=True),
        ],
        renew=pd.DataFrame.copy,
    ),
    Workload(
        "OLS by group, 1,000 fits of 200 x 5",
        lambda scale: numeric(200_000 * scale, 5).eval("group = index // 200"),
        lambda data: linstat.ols(formula(data), data).fit(by="group").pvalues.iloc[-1],
        [Peer("a loop in R", in_r(R_LOOP), 3, needs="R:stats", self_timed=True)],
        scales=(1, 10),
    ),
    Workload(
        "OLS and influence table, 5,000 x 20",
        lambda scale: numeric(5000 * scale),
        influence("linstat"),
        [Peer("statsmodels", influence("statsmodels"), 500)],
        scales=(20, 200),
    ),
    Workload(
        "HC3 errors, 1e6 x 20",
        lambda scale: numeric(MILLION * scale).copy(),
        pvalues(cov_type="HC3"),
        [Peer("statsmodels", statsmodels(cov_type="HC3"), 10)],
        matrix=floor,
    ),
    Workload(
        "Clustered errors, 1e6 x 20, 1,000 clusters",
        firms,
        pvalues(cov_type="cluster", **CLUSTERED),
        [Peer("statsmodels", statsmodels(cov_type="cluster"), 10)],
        matrix=floor,
    ),
    Workload(
        "CR2 errors, 1e6 x 20, 1,000 clusters",
        firms,
        pvalues(cov_type="CR2", **CLUSTERED),
        scales=(0.1, 1),
    ),
    *(
        Workload(name.format(count), lambda scale, count=count: small_clusters(count), run)
        for name, run, counts in [
            ("CR2 with a dummy for each of {} clusters", cr2_with_dummies, (400, 800)),
            ("All differences of {} adjusted means", pairs, (50, 500)),
        ]
        for count in counts
    ),
    *(
        Workload(f"{name}, 1e6 x 20", make, pvalues("", family, model), scales=(0.3, 3))
        for name, family, model, make in [
            ("WLS", "wls", {"weights": "w"}, lambda s: firms(s).eval("w = 1 + firm % 7")),
            ("GLS with AR(1) by group", "gls", {"correlation": "ar1", "groups": "firm"}, firms),
            ("Exchangeable GLS", "gls", {"correlation": "exchangeable", "groups": "firm"}, firms),
            ("MLE", "mle", {}, firms),
        ]
    ),
    Workload(
        "Design of y ~ . with 10,000 columns and 2,000 rows",
        lambda scale: numeric(2000 * scale, 10_000).copy(),
        lambda data: linstat.ols("y ~ .", data).nobs,
        [Peer("copying the frame", lambda data: len(data.copy()))],
        memory_limit=1.5 * 2000 * 10_000 * 8,
    ),
    *(
        Workload(
            f"A new process: {statement}",
            lambda scale: None,
            fresh_process(statement),
            [
                Peer(
                    "statsmodels.formula.api", fresh_process("import statsmodels.formula.api"), goal
                )
            ],
        )
        for statement, goal in [("import linstat", 2), ("from linstat import ols", None)]
    ),
]


def crossed(rows):
    at, rng = np.arange(int(rows)), np.random.default_rng(0)
    return pd.DataFrame(rng.normal(size=(len(at), 2)), columns=["y", "x"]).assign(
        a=at % 1000, b=at // 1000 % 100
    )


def refused(model, formula):
    def run(data):
        try:
            model(formula, data)
        except linstat.LimitError:
            return 0
        raise AssertionError(f"{formula} was not refused")

    return run


WORKLOADS += [
    Workload(f"Refusing {name}", make, refused(model, formula), scales=(1, 10))
    for name, model, formula, make in [
        ("bs(x, df=9000)", linstat.ols, "y ~ bs(x, df=9000)", lambda s: crossed(60_000 * s)),
        ("1,000 x 100 levels", linstat.ridge, "y ~ C(a):C(b)", lambda s: crossed(100_000 * s)),
    ]
] + [
    Workload(
        "Refusing a million columns",
        lambda scale: pd.DataFrame(np.ones((3, int(MILLION * scale)))).rename(columns={0: "y"}),
        refused(linstat.ols, "y ~ ."),
    )
]
