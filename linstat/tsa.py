"""Tells ported code that imports ``tsa`` why it cannot."""

raise ImportError("Out of linstat's scope: time-series models. Keep statsmodels.tsa for them.")
