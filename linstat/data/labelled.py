"""The types of results that are labelled like the data.

With a frame they are pandas objects. Arrays give arrays, and a Dask frame gives lazy values by
row; the ``Any`` stands for those, so that a type checker holds users to the usual case alone.
"""

from typing import Any, TypeAlias

import pandas as pd

from linstat.linalg.types import Vector

Values: TypeAlias = "pd.Series[float] | Any"
Frame: TypeAlias = pd.DataFrame | Any
# A frame if there are several responses, levels or points of a path.
ValuesOrFrame: TypeAlias = "pd.Series[float] | pd.DataFrame | Any"
# An array even with a frame, as in statsmodels; on Dask it is lazy.
Array: TypeAlias = Vector | Any
