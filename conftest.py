"""Settings shared by the tests and the docstring examples."""

import os
import sys

# Test workers already fill the cores, and BLAS threads that compete for them are very slow.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("MPLBACKEND", "Agg")

import pandas as pd
import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _fresh_display():
    """Print frames the same in any terminal, and close the figures that a test leaves."""
    with pd.option_context("display.width", 100, "display.max_columns", 20):
        yield
    if "matplotlib.pyplot" in sys.modules:
        sys.modules["matplotlib.pyplot"].close("all")
