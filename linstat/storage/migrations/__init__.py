"""The steps that bring a saved fit from each format version to the next.

A step edits a `linstat.storage.records.Tree` in place, and never imports a stored class.
"""

from collections.abc import Callable

from linstat.storage.migrations import designs, regressions, tuned
from linstat.storage.records import Tree

STEPS: dict[int, list[Callable[[Tree], None]]] = {
    1: [designs.from_format_1, regressions.from_format_1, tuned.from_format_1],
}
FORMAT_VERSION = max(STEPS) + 1


def migrate(tree: Tree, version: int) -> None:
    """Bring `tree` from format `version` to the present one."""
    for old in range(version, FORMAT_VERSION):
        for step in STEPS[old]:
            step(tree)
