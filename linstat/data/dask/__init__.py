"""Data in a Dask frame."""
