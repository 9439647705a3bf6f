"""Migrations of penalised fits, component regressions and decompositions."""

from linstat.storage.records import Tree


def from_format_1(tree: Tree) -> None:
    """Bring the records of format 1 to format 2."""
