"""The recorded figures, and the manual's table of them: ``python -m tests.calibration.table``."""

import json
from pathlib import Path

from tests.calibration.measure import MOST_ERRORS, faults, subjects

RECORD = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[2] / "docs" / "calibration.rst"
MARK = ".. The rest is generated from the recorded simulations.\n"
HEADINGS = ["Design", "Size", "Coverage", "NaN", "Peer", "Its size", "Its coverage", "Width"]


def recorded():
    return json.loads(RECORD.read_text()) if RECORD.exists() else {}


def cells(row, found):
    def percent(rates, name):
        return f"{100 * rates[name]:.1f}" if name in rates else ""

    peer = found.get("peer", {})
    return [
        row.name,
        *(percent(found, name) for name in ("size", "coverage", "nan")),
        row.versus,
        *(percent(peer, name) for name in ("size", "coverage")),
        f"{found['width']:.2f}" if "width" in found else "",
    ]


def table(headings, rows):
    """Return the lines of a table, without the columns that are empty."""
    kept = [at for at in range(len(headings)) if any(row[at] for row in rows)]
    lines = ["   " + " | ".join(row[at] for at in kept).rstrip() for row in [headings, *rows]]
    return [".. csv-table::", "   :header-rows: 1", "   :delim: |", "", *lines, ""]


def overview(results):
    """Return the lines of a table by subject, of the designs that hold and of the worst rate."""
    lines = []
    for heading, rows in subjects().items():
        if own := [results[row.name] for row in rows if row.name in results]:
            peers = [found["peer"] for found in own if "peer" in found]
            lines.append([f"`{heading}`_", *tally(own), *tally(peers)])
    return table(["Subject", "linstat holds", "Worst", "Peer holds", "Its worst"], lines)


def tally(figures):
    """Return how many of the designs that have an error rate hold, and the worst rate."""
    rates = [
        round(max(each.get("size", 0), 1 - each.get("coverage", 1)), 6)
        for each in figures
        if "size" in each or "coverage" in each
    ]
    if not rates:
        return ["", ""]
    holding = sum(rate <= MOST_ERRORS for rate in rates)
    return [f"{holding} of {len(rates)}", f"{100 * max(rates):.1f}"]


def page(results):
    """Return the manual's page with these figures."""
    lines = [PAGE.read_text().partition(MARK)[0] + MARK, *overview(results)]
    for heading, rows in subjects().items():
        if not (rows := [row for row in rows if row.name in results]):
            continue
        lines += [heading, "-" * len(heading), ""]
        lines += table(HEADINGS, [cells(row, results[row.name]) for row in rows])
        for row in rows:
            if broken := faults(row, results[row.name]):
                lines += [f"Outside the rule ({', '.join(broken)}): *{row.name}*. {row.miss}", ""]
    return "\n".join(lines)


def record(found):
    """Add some rows' figures to the record, and write the page."""
    names = [row.name for rows in subjects().values() for row in rows]
    results = recorded() | found
    results = {name: results[name] for name in names if name in results}
    entries = (f"{json.dumps(name)}: {json.dumps(each)}" for name, each in results.items())
    RECORD.write_text("{\n" + ",\n".join(entries) + "\n}\n")
    PAGE.write_text(page(results))


if __name__ == "__main__":
    PAGE.write_text(page(recorded()))
