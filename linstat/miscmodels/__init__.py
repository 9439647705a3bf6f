"""The import path ``statsmodels.miscmodels``."""
