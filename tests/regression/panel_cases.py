"""The panel that tests/reference/panels.R simulates, and what R made of it."""

import json
from pathlib import Path

import dask.dataframe as dd
import pandas as pd

FOLDER = Path(__file__).parents[1] / "reference"
PANEL = pd.read_csv(FOLDER / "panel.csv")
# Firm 7 has one row.
KEPT = PANEL[PANEL.firm != 7]
R = json.loads((FOLDER / "panels.json").read_text())


def errors(name):
    """Return the arguments of `fit` for one of the script's kinds of errors."""
    plain = {"iid": {}, "HC1": {"cov_type": "HC1", "use_t": True}}
    return plain.get(name, {"cov_type": "CR1", "cluster": name.split()})


def lazy(data):
    parts = [data[:70], data[:0], data[70:]]
    return dd.from_map(lambda number: parts[number], range(3), meta=data[:0])
