"""Opening a saved fit."""

import importlib
import os
import pkgutil
from typing import IO, Any

from linstat import models, regression
from linstat.storage.archive import read


def load(path: str | os.PathLike[str] | IO[bytes]) -> Any:
    """Open a fit written by its ``save`` method, in this or any earlier release.

    Load only files that you trust: a fit holds its formula, and a formula is Python code.

    Parameters
    ----------
    path : str, path or binary file
        The saved fit.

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
    # Importing a family registers its classes for reading.
    for package in (regression, models):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return read(path)


# Pickles name this function, and only its public path is permanent.
load.__module__ = "linstat"
