"""Migrations of least-squares, likelihood and Bayesian fits."""

from linstat.derived import UNAVAILABLE
from linstat.storage.records import Tree


def from_format_1(tree: Tree) -> None:
    """Bring the records of format 1 to format 2."""
    tree.add_field("solution", "absorbed", 0)
    tree.add_field("solution", "known_scale", None)
    tree.add_field("solution", "unbounded", None)
    tree.add_field("covariance", "noise", 0.0)
    tree.add_field("covariance", "request", None)
    tree.add_field("ar1", "periods", None)
    tree.add_field("bayes_model", "_prior_mean", None)
    tree.add_field("bayes_model", "_prior_scales", None)
    tree.add_field("gls_model", "_periods", None)
    tree.add_field("least_squares_results", "_uncertainty", None)
    fits = ("least_squares_results", "mle_results")
    tree.add_kept(fits, "_coefficients", lambda fit: fit.fields["_coefficients"])
    tree.drop_field(fits, "_coefficients")
    tree.add_kept("mle_results", "_typical_values", UNAVAILABLE)


def from_format_2(tree: Tree) -> None:
    """Bring the records of format 2 to format 3."""
    tree.rename_kept(("mixed_results", "mixedlm_results"), "_error_variance", "_mean_variance")
    predicting = (
        "least_squares absorbed mle iv glm absorbed_glm robust quantile bayes pcr pls continuum"
    )
    tree.add_kept([f"{name}_results" for name in predicting.split()], "_mean_variance", UNAVAILABLE)
    tree.add_kept("bayes_results", "_typical_values", UNAVAILABLE)
    tree.add_field(("pcr_results", "pls_results", "continuum_results"), "_mean_weight", 1.0)
    tree.add_field(
        ("sample", "removed_sample", "covariance_sample", "response_sample"), "survey", None
    )
