"""Migrations of penalised fits, component regressions and decompositions."""

from linstat.derived import UNAVAILABLE
from linstat.storage.records import Tree


def from_format_1(tree: Tree) -> None:
    """Bring the records of format 1 to format 2."""
    for record in tree.records("penalty_choice"):
        record.tag, record.fields["settings"] = "choice", {"alpha": record.fields.pop("alpha")}
    for record in tree.records("component_choice"):
        old = record.fields
        record.tag = "choice"
        old["settings"] = {"psi": old.pop("psi"), "n_components": old.pop("count")}
        del old["mse"]
    tree.add_kept(["gpca", "epca"], "_imputation_error", UNAVAILABLE)
