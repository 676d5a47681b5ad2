"""The engines that turn text into token ids, and the tokenizers that each is known to serve exactly."""

from __future__ import annotations

import os
import pickle
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any, NamedTuple

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from etl.base.temporary import temporary_file
from etl.text.buffers import utf8_of
from etl.text.tokens.config import (
    fields,
    has_plain_byte_fallback,
    is_plain_bpe,
    is_sentencepiece_bpe,
    normalizer_types,
    pre_tokenizer_steps,
)


class Ragged(NamedTuple):
    """The ids of several texts: text `i` has `ids[offsets[i]:offsets[i + 1]]`."""

    ids: npt.NDArray[np.int32]
    offsets: npt.NDArray[np.int64]

    @classmethod
    def of(cls, lists: Sequence[Sequence[int]]) -> Ragged:
        offsets = np.cumsum([0, *map(len, lists)], dtype=np.int64)
        return cls(np.fromiter(chain.from_iterable(lists), np.int32, offsets[-1]), offsets)

    @classmethod
    def join(cls, parts: Sequence[Ragged]) -> Ragged:
        if len(parts) <= 1:
            return parts[0] if parts else cls.of([])
        lengths = np.concatenate([[0], *(part.lengths for part in parts)])
        return cls(np.concatenate([part.ids for part in parts]), np.cumsum(lengths))

    @property
    def lengths(self) -> npt.NDArray[np.int64]:
        return np.diff(self.offsets)

    def row(self, index: int) -> npt.NDArray[np.int32]:
        return self.ids[self.offsets[index] : self.offsets[index + 1]]


class Engine(ABC):
    """Encodes without special tokens, truncation or padding."""

    package: str
    _tokenizer: Any
    cache_growth = 0.0
    """Bytes of cache that it keeps for each byte of text in a script without spaces."""

    @abstractmethod
    def __init__(self, definition: bytes) -> None: ...

    @staticmethod
    def objection(config: dict[str, Any]) -> str | None:
        """Why it must not serve the tokenizer with this tokenizer.json."""
        return None

    @abstractmethod
    def encode(self, texts: pa.Array) -> Ragged: ...

    def decode(self, ids: list[int]) -> str:
        """The text of `ids`, special tokens included. Only the two references are asked."""
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def name_of(self, id: int) -> str:
        """The token as the vocabulary spells it. Only the two references are asked."""
        return str(self._tokenizer.id_to_token(id))

    def doubtful(self, texts: pa.Array, result: Ragged) -> npt.NDArray[np.intp]:
        """The rows that the reference has to do again."""
        return np.empty(0, np.intp)


class Transformers(Engine):
    """The tokenizer object itself, for one that tokenizer.json does not describe in full."""

    package = "transformers"

    def __init__(self, definition: bytes) -> None:
        self._tokenizer = pickle.loads(definition)

    def encode(self, texts: pa.Array) -> Ragged:
        return Ragged.of(self._tokenizer(texts.to_pylist(), add_special_tokens=False, verbose=False)["input_ids"])

    def name_of(self, id: int) -> str:
        return str(self._tokenizer.convert_ids_to_tokens(id))


class Tokenizers(Engine):
    """The library that transformers itself calls."""

    package = "tokenizers"

    def __init__(self, definition: bytes) -> None:
        import tokenizers

        self._tokenizer = tokenizers.Tokenizer.from_buffer(definition)

    def encode(self, texts: pa.Array) -> Ragged:
        # One at a time, because an encoding takes a hundred times the memory of its ids.
        encode = self._tokenizer.encode_batch_fast
        rows = (encode([text], add_special_tokens=False)[0].ids for text in texts.to_pylist())
        return Ragged.join([Ragged.of([ids]) for ids in rows])


class _FastBpe(Engine):
    """Some byte-level vocabularies lack rare bytes, which the reference drops and the fast engines refuse.

    Those bytes get ids above the vocabulary, and a row in which one turns up goes to the reference.
    """

    normalizers: tuple[str, ...]
    _doubtful_ids: Sequence[int] = ()

    def __init__(self, definition: bytes) -> None:
        config = fields(definition)
        model = self._prepare(fields(config["model"]), msgspec.json.decode(config["added_tokens"]))
        self._load(msgspec.json.encode({**config, "model": model, "post_processor": None}).decode())

    def _prepare(self, model: dict[str, Any], added: list[dict[str, Any]]) -> dict[str, Any]:
        """The model as the engine gets it."""
        from tokenizers.pre_tokenizers import ByteLevel

        vocabulary = msgspec.json.decode(model["vocab"])
        if not (missing := sorted(set(ByteLevel.alphabet()) - vocabulary.keys())):
            return model
        # Added tokens are numbered from the vocabulary's size unless it holds them.
        vocabulary |= {token["content"]: token["id"] for token in added}
        stand_ins = {byte: id for id, byte in enumerate(missing, max(vocabulary.values()) + 1)}
        self._doubtful_ids = list(stand_ins.values())
        return {**model, "vocab": vocabulary | stand_ins}

    @abstractmethod
    def _load(self, definition: str) -> None: ...

    @classmethod
    def objection(cls, config: dict[str, Any]) -> str | None:
        model, steps = config["model"], pre_tokenizer_steps(config)
        if model["type"] != "BPE" or not any(step["type"] == "ByteLevel" for step in steps):
            return "serves only byte-level BPE"
        if not is_plain_bpe(model):
            return "does not serve BPE with dropout or word markers"
        if unknown := normalizer_types(config).difference(cls.normalizers):
            return f"is not exact with the normalizer {min(unknown)}"
        return None

    def doubtful(self, texts: pa.Array, result: Ragged) -> npt.NDArray[np.intp]:
        if not self._doubtful_ids:
            return super().doubtful(texts, result)
        places = np.flatnonzero((result.ids >= min(self._doubtful_ids)) & (result.ids <= max(self._doubtful_ids)))
        places = places[np.isin(result.ids[places], self._doubtful_ids)]
        return np.unique(np.searchsorted(result.offsets, places, side="right") - 1)


