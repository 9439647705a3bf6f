"""Opening a saved fit."""

import contextlib
import os
from typing import IO, Any

import linstat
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
    for name in linstat.__all__:
        with contextlib.suppress(ImportError):  # WIP
            getattr(linstat, name)
    return read(path)


# Pickles name this function, and only its public path is permanent.
load.__module__ = "linstat"
