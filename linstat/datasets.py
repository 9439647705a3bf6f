"""Small real data sets that come with linstat."""

from pathlib import Path as _Path

import pandas as _pd

from linstat.arguments import check_choice as _check_choice

__all__ = ["describe", "load", "names"]


def names() -> list[str]:
    """Return the names of the data sets.

    Examples
    --------
    >>> names()
    ['chicks', 'grunfeld', 'house_votes', 'longley', 'macrodata', 'penguins', 'portal_rodents',
     'stackloss', 'tecator']
    """
    return sorted(path.stem for path in _folder().glob("*.csv"))


def load(name: str) -> _pd.DataFrame:
    """Return a data set as a new frame.

    Parameters
    ----------
    name : str
        One of `names`.

    Examples
    --------
    >>> load("penguins").shape
    (344, 8)
    """
    return _pd.read_csv(_file(name, "csv"))


def describe(name: str) -> str:
    """Return what a data set holds, who collected it, and its terms of use.

    Parameters
    ----------
    name : str
        One of `names`.

    Examples
    --------
    >>> print(describe("penguins"))
    Body measurements of 344 penguins near Palmer Station, Antarctica, 2007-2009.
    ...
    Terms: CC0.
    """
    return _file(name, "txt").read_text(encoding="utf-8").rstrip()


def _file(name: str, extension: str) -> _Path:
    return _folder() / f"{_check_choice('The data set', name, names())}.{extension}"


def _folder() -> _Path:
    """Return the folder inside an installed package, or the one at the top of a checkout."""
    package = _Path(__file__).parent
    bundled = package / "bundled"
    return bundled if bundled.is_dir() else package.parent / "datasets"
