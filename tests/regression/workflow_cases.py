"""The data of reference/workflow.R, and what R made of them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

R = json.loads((Path(__file__).parents[1] / "reference" / "workflow.json").read_text())
DATA = pd.DataFrame(R["data"])
# No row has a = r with b = v.
GAP = DATA[DATA["full"]]
CR2 = {"cov_type": "CR2", "cov_kwds": {"groups": "cl"}}


def close(ours, theirs, rtol=1e-9, atol=0.0):
    ours, theirs = np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours, theirs, rtol=rtol, atol=atol)
