"""Dask frames against pandas, on a real cluster of two worker processes."""

import io
import threading
import time
from collections import Counter

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import linstat
from linstat import DataError, LinstatError, ols, wls

N = 3000


def make_data():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(N, 3)), columns=["x", "z", "v"])
    data["t"] = 1.7e9 + rng.integers(0, 1000, N)
    data["u"] = rng.uniform(3, 9, N)
    data["g"] = rng.choice(["b", "c", "d"], N)
    data.loc[N - 20 :, "g"] = "a"
    data["firm"], data["year"] = rng.integers(0, 60, N), rng.integers(0, 55, N)
    data["w"] = rng.uniform(0, 3, N).round(1)
    data["y"] = data.x + 0.3 * data.z + (data.g == "c") + np.sin(data.u) + rng.normal(size=N)
    data.loc[rng.choice(N, 40), "x"] = np.nan
    data.loc[500:699, ["x", "g"]] = np.nan
    return data


DATA = make_data()


def split(data=DATA, cuts=(0, 0, 1, 500, 700, 700, 1800, N - 20, N)):
    """Partitions that are empty, single, all missing, and the only home of a level."""
    parts = [data.iloc[a:b] for a, b in zip(cuts, cuts[1:], strict=False)]  # noqa: RUF007
    return dd.from_map(lambda number: parts[number], range(len(parts)), meta=data[:0])


def start_cluster():
    # The scheduler serves HTTP even with no dashboard, by default on one fixed port.
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    return LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", scheduler_kwargs=http)


@pytest.fixture(scope="module")
def client():
    with start_cluster() as cluster, Client(cluster) as client:
        yield client


def close(lazy, eager):
    lazy = lazy.compute() if dask.is_dask_collection(lazy) else lazy
    if isinstance(eager, pd.Series | pd.DataFrame):
        assert lazy.index.tolist() == eager.index.tolist()
    size = np.abs(np.nan_to_num(np.asarray(eager, dtype=float), posinf=0, neginf=0)).max()
    assert_allclose(np.asarray(lazy, dtype=float), eager, rtol=1e-10, atol=1e-13 * size)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z + t",
        "y ~ x * g + C(year > 20)",
        "y ~ 0 + g + t",
        "y ~ poly(u, 4) + center(log(u)):standardize(I(center(x) ** 2))",
        "y ~ 0 + bs(u, knots=[5, 7]) + ns(x, knots=[0]) + cr(z, knots=[0])",
        "y ~ x + " + " + ".join(f"I(u**{power})" for power in range(1, 10)),
        "y ~ 1",
    ],
)
def test_least_squares(client, formula):
    lazy, eager = (wls(formula, data, weights="w").fit() for data in (split(), DATA))
    assert_allclose(lazy.coef_table().iloc[:, :2], eager.coef_table().iloc[:, :2], rtol=1e-10)
    close(lazy.predict(split()), eager.predict(DATA))
    close(lazy.resid, eager.resid)
    assert str(lazy.summary()) == str(eager.summary())


def test_values_by_row_are_lazy(client):
    lazy, eager = (ols("y ~ x + g", data).fit() for data in (split(), DATA))
    for read in (
        lambda fit, _: fit.fittedvalues,
        lambda fit, _: fit.leverage,
        lambda fit, _: fit.resid_pearson,
        lambda fit, _: fit.get_influence().summary_frame(),
        lambda fit, _: fit.get_influence().cooks_distance[0],
        lambda fit, _: fit.get_prediction().summary_frame(),
        lambda fit, data: fit.get_prediction(data, weights="u").summary_frame(),
    ):
        values = read(lazy, split())
        assert dask.is_dask_collection(values)
        close(values, read(eager, DATA))
    close(eager.predict(split()), lazy.predict(DATA))