class Fastokens(_FastBpe):
    package = "fastokens"
    normalizers = ("NFC",)
    cache_growth = 1.5

    def _load(self, definition: str) -> None:
        os.environ.setdefault("FASTOKENS_BPE_THREADS", "1")
        import fastokens

        self._tokenizer = fastokens.Tokenizer.from_json_str(definition)

    def encode(self, texts: pa.Array) -> Ragged:
        ids, offsets = self._tokenizer.encode_batch_flat(texts.to_pylist())
        return Ragged(np.frombuffer(ids, "<i4"), np.frombuffer(offsets, "<i8"))


class Gigatoken(_FastBpe):
    package = "gigatoken"
    # Its NFC knows newer combining marks than the reference's does, and so orders them differently.
    normalizers = ()
    cache_growth = 5.0

    @classmethod
    def objection(cls, config: dict[str, Any]) -> str | None:
        if is_sentencepiece_bpe(config):
            return None
        if not any(step["type"] == "ByteLevel" for step in pre_tokenizer_steps(config)):
            return "serves only byte-level BPE and that of Llama 2, Mistral and Gemma"
        return super().objection(config)

    def _prepare(self, model: dict[str, Any], added: list[dict[str, Any]]) -> dict[str, Any]:
        if not msgspec.json.decode(model["byte_fallback"]):
            return super()._prepare(model, added)
        if not has_plain_byte_fallback(msgspec.json.decode(model["vocab"]), model["merges"]):
            raise ValueError("its byte tokens are incomplete or take part in merges")
        # It finds these wherever the reference does, but can treat the text around them otherwise.
        rules = ("single_word", "lstrip", "rstrip", "normalized")
        self._doubtful_ids = [token["id"] for token in added if any(token[rule] for rule in rules)]
        return model

    def _load(self, definition: str) -> None:
        import gigatoken

        self._tokenizer = gigatoken.Tokenizer.from_json(definition)

    def encode(self, texts: pa.Array) -> Ragged:
        import awkward

        utf8, offsets = utf8_of(texts)
        data = awkward.contents.NumpyArray(utf8, parameters={"__array__": "char"})
        strings = awkward.contents.ListOffsetArray(
            awkward.index.Index64(offsets), data, parameters={"__array__": "string"}
        )
        found = self._tokenizer.encode_batch(awkward.Array(strings), parallel=False).layout
        return Ragged(np.asarray(found.content.data).view(np.int32), np.asarray(found.offsets.data, np.int64))


class Tokie(Engine):
    """It differs from the reference on byte-level BPE, on Unigram, and on some rare characters."""

    package = "tokie"
    cache_growth = 1.0

    def __init__(self, definition: bytes) -> None:
        import tokie

        self._tokenizer = _in_file(definition, tokie.Tokenizer.from_json)

    @staticmethod
    def objection(config: dict[str, Any]) -> str | None:
        kinds = tuple((config[part] or {}).get("type") for part in ("model", "normalizer", "pre_tokenizer"))
        if kinds != ("WordPiece", "BertNormalizer", "BertPreTokenizer"):
            return "is exact only for BERT's WordPiece"
        return None if all(token["special"] for token in config["added_tokens"]) else "is not exact with added words"

    def encode(self, texts: pa.Array) -> Ragged:
        ids, lengths = self._tokenizer.encode_batch_flat(texts.to_pylist(), add_special_tokens=False)
        return Ragged(ids.view(np.int32), np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)]))

    def doubtful(self, texts: pa.Array, result: Ragged) -> npt.NDArray[np.intp]:
        return np.flatnonzero(np.asarray(pc.match_substring_regex(texts, _unsettled_characters())))


FAST: tuple[type[Engine], ...] = (Fastokens, Gigatoken, Tokie)
"""The fastest first."""
_EVERY: tuple[type[Engine], ...] = (*FAST, Tokenizers, Transformers)
ENGINES: dict[str, type[Engine]] = {engine.package: engine for engine in _EVERY}


@cache
def _unsettled_characters() -> str:
    """A pattern for control codes, and for characters that Unicode 3.2 lacked or classed otherwise, bar old emoji."""
    category = unicodedata.ucd_3_2_0.category
    marks = bytearray(category(chr(point)) not in ("Cc", "Cn", "Co", "Cs") for point in range(0x10000))
    for point in b"\t\n\r":
        marks[point] = True
    for point in (0x166D, 0x1734, 0x1885, 0x1886):
        marks[point] = False
    spans = [*(run.span() for run in re.finditer(b"\x01+", marks)), (0x1F300, 0x1F650)]
    return "[^" + "".join(f"\\x{{{start:x}}}-\\x{{{stop - 1:x}}}" for start, stop in spans) + "]"


def _in_file(data: bytes, load: Any) -> Any:
    with temporary_file("tokenizer.json", "tokenizer.json") as path:
        path.write_bytes(data)
        return load(str(path))
