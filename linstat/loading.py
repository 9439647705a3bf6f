"""Opening a saved fit."""

import importlib
import pkgutil
from typing import Any

import linstat
from linstat.storage.archive import Place, read
from linstat.stored import CLASSES


def load(path: Place) -> Any:
    """Open a fit written by its ``save`` method, in this or any earlier release.

    Load only files that you trust: a fit holds its formula, and a formula is Python code.

    Parameters
    ----------
    path : str, path or binary file
        The saved fit. From an open file that holds several, each call reads the next.

    Returns
    -------
    results
        A fit of the class that was saved.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from linstat import datasets, load, ols
    >>> fit = ols("body_mass_g ~ species", datasets.load("penguins")).fit()
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     fit.save(pathlib.Path(folder, "mass.linstat"))
    ...     load(pathlib.Path(folder, "mass.linstat")).params.equals(fit.params)
    True
    """
    tree = read(path)
    tags = {record.tag for record in tree.records()}
    # A model's tag names its family, whose import registers the classes that it stores.
    for family in {tag.removesuffix("_model") for tag in tags}.intersection(linstat.__all__):
        getattr(linstat, family)
    if not tags <= CLASSES.keys():
        register_classes()
    return tree.build()


def register_classes() -> None:
    """Import every module, so that each stored class is known by its tag."""
    for module in pkgutil.walk_packages(linstat.__path__, "linstat."):
        if not module.name.startswith(("linstat.report.", "linstat.sklearn")):
            importlib.import_module(module.name)


# Pickles name this function, and only its public path is permanent.
load.__module__ = "linstat"
