"""Simulate the size and coverage of linstat's defaults, and fail on a row outside the rule."""

import argparse
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from threadpoolctl import threadpool_limits

from tests.calibration import table
from tests.calibration.measure import REPLICATIONS, all_rows, faults, simulate, subjects

LAYOUT = "{:<62.62} {:>5} {:>8} {:>5}  {:<12} {:>8} {:>12} {:>5}  {}"


def _simulate(replications, name):
    with threadpool_limits(1):
        return simulate(all_rows()[name], replications)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.calibration", description=__doc__)
    parser.add_argument("words", nargs="*", help="run rows with any of these in name or heading")
    parser.add_argument("-n", "--replications", type=int, default=REPLICATIONS)
    parser.add_argument("-j", "--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--missing", action="store_true", help="skip rows that are on record")
    parser.add_argument("--record", action="store_true", help="keep the figures, for the manual")
    args = parser.parse_args()
    if args.record and args.replications < REPLICATIONS:
        parser.error(f"--record needs {REPLICATIONS} replications")
    rows = [
        row
        for heading, each in subjects().items()
        for row in each
        if any(word.lower() in f"{heading} {row.name}".lower() for word in args.words or [""])
    ]
    if not rows:
        parser.error("no row has any of those words")
    rows = [row for row in rows if not (args.missing and row.name in table.recorded())]
    print(LAYOUT.format(*table.HEADINGS, ""))
    failed = False
    with ProcessPoolExecutor(args.jobs) as pool:
        results = pool.map(partial(_simulate, args.replications), [row.name for row in rows])
        for row, found in zip(rows, results, strict=True):
            broken = faults(row, found)
            failed |= bool(broken)
            print(LAYOUT.format(*table.cells(row, found), " ".join(broken).upper()), flush=True)
            if args.record:
                table.record({row.name: found})
    if args.record:
        table.record({})
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
