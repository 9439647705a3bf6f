"""Instruments."""

import numpy as np

import linstat as ls
from tests.calibration.measure import Row, coefficient


def draw(count, strength, n=100, rho=0.9, spread=0.0, clusters=0, moved=0.0):
    """Return data whose first stage has an F of about `strength`. Every true slope is zero."""
    g = np.arange(n) % (clusters or n)

    def data(rng):
        values = rng.normal(size=(n, 2 * count + 4))
        if clusters:
            values = (values + rng.normal(size=(clusters, 2 * count + 4))[g]) / 2**0.5
        *z, x, u, v, w = values.T
        size = np.exp(spread * z[0])
        d, e = (np.sqrt((strength - 1) / n) * sum(z[at::2][:count]) for at in (0, 1))
        errors = rho * v + np.sqrt(1 - rho**2) * u
        columns = {"y": errors * size, "d": d + moved * x + v * size, "e": e + w, "x": x, "g": g}
        return columns | {f"z{at}": each for at, each in enumerate(z)}

    return data


def row(name, count, strength, *, at=-1, fit=(), two=False, quick=False, miss="", **design):
    used = range(2 * count) if two else range(0, 2 * count, 2)
    formula = f"y ~ x + [{'e + ' * two}d ~ {' + '.join(f'z{each}' for each in used)}]"

    def under(inference):
        return lambda d: coefficient(ls.iv(formula, d).fit(inference=inference, **dict(fit)), at)

    data = draw(count, strength, **design)
    return Row(name, data, under("auto"), under("wald"), "Wald", quick=quick, miss=miss)


ROWS = [
    row("iv, 1 instrument, F = 2", 1, 2),
    row("iv, 1 instrument, F = 30", 1, 30),
    row("iv, 1 instrument, F = 100", 1, 100),
    row("iv, 5 instruments, F = 2", 5, 2, quick=True),
    row("iv, 10 instruments, F = 12", 10, 12),
    row("iv, 5 instruments, F = 40, little endogeneity", 5, 40, rho=0.2),
    row("iv, 3 weak instruments, unequal spread, HC3", 3, 4, spread=0.4, fit={"cov_type": "HC3"}),
    row("iv, 3 weak instruments, 25 clusters", 3, 6, clusters=25, fit={"cluster": "g"}),
    row("iv, 2 endogenous columns, 4 weak instruments", 2, 3, two=True),
    row("iv, a control related to the endogenous column", 5, 2, at=1, moved=1.0),
    row("iv, an unrelated control", 5, 2, at=1),
]
