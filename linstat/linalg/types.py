"""Names for the arrays that the kernels pass around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

# The element type is left open: numpy's stubs widen float64 in most arithmetic.
Vector: TypeAlias = NDArray[Any]
Matrix: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]

EPS = float(np.finfo(np.float64).eps)
