"""The columns of token rows, which stages write and sinks, summaries and `etl show` read."""

from collections.abc import Mapping
from typing import Any

from etl.base.sizes import plural

IDS, MASK = "input_ids", "attention_mask"
LABELS, IGNORED = "labels", -100
"""A token's label is its id where it is trained, and otherwise the value that PyTorch's loss passes over."""
LENGTHS = "document_lengths"
PROVENANCE = SOURCES, POSITIONS = "document_sources", "document_positions"
"""For each document of a row: the input that it came from and its place there, as `etl rejects` gives them."""
SOURCES_SUFFIX = ".sources.parquet"
"""The file that holds those two columns for a format that has no columns."""
ORIGINS = "_origins"
"""For each document of a recipe's row: where it came from. It is stored beside the data, as `origins.py` describes."""
PART_TOKENS = 1 << 23
"""About how many tokens are packed together. A document's segments are all among them."""


def describe_tokens(tokens: int, counts: Mapping[str, int], about: Mapping[str, Any]) -> str:
    """A summary's line about its tokens."""
    text = f"{tokens:,}" + (" (estimated)" if about.get("tokens_estimated") else "")
    if "trained" in counts:
        text += f", {counts['trained'] / max(1, tokens):.1%} trained"
    if "cut" in counts:
        text += f", {plural(counts['cut'], 'row')} cut"
    if "padding" in counts:
        text += f", {counts['padding'] / max(1, counts['padding'] + tokens):.1%} padding"
    return text
