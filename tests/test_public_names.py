"""The public names and signatures. After adding one: python -m tests.test_public_names."""

import inspect
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import linstat
import linstat.api
from tests.storage.fits import MAKERS, fit_of

SNAPSHOT = Path(__file__).with_name("public_names.txt")
REFERENCE = Path(__file__).parents[1] / "docs" / "reference.rst"
MODULES = [linstat, linstat.datasets, linstat.api, linstat.api.formula]
MODULES += [linstat.preprocess, linstat.api.stats, linstat.api.graphics]
MODULES += [linstat.api.tools, linstat.api.nonparametric]


def exported():
    return {f"{m.__name__}.{name}": getattr(m, name) for m in MODULES for name in m.__all__}


def documented():
    names = re.findall(r"^   ~?(linstat\.[\w.]+)$", REFERENCE.read_text(), re.MULTILINE)
    return [pkgutil.resolve_name(name) for name in names]


def signature(value):
    if not inspect.isroutine(value):
        return ""
    parameters = inspect.signature(value).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return re.sub(r"<[^>]*>", "...", str(inspect.Signature(plain)))


def public_names():
    lines = []
    for name, value in exported().items():
        is_model = hasattr(value, "fit")
        lines.append(name + signature(value.__init__ if is_model else value))
    for cls in documented():
        if isinstance(cls, type) and not issubclass(cls, Exception):
            names = {*dir(cls), *getattr(cls, "__dataclass_fields__", ())}
            public = [name for name in names if not name.startswith("_")]
            lines += [f"{cls.__name__}.{n}{signature(getattr(cls, n, None))}" for n in public]
    return sorted(lines)


def test_the_snapshot_holds():
    assert public_names() == SNAPSHOT.read_text().splitlines()


def test_the_reference_has_every_name_and_every_kind_of_results():
    listed = documented()
    wanted = [*exported().values(), *(type(fit_of(name)) for name in MAKERS)]
    assert [each for each in wanted if not inspect.ismodule(each) and each not in listed] == []


def test_fitting_imports_nothing_that_it_does_not_need():
    script = """
import sys
from linstat import datasets, ols
ols("body_mass_g ~ species", datasets.load("penguins")).fit().pvalues
print(*[name for name in ("matplotlib", "dask", "tqdm", "statsmodels") if name in sys.modules])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


if __name__ == "__main__":
    SNAPSHOT.write_text("\n".join(public_names()) + "\n")
