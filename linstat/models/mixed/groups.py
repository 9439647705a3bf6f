"""A mixed fit group by group: each one's influence, its effects, and tests of the random terms."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from linstat.data.sample import Aligned, Sample
from linstat.inference.covariance.clusters import spans_of_information
from linstat.inference.satterthwaite import jackknife
from linstat.models.mixed.influence import MixedScores
from linstat.models.mixed.random_effects import MixedRule, RandomFactor, blocks_of
from linstat.models.mixed.variances import Correlated


def group_influence(
    sample: Sample, rule: MixedRule, factor: RandomFactor, names: pd.Index
) -> pd.DataFrame:
    """Return Cook's distance for each group, and each coefficient's change in standard errors."""
    codes = sample.rows("The influence of groups").groups("random")[factor.parts[0]]
    found = spans_of_information(sample.attach(group=Aligned(codes)), "group", MixedScores(rule))
    owners, rows = found.labels[0].to_numpy(np.intp), rule.solution.coefficient_rows()
    changes = jackknife(found.rows, owners, 1e-9)[0] / np.sqrt(rule.state.scale)
    with np.errstate(invalid="ignore"):
        shares = changes @ rows.T / np.linalg.norm(rows, axis=1)
    table = pd.DataFrame(shares, factor.levels.view(), [f"dfb_{name}" for name in names])
    table.insert(0, "cooks_d", np.mean(changes**2, axis=1))
    return table


def standardised_effects(rule: MixedRule) -> Iterator[tuple[str, pd.Series]]:
    """Yield each effect's predictions over their standard deviations, where it has a variance."""
    for at, factor in enumerate(rule.factors):
        # A predicted effect varies by less than the effect does, by its error's variance.
        spread = rule.covariances()[at].diagonal() - rule.effect_errors(at) ** 2
        effects = rule.predicted_effects(at) / np.sqrt(np.where(spread > 0, spread, np.nan))
        for name, values in zip(factor.names, effects.T, strict=True):
            yield f"{name} | {factor.name}", pd.Series(values, factor.levels.to_flat_index())


class Reduced(NamedTuple):
    """The random part without one effect, which has `df` fewer parameters."""

    name: tuple[str, str]
    factors: list[RandomFactor]
    blocks: list[Correlated]
    df: int


def without_each_effect(factors: list[RandomFactor]) -> Iterator[Reduced]:
    """Yield the simpler models. An intercept stays while it is correlated with a slope."""
    blocks = blocks_of(factors)
    for number, (at, places) in enumerate(blocks):
        factor = factors[at]
        for place in places:
            if factor.names[place] == "Intercept" and len(places) > 1:
                continue
            # The standardised columns are turned until only the last one has this effect's.
            turn, own = factor.turn.copy(), factor.turn[place, places]
            turn[:, places] = (
                turn[:, places] @ np.linalg.qr(own[:, None], mode="complete")[0][:, ::-1]
            )
            fewer = [
                *blocks[:number],
                *([(at, places[:-1])] if places[1:] else []),
                *blocks[number + 1 :],
            ]
            turned = [replace(each, turn=turn) if each is factor else each for each in factors]
            yield Reduced((factor.name, factor.names[place]), turned, fewer, len(places))
