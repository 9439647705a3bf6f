"""Workloads for PCA, probabilistic PCA, PCR, PLS and continuum regression."""

import contextlib

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload

FOLDS, COMPONENTS = 10, 20


def table(rows, columns, factors):
    """Return correlated columns: common factors of falling strength, plus noise."""
    rng = np.random.default_rng(0)
    mixing = rng.standard_normal((factors, columns)) * 0.9 ** np.arange(factors)[:, None]
    x = rng.standard_normal((rows, factors)) @ mixing + rng.standard_normal((rows, columns))
    return pd.DataFrame(x).add_prefix("x")


def calibration(rows, columns):
    x, rng = table(rows, columns, 30), np.random.default_rng(1)
    y = x.to_numpy() @ rng.standard_normal(columns) / np.sqrt(columns) + rng.standard_normal(rows)
    return {
        "frame": x.assign(y=y),
        "x": np.ascontiguousarray(x),
        "y": y,
        "folds": np.arange(rows) % FOLDS,
    }


def with_gaps(rows, columns=30):
    data = table(rows, columns, 5)
    return data.mask(np.random.default_rng(1).random(data.shape) < 0.1)


def cross_validated(method, **options):
    def run(data):
        model = method(data.get("formula", "y ~ ."), data["frame"])
        fit = model.fit(COMPONENTS, cv=data["folds"], **options)
        return fit.cv_results["mse"].to_numpy()

    return run


def ikpls_errors(data):
    from ikpls.fast_cross_validation.numpy import PLS

    def squares(observed, predicted):
        return np.sum((predicted - observed) ** 2, axis=(1, 2))

    y = data["y"].reshape(len(data["x"]), -1)
    model = PLS(algorithm=2, scale_X=False, scale_Y=False)
    with contextlib.redirect_stdout(None):
        by_fold = model.cross_validate(
            data["x"], y, COMPONENTS, data["folds"], squares, n_jobs=1, verbose=0
        )
    return sum(by_fold.values()) / y.size


def scikit_learn_scores(data):
    from sklearn.decomposition import PCA

    return PCA(10).fit_transform(data)


WORKLOADS = [
    Workload(
        "PLS, 10-fold CV, 20 components, 20,000 x 500",
        lambda scale: calibration(int(20_000 * scale), 500),
        cross_validated(linstat.pls),
        [Peer("ikpls", ikpls_errors, speedup=1.5, tolerance=1e-6, needs="ikpls")],
        matrix=lambda data: data["x"],
        scales=(1, 10),
    ),
    Workload(
        "PCA with scores, 10 components, 200,000 x 200",
        lambda scale: table(int(200_000 * scale), 200, 10),
        lambda data: linstat.pca(data).fit(10).scores,
        [Peer("scikit-learn", scikit_learn_scores, speedup=1.5, needs="sklearn")],
        matrix=np.asarray,
        scales=(0.1, 1),
    ),
    Workload(
        "PCR, 10-fold CV, 20 components, 200,000 x 100",
        lambda scale: calibration(int(200_000 * scale), 100),
        cross_validated(linstat.pcr),
        scales=(0.1, 1),
    ),
    Workload(
        "Continuum regression, 10-fold CV, psi 0.3, 200,000 x 100",
        lambda scale: calibration(int(200_000 * scale), 100),
        cross_validated(linstat.continuum, psi=0.3),
        scales=(0.1, 1),
    ),
    Workload(
        "PPCA, 5 components, 10% missing, 20,000 x 30",
        lambda scale: with_gaps(int(20_000 * scale)),
        lambda data: linstat.ppca(data).fit(5).loadings,
        scales=(0.1, 1),
    ),
]


def left_out(method):
    return Workload(
        f"{method.__name__}, leave-one-out, 2,000 x 20",
        lambda scale: calibration(int(2_000 * scale), 20),
        lambda data: method("y ~ .", data["frame"]).fit(cv="loo").cv_results["mse"].to_numpy(),
        scales=(1, 10),
    )


WORKLOADS += [
    Workload(
        "PPCA, count chosen by BIC, 10% missing, 20,000 x 20",
        lambda scale: with_gaps(int(20_000 * scale), 20),
        lambda data: linstat.ppca(data).fit().loadings,
        scales=(0.1, 1),
    ),
    *map(left_out, [linstat.pls, linstat.pcr, linstat.lasso]),
]


def several_responses(rows, columns, count):
    x, rng = table(rows, columns, 30), np.random.default_rng(1)
    y = x.to_numpy() @ rng.standard_normal((columns, count)) / np.sqrt(
        columns
    ) + rng.standard_normal((rows, count))
    responses = pd.DataFrame(y).add_prefix("y")
    return {
        "formula": " + ".join(responses) + " ~ .",
        "frame": x.join(responses),
        "x": np.ascontiguousarray(x),
        "y": y,
        "folds": np.arange(rows) % FOLDS,
    }


def whole_path(method, **settings):
    def make(scale):
        frame = calibration(int(200_000 * scale), 100)["frame"]
        return method("y ~ .", frame).fit(**settings), frame

    def five_predictions(data):
        fit, frame = data
        predictions = [fit.predict(frame) for _ in range(5)]
        return np.mean((predictions[0] - frame["y"]) ** 2) ** 0.5

    def run(data):
        fit, frame = data
        return fit.evaluate(frame, path=True).loc[next(iter(settings.values())), "rmse"]

    name = f"{method.__name__}, evaluating the whole path, 200,000 x 100"
    return Workload(name, make, run, [Peer("five predictions", five_predictions, speedup=1)])


def three_fits(data):
    fits = [linstat.pca(data, standardize=True).fit() for _ in range(3)]
    return fits[0].explained_variance.iloc[0]


WORKLOADS += [
    Workload(
        "PLS2, 10-fold CV, 20 components, 20,000 x 500 x 10",
        lambda scale: several_responses(int(20_000 * scale), 500, 10),
        cross_validated(linstat.pls),
        [Peer("ikpls", ikpls_errors, speedup=1, tolerance=1e-6, needs="ikpls")],
        matrix=lambda data: data["x"],
    ),
    whole_path(linstat.pls, n_components=COMPONENTS),
    whole_path(linstat.ridge, alpha=0.1),
    whole_path(linstat.lasso, alpha=0.01),
    Workload(
        "Parallel analysis, 100,000 x 100",
        lambda scale: table(int(100_000 * scale), 100, 10),
        lambda data: linstat.pca(data, standardize=True).fit("parallel").explained_variance.iloc[0],
        [Peer("three fits", three_fits, speedup=1)],
    ),
]
