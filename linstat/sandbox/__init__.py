"""The import path ``statsmodels.sandbox``."""
