"""The `/etl` page on the scheduler's web server, and starting Dask's own pages beside it."""
