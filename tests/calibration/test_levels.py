"""A seeded part of the calibration, and that the manual shows the whole of it."""

import pytest

from tests.calibration import table
from tests.calibration.measure import Row, all_rows, faults, simulate

ROWS = all_rows()


@pytest.mark.parametrize("name", [name for name, row in ROWS.items() if row.quick])
def test_the_default_holds_its_level(name):
    row = ROWS[name]
    assert not faults(row, simulate(row, 10 if row.withheld else 200, with_peer=False))


def test_each_recorded_row_is_within_the_rule_or_says_why_not():
    results = table.recorded()
    outside = {name for name, found in results.items() if faults(ROWS[name], found)}
    assert outside == {name for name in results if ROWS[name].miss}
    assert table.PAGE.read_text() == table.page(results)


@pytest.mark.parametrize(
    ("reach", "expected"), [(1.96, []), (1.5, ["level"]), (2.6, ["width"]), (float("nan"), ["NaN"])]
)
def test_the_rule_catches_each_fault(reach, expected):
    def interval(reach):
        return lambda z: (None, z - reach, z + reach)

    row = Row("a normal mean", lambda rng: rng.normal(), interval(reach), interval(1.96))
    assert faults(row, simulate(row, 2000)) == expected
