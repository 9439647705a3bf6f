"""The import path ``statsmodels.iolib.summary2``."""

from linstat.side_by_side import summary_col

__all__ = ["summary_col"]
