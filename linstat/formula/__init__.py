"""The formula interface, under the import path that statsmodels uses."""
