"""WebDataset shards: their members, their files and their folder."""
