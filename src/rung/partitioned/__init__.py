"""Fitting and scoring a Dask DataFrame, a partition at a time. Dask is imported only in use."""
