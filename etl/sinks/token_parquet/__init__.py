"""Writing Parquet files that hold tokens. Arrow writes every column but those with a value for each token."""
