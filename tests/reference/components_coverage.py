"""Run as a script, this prints the coverage figures of docs/components.rst."""

import warnings

import numpy as np
import pandas as pd

from linstat import PCA, PCR, PLS, Continuum, LinstatWarning, datasets

REPEATS, NEW_ROWS = 200, 100
# Rows, columns, and the noise in each predictor beside three common factors.
DESIGNS = [(200, 20, 0.5), (40, 10, 0.5), (50, 200, 0.5), (50, 200, 3.0)]
FITS = {
    "PCR, 3": lambda y, x: PCR(y, x).fit(3),
    "PLS, 3": lambda y, x: PLS(y, x).fit(3),
    "PLS, 6": lambda y, x: PLS(y, x).fit(6),
    "PLS, CV": lambda y, x: PLS(y, x).fit(max_components=8),
    "psi 0.3, 2": lambda y, x: Continuum(y, x).fit(2, psi=0.3),
}


def simulate(rng, rows, columns, noise):
    """Return predictors, the mean of the response given them, and the response."""
    mixing = rng.standard_normal((3, columns))
    x = rng.standard_normal((rows, 3)) @ mixing + noise * rng.standard_normal((rows, columns))
    mean = x @ rng.standard_normal(columns) / np.sqrt(columns)
    return x, mean, mean + rng.standard_normal(rows)


def rates(x, mean, y, rows, fits):
    found = {}
    for name, fit in fits.items():
        ends = fit(y[:rows], x[:rows]).get_prediction(x[rows:]).summary_frame()
        for kind, truth in (("obs", y[rows:]), ("mean", mean[rows:])):
            inside = (ends[f"{kind}_ci_lower"] <= truth) & (truth <= ends[f"{kind}_ci_upper"])
            found[kind, name] = inside.mean()
    for name, fit in (("PCA", PCA(x[:rows]).fit(3)), ("PLS", PLS(y[:rows], x[:rows]).fit(3))):
        for kind, new in (("fitted", None), ("new", x[rows:])):
            scores = fit.outlier_scores(new)
            for score in ("t2", "q"):
                found[name, f"{score}, {kind}"] = np.mean(scores[score] > scores[f"{score}_limit"])
    return found


def main():
    warnings.simplefilter("ignore", LinstatWarning)
    rng, table = np.random.default_rng(0), {}
    for rows, columns, noise in DESIGNS:
        draws = (simulate(rng, rows + NEW_ROWS, columns, noise) for _ in range(REPEATS))
        table[f"{rows}x{columns}, {noise}"] = pd.DataFrame(
            [rates(*draw, rows, FITS) for draw in draws]
        ).mean()
    tecator = datasets.load("tecator").to_numpy()
    shuffles = (rng.permutation(tecator) for _ in range(REPEATS))
    fits = FITS | {"PLS, CV": lambda y, x: PLS(y, x).fit()}
    table["tecator"] = pd.DataFrame(
        [rates(t[:, :100], t[:, 101] * np.nan, t[:, 101], 129, fits) for t in shuffles]
    ).mean()
    print(pd.DataFrame(table).sort_index().round(3).to_string())


if __name__ == "__main__":
    main()
