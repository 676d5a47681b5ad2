"""The columns of token rows, which stages write and sinks, summaries and `etl show` read."""

IDS, MASK = "input_ids", "attention_mask"
LABELS, IGNORED = "labels", -100
"""A token's label is its id where it is trained, and otherwise the value that PyTorch's loss passes over."""
LENGTHS = "document_lengths"
PROVENANCE = SOURCES, POSITIONS = "document_sources", "document_positions"
"""For each document of a row: the input that it came from and its place there, as `etl rejects` gives them."""
SOURCES_SUFFIX = ".sources.parquet"
"""The file that holds those two columns for a format that has no columns."""
