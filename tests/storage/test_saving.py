import copy
import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import uuid
import zipfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import linstat
from linstat import LinstatError, StorageError, load, ols
from tests.storage.fits import DATA, FOLDER, MAKERS, ROWS, apply, fit_of
from tests.storage.schema import SNAPSHOT, schema

each_fit = pytest.mark.parametrize("name", list(MAKERS))


def saved(fit, **options):
    fit.save(file := io.BytesIO(), **options)
    return file


def members(fit):
    """Return every public attribute that holds numbers."""
    found = {name: getattr(fit, name, None) for name in dir(fit) if not name.startswith("_")}
    kinds = (int, float, np.ndarray, pd.Series, pd.DataFrame)
    return {name: value for name, value in found.items() if isinstance(value, kinds)}


def assert_alike(found, expected, rtol=0.0, name=""):
    assert type(found) is type(expected), name
    if isinstance(expected, pd.Series | pd.DataFrame):
        assert [list(axis) for axis in found.axes] == [list(axis) for axis in expected.axes], name
    if pd.api.types.is_string_dtype(expected) and isinstance(expected, pd.Series):
        found, expected = found == expected, np.ones(len(expected))
    found, expected = np.asarray(found, dtype=float), np.asarray(expected, dtype=float)
    assert_allclose(found, expected, rtol=rtol, atol=rtol, err_msg=name)


@each_fit
@pytest.mark.parametrize(
    "clone",
    [lambda fit: load(saved(fit)), lambda fit: pickle.loads(pickle.dumps(fit)), copy.deepcopy],
    ids=["save", "pickle", "deepcopy"],
)
def test_a_clone_is_whole(name, clone):
    fit = fit_of(name)
    twin = clone(fit)
    assert type(twin) is type(fit)
    assert str(twin.summary()) == str(fit.summary())
    assert_alike(apply(name, twin), apply(name, fit))
    for member, expected in members(fit).items():
        assert_alike(getattr(twin, member), expected, 1e-13, member)


@each_fit
def test_without_rows(name):
    fit = fit_of(name)
    file = saved(fit, remove_data=True)
    for twin in (load(file), load(saved(load(file))), pickle.loads(pickle.dumps(load(file)))):
        assert str(twin.summary()) == str(fit.summary())
        assert_alike(apply(name, twin), apply(name, fit))
        with pytest.raises(LinstatError, match="remove_data"):
            twin.model.fit() if name == "did" else twin.fittedvalues
    with zipfile.ZipFile(file) as archive:
        assert b"person" not in archive.read("fit.json")
        for member in archive.namelist()[1:]:
            assert not {47, 48} & set(np.load(archive.open(member)).shape)


@each_fit
def test_the_file_is_plain_and_holds_only_the_columns_used(name):
    with zipfile.ZipFile(saved(fit_of(name))) as archive:
        text = archive.read("fit.json").decode()
    for word in ("private note", "secret", "linstat.", "pandas", "patsy"):
        assert word not in text


