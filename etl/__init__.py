"""Turn raw corpora into training data on Dask: fast, exact and safe to kill."""
