import pickle

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

from linstat import DataError, continuum, datasets, epca, gpca, pca, pcr, pls, ppca

PENGUINS = datasets.load("penguins")
SIZES = "~ bill_length_mm + bill_depth_mm + flipper_length_mm + body_mass_g"
MASS = "body_mass_g ~ species + sex + bill_length_mm + flipper_length_mm"


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield
    pyplot.close("all")


def partitioned(frame):
    """Split a frame so that one partition is empty and another has only an incomplete row."""
    cuts = [0, 3, 4, 4, 200, len(frame)]
    return dd.from_map(lambda at: frame[cuts[at] : cuts[at + 1]], range(5), meta=frame[:0])


def test_pca_equals_pandas_and_stays_lazy():
    options = {"standardize": True, "missing": "drop"}
    lazy = partitioned(PENGUINS)
    fit, expected = (pca(SIZES, data, **options).fit(2) for data in (lazy, PENGUINS))
    assert_allclose(fit.loadings, expected.loadings, atol=1e-10)
    assert str(fit.summary()) == str(expected.summary())
    for lazy_rows, rows in [
        (fit.scores, expected.scores),
        (fit.inverse_transform(fit.scores), expected.fittedvalues),
        (fit.outlier_scores(), expected.outlier_scores()),
        (fit.transform(lazy), expected.transform(PENGUINS)),
        (fit.outlier_scores(lazy), expected.outlier_scores(PENGUINS)),
    ]:
        assert_frame_equal(
            lazy_rows.compute(), rows, rtol=1e-10, atol=1e-10, check_column_type=False
        )
    for color in ("species", "sex", "year", None):
        drawn = (each.plot_biplot(color=color).axes[0].collections for each in (fit, expected))
        for ours, theirs in zip(*drawn, strict=True):
            assert_allclose(ours.get_offsets(), theirs.get_offsets(), atol=1e-10)


def test_pca_of_a_whole_ill_conditioned_frame():
    spectra = datasets.load("tecator").iloc[:, :100] + 1e3
    fit, expected = (pca(data).fit(20) for data in (partitioned(spectra), spectra))
    assert_allclose(fit.singular_values, expected.singular_values, rtol=1e-10)


@pytest.mark.parametrize(
    ("method", "options"), [(pcr, {"n_components": 3}), (pls, {}), (continuum, {"cv": "year"})]
)
def test_regressions_equal_pandas(method, options):
    lazy = partitioned(PENGUINS)
    fit, expected = (method(MASS, data, True).fit(**options) for data in (lazy, PENGUINS))
    assert_allclose(fit.params, expected.params, rtol=1e-10)
    assert str(fit.summary()) == str(expected.summary())
    assert_allclose(fit.leverage.compute(), expected.leverage, rtol=1e-10)
    intervals = expected.get_prediction(PENGUINS).summary_frame()
    assert_allclose(fit.get_prediction(lazy).summary_frame().compute(), intervals, rtol=1e-10)
    loaded = pickle.loads(pickle.dumps(fit))
    assert_allclose(loaded.get_prediction(PENGUINS).summary_frame(), intervals, rtol=1e-10)
    drawn = (each.plot_predicted().axes[0].collections[0] for each in (fit, expected))
    assert_allclose(*(points.get_offsets() for points in drawn))


def test_a_numeric_fit_and_its_summary_read_the_data_once():
    frame = pd.DataFrame(np.random.default_rng(0).standard_normal((50, 4)), columns=list("yabc"))
    reads = []

    def read(at):
        reads.append(at)
        return frame

    lazy = dd.from_map(read, range(2), meta=frame[:0])
    for fit in (lambda: pca(lazy).fit(2), lambda: pls("y ~ .", lazy).fit(2)):
        reads.clear()
        fit().summary()
        assert sorted(reads) == [0, 1]


def test_leave_one_out_is_refused():
    lazy = partitioned(PENGUINS)
    with pytest.raises(DataError, match="Leave-one-out"):
        pls(MASS, lazy).fit(cv="loo")


@pytest.mark.parametrize("method", [ppca, gpca, epca])
def test_what_needs_all_rows_is_refused_before_any_is_read(method):
    frame, reads = PENGUINS.filter(regex="_(mm|g)$"), []

    def read(at):
        reads.append(at)
        return frame

    lazy = dd.from_map(read, range(2), meta=frame[:0])
    family = {} if method is ppca else {"family": "gaussian"}
    for table, data in [(lazy, None), (SIZES, lazy), (None, lazy)]:
        with pytest.raises(DataError, match=f"{method.__name__} needs all rows"):
            method(table, data, **family)
    assert not reads
