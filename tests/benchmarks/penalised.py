"""Ridge, the lasso and their relatives: neighbours correlated 0.5, 20 true coefficients."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload, relative_difference

FOLDS = 10

GLMNET = """
suppressMessages(library(glmnet))
a <- commandArgs(TRUE); n <- as.integer(a[2]); p <- as.integer(a[3])
read <- function(name, count) readBin(file.path(a[1], name), "double", count)
x <- matrix(read("x", n * p), n); y <- read("y", n); alphas <- read("alphas", 100)
thresh <- as.numeric(a[5]); glmnet.control(fdev = 0, devmax = 1)
seconds <- system.time(fit <- if (a[4] == "cv") {
  cv.glmnet(x, y, lambda = alphas, standardize = FALSE, foldid = read("folds", n) + 1,
            thresh = thresh)
} else glmnet(x, y, lambda = alphas, standardize = FALSE, thresh = thresh))[["elapsed"]]
values <- if (a[4] == "cv") fit$cvm else as.vector(as.matrix(fit$beta))
writeBin(c(seconds, values), file.path(a[1], "out"))
"""


class Data(NamedTuple):
    frame: pd.DataFrame
    x: np.ndarray
    y: np.ndarray
    alphas: np.ndarray
    folds: np.ndarray


def maker(rows, columns, depth):
    def make(scale):
        rng, n = np.random.default_rng(0), int(rows * scale)
        x = rng.standard_normal((columns, n)).T
        for j in range(1, columns):
            x[:, j] = 0.5 * x[:, j - 1] + np.sqrt(0.75) * x[:, j]
        y = x[:, rng.choice(columns, 20, replace=False)] @ rng.standard_normal(20)
        y += rng.standard_normal(n)
        alphas = np.abs((y - y.mean()) @ x).max() / n * np.geomspace(1, depth, 100)
        frame = pd.DataFrame(x).add_prefix("x").assign(y=y)
        return Data(frame, x, y, alphas, rng.permutation(n) % FOLDS)

    return make


def glmnet(task, data, thresh=1e-7):
    with tempfile.TemporaryDirectory() as folder:
        for name in ("x", "y", "alphas", "folds"):
            getattr(data, name).T.astype(float).tofile(Path(folder, name))
        script = Path(folder, "run.R")
        script.write_text(GLMNET)
        command = ["Rscript", script, folder, *map(str, data.x.shape), task, str(thresh)]
        subprocess.run(command, check=True, capture_output=True)
        output = np.fromfile(Path(folder, "out"))
    return output[1:], output[0]


def lasso_cv(data):
    model = linstat.lasso("y ~ .", data.frame, standardize=False)
    return model.fit(cv=data.folds, alphas=data.alphas).cv_results["mse"]


def sklearn_errors(data, **stopping):
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import PredefinedSplit

    model = LassoCV(alphas=data.alphas, cv=PredefinedSplit(data.folds), **stopping)
    return np.average(model.fit(data.x, data.y).mse_path_, axis=1, weights=np.bincount(data.folds))


# A peer is timed at its default threshold, where it stops short of the optimum. Its answer is a
# call that repeats the work, untimed, at a tight one.
def sklearn_lasso_cv(data):
    sklearn_errors(data)
    return partial(sklearn_errors, data, tol=1e-12, max_iter=100_000)


def glmnet_cv(data):
    return lambda: glmnet("cv", data, thresh=1e-22)[0], glmnet("cv", data)[1]


def difference_when_converged(ours, converged):
    return relative_difference(ours, converged())


def lasso_path(data):
    path = linstat.lasso("y ~ .", data.frame, standardize=False).path(data.alphas)
    return data, path.iloc[:, 1:]


def shortfall(ours, theirs):
    """Return the worst, over the penalties, of our KKT violation and our objective's excess.

    The first proves the optimum, wherever the peer stops. A peer more than 1% above our objective
    counts too, as it has not done the same work.
    """
    data, path = ours[0], np.asarray(ours[1])
    x, y, alphas = data.x - data.x.mean(axis=0), data.y - data.y.mean(), data.alphas

    def objective(coef):
        return np.mean((y - coef @ x.T) ** 2, axis=1) / 2 + alphas * np.abs(coef).sum(axis=1)

    pull = (y - path @ x.T) @ x / len(y) / alphas[:, None]
    violation = np.where(path == 0, np.abs(pull) - 1, np.abs(pull - np.sign(path)))
    excess = objective(path) / objective(np.reshape(theirs, path.shape)) - 1
    return float(np.max([violation.max(), excess.max(), -excess.min() - 0.01]))


def sklearn_lasso_path(data):
    from sklearn.linear_model import lasso_path

    x, y = data.x - data.x.mean(axis=0), data.y - data.y.mean()
    return lasso_path(x, y, alphas=data.alphas)[1].T


def ridge_loo(data):
    return linstat.ridge("y ~ .", data.frame, standardize=False).fit(alphas=data.alphas).params


def sklearn_ridge_loo(data):
    from sklearn.linear_model import RidgeCV

    fit = RidgeCV(alphas=len(data.y) * data.alphas).fit(data.x, data.y)
    return np.append(fit.intercept_, fit.coef_)


def growth(family):
    def run(data):
        return getattr(linstat, family)("y ~ .", data.frame).fit().params

    name = f"{family}, default fit, 500,000 x 50"
    return Workload(name, maker(500_000, 50, 1e-3), run, scales=(0.1, 1))


WORKLOADS = [
    Workload(
        "lasso, 10-fold CV, 100,000 x 200",
        maker(100_000, 200, 1e-3),
        lasso_cv,
        [
            Peer("LassoCV", sklearn_lasso_cv, 5, needs="sklearn"),
            Peer("cv.glmnet", glmnet_cv, needs="R:glmnet", self_timed=True),
        ],
        disagreement=difference_when_converged,
        matrix=lambda data: data.x,
    ),
    Workload(
        "lasso path, 500 x 10,000",
        maker(500, 10_000, 1e-2),
        lasso_path,
        [
            Peer("scikit-learn", sklearn_lasso_path, 5, needs="sklearn"),
            Peer("glmnet", partial(glmnet, "path"), 1, needs="R:glmnet", self_timed=True),
        ],
        disagreement=shortfall,
        matrix=lambda data: data.x.T,
    ),
    Workload(
        "ridge, leave-one-out, 200,000 x 200",
        maker(200_000, 200, 1e-6),
        ridge_loo,
        [Peer("RidgeCV", sklearn_ridge_loo, 20, needs="sklearn")],
        matrix=lambda data: data.x,
    ),
    *map(growth, ["ridge", "lasso", "elastic_net", "bayes"]),
]
