"""Writing dataframes."""
