"""A row of the table, how it is simulated, and the rule that it must meet."""

import importlib
import pkgutil
import warnings
import zlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tests.calibration import rows

REPLICATIONS, PEER_REPLICATIONS = 2000, 500
MOST_ERRORS, MOST_WIDTH, MOST_NAN = 0.075, 1.15, 0.01


@dataclass(frozen=True)
class Row:
    """A design and the default's answer to it.

    `draw` makes data from a generator. `ours` and `peer` turn them into the p-value of a true null
    and the ends of a 95% interval less the truth, with None for what they do not offer; each may
    be an array. `peer` is linstat under the option that gives the number of the package `versus`.
    A row is `withheld` if the data cannot answer it, and `quick` if it runs with the tests. A
    known `miss` says why the row is outside the rule.
    """

    name: str
    draw: Callable
    ours: Callable
    peer: Callable | None = None
    versus: str = ""
    withheld: bool = False
    quick: bool = False
    miss: str = ""


def coefficient(fit, at=-1, truth=0.0):
    """Return the answer of a fit's own table. The p-value counts only if the truth is zero."""
    low, high = np.asarray(fit.conf_int())[at] - truth
    return None if truth else np.asarray(fit.pvalues)[at], low, high


def first_line(table, truth=0.0):
    """Return the answer in the first line of a table of effects."""
    line = table.iloc[0]
    return None if truth else line.get("pvalue"), line.ci_lower - truth, line.ci_upper - truth


def line(*columns):
    """Return a design with a constant."""
    return np.column_stack([np.ones(len(columns[0])), *columns])


def subjects():
    """Return the rows under each heading."""
    names = sorted(found.name for found in pkgutil.iter_modules(rows.__path__))
    modules = [importlib.import_module(f"{rows.__name__}.{name}") for name in names]
    return {module.__doc__.partition("\n")[0].rstrip("."): module.ROWS for module in modules}


def all_rows():
    return {row.name: row for each in subjects().values() for row in each}


def simulate(row, replications, *, with_peer=True):
    """Return the row's figures. The peer sees the first of the same draws."""
    rng, ours, theirs = np.random.default_rng(zlib.crc32(row.name.encode())), [], []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for at in range(replications):
            data = row.draw(rng)
            ours.append(row.ours(data))
            if row.peer and with_peer and at < PEER_REPLICATIONS:
                theirs.append(row.peer(data))
        found = {"replications": replications} | _rates(ours)
        if theirs:
            found["peer"] = _rates(theirs)
            if "coverage" in found and "coverage" in found["peer"]:
                found["width"] = round(float(_width(ours[: len(theirs)]) / _width(theirs)), 3)
    return found


def _column(answers, at):
    return np.concatenate([np.ravel(each[at]) for each in answers if each[at] is not None] or [[]])


def _width(answers):
    return np.nanmedian(_column(answers, 2) - _column(answers, 1))


def _rates(answers):
    """Return the size and the coverage among the answers given, and the share not given."""
    p, low, high = (_column(answers, at) for at in range(3))
    rates = {"nan": np.isnan(p if len(p) else low + 0 * np.isnan(high)).mean()}
    if len(p := p[~np.isnan(p)]):
        rates["size"] = np.mean(p < 0.05)
    if (known := ~np.isnan(low) & ~np.isnan(high)).any():
        rates["coverage"] = np.mean((low[known] <= 1e-12) & (high[known] >= -1e-12))
    return {name: round(float(value), 4) for name, value in rates.items()}


def _errors(rates):
    return max(rates.get("size", 0), round(1 - rates.get("coverage", 1), 4))


def faults(row, found):
    """Return how the figures break the rule. Fewer replications are allowed their own noise."""
    if row.withheld:
        return [] if found["nan"] == 1 else ["not withheld"]
    count = found["replications"]
    noise = 2 * np.sqrt(0.05 * 0.95 * max(1 / count - 1 / REPLICATIONS, 0))
    peer = found.get("peer", {})
    is_peer_valid = peer and _errors(peer) <= MOST_ERRORS and peer["nan"] <= MOST_NAN
    broken = {
        "level": _errors(found) > MOST_ERRORS + noise,
        "NaN": found["nan"] > MOST_NAN + noise,
        "width": is_peer_valid and found.get("width", 1) > MOST_WIDTH,
    }
    return [name for name, is_broken in broken.items() if is_broken]