def test_a_fresh_process_predicts_the_same(tmp_path):
    for name in MAKERS:
        fit_of(name).save(tmp_path / name)
    (tmp_path / "pickled").write_bytes(pickle.dumps(fit_of("ols")))
    script = f"""
import json, pickle, numpy as np, linstat
pickle.load(open({str(tmp_path / "pickled")!r}, "rb")).summary()
fits = {{name: linstat.load({str(tmp_path)!r} + "/" + name) for name in {list(MAKERS)}}}
from tests.storage.fits import apply
print(json.dumps({{name: np.asarray(apply(name, fit)).tolist() for name, fit in fits.items()}}))
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2])
    for name, values in json.loads(output).items():
        assert_allclose(values, apply(name, fit_of(name)), rtol=1e-14)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*")), ids=lambda path: path.name)
def test_files_of_earlier_releases_open(path):
    name, content, _ = path.name.split(".")
    old, new = load(path), fit_of(name)
    # Iterative fits stop at slightly different points on different machines.
    rtol = 1e-4 if name in ("ppca", "epca", "gpca") else 1e-6
    assert_alike(apply(name, old), apply(name, new), rtol)
    assert old.summary().title == new.summary().title
    for member, expected in members(new).items() if content == "whole" else ():
        # Format 1 did not keep the folds, and predates the member that needs them.
        lacks_folds = (
            member == "cv_predictions" and path.parent.name == "format1" and name != "ridge"
        )
        if member not in ("deviance_trace", "n_iter") and not lacks_folds:
            assert_alike(getattr(old, member), expected, rtol, member)


def test_debiased_results():
    fresh = fit_of("lasso").debiased()
    clones = [load(saved(fresh, remove_data=True)), pickle.loads(pickle.dumps(fresh))]
    for twin in [*clones, load(FOLDER / "debiased.linstat")]:
        assert_alike(twin.coef_table(), fresh.coef_table(), 1e-9)
        assert str(twin.summary()) == str(fresh.summary())


def test_every_kind_of_fit_has_a_saved_file():
    assert {path.name.split(".")[0] for path in FOLDER.glob("*/*")} == set(MAKERS)
    # Some models take only a formula, so their classes are not exported.
    models = {type(fit_of(name).model) for name in MAKERS}
    exported = [getattr(linstat, name) for name in linstat.__all__]
    assert models >= {each for each in exported if hasattr(each, "fit")}


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2020-03-01", periods=48, tz="Europe/Paris"),
        pd.period_range("2020Q1", periods=48, freq="Q"),
        pd.MultiIndex.from_product([list("ab"), range(24)], names=["g", None]),
        pd.CategoricalIndex(list("xy") * 24),
        pd.interval_range(0, 48),
        pd.Index([1, "a", 2.5, None] * 12),
        pd.Index([uuid.UUID(int=row) for row in range(48)]),
        pd.to_timedelta(ROWS, "h"),
        pd.Index(pd.array([1, None] * 24, "Int64")),
    ],
    ids=lambda index: f"{type(index).__name__}-{index.dtype}",
)
def test_labels_and_levels_of_any_kind(index):
    data = DATA.set_axis(index).assign(level=index.take(ROWS % 2 * 2).to_flat_index())
    fit = ols("y ~ z" if data.level.nunique() < 2 else "y ~ z + C(level)", data).fit()
    twin = load(saved(fit))
    pd.testing.assert_series_equal(twin.resid, fit.resid)
    pd.testing.assert_series_equal(twin.predict(data), fit.predict(data))


def test_a_function_that_cannot_be_stored_leaves_the_old_file(tmp_path):
    def double(values):
        return 2 * values

    path = tmp_path / "fit"
    fit_of("ols").save(path)
    before, fit = path.read_bytes(), ols("y ~ double(x)", DATA).fit()
    with pytest.raises(StorageError, match=r"double.*cannot be stored"):
        fit.save(path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]
    assert_alike(copy.deepcopy(fit).predict(DATA), fit.predict(DATA))


def test_importable_functions_and_the_callers_values_are_stored():
    from scipy.special import expit  # noqa: F401

    knots = [4.0, 6.0]  # noqa: F841
    fit = ols("y ~ expit(z) + bs(x, knots=knots)", DATA).fit()
    assert_alike(load(saved(fit)).predict(DATA), fit.predict(DATA))


def test_damaged_files():
    content = saved(fit_of("ols")).getvalue()
    flipped = bytearray(content)
    flipped[content.index(DATA.y[:4].to_numpy().tobytes())] ^= 1
    for damaged in (b"", content[:100], content[:-30], bytes(flipped), pickle.dumps([1])):
        with pytest.raises(StorageError, match="truncated or damaged"):
            load(io.BytesIO(damaged))


def test_damage_to_a_header_is_found():
    content = saved(ols("y ~ x", pd.concat([DATA[:40]] * 75)).fit()).getvalue()
    unknown_method = bytearray(content)
    unknown_method[content.index(b"PK\x01\x02") + 10] = 99
    for damaged in (content.replace(b"(3000, 2)", b"(2000, 2)"), bytes(unknown_method)):
        with pytest.raises(StorageError, match="truncated or damaged"):
            load(io.BytesIO(damaged))


@pytest.mark.parametrize("path", [None, b"bytes", io.StringIO()])
def test_what_is_no_path(path):
    for attempt in (load, fit_of("ols").save):
        with pytest.raises(LinstatError, match="binary mode"):
            attempt(path)


def test_a_mapping_is_not_stored_without_its_default():
    score = defaultdict(float, a=1.0)  # noqa: F841
    with pytest.raises(StorageError, match="defaultdict"):
        saved(ols("y ~ g.map(score)", DATA).fit())


def test_a_newer_file():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("fit.json", json.dumps({"version": 99, "written_by": "9.0"}))
    with pytest.raises(StorageError, match=r"newer linstat \(9.0"):
        load(file)


def test_the_schema_is_the_snapshot():
    assert schema() == SNAPSHOT.read_text(), "add a migration, then python -m tests.storage.schema"


@pytest.mark.parametrize("opener", [open, gzip.open])
def test_fits_in_one_file_load_in_order(opener, tmp_path):
    names = ["ols", "pca", "ridge"]
    for name in names:
        with opener(tmp_path / "fits", "ab") as file:
            fit_of(name).save(file)
    with opener(tmp_path / "fits", "rb") as file:
        assert [repr(load(file)) for _ in names] == [repr(fit_of(name)) for name in names]
        with pytest.raises(StorageError, match="no more fits"):
            load(file)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fit_of("ols").save, pipe)
        assert_alike(load(pipe).params, fit_of("ols").params)
    assert pipe.is_fifo()


def test_a_read_only_file_is_left_alone(tmp_path):
    (path := tmp_path / "final").write_bytes(b"keep")
    path.chmod(0o444)
    if os.access(path, os.W_OK):
        pytest.skip("this user may write any file")
    with pytest.raises(PermissionError, match="final"):
        fit_of("ols").save(path)
    assert path.read_bytes() == b"keep"


def test_opening_a_fit_imports_only_its_family():
    script = "import linstat, sys; linstat.load(sys.argv[1]); print(*sys.modules)"
    command = [sys.executable, "-c", script, FOLDER / "format1" / "ols.whole.linstat"]
    assert b"decomposition" not in subprocess.check_output(command, cwd=Path(__file__).parents[2])
