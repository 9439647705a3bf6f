"""Any frame library gives what pandas gives."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from dask import delayed
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from linstat import OLS, DataError, add_constant, ols, wls
from linstat.data import frames

DOSES = ["low", "mid", "high"]
TERMS = (
    "x f k b s C(k) C(dose,Poly) I(dose>'low') dose.cat.codes I(f>0.6) t.dt.hour s.str.len() x:s"
)


def table(seed=0, gaps=()):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "y": rng.normal(size=60),
            "x": rng.normal(size=60),
            "f": rng.choice(np.float32([0.4, 0.6, 0.8]), 60),
            "k": pd.array(rng.integers(3, size=60), "Int16"),
            "b": pd.array(rng.random(60) < 0.5, "boolean"),
            "s": rng.choice(["u", "vv", "www"], 60),
            "dose": pd.Categorical(rng.choice(DOSES, 60), DOSES, ordered=True),
            "t": pd.date_range("2024-03-09", periods=60, freq="h", tz="America/New_York"),
        }
    )
    return data.assign(**{name: data[name].mask(rng.random(60) < 0.1) for name in gaps})


def as_polars(data):
    return pl.from_pandas(data).with_columns(pl.col("dose").cast(pl.String).cast(pl.Enum(DOSES)))


LIBRARIES = {
    "polars": as_polars,
    "dict of polars": lambda data: as_polars(data).to_dict(),
    "arrow": lambda data: pa.table(data).to_pandas(types_mapper=pd.ArrowDtype),
    "dask": lambda data: dd.from_pandas(data, 3),
}


@pytest.mark.parametrize("library", LIBRARIES)
@settings(max_examples=15, deadline=None)
@given(
    st.integers(0, 99),
    st.sets(st.sampled_from(["x", "f", "k", "b", "s", "dose", "t"]), max_size=3),
    st.sets(st.sampled_from(TERMS.split()), min_size=1, max_size=4),
)
@pytest.mark.filterwarnings("ignore::linstat.RankWarning")
def test_any_library_gives_what_pandas_gives(library, seed, gaps, terms):
    data, formula = table(seed, sorted(gaps)), "y ~ " + " + ".join(sorted(terms))
    other = LIBRARIES[library](data)
    expected, found = ols(formula, data).fit(), ols(formula, other).fit()
    pd.testing.assert_series_equal(found.params, expected.params, atol=1e-9)
    assert_allclose(np.asarray(expected.predict(other)), expected.predict(data), atol=1e-9)


def test_polars_columns_are_converted_only_if_used(monkeypatch):
    data, converted, convert = table(), set(), frames._from_polars
    monkeypatch.setattr(frames, "_from_polars", lambda c: converted.add(c.name) or convert(c))
    other = as_polars(data)
    fit = ols("y ~ x", other, subset=other["x"] > 0).fit(
        cov_type="cluster", cov_kwds={"groups": "s"}
    )
    fit.predict(other)
    assert converted == {"x", "y", "s"}
    expected = ols("y ~ x", data[data.x > 0]).fit(cov_type="cluster", cov_kwds={"groups": "s"})
    pd.testing.assert_series_equal(fit.resid, expected.resid)
    assert_allclose(fit.bse, expected.bse)


@pytest.mark.parametrize("dtype", [pl.UInt64, pl.Int128])
def test_wide_polars_integers_keep_their_labels(dtype):
    ids = pl.Series([None, *(2**62 + row % 2 for row in range(59))], dtype=dtype)
    model = ols("y ~ C(id)", as_polars(table()).with_columns(id=ids))
    assert (model.nobs, model.exog_names[1]) == (59, f"C(id)[T.{2**62 + 1}]")


def test_polars_series():
    data, other = table(gaps=["b"]), as_polars(table(gaps=["b"]))
    expected = wls("y ~ x", data, weights=data.f, subset=data.b).fit().params
    assert_allclose(
        wls("y ~ x", other, weights=other["f"], subset=other["b"]).fit().params, expected
    )
    fit = OLS(other["y"], add_constant(other["x"])).fit()
    pd.testing.assert_series_equal(fit.params, OLS(data.y, add_constant(data.x)).fit().params)
    assert_allclose(ols("y ~ x", data).fit().predict(other["x"]), fit.fittedvalues)


def test_partitions_that_declare_different_categories():
    data = table().sort_values("dose", ascending=False)
    parts = [
        part.assign(dose=part.dose.cat.remove_unused_categories()) for part in (data[:5], data[-5:])
    ]

    def lazy(parts):
        meta = dd.from_pandas(data, 1).dose.cat.as_unknown()._meta
        return dd.from_delayed(
            list(map(delayed, parts)), data[:0].assign(dose=meta), verify_meta=False
        )

    formula = "y ~ C(dose, Poly)"
    expected = ols(formula, pd.concat([data[:5], data[-5:], data])).fit().params
    assert_allclose(ols(formula, lazy([*parts, data])).fit().params, expected)
    with pytest.raises(DataError, match="different orders"):
        ols(formula, lazy(parts))


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("weights", [1.0, "f"])
def test_lazy_values_notice_changed_files(tmp_path, kind, weights):
    def write(data):
        for number in range(6):
            getattr(data[number * 10 :][:10], f"to_{kind}")(tmp_path / f"{number}.{kind}")

    data = table().drop(columns="dose").round(3).assign(y=np.arange(60) % 7 + 1)
    write(data)
    fit = wls("y ~ x", getattr(dd, f"read_{kind}")(f"{tmp_path}/*.{kind}"), weights=weights).fit()
    expected = wls("y ~ x", data, weights=weights).fit().resid
    assert_allclose(fit.resid.compute(), expected, atol=1e-6)
    assert_allclose(fit.resid.head(3), expected[:3], atol=1e-6)
    write(data.assign(y=data.y + 1))
    with pytest.raises(DataError, match="same rows each time"):
        fit.resid.compute()


def test_index_levels_are_matched_by_name():
    index = pd.MultiIndex.from_product([[*"ab"], [*"ab"]], names=["origin", "target"])
    data = pd.DataFrame({"y": [1.0, 2, 10, 3], "w": [1.0, 7, 1, 1]}, index=index)
    swapped = data.w.swaplevel()
    assert_allclose(wls("y ~ 1", data, weights=swapped).fit().params, 2.8)
    assert_allclose(ols("y ~ 1", data, subset=swapped < 2).fit().params, 14 / 3)
    assert_allclose(ols("y ~ 1", data, subset=swapped.index[:2]).fit().params, 1.5)
    with pytest.raises(DataError, match="has the levels"):
        wls("y ~ 1", data, weights=swapped.rename_axis(["target", "source"]))
