"""What earlier releases saved or pickled opens, and gives what it gave them."""

import gzip
import importlib
import io
import json
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

from linstat import StorageError, load
from linstat.derived import UNAVAILABLE
from linstat.storage import migrations, moved
from linstat.storage.archive import read
from linstat.storage.encoding import Decoder
from linstat.storage.records import Record, Tree
from tests.storage import snapshots
from tests.storage.fits import fit_of

RELEASED = snapshots.HERE / "released" / "format1"
FITS = sorted(snapshots.HERE.glob("*/format[12]/*.linstat"))
PICKLES = sorted(snapshots.HERE.glob("released/*/*.pickle.gz"))
RECORDED = {
    folder.name: snapshots.read_json(folder / "values.json.gz")
    for folder in RELEASED.parent.iterdir()
}
# What a release got wrong, and in which files. The changelog has each.
Z_TESTS = "cluster two_way hac hc1 ols_arrays absorbed_one driscoll_kraay"
GLMS = "glm glm_object inverse_gaussian logit logit_plain logit_clustered probit trials"
GLMS += " poisson poisson_cr2 quasipoisson negativebinomial"
CORRECTED = {
    "aic bic": "glm inverse_gaussian lmer lmer_ml lmer_plain mixedlm",
    "bic_llf": "glm inverse_gaussian",
    "anova": f"glm inverse_gaussian quasipoisson {Z_TESTS}",
    "model": "trials",
    "get_prediction": "pcr pls continuum continuum_cv preprocessed",
    "average_predictions": GLMS,
    "adjusted_means adjusted_differences marginal_effects get_margeff": "glm trials",
    "llr llr_pvalue": "poisson poisson_cr2 logit_clustered",
    # An effect that is exactly zero, whose t is a ratio of rounding errors.
    "marginal_effects": "ols",
}
# Whatever else is corrected, these stay as they were saved.
ESTIMATES = {"params", "bse", "cov_params"}
# It registered one more, latent_components, which no fit ever held.
TAGS_OF_FORMAT_1 = 64


