"""The places where a text can be cut without changing any id.

A boundary is where a letter or a digit meets a space, a line feed or a Chinese comma or full stop. With the tokenizers
that `of` accepts, no token spans one, the ids before it do not depend on what follows, and the ids after it depend on
nothing before the previous boundary.
"""

from __future__ import annotations

import re
from base64 import b64decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from etl.text.buffers import utf8_of
from etl.text.tokens import config as configs

# In UTF-8. Each is a letter or a digit in every version of Unicode, and stays one when it is normalized.
_LETTERS = (
    rb"[A-Za-z0-9]",
    rb"[\xe5-\xe8\xeb\xec][\x80-\xbf]{2}",  # the commonest Chinese characters, and Hangul
    rb"\xd0[\xb0-\xbf]|\xd1[\x80-\x8f]",  # Cyrillic
    rb"\xce[\xb1-\xbf]|\xcf[\x80-\x89]",  # Greek
    rb"\xd7[\x90-\xaa]|\xd8[\xa7-\xba]|\xd9[\x81-\x8a]",  # Hebrew and Arabic
    rb"\xe0\xa4[\x95-\xb9]|\xe0\xb8[\x81-\xae]|\xe3\x81[\x81-\xbf]",  # Devanagari, Thai and Hiragana
)
_LETTER = b"(?:" + b"|".join(_LETTERS) + b")"
_MARKS = tuple(mark.encode() for mark in " \n，。")
_SPANS_A_BOUNDARY = re.compile(r"\S[\s，。]")
_SEARCHED_BYTES = 1000
_NORMALIZERS = {"NFC", "BertNormalizer"}

_SUFFIX = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _UPPER, _LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
PATTERNS = {
    "Qwen2": rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "Llama 3, OLMo 2": rf"{_SUFFIX}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}",
    "Tekken": rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",
    "o200k": rf"{_LEAD}{_UPPER}*{_LOWER}+{_SUFFIX}?|{_LEAD}{_UPPER}+{_LOWER}*{_SUFFIX}?|\p{{N}}{{1,3}}|"
    rf" ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}",
    "DeepSeek": r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+|"""
    rf" ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}",
}
"""In each, a match that has taken a letter or a digit can go on only with letters, digits, accents or `'`."""
# DeepSeek's first steps. They set runs of digits and of Chinese apart, and no such run holds a boundary.
_RUNS = (r"\p{N}{1,3}", "[一-龥぀-ゟ゠-ヿ]+")


class Excerpt(NamedTuple):
    """Bytes of a text. Those from `context` to `start` ended the excerpt before, and their ids are to be dropped."""

    context: int
    start: int
    stop: int


@dataclass(frozen=True)
class Boundaries:
    pattern: re.Pattern[bytes]
    """A match ends at a boundary."""

    @classmethod
    def of(cls, definition: bytes) -> Boundaries | None:
        """Those of the tokenizer with this tokenizer.json, or None where no cut is known to be exact."""
        config = configs.outline(definition)
        added = [token["content"] for token in config["added_tokens"]]
        if not _pre_tokens_end_at_marks(config):
            added = [content.replace(configs.SPACE, " ") for content in added]
        if any(map(_SPANS_A_BOUNDARY.search, added)):
            return None
        marks: Sequence[bytes] = ()
        if _pre_tokens_end_at_marks(config):
            marks = _MARKS
        elif configs.is_sentencepiece_bpe(config):
            marks = _marks_that_no_token_spans(definition)
        elif _splits_at_whitespace(config):
            # The normalizer works on graphemes, and a space joins the accent after it in one.
            marks = (b"\n", b" " + _LETTER)
        return cls(re.compile(_LETTER + b"(?=" + b"|".join(marks) + b")")) if marks else None

    def shorten(self, texts: pa.Array, size: int) -> pa.Array:
        """Each text up to its first boundary after `size` bytes. One that has none near there stays whole."""
        data, offsets = utf8_of(texts)
        starts, stops = offsets[:-1], offsets[1:].copy()
        long = np.flatnonzero(stops - starts > size)
        if not len(long):
            return texts
        for row, start, stop in zip(long.tolist(), (starts[long] + size).tolist(), stops[long].tolist(), strict=True):
            if found := self.pattern.search(data.data, start, min(stop, start + _SEARCHED_BYTES)):
                stops[row] = found.end()
        kept = pa.LargeListViewArray.from_arrays(starts, stops - starts, data).flatten()
        ends = pa.py_buffer(np.concatenate([[0], np.cumsum(stops - starts)]))
        return pa.LargeStringArray.from_buffers(len(texts), ends, kept.buffers()[1].slice(kept.offset, len(kept)))

    def excerpts(self, text: bytes, size: int) -> Iterator[Excerpt]:
        """All of `text`, in excerpts that end at their second boundary after `size` bytes.

        The context keeps a tokenizer from taking an excerpt for the start of a text, before which it may put a space.
        """
        context = start = 0
        while (first := self.pattern.search(text, start + size)) and (second := self.pattern.search(text, first.end())):
            yield Excerpt(context, start, second.end())
            context, start = first.end(), second.end()
        yield Excerpt(context, start, len(text))


def _pre_tokens_end_at_marks(config: dict[str, Any]) -> bool:
    if not configs.normalizer_types(config) <= _NORMALIZERS:
        return False
    # Once a step has split the text at the boundary, the later ones see the same pieces on both sides.
    steps = configs.pre_tokenizer_steps(config)
    first = next((step for step in steps if step.get("type") != "Digits" and _isolated(step) not in _RUNS), {})
    if first.get("type") == "ByteLevel":
        return bool(first["use_regex"])
    return first.get("type") == "BertPreTokenizer" or _isolated(first) in PATTERNS.values()


def _isolated(step: dict[str, Any]) -> str | None:
    """The pattern whose matches become pre-tokens in this step, if it is such a step."""
    if step.get("type") != "Split" or (step["behavior"], step["invert"]) not in (
        ("Isolated", False),
        ("Removed", True),
    ):
        return None
    pattern: str = step["pattern"].get("Regex", "")
    return pattern.replace("\r", r"\r").replace("\n", r"\n")


def _marks_that_no_token_spans(definition: bytes) -> list[bytes]:
    """BPE makes only tokens of its vocabulary, so it cannot join what no token has side by side."""
    model = configs.fields(configs.fields(definition)["model"])
    vocabulary = msgspec.json.decode(model["vocab"])
    if not configs.has_plain_byte_fallback(vocabulary, model["merges"]):
        return []
    tokens = "\0".join(vocabulary).replace(configs.SPACE, " ").encode()
    return [mark for mark in _MARKS if not re.search(_LETTER + mark, tokens)]


def _splits_at_whitespace(config: dict[str, Any]) -> bool:
    """As T5 and XLM-RoBERTa do, after SentencePiece's own normalizer."""
    if configs.pre_tokenizer_steps(config)[:1] != [{"type": "WhitespaceSplit"}]:
        return False
    normalizer = config["normalizer"]
    if normalizer is None or normalizer["type"] != "Precompiled":
        return normalizer is None
    from tokenizers.normalizers import Precompiled

    normalize = Precompiled(b64decode(normalizer["precompiled_charsmap"])).normalize_str
    return normalize(" ").isspace() and normalize("\n").isspace()
