"""Cutting a text short where that cannot change the ids before the cut.

A model encodes each pre-token alone. The normalizers and pre-tokenizers named here end a pre-token where a letter meets
a space, a line feed or a Chinese comma or full stop, and decide nothing before that place by what follows it.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pyarrow as pa

from etl.text.buffers import utf8_of
from etl.text.tokens.engines import normalizer_types, pre_tokenizer_steps

# In UTF-8: an ASCII letter or one of U+5000 to U+8FFF, and then one of those four.
_BOUNDARY = re.compile(rb"[A-Za-z\x80-\xbf](?=[ \n]|\xef\xbc\x8c|\xe3\x80\x82)(?:(?<=[A-Za-z])|(?<=[\xe5-\xe8]..))")
_SPANS_A_BOUNDARY = re.compile(r"\S[\s，。]")
_SEARCHED_BYTES = 1000
_NORMALIZERS = {None, "NFC", "BertNormalizer"}
# Those of Qwen2 and of Llama 3.
_PATTERNS = [
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|" + digits + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|"
    r"\s*[\r\n]+|\s+(?!\S)|\s+"
    for digits in (r"\p{N}", r"\p{N}{1,3}")
]


def allows_cuts(config: dict[str, Any]) -> bool:
    """Whether the tokenizer with this tokenizer.json is one for which `shorten` is exact."""
    if not normalizer_types(config) <= _NORMALIZERS:
        return False
    if any(_SPANS_A_BOUNDARY.search(token["content"]) for token in config["added_tokens"]):
        return False
    # Once a step has split the text at the boundary, the later ones see the same pieces before it.
    first: dict[str, Any] = next((step for step in pre_tokenizer_steps(config) if step.get("type") != "Digits"), {})
    if first.get("type") == "Split":
        return first["pattern"].get("Regex") in _PATTERNS and first["behavior"] == "Isolated" and not first["invert"]
    return first.get("type") == "BertPreTokenizer" or (first.get("type") == "ByteLevel" and first["use_regex"])


def shorten(texts: pa.Array, size: int) -> pa.Array:
    """Each text up to its first boundary after `size` bytes. One that has none near there stays whole."""
    data, offsets = utf8_of(texts)
    starts, stops = offsets[:-1], offsets[1:].copy()
    long = np.flatnonzero(stops - starts > size)
    if not len(long):
        return texts
    for row, start, stop in zip(long.tolist(), (starts[long] + size).tolist(), stops[long].tolist(), strict=True):
        if found := _BOUNDARY.search(data.data, start, min(stop, start + _SEARCHED_BYTES)):
            stops[row] = found.end()
    kept = pa.LargeListViewArray.from_arrays(starts, stops - starts, data).flatten()
    ends = pa.py_buffer(np.concatenate([[0], np.cumsum(stops - starts)]))
    return pa.LargeStringArray.from_buffers(len(texts), ends, kept.buffers()[1].slice(kept.offset, len(kept)))
