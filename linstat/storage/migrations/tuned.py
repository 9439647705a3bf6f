"""Migrations of penalised fits, component regressions and decompositions."""

import numpy as np

from linstat.derived import UNAVAILABLE
from linstat.storage.records import Record, Tree

_COMPONENTS = ("pcr_results", "pls_results", "continuum_results")
_PENALISED_MODELS = ["ridge_model", "lasso_model", "elastic_net_model"]
_GLM_RESULTS = ("glm_results", "absorbed_glm_results")
_GLM_MODELS = [
    f"{name}_model" for name in ("glm", "logit", "probit", "poisson", "negative_binomial")
]


def from_format_1(tree: Tree) -> None:
    """Bring the records of format 1 to format 2."""
    for record in tree.records("penalty_choice"):
        record.tag, record.fields["settings"] = "choice", {"alpha": record.fields.pop("alpha")}
    for record in tree.records("component_choice"):
        old = record.fields
        record.tag = "choice"
        old["settings"] = {"psi": old.pop("psi"), "n_components": old.pop("count")}
        del old["mse"]
    for record in tree.records("choice"):
        # Other folds cannot be made again, since neither the seed nor the labels were kept.
        by_row = str(record.fields["method"]).startswith(("Leave-one-out", "Generalised"))
        record.fields["splitting"] = (
            Record("splitting", {"cv": "loo", "seed": 0}) if by_row else None
        )
    tree.add_field(
        [*_COMPONENTS, "ridge_results", "lasso_results", "elastic_net_results"],
        "_centred_total",
        None,
    )
    for record in tree.records(_COMPONENTS):
        fit, space = record.fields, record.fields["_projection"].fields
        settings = {"psi": fit.pop("_psi"), "n_components": len(space["norms"])}
        given: dict[str, object] = dict.fromkeys(("method", "rule", "table", "splitting"))
        fit["_choice"] = fit["_choice"] or Record(
            "choice", given | {"settings": settings, "notes": []}
        )
        fit["_further_slopes"] = np.empty((0, len(space["scale"])))
        # They only rank a summary's rows, so the part that the components explain will do.
        fit["_column_norms"] = np.linalg.norm(space["loadings"] * space["norms"], axis=1)
    tree.add_field(_PENALISED_MODELS, "_law", None)
    tree.add_field("bayes_results", "_spans_constant", False)
    tree.add_field("debiased_results", "_cov_type", "nonrobust")
    tree.add_field(
        "debiased_results", "_df_resid", lambda fit: float(fit.fields["_estimates"].fields["df"][0])
    )
    tree.add_field("pca", "_chance", None)
    tree.add_field("ppca_model", "_standardize", False)
    tree.add_field("ppca_parameters", "scale", 1.0)
    tree.add_kept(["gpca", "epca"], "_imputation_error", UNAVAILABLE)


def from_format_2(tree: Tree) -> None:
    """Bring the records of format 2 to format 3."""
    tree.rename_field("covariance", "meat", "matrix")
    tree.rename_field("covariance", "blind", "non_estimable")
    tree.drop_field("glm_outcome", "is_ported")
    tree.drop_field(_GLM_MODELS, "_is_ported")
    for record in tree.records("mixed_model"):
        # The names in vc_formula were not kept, so its effects go by those of their terms.
        record.fields["_components"] = {} if record.fields.pop("_is_ported") else None
    tree.add_field("mixedlm_results", "_components", lambda _: {})
    for record in tree.records("likelihood"):
        old = record.fields
        name, alpha = old.pop("family"), old.pop("alpha")
        old["definition"] = name
        old["parameters"] = {"alpha": alpha or None} if name == "negative_binomial" else {}
    tree.rename_field(["link_rule", "mean_rule", "absorbed_mean_rule"], "law", "likelihood")
    tree.rename_field([*_GLM_MODELS, *_PENALISED_MODELS], "_law", "_likelihood")
    tree.rename_kept("penalised_glm_results", "_has_law", "_has_distribution")
    tree.add_field("glm_outcome", "on_edge", False)
    tree.add_field([*_GLM_MODELS, "absorbed_glm_results"], "_lost", lambda _: [])
    plain = {"method": "ML", "dispersion": 0.0, "bread": None, "conditional": None}
    tree.add_field("absorbed_glm_results", "_incidental", lambda _: Record("incidental", {**plain}))
    tree.add_kept(_GLM_RESULTS, "_signed_roots", None)
    tree.add_kept(_GLM_RESULTS, "_firth_roots", None)
    tree.add_kept(_GLM_RESULTS, "_usual_profile", None)
    tree.add_kept(
        _GLM_RESULTS,
        "_alpha_error",
        lambda fit: fit.fields["_outcome"].fields["alpha_se"] or np.nan,
    )
