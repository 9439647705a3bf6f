"""Simulations of each default test and interval. Run ``python -m tests.calibration --help``.

Each file in ``rows`` is one subject. It lists its `Row` objects in ``ROWS``, and its docstring is
their heading in the manual.
"""
