"""The hat matrix ``H = X (X'S^-1 X)^-1 X'S^-1``, whole or in parts."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from linstat.core.block import Block
from linstat.core.solution import Solution
from linstat.core.types import Indices, Matrix, Vector
from linstat.data.frames import choose_subset
from linstat.data.rows import Rows
from linstat.data.sample import Sample
from linstat.exceptions import ArgumentError
from linstat.inference.distributions import check_dense


def unwhitened(solution: Solution, block: Block) -> Matrix:
    """Return U, the block's rows in orthonormal coordinates. Then ``H = U U'S^-1``."""
    return solution.orthonormal(solution.basis.rows(block.x))


def leverage(solution: Solution, block: Block) -> Vector:
    """Return the diagonal of the whitened model's projection."""
    q = block.whitener.whiten(unwhitened(solution, block))
    return np.asarray(np.minimum(np.einsum("ij,ij->i", q, q), 1.0))


def hat_block(sample: Sample, solution: Solution, rows: Any, columns: Any, what: str) -> Any:
    """Return the chosen rows and columns of H."""
    held = sample.rows(what)
    down, across = _positions(rows, held), _positions(columns, held)
    check_dense(what, len(down), len(across), "leverage for the diagonal, or hat_block for a part")
    left = unwhitened(solution, Block(held.predictors(down), np.empty(0)))
    if held.correlation is None:
        right = unwhitened(solution, Block(held.predictors(across), np.empty(0)))
        right = right if held.weights is None else right * held.weights[across, None]
    else:
        q = held.correlation.whiten(held.gather(partial(unwhitened, solution)))
        right = held.correlation.whiten_transposed(q)[across]
    block = left @ right.T
    if not sample.design.labelled:
        return block
    return pd.DataFrame(block, held.index[down], held.index[across], copy=False)


def _positions(chosen: Any, rows: Rows) -> Indices:
    """Read a slice of whole numbers as positions, and anything else as labels or a mask."""
    everything = np.arange(len(rows))
    if isinstance(chosen, slice):
        if all(isinstance(end, int | np.integer | None) for end in (chosen.start, chosen.stop)):
            return everything[chosen]
        return choose_subset(chosen, rows.index, "hat_block")
    chosen = chosen if pd.api.types.is_list_like(chosen) else [chosen]
    index = rows.index if rows.design.labelled else pd.RangeIndex(len(rows))
    if pd.api.types.infer_dtype(chosen) == "integer" and not pd.api.types.is_numeric_dtype(index):
        if np.max(np.abs(np.add(chosen, 0.5))) > len(rows):
            raise ArgumentError(f"hat_block has only {len(rows):,} rows to choose from.")
        return everything.take(np.asarray(chosen, dtype=np.intp))
    return choose_subset(chosen, index, "hat_block")
