"""The import path ``statsmodels.sandbox.regression``."""
