"""The formats that `etl.read` knows. Each is a `Format`, listed in `etl.sources.read.FORMATS`."""
