"""The bytes that each token adds to a decoded text.

Decoders differ in where they put spaces, and that can depend on a token's neighbours. So spaces are left out here.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache

import pyarrow as pa

from etl.text.tokens.encoder import Definition
from etl.text.tokens.engines import Engine

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE}
"""How byte-level BPE spells bytes. Those that are not printable take the characters from U+0100 on."""
_BYTE_OF |= {chr(256 + number): byte for number, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))}
_UNKNOWN = b"\xff"
"""Stands for every id beyond the vocabulary. No UTF-8 text has this byte."""


@lru_cache(maxsize=1)
def vocabulary_of(definition: Definition, size: int) -> Vocabulary:
    return Vocabulary(definition.build(definition.reference), size)


class Vocabulary:
    def __init__(self, engine: Engine, size: int) -> None:
        self._engine, self._size = engine, size
        self._fallback: dict[int, int] = {}
        """The byte of each token such as <0xE4>, which stands for a part of a character."""
        # Each is decoded after a word, since decoders treat the first token of a text in another way.
        word = engine.encode(pa.array(["a"])).ids.tolist()
        skipped = len(engine.decode(word))
        texts = [engine.decode([*word, id])[skipped:] for id in range(size)]
        pieces = [self._bytes_of(id, text) if "\ufffd" in text else text.encode() for id, text in enumerate(texts)]
        self._pieces = [*(piece.replace(b" ", b"") for piece in pieces), _UNKNOWN]
        self.pieces = pa.array(self._pieces, pa.binary())
        """By id. The last one is for all higher ids."""

    def as_decoded(self, text: str) -> str:
        """What is left of `text` once it is tokenized. Some tokenizers fold case, accents or white space."""
        return self._engine.decode(self._engine.encode(pa.array([text])).ids.tolist())

    def joined(self, ids: Sequence[int]) -> bytes:
        return b"".join(self._pieces[id if 0 <= id < self._size else -1] for id in ids)

    def decode(self, ids: Sequence[int]) -> str:
        """Without a character that is cut off at either end, which would spoil a whole run of tokens such as <0xE4>."""
        start, stop = 0, len(ids)
        while start < stop and 0x80 <= self._fallback.get(ids[start], 0) < 0xC0:
            start += 1
        for back, byte in enumerate((self._fallback.get(id, 0) for id in reversed(ids[start:][-3:])), 1):
            if not 0x80 <= byte < 0xC0:
                length = 1 if byte < 0x80 else 2 if byte < 0xE0 else 3 if byte < 0xF0 else 4
                stop -= back if length > back else 0
                break
        return self._engine.decode([id for id in ids[start:stop] if id >= 0])

    def _bytes_of(self, id: int, text: str) -> bytes:
        """A token that holds a part of a character decodes to U+FFFD, so its bytes are taken from its name."""
        name = self._engine.name_of(id)
        if found := _BYTE_TOKEN.fullmatch(name):
            self._fallback[id] = int(found[1], 16)
            return bytes.fromhex(found[1])
        return bytes(map(_BYTE_OF.__getitem__, name)) if set(name) <= _BYTE_OF.keys() else text.encode()
