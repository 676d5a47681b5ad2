"""Finding, fetching and converting images."""
