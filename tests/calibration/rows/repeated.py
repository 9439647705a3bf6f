"""Generalised mixed models, repeated measures and meta-analysis."""

import numpy as np
import pandas as pd

from linstat import DataError, glm, glmer, gls, metareg
from tests.calibration.measure import Row, coefficient, first_line


def grouped(groups, each, sd):
    """Return data with a treatment of whole groups that has no effect."""

    def draw(rng):
        group = np.arange(groups * each) // each
        x, eta = rng.normal(size=len(group)), sd * rng.normal(size=groups)[group]
        return pd.DataFrame(
            {
                "group": group,
                "x": x,
                "arm": group % 2,
                "flag": 1 * (eta + 0.5 * x > rng.logistic(size=len(group))),
                "count": rng.poisson(np.exp(1 + eta + 0.3 * x)),
            }
        )

    return draw


def mixed(response, family):
    def answer(data):
        try:
            return coefficient(
                glmer(f"{response} ~ x + arm + (1 | group)", data, family=family).fit()
            )
        except DataError:
            return np.nan, np.nan, np.nan

    return answer


def averaged(data):
    options = {"family": "binomial", "correlation": "exchangeable", "groups": "group"}
    return coefficient(glm("flag ~ x + arm", data, **options).fit())


def trial(rng):
    subject, visit = np.divmod(np.arange(120), 4)
    y = rng.normal(size=(30, 4)).cumsum(axis=1)
    stays = np.cumprod(np.c_[np.ones(30), y[:, :3] + rng.logistic(size=(30, 3)) > -2.5], axis=1)
    frame = pd.DataFrame({"id": subject, "visit": visit, "arm": subject % 2, "y": y.ravel()})
    return frame[stays.ravel() > 0]


def last_visit(data):
    model = gls(
        "y ~ C(arm) * C(visit)", data, correlation="unstructured", groups="id", time="visit"
    )
    return first_line(model.fit().adjusted_differences("arm", by="visit")[-1:])


def studies(count, tau2):
    def draw(rng):
        variances = rng.uniform(0.01, 0.2, count)
        return {"y": rng.normal(0, np.sqrt(variances + tau2)), "v": variances}

    return draw


def pooled(data):
    return coefficient(metareg("y ~ 1", data, variance="v").fit())


ROWS = [
    *(
        Row(f"glmer, {family}, {groups} groups", grouped(groups, each, sd), mixed(response, family))
        for response, family, each, sd in (
            ("flag", "binomial", 20, 0.8),
            ("count", "poisson", 8, 0.5),
        )
        for groups in (6, 10, 30)
    ),
    *(
        Row(f"estimating equations, {groups} groups", grouped(groups, 20, 0.8), averaged)
        for groups in (6, 10, 30)
    ),
    Row("unstructured gls, 30 subjects with dropout", trial, last_visit),
    Row("metareg, 5 studies", studies(5, 0.1), pooled),
    Row("metareg, 15 studies", studies(15, 0.02), pooled, quick=True),
]