def differences(found, expected, path=""):
    """Yield where `found` departs from `expected`. It may hold more."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for name, value in expected.items():
            if name not in found:
                yield f"{path}.{name} is gone"
            else:
                yield from differences(found[name], value, f"{path}.{name}")
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for pair in zip(found, expected, strict=True):
            yield from differences(*pair, path)
    elif isinstance(expected, float) and isinstance(found, float):
        if found != pytest.approx(expected, 1e-7, 1e-9, nan_ok=True):
            yield f"{path}: {found!r} for {expected!r}"
    elif expected is not None and found != expected:
        yield f"{path}: {found!r} for {expected!r}"


def label(path):
    return f"{path.parent.name}-{path.name}"


def recorded(path):
    # On designs as small as these, its p-values are now simulated.
    corrected = [
        "check_assumptions",
    ]
    for members, files in CORRECTED.items():
        corrected += members.split() * (path.name.split(".")[0] in files.split())
    assert not ESTIMATES.intersection(corrected)
    values = RECORDED[path.parent.name][path.name]
    expected = {name: value for name, value in values.items() if name not in corrected}
    assert expected
    return expected


@pytest.mark.parametrize("path", FITS, ids=label)
def test_a_saved_fit_gives_what_it_gave(path):
    fit, expected = load(path), recorded(path)
    found = snapshots.fit_values(path.name.split(".")[0], fit, expected)
    assert not list(differences(found, expected))
    fit.save(again := io.BytesIO())
    assert str(load(again).summary()) == str(fit.summary())


def test_every_tag_of_format_1_has_a_file():
    tags = set()
    for path in snapshots.HERE.glob("*/format1/*.linstat"):
        with zipfile.ZipFile(path) as archive:
            manifest = json.loads(archive.read("fit.json"))
            arrays = [np.load(archive.open(name)) for name in archive.namelist()[1:]]
        assert manifest["version"] == 1
        tags |= {
            each.tag for each in Tree(Decoder(arrays).decode(manifest["fit"]), False).records()
        }
    assert len(tags) == TAGS_OF_FORMAT_1


def release(version):
    return tuple(map(int, version.split(".")[:2]))


needs_the_same_libraries = pytest.mark.skipif(
    any(
        release(module.__version__) < release(values["written with"][module.__name__])
        for module in (np, pd)
        for values in RECORDED.values()
    ),
    reason="numpy and pandas do not read the pickles of their later releases",
)


@needs_the_same_libraries
@pytest.mark.parametrize("path", PICKLES, ids=label)
def test_a_pickle_gives_what_it_gave(path):
    thing = pickle.loads(gzip.decompress(path.read_bytes()))
    expected = recorded(path)
    for each in (thing, pickle.loads(pickle.dumps(thing))):
        assert repr(each)
        assert not list(differences(snapshots.values(each, names=expected), expected))


@needs_the_same_libraries
def test_a_pickle_imports_what_it_needs():
    script = "import gzip, pickle, sys; [pickle.load(gzip.open(path)) for path in sys.argv[1:]]"
    first = [RELEASED / "wls_cr2.t_test.pickle.gz"]
    command = [sys.executable, "-c", script, *first, *PICKLES]
    subprocess.run(command, check=True, cwd=snapshots.HERE.parents[1])


def test_every_moved_module_has_a_home():
    assert all(importlib.import_module(f"linstat.{new}") for new in moved.MODULES.values())


def test_two_fits_in_a_file_of_format_1():
    file = io.BytesIO()
    for name in ("hac", "aliased"):
        path = RELEASED / f"{name}.whole.linstat"
        with zipfile.ZipFile(path) as old, zipfile.ZipFile(file, "w") as new:
            for member in old.namelist():
                new.writestr(member, old.read(member))
    file.seek(0)
    assert [load(file).cov_type for _ in range(2)] == ["HAC", "nonrobust"]


def tree_of(name, remove_data):
    fit_of(name).save(file := io.BytesIO(), remove_data=remove_data)
    return read(file)


@pytest.mark.parametrize(
    ("edit", "fault"),
    [
        (lambda tree: tree.drop_field("pca", "_total_norm"), "lacks the field '_total_norm'"),
        (lambda tree: tree.add_field("subspace", "more", 1), "unknown field 'more'"),
        (lambda tree: tree.rename_field("subspace", "norms", "n"), "'norms' and has the unknown"),
        (lambda tree: tree.rename_tag("subspace", "space"), "unknown tag 'space'"),
        (lambda tree: tree.drop_kept("pca", "_leading_values"), "lacks the kept value '_lead"),
        (lambda tree: tree.add_kept("pca", "more", 1), "unknown kept value 'more'"),
        (lambda tree: tree.rename_kept("pca", "_leading_values", "v"), "unknown kept value 'v'"),
    ],
)
def test_what_the_class_does_not_store_is_refused_by_name(edit, fault):
    edit(tree := tree_of("pca", remove_data=True))
    with pytest.raises(StorageError, match=fault):
        tree.build()


def test_a_kept_value_that_an_old_file_never_had():
    tree = tree_of("pca", remove_data=True)
    tree.add_kept("pca", "_leading_values", UNAVAILABLE)
    fit = pickle.loads(pickle.dumps(tree.build()))
    with pytest.raises(ValueError, match="remove_data"):
        fit.plot_scree()


def test_a_step_reaches_the_objects_in_an_old_pickle(monkeypatch):
    rule = tree_of("ridge", remove_data=True).records("linear_rule")[0]
    state = {name.replace("level", "height"): value for name, value in rule.fields.items()}
    monkeypatch.setitem(
        migrations.STEPS, 1, [lambda tree: tree.rename_field("linear_rule", "height", "level")]
    )
    blank = object.__new__(type(Tree(Record(rule.tag, rule.fields), False).build()))
    blank.__setstate__(state)
    assert np.array_equal(blank.params(), fit_of("ridge").params)
