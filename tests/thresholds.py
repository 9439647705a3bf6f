"""Every size at which linstat takes another path to the same answer.

Inside ``with lowered():`` a frame of 60 to 300 rows takes the paths of one with millions.
Limits, past which a call is refused, are not here: the manual lists those.
"""

import importlib
import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

from threadpoolctl import threadpool_limits

# By module, each constant and its lowered value.
THRESHOLDS = {
    "derived": {"_COPY_LIMIT": 50},
    "data.copying": {"_PIECE_CELLS": 64, "_TURNED_ROWS": 7, "_LONG": 10},
    "data.dask.partitions": {"_FAN_IN": 2},
    "data.products": {"_BLOCKS_TOGETHER": 2},
    "data.reading": {"_MANY_COLUMNS": 1, "_FETCHED_TOGETHER": 2},
    "data.rows": {"_MANY_ROWS": 10},
    "inference.absorbed": {"_FIRST_ROWS": 2},
    "inference.covariance.clusters": {"_PIECE_CELLS": 100},
    "inference.covariance.spatial": {"_LEAF_PAIRS": 200},
    "inference.diagnostics.null_distributions": {"_BATCH_CELLS": 2**14},
    "inference.effects.margins": {"_PIECE_CELLS": 100},
    "inference.effects.population": {"_CELLS": 100},
    "inference.estimates": {"_PAIR_CELLS": 16},
    "inference.resampling.bootstrap": {"_BATCH_CELLS": 500, "_MOST_PRODUCTS": 0},
    "inference.resampling.replicates": {"_CELLS": 1, "_MOST_PRODUCTS": 0},
    "inference.resampling.wild": {"_BATCH_CELLS": 100, "_DENSE_LEVELS": 1},
    "inference.satterthwaite": {"_BATCH_CELLS": 64},
    "likelihood.newton": {"_SHARED": 0},
    "linalg.absorbing": {
        "_PATIENCE": 1,
        "_STRIP_LEVELS": 3,
        "_BATCH_CELLS": 100,
        "_DENSE_WIDTH": 0,
        "_FEW_CELLS": 0,
        "_SHORT_ROW": 0,
    },
    "linalg.grouped": {"_BATCH_CELLS": 150},
    "linalg.singletons": {"_FEW": 1},
    "linalg.block": {"_SHORTEST": 23, "_LONGEST": 23},
    "linalg.factor": {"_KEPT_PRODUCTS_WIDTH": 0, "_ESTIMATED_WIDTH": 0},
    "linalg.principal": {"_PARTIAL_EIGH_SIDE": 2},
    "linalg.refinement": {"_SMALL": 0},
    "linalg.threads": {"_THREADED_CELLS": 0, "_FEWEST_CELLS": 0},
    "models.additive.reml": {"_PLAIN_ROUNDS": 0},
    "models.decomposition.cells": {"_BLOCK_CELLS": 400},
    "models.factors.adequacy": {"_CELLS": 100},
    "data.sample": {"_PILOT_ROWS": 15, "_PILOT_ROWS_PER_COLUMN": 3},
    "models.iv.weak": {"_BATCH_CELLS": 1000},
    "models.meta.model": {"_ALIKE": 0},
    "models.mixed.likelihood": {"_COSTLY_CELLS": 0, "_MOST_PAIRS": 0},
    "models.mixed.random_effects": {"_PIECE_ROWS": 30, "_PIECE_CELLS": 100},
    "models.penalised.active_set": {"_SPARE_COLUMNS": 1},
    "models.penalised.debias": {"_COLUMNS_AT_ONCE": 2},
    "models.penalised.likelihood_path": {"_HELD_CELLS": 0},
    "models.quantile.simplex": {"_PILOT_ROWS": 0, "_LEAST_THINNING": 1},
    "models.robust.m_estimation": {"_ROWS_PER_COLUMN": 1, "_ROUND": 0},
    "storage.archive": {"_CHUNK": 100},
    "tuning.folds": {"_SMALL_CELLS": 0},
    "tuning.left_out": {"_BATCH_CELLS": 64},
}
# Past these a random part of the data stands for the whole, so the answer is close and not equal.
SAMPLING = {
    "inference.digest": {"SAMPLE_SIZE": 40, "EXTREMES": 3},
    "inference.diagnostics.null_distributions": {"_MOST_CELLS": 0},
    "inference.plotting.guides": {"_KNOTS": 20},
    "inference.resampling.bootstrap": {"_MOST_LEFT_OUT": 20},
    "models.additive.bases": {"_MOST_DISTINCT": 100},
    "models.additive.reml": {"_EXACT_ROWS": 0, "_MOST_PRODUCTS": 0},
    "models.decomposition.cells": {"_SMALL_SIDE": 2},
    "models.decomposition.deviance": {"_MANY_CELLS": 0},
    "models.factors.adequacy": {"_ROWS_FOR_SPREAD": 30},
    "models.robust.m_estimation": {"_SEARCH_ROWS": 50, "_WIDE": 1},
    "models.robust.far_rows": {"_SAMPLED_ROWS": 50},
    "report.plots.clouds": {"_CROWD": 20},
    "tuning.folds": {"_SHUFFLED_TOGETHER": 20},
}
# Rows wider than this leave the path of many narrow rows, so it is lowered only on request.
WIDE = {"data.products": {"NARROW": 1}}


@contextmanager
def lowered(*more):
    """Lower the `THRESHOLDS` and any `more`, such as `SAMPLING` or `WIDE`. Allow two threads."""
    with ExitStack() as stack:
        stack.enter_context(threadpool_limits(2, user_api="blas"))
        for table in (THRESHOLDS, *more):
            for module, values in table.items():
                home = importlib.import_module(f"linstat.{module}")
                for name, value in values.items():
                    for holder in _holders(home, name):
                        stack.enter_context(mock.patch.object(holder, name, value))
        yield


def _holders(home, name):
    """Return the module that defines a constant, and those that imported it by name."""
    if name.startswith("_"):
        return [home]
    ours = [module for key, module in list(sys.modules.items()) if key.startswith("linstat.")]
    return [module for module in ours if vars(module).get(name) is getattr(home, name)]
