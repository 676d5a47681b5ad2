"""Finding a phrase in an output, whether that holds text, shards or tokens."""