@pytest.mark.parametrize(
    ("kind", "groups"),
    [
        ("HC1", None),
        ("HC3", None),
        ("cluster", "g"),
        ("cluster", ["firm", "year"]),
        ("CR2", "firm"),
    ],
)
def test_robust_errors_and_anova(client, kind, groups):
    options = {"cov_type": kind, "cov_kwds": groups and {"groups": groups}}
    lazy, eager = (ols("y ~ x * z", data).fit(**options) for data in (split(), DATA))
    close(lazy.cov_params(), eager.cov_params())
    close(lazy.pvalues, eager.pvalues)
    close(lazy.anova(2), eager.anova(2))


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("mle", {}),
        ("bayes", {}),
        ("ridge", {}),
        ("ridge", {"cv": 5}),
        ("lasso", {"cv": 5}),
        ("elastic_net", {"cv": "firm"}),
        ("pcr", {"n_components": 3}),
        ("pls", {"cv": 5}),
        ("continuum", {"psi": 0.3, "n_components": 2}),
    ],
)
@pytest.mark.filterwarnings("ignore::linstat.ConvergenceWarning")
def test_other_families(client, family, options):
    make = getattr(linstat, family)
    lazy, eager = (make("y ~ x + z + v + g", data).fit(**options) for data in (split(), DATA))
    close(lazy.params, eager.params)
    close(lazy.resid, eager.resid)
    close(lazy.rsquared, eager.rsquared)
    assert lazy.summary().notes == eager.summary().notes


def test_pca(client):
    columns = ["x", "z", "t", "u"]
    lazy, eager = (
        linstat.pca(data[columns], standardize=True, missing="drop").fit(2)
        for data in (split(), DATA)
    )
    close(lazy.loadings, eager.loadings)
    close(lazy.scores, eager.scores)


def test_arrays_subset_and_lazy_weights(client):
    def fit(data):
        exog = linstat.add_constant(data[["x", "z"]])
        model = linstat.WLS(data.y, exog, data.w + 1, subset=data.u > 4)
        return model.fit(cov_type="cluster", cov_kwds={"groups": data.firm})

    close(fit(split()).bse, fit(DATA).bse)


def test_plots_and_saving(client):
    fit = ols("y ~ x + g", split()).fit()
    assert len(fit.plot_diagnostics().axes) == 4
    fit.save(file := io.BytesIO())
    loaded = linstat.load(file)
    assert str(loaded.summary()) == str(fit.summary())
    close(loaded.predict(DATA), fit.predict(DATA))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ols("y ~ I(x - x.mean())", split()), "depends on other rows"),
        (lambda: ols("y ~ z.shift(1)", split()), "depends on other rows"),
        (lambda: ols("y ~ bs(u, df=5)", split()), "Give knots="),
        (lambda: linstat.gls("y ~ x", split(), sigma=np.eye(N)), "in memory"),
        (lambda: wls("y ~ x", split(), weights=DATA.w), "name or a Dask Series"),
        (lambda: ols("y ~ x", split()).fit().hat_matrix, "needs all rows in memory"),
        (lambda: ols("y ~ x", split()).exog, "needs all rows in memory"),
        (lambda: ols("y ~ log(w)", split()), r"'log\(w\)' is infinite in row"),
        (lambda: ols("y ~ x", split(), missing="raise"), "missing in x"),
        (lambda: ols("y ~ s", split(DATA.assign(s=DATA.firm.astype(str) + ",5"))), "decimal"),
        (lambda: ols("y ~ g", DATA[:-20]).fit().predict(split()).compute(), "the level 'a'"),
        (lambda: ols("y ~ z", split()).fit("qr", "cluster", {"groups": "g"}), "missing in row"),
    ],
)
def test_errors_reach_the_user(client, attempt, message):
    with pytest.raises(LinstatError, match=message):
        attempt()


def test_a_worker_closed_in_the_middle_of_a_fit():
    def slowly(number):
        time.sleep(0.05)
        return DATA.iloc[200 * number : 200 * number + 200]

    with start_cluster() as cluster, Client(cluster, set_as_default=False) as own:
        victim = next(iter(own.scheduler_info()["workers"]))
        closed = []

        def close_when_busy():
            while not own.has_what()[victim]:
                time.sleep(0.02)
            own.retire_workers([victim], close_workers=True)
            closed.append(time.monotonic())

        closer = threading.Thread(target=close_when_busy, daemon=True)
        closer.start()
        with dask.config.set(scheduler=own):
            fit = ols("y ~ x + g", dd.from_map(slowly, range(15), meta=DATA[:0])).fit()
        assert closed
        assert victim not in own.scheduler_info()["workers"]
    close(fit.coef_table(), ols("y ~ x + g", DATA).fit().coef_table())


