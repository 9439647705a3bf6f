"""Writes docs/capabilities.rst from what the fits declare: ``python -m tests.contract.page``."""

import textwrap
from pathlib import Path

import pandas as pd

from tests.contract.case import cases, fit_of

PAGE = Path(__file__).parents[2] / "docs" / "capabilities.rst"
HEAD = """What each fit can do
====================

``fit.capabilities()`` has a line for each follow-up. It is empty where the fit gives that
follow-up, and else has the reason, which is also the error when it is asked for. A fit to a Dask
frame, or one saved without its rows, lacks a few more, and says so.

>>> from linstat import datasets, lasso
>>> reasons = lasso("invest ~ value + capital", datasets.load("grunfeld")).fit().capabilities()
>>> reasons["marginal_effects"], reasons["aic"]
('', 'It maximises no likelihood. Compare fits by cv_results, or by evaluate().')

A fit to several responses or quantiles forwards each call to its members. The follow-ups are
{names}.

Each family has all of them, but for these:

.. list-table::
   :header-rows: 1
   :widths: 20 30 50

   * - Family
     - Lacks
     - Reason
"""


def text():
    reasons = pd.DataFrame({name: fit_of(name).capabilities() for name in cases()})
    lines = {}
    for family, column in reasons.items():
        for reason, names in column[column != ""].groupby(column, sort=False):
            lines.setdefault((code(names.index), reason), []).append(family)
    rows = [
        f"   * - {'; '.join(families)}\n     - {names}\n     - {reason}\n"
        for (names, reason), families in lines.items()
    ]
    return HEAD.format(names=textwrap.fill(code(reasons.index), 99)) + "".join(rows)


def code(names):
    return ", ".join(f"``{name}``" for name in names)


if __name__ == "__main__":
    PAGE.write_text(text())
