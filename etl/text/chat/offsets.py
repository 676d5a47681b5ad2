"""From spans of bytes to spans of tokens. A token belongs to a span if any of its bytes does."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from etl.base.streams.compression import zstd
from etl.text.buffers import utf8_of
from etl.text.tokens.encoder import Definition
from etl.text.tokens.engines import Ragged

Numbers = npt.NDArray[np.int64]
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
# A byte-level vocabulary writes the bytes that have no visible character as the characters from 256 on.
_BYTES = dict(enumerate(sorted(set(range(256)) - set(_VISIBLE)), 256))


class Offsets:
    """The fast engines give only ids. Where a row's tokens spell its text, their lengths tell where each lies.

    The reference is asked about the other rows, in which a tokenizer added, changed or dropped characters.
    """

    def __init__(self, definition: Definition) -> None:
        self._definition = definition

    def in_tokens(self, texts: pa.Array, ids: Ragged, owners: Numbers, spans: Numbers) -> Numbers:
        """Each of `spans` is a start and a stop in the text that `owners` names. Gives their places in `ids.ids`."""
        found, is_spelled = np.zeros_like(spans), np.zeros(len(texts), bool)
        if self._spellings is not None:
            data, edges = utf8_of(self._spellings.take(ids.ids))
            starts = edges[ids.offsets]
            spelled = pa.LargeBinaryArray.from_buffers(
                pa.large_binary(), len(texts), [None, pa.py_buffer(starts), pa.py_buffer(data)]
            )
            is_spelled = np.asarray(pc.equal(spelled, texts.cast(pa.large_binary())))
            found = _overlapping(edges[:-1], edges[1:], spans + starts[owners, None])
        for row in np.unique(owners[~is_spelled[owners]]):
            own = slice(*np.searchsorted(owners, [row, row + 1]))
            found[own] = ids.offsets[row] + self._by_reference(texts[row].as_py(), spans[own])
        return found

    def _by_reference(self, text: str, spans: Numbers) -> Numbers:
        data = np.frombuffer(text.encode(), np.int8)
        characters = np.searchsorted(np.flatnonzero(data >= -64), spans)
        offsets = np.array(self._backend.encode(text, add_special_tokens=False).offsets, np.int64).reshape(-1, 2)
        return _overlapping(offsets[:, 0], offsets[:, 1], characters)

    @cached_property
    def _backend(self) -> Any:
        import pickle

        import tokenizers

        described = zstd.decompress(self._definition.packed)
        if self._definition.reference == "tokenizers":
            backend = tokenizers.Tokenizer.from_buffer(described)
        else:
            backend = pickle.loads(described).backend_tokenizer
        backend.post_processor = None  # it may trim the spaces off each token's offsets
        return backend

    @cached_property
    def _spellings(self) -> pa.Array | None:
        """The bytes that each id stands for."""
        if self._definition.reference != "tokenizers":
            return None
        config = msgspec.json.decode(zstd.decompress(self._definition.packed), type=_Config)
        vocabulary = config.model.vocab
        numbered = vocabulary.items() if isinstance(vocabulary, dict) else ((p[0], n) for n, p in enumerate(vocabulary))
        spell = _byte_level if b'"ByteLevel"' in bytes(config.pre_tokenizer) else _sentence_piece
        spellings = {id: spell(token) for token, id in numbered}
        spellings |= {token["id"]: token["content"].encode() for token in config.added_tokens}
        every = pa.array([spellings.get(id, b"") for id in range(max(spellings) + 1)], pa.large_binary())
        return every.view(pa.large_string())


class _Model(msgspec.Struct):
    vocab: dict[str, int] | list[tuple[str, float]]


class _Config(msgspec.Struct):
    model: _Model
    pre_tokenizer: msgspec.Raw
    added_tokens: list[dict[str, Any]]


def _byte_level(token: str) -> bytes:
    return token.translate(_BYTES).encode("latin-1", errors="replace")


def _sentence_piece(token: str) -> bytes:
    return bytes.fromhex(token[3:5]) if re.fullmatch("<0x[0-9A-F]{2}>", token) else token.replace("▁", " ").encode()


def _overlapping(starts: Numbers, stops: Numbers, spans: Numbers) -> Numbers:
    return np.stack([np.searchsorted(stops, spans[:, 0], side="right"), np.searchsorted(starts, spans[:, 1])], axis=1)
