"""The recorded figures, and the manual's table of them."""

import json
from pathlib import Path

from tests.calibration.measure import faults, subjects

RECORD = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parents[2] / "docs" / "calibration.rst"
MARK = ".. The rest is written by python -m tests.calibration --record.\n"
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


def page(results):
    """Return the manual's page with these figures."""
    lines = [PAGE.read_text().partition(MARK)[0] + MARK]
    for heading, rows in subjects().items():
        if not (rows := [row for row in rows if row.name in results]):
            continue
        lines += [heading, "-" * len(heading), "", ".. csv-table::"]
        lines += [f"   :header: {', '.join(HEADINGS)}", "   :delim: |", ""]
        lines += ["   " + " | ".join(cells(row, results[row.name])).rstrip() for row in rows]
        lines.append("")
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
