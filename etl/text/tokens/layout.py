"""Making rows of token ids: special tokens, truncation and padding, on whole arrays."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from etl.text.tokens.engines import Ragged
from etl.text.tokens.tokenizer import Framing


class TokenRows(NamedTuple):
    input_ids: pa.ListArray
    attention_mask: pa.ListArray | None
    cut: npt.NDArray[np.bool_]


def lay_out(texts: Ragged, framing: Framing, max_length: int | None, padded: bool, dtype: str) -> TokenRows:
    """A row for each text, as transformers makes it with truncation and, if `padded`, `padding="max_length"`."""
    specials = len(framing.prefix) + len(framing.suffix)
    lengths = texts.lengths
    body = lengths if max_length is None else np.minimum(lengths, max_length - specials)
    starts = texts.offsets[:-1] + (lengths - body if framing.cuts_left else 0)
    width = max_length if padded and max_length else 0
    if not (specials or width) and (body == lengths).all():
        return TokenRows(as_lists(texts.offsets, pa.array(texts.ids).cast(dtype)), None, body < lengths)
    # Every row is a few ranges of one array, which Arrow copies together without a Python loop.
    extra = np.array([*framing.prefix, *framing.suffix, *[framing.pad] * width], np.int32)
    end = len(texts.ids)
    ranges: list[tuple[Any, Any]] = [
        (end, len(framing.prefix)),
        (starts, body),
        (end + len(framing.prefix), len(framing.suffix)),
    ]
    padding = (end + specials, width - specials - body)
    if width:
        ranges.insert(0 if framing.pads_left else 3, padding)
    ranges = [(start, size) for start, size in ranges if np.any(size)] or [(starts, body)]
    first, sizes = (np.stack([np.broadcast_to(r[i], body.shape) for r in ranges], axis=1).ravel() for i in (0, 1))
    ids = pa.LargeListViewArray.from_arrays(first, sizes, np.concatenate([texts.ids, extra])).flatten()
    offsets = np.concatenate([[0], np.cumsum(np.full_like(body, width) if width else body + specials)])
    mask = None
    if width:
        places = np.arange(width, dtype=np.int32)[:: -1 if framing.pads_left else 1].copy()
        mask = as_lists(offsets, (places < (body + specials).astype(np.int32)[:, None]).view(np.int8).ravel())
    return TokenRows(as_lists(offsets, ids.cast(dtype)), mask, body < lengths)


def as_lists(offsets: npt.NDArray[np.int64], values: pa.Array | npt.NDArray[Any]) -> pa.ListArray:
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
