"""Migrations of designs, formulas and samples."""

import re

from linstat.derived import UNAVAILABLE
from linstat.storage.records import Tree

# Format 1 took these attributes to be the same in a row whatever the other rows were.
_OF_ALL_ROWS = re.compile(r"\.\s*(codes|categories|size|shape|nbytes|hasnans)\b")


def from_format_1(tree: Tree) -> None:
    """Bring the records of format 1 to format 2."""
    for name in ("further_responses", "parts", "endogenous", "dotted"):
        tree.add_field("design", name, ())
    tree.add_field("design", "response_levels", None)
    tree.add_field("design", "preprocessing", None)
    tree.add_field("variable", "counts", None)
    tree.add_field("rows", "offset", None)
    tree.add_field("rows", "parts", ())
    for record in tree.records("expression"):
        fields = record.fields
        # Transforms were known by their place in the text, and are now numbered in that order.
        places = enumerate(sorted(fields["states"], key=int))
        fields["states"] = {f"transform {number}": fields["states"][at] for number, at in places}
        fields["row_wise"] = fields["row_wise"] and not _OF_ALL_ROWS.search(fields["text"])


def from_format_2(tree: Tree) -> None:
    """Bring the records of format 2 to format 3."""
    tree.add_field("design", "singletons", None)
    tree.add_field("design", "second", None)
    tree.add_field("coding", "reference", None)
    tree.add_field("covariance", "rivals", lambda _: [])
    tree.add_field("iv_results", "_inference", "wald")
    tree.add_field("instrumented_rule", "moments", None)
    tree.add_kept("absorbed_results", "_staggered", lambda _: [])
    tree.add_kept("iv_results", "_reduced_form", None)
    tree.add_field(("least_squares_results", "absorbed_results"), "_selected", ())
    tree.add_field("quantile_rule", "density", None)
    tree.add_field("bayes_results", "_is_integrated", False)
    tree.add_kept(
        ("pcr_results", "pls_results", "continuum_results"), "_pure_variance", UNAVAILABLE
    )
    tree.add_field("cluster_adjustment", "bread", None)
