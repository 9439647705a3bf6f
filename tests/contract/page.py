"""Writes docs/capabilities.rst from what the fits declare: ``python -m tests.contract.page``."""

import functools
import textwrap
import warnings
from pathlib import Path

import pandas as pd

import linstat
from linstat.report.overview import offered
from linstat.report.plot_table import PLOTS
from tests.contract.case import DATA, cases, fit_of

PAGE = Path(__file__).parents[2] / "docs" / "capabilities.rst"
TEMPLATE = """What each fit can do
====================

What you learn on ``ols`` works on every family, unless it would mean nothing there. ``help(fit)``
lists what a fit has. ``fit.capabilities()`` gives the reason for anything that it lacks, which is
also the error when you ask for it.

>>> from linstat import datasets, lasso
>>> reasons = lasso("invest ~ value + capital", datasets.load("grunfeld")).fit().capabilities()
>>> reasons["marginal_effects"], reasons["aic"]
('', 'It maximises no likelihood. Compare fits by cv_results, or by evaluate().')

A fit to several responses, quantiles or groups forwards each call to its members. A fit to a Dask
frame, or one saved without its rows, lacks a few more things, and says so.

Tests, predictions and checks
-----------------------------

{names}

``design`` is a :doc:`survey design <surveys>`, and ``pool`` combines :doc:`imputations
<missing-data>`. Every model of a response has all of these, except:

.. list-table::
   :header-rows: 1
   :widths: 20 30 50

   * - Family
     - Lacks
     - Reason
{lacks}
Plots
-----

The :doc:`gallery` shows each one. *Regressions* are all the families but
{others}.
``continuum`` has the plots of ``pcr``. A binomial ``glm``, ``gam`` or penalised fit has the two
checks of chances, and a Poisson or negative binomial one has the rootogram.

.. list-table::
   :header-rows: 1
   :widths: 25 30 45

   * - Plot
     - Shows
     - Families
{plots}"""
NO_REGRESSIONS = ["did", "pool", "pca", "ppca", "gpca", "epca", "factor_analysis"]


@functools.cache
def fits():
    """Return a fit of every family, with whatever options give it the most plots."""
    found = {name: fit_of(name) for name in cases()}
    table = DATA[["x", "u", "v", "y", "y2"]]
    with warnings.catch_warnings(action="ignore"):
        for name, fit in found.items():
            if getattr(fit, "cv_results", "") is None:
                found[name] = cases()[name].fit(cv=3)
        curves = linstat.gam("y ~ z + g + s(u, by=g, k=4)", DATA)
        found["gam, by a factor"] = curves.fit()
        found["pool"] = linstat.pool(
            [cases()["ols"].fit(data=DATA.eval(f"y = y + {k} * u")) for k in (0, 0.1)]
        )
        found["pca"], found["ppca"] = linstat.pca(table).fit(2), linstat.ppca(table).fit(2)
        for name in ("gpca", "epca"):
            found[name] = getattr(linstat, name)(table[:40], family="gaussian").fit(2, cv=2)
        found["factor_analysis"] = linstat.factor_analysis(table).fit(2)
    return found


def plots_of(fit):
    return offered(fit, " ".join(PLOTS))


def text():
    reasons = pd.DataFrame({name: fits()[name].capabilities() for name in [*cases(), "pool"]})
    lacks = {}
    for family, column in reasons.items():
        for reason, names in column[column != ""].groupby(column, sort=False):
            lacks.setdefault((code(names.index), reason), []).append(family)
    have = {name: plots_of(fit) for name, fit in fits().items()}
    plots = [
        (f":ref:`{plot} <{plot}>`", shows, having([name for name in have if plot in have[name]]))
        for plot, (shows, _) in PLOTS.items()
    ]
    return TEMPLATE.format(
        names=textwrap.fill(code(reasons.index) + ".", 99),
        lacks=rows((listed(families, reasons), *cells) for cells, families in lacks.items()),
        others=code(NO_REGRESSIONS),
        plots=rows(plots),
    )


def having(names):
    """Name some families, or the regressions that are not among them if that is shorter."""
    regressions = [name for name in fits() if call_of(name) not in NO_REGRESSIONS]
    without = [name for name in regressions if name not in names]
    if 2 * len(without) > len(regressions):
        return listed(names, fits())
    others = listed([name for name in names if name not in regressions], fits())
    words = f"regressions, but not {listed(without, fits())}" if without else "regressions"
    return f"{others}; {words}" if others else words


def listed(names, everything):
    """Name each call once if all its variants are there, and else with its variants."""
    parts = []
    for call in sorted(set(map(call_of, names))):
        variants = [name for name in everything if call_of(name) == call]
        chosen = [name.partition(", ")[2] or "plain" for name in variants if name in names]
        parts.append(call if len(chosen) == len(variants) else f"{call} ({', '.join(chosen)})")
    return ", ".join(parts)


def call_of(name):
    return name.partition(",")[0]


def rows(table):
    return "".join("   * - " + "\n     - ".join(cells) + "\n" for cells in table)


def code(names):
    return ", ".join(f"``{name}``" for name in names)


if __name__ == "__main__":
    PAGE.write_text(text())
