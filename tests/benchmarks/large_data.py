"""Least squares on Parquet through Dask. The larger size writes 9 GB to a temporary folder."""

import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd

import linstat
from tests.benchmarks.workload import Peer, Workload

ROWS_PER_FILE = 500_000
COLUMNS = [*(f"x{j}" for j in range(20)), "y"]


def write(folder, number):
    values = np.random.default_rng(number).standard_normal((len(COLUMNS), ROWS_PER_FILE)).T
    values[:, -1] += values[:, 0]
    pd.DataFrame(values, columns=COLUMNS).to_parquet(Path(folder, f"{number:04}.parquet"))


def files(rows):
    def make(scale):
        folder, count = tempfile.TemporaryDirectory(), round(rows * scale / ROWS_PER_FILE)
        # Written elsewhere, so that this process's peak memory is that of the fit.
        with ProcessPoolExecutor(2, get_context("spawn")) as pool:
            list(pool.map(write, [folder.name] * count, range(count)))
        return folder

    return make


def opened(folder):
    import dask.dataframe as dd

    return dd.read_parquet(folder.name)


def fit(folder):
    return linstat.ols("y ~ .", opened(folder)).fit().pvalues


def read(folder):
    opened(folder).map_partitions(len).compute()


WORKLOADS = [
    Workload(
        f"OLS on Parquet, {rows // 10**6} million x 20",
        files(rows),
        fit,
        [Peer("only reading with Dask", read, speedup=0.5)],
    )
    for rows in (5_000_000, 50_000_000)
]
