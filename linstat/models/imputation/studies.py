"""Pooling event studies, whose effects are averages and not a model's parameters."""

# ruff: noqa: SLF001

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from linstat.exceptions import ArgumentError
from linstat.models.did.results import DiDResults
from linstat.models.imputation.rubin import pooled_separately


def pooled_study(fits: Sequence[DiDResults]) -> DiDResults:
    """Return a fit whose every effect, overall, by period and by cohort, follows Rubin's rules."""
    first, studies = fits[0], [fit._study for fit in fits]
    if first.cov_type == "CR0":
        raise ArgumentError("Pooled tests are t tests. Fit each study with the default cov_type.")
    found = pooled_separately([each.linear(np.arange(len(each.values))) for each in studies])
    # As in D1, the few imputations are not asked for correlations.
    within = np.mean([each.covariance for each in studies], axis=0)
    with np.errstate(invalid="ignore", divide="ignore"):
        growth = found.se / np.sqrt(within.diagonal())
    covariance = within * np.outer(growth, growth)
    study = replace(studies[0], values=found.value, covariance=covariance, df=found.df)
    note = (
        f"Pooled over {len(fits)} imputations, with Barnard and Rubin's degrees of freedom. They "
        f"add {growth[0] ** 2 - 1:.1%} to the variance of ATT."
    )
    notes = dict.fromkeys([note, *(each for fit in fits for each in fit._warnings)])
    return replace(first, _study=study, _warnings=list(notes))