class TestLocalScheduler:
    @pytest.fixture(autouse=True)
    def _threads(self):
        with dask.config.set(scheduler="threads"):
            yield

    @pytest.mark.parametrize(
        ("work", "passes"),
        [
            (lambda data: ols("y ~ x + log(u)", data).fit().pvalues, 1),
            (lambda data: ols("y ~ x + g", data).fit().pvalues, 2),
            (lambda data: ols("y ~ center(x) + poly(u, 2)", data).fit().pvalues, 2),
            (lambda data: ols("y ~ x", data).fit(cov_type="HC3").pvalues, 2),
            (lambda data: ols("y ~ x", data).fit().summary(), 2),
            (lambda data: ols("y ~ x + z", data).fit().anova(2), 1),
            (lambda data: ols("y ~ x", data).fit().resid, 1),
            (lambda data: ols("y ~ x + I(x + z / 1e7)", data).fit().pvalues, 3),
            (lambda data: linstat.lasso("y ~ x + z", data).fit(alpha=0.1).params, 1),
            (lambda data: linstat.pls("y ~ x + z", data).fit(cv=5).params, 2),
            (lambda data: linstat.pca("~ u + z", data).fit().loadings, 1),
        ],
    )
    def test_passes_are_counted(self, work, passes):
        COUNTS.clear()
        work(dd.from_map(counted_part, range(3), meta=DATA[:0]))
        assert {passes} == set(COUNTS.values())

    def test_only_the_columns_used_are_read(self):
        COUNTS.clear()
        frame = dd.from_map(counted_columns, range(3), meta=DATA[:0])
        fit = wls("y ~ log(u)", frame, weights="w").fit("qr", "cluster", {"groups": "firm"})
        fit.resid.compute()
        assert set(COUNTS) == {"y", "u", "w", "firm"}

    def test_parquet(self, tmp_path):
        dd.from_pandas(DATA, npartitions=12).to_parquet(tmp_path)
        frame, eager = dd.read_parquet(tmp_path), ols("y ~ x + g", DATA).fit()
        fit = ols("y ~ x + g", frame).fit()
        close(fit.params, eager.params)
        close(frame.assign(e=fit.resid).compute().e.dropna(), eager.resid)

    def test_rows_that_change_between_passes_are_refused(self):
        COUNTS.clear()
        frame = dd.from_map(counted_part, range(3), meta=DATA[:0])
        with pytest.raises(DataError, match="same rows each time"):
            ols("y ~ g", frame.map_partitions(lambda part: part[COUNTS[0] * 9 :])).fit()

    def test_as_many_rows_but_others_are_refused(self):
        COUNTS.clear()
        frame = dd.from_map(counted_part, [0], meta=DATA[:0])
        model = ols("y ~ z", frame.map_partitions(lambda part: part[COUNTS[0] * 50 :][:100]))
        with pytest.raises(DataError, match="same rows each time"):
            model.fit(cov_type="HC3")

    @pytest.mark.parametrize(
        "term", ["I(z * (wave - wave.min() + 1))", "I(z + pd.factorize(name)[0])"]
    )
    def test_a_term_that_depends_on_other_partitions(self, term):
        waves = DATA.assign(wave=DATA.index // 1000, name=np.repeat(list("pqr"), 1000))
        with pytest.raises(DataError, match="depends on other rows"):
            ols(f"y ~ {term}", split(waves, (0, 1000, 2000, N)))

    def test_methods_that_act_row_by_row(self):
        formula = "y ~ g.str.upper() + x.fillna(0) + np.where(z > 0, u, 0) + pd.cut(u, [0, 5, 9])"
        with dask.config.set({"dataframe.convert-string": False}):
            lazy = ols(formula, split(DATA.astype({"g": object}))).fit()
        close(lazy.params, ols(formula, DATA).fit().params)

    def test_a_series_that_cannot_be_aligned(self):
        frame = split(DATA.set_axis(DATA.index % 10))
        with pytest.raises(DataError, match="cannot be aligned"):
            wls("y ~ x", frame, weights=abs(ols("y ~ x", frame).fit().resid))


COUNTS = Counter()


def counted_part(number):
    COUNTS[number] += 1
    return DATA.iloc[1000 * number : 1000 * number + 1000]


def counted_columns(number, columns=None):
    part = DATA.iloc[1000 * number : 1000 * number + 1000]
    COUNTS.update(part.columns if columns is None else columns)
    return part if columns is None else part[columns]
