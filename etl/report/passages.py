"""Token rows as text: the documents of a row, and the passages of each that are trained."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from etl.base.errors import EtlError
from etl.base.token_columns import IDS, IGNORED, LABELS, LENGTHS, MASK
from etl.report.origin import Origin, origins_of
from etl.run.output import Folder, audit

if TYPE_CHECKING:
    from etl.text.tokens.tokenizer import Tokenizer

Decode: TypeAlias = Callable[[list[int]], str]


class Passage(NamedTuple):
    text: str
    is_trained: bool


@dataclass(frozen=True)
class Document:
    """All of a document's tokens that are in one row."""

    ids: list[int]
    trained: list[bool] | None = None
    """None where the row has no labels."""
    origin: Origin | None = None

    @classmethod
    def joined(cls, documents: Sequence[Document]) -> Document:
        trained = [flag for document in documents for flag in document.trained or ()]
        return cls([id for document in documents for id in document.ids], trained or None)

    def passages(self, decode: Decode, most: int | None = None) -> list[Passage]:
        """The trained and untrained passages in the first `most` tokens."""
        passages, start = [], 0
        for is_trained, run in groupby((self.trained or [False] * len(self.ids))[:most]):
            stop = start + len(list(run))
            # Some decoders drop the space that a text starts with, so the previous token is decoded with it.
            before, text = decode(self.ids[max(0, start - 1) : start]), decode(self.ids[max(0, start - 1) : stop])
            text = text[len(before) :] if text.startswith(before) else decode(self.ids[start:stop])
            passages.append(Passage(text, is_trained))
            start = stop
        return passages


def documents_of(row: Mapping[str, Any]) -> list[Document]:
    """The documents in a token row, without the padding."""
    mask = row.get(MASK) or [1] * len(row[IDS])

    def real(values: Sequence[int]) -> list[int]:
        return [value for value, is_real in zip(values, mask, strict=True) if is_real]

    ids, labels = real(row[IDS]), row.get(LABELS)
    has_labels = isinstance(labels, list) and len(labels) == len(mask)
    trained = [label != IGNORED for label in real(row[LABELS])] if has_labels else None
    edges = list(pairwise(accumulate(row.get(LENGTHS) or [len(ids)], initial=0)))
    origins: Sequence[Origin | None] = origins_of(row) or [None] * len(edges)
    return [
        Document(ids[start:stop], trained and trained[start:stop], origin)
        for (start, stop), origin in zip(edges, origins, strict=True)
    ]


def decoder_of(folder: Folder, tokenizer: Any = None) -> Decode:
    loaded = tokenizer_of(folder, tokenizer)
    return loaded.definition.build(loaded.engine).decode


def tokenizer_of(folder: Folder, tokenizer: Any = None) -> Tokenizer:
    """`tokenizer`, or else that of the job in `folder` if it is unchanged."""
    from etl.text.tokens.tokenizer import load_tokenizer

    recorded = audit.with_present_tokenizer(folder, folder.job()).options.get("tokenizer") or {}
    if not (tokenizer or recorded):
        raise EtlError("The job does not record a tokenizer.")
    loaded = load_tokenizer(tokenizer or recorded["name"], "reference")
    if tokenizer is None and loaded.identity["sha256"] != recorded["sha256"]:
        raise EtlError(f"{loaded.name} has changed since the job ran.")
    return loaded
