"""The formats that `etl.read` knows. Each is a `Format`, listed in `known.FORMATS`."""
