"""Redacting a column of any type: each string in it, at any depth, and inside JSON too.

A value is read together with the name of its field, as in "phone: 555 0143" or "version: 1.2.3.4".
"""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.text.characters import Mask
from etl.text.redact.patterns import IN_IDENTIFIERS, KINDS, NAMES_A_SECRET
from etl.text.redact.replace import Changes, changes_in, with_changes

_NAMES_AN_IDENTIFIER = (
    r"(?:^| )(?i:id|[ug]uid|key|hash|digest|sha|md|url|uri|link|path|file|filename|date|time|timestamp|version|doi)"
    r"s? *$"
)
_URL = r"^[A-Za-z][A-Za-z0-9+.-]*://"
_MAY_BE_JSON = r'^\s*[\[{"]'
_MAY_HIDE_A_VALUE = r'\\[u"/]|%40'
_JSON_STRING = re.compile(r'("[^"\\]*+(?:\\.[^"\\]*+)*+")')
_DOCUMENTS_AT_ONCE = 1024


def holds_text(kind: pa.DataType) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return holds_text(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return holds_text(kind.value_type)
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return rows.is_text(kind) or _is_bytes(kind) or any(map(holds_text, inner))


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


@dataclass(frozen=True)
class Redactor:
    kinds: Collection[str]
    counts: Counter[str] = field(default_factory=Counter)
    """How many values of each kind it has replaced."""

    def text(self, texts: pa.Array) -> tuple[pa.Array, Mask]:
        """Documents with placeholders, and which of them changed."""
        return _changed(texts, changes_in(texts, KINDS, self.kinds, self.counts))

    def column(self, values: pa.Array, name: str) -> tuple[pa.Array, Mask]:
        """`values` with placeholders and in the same type, and which of them changed."""
        kind = values.type
        if not holds_text(kind) or values.null_count == len(values):
            return values, np.zeros(len(values), bool)
        if rows.is_text(kind):
            return _changed(values, self._in_strings(values, pa.scalar(name)))
        if _is_bytes(kind):
            return _changed(values, self._in_bytes(values, name))
        if isinstance(kind, pa.BaseExtensionType):
            storage, changed = self.column(values.storage, name)
            return pa.ExtensionArray.from_storage(kind, storage), changed
        if pa.types.is_dictionary(kind):
            decoded, changed = self.column(values.dictionary_decode(), name)
            return decoded.dictionary_encode().cast(kind) if changed.any() else values, changed
        if pa.types.is_struct(kind):
            results = [self.column(values.field(at), each.name) for at, each in enumerate(kind)]
            children, masks = zip(*results, strict=True)
            return pa.StructArray.from_arrays(children, fields=list(kind), mask=values.is_null()), np.any(masks, axis=0)
        return self._lists(values, name)

    def _lists(self, lists: pa.Array, name: str) -> tuple[pa.Array, Mask]:
        """Lists of any kind, and maps, which are lists of pairs."""
        lists, kind = pa.concat_arrays([lists]), lists.type  # a slice still holds the items of its neighbours
        has_names = pa.types.is_map(kind) and rows.is_text(kind.key_type)
        items, changed = self._named_pairs(lists) if has_names else self.column(lists.values, name)
        is_fixed = pa.types.is_fixed_size_list(kind)
        offsets = np.arange(len(lists) + 1) * kind.list_size if is_fixed else np.asarray(lists.offsets)
        result = pa.Array.from_buffers(kind, len(lists), lists.buffers()[: kind.num_buffers], children=[items])
        return result, np.diff(np.searchsorted(np.flatnonzero(changed), offsets)) > 0

    def _named_pairs(self, maps: pa.MapArray) -> tuple[pa.Array, Mask]:
        """The pairs of maps, which are read as JSON objects are: a key is the name of its value."""
        keys, items = maps.keys, maps.items
        if rows.is_text(items.type):
            items, changed = _changed(items, self._in_strings(items, keys))
        else:
            items, changed = self.column(items, "")
        changes, taken = self._in_strings(keys, pa.scalar("")), Counter[tuple[int, bytes]]()
        owners = np.searchsorted(np.asarray(maps.offsets), list(changes), side="right").tolist()
        for at, owner in sorted(zip(changes, owners, strict=True)):
            changes[at] = _distinct_key(changes[at], owner, taken)
        keys, changed_keys = _changed(keys, changes)
        return pa.StructArray.from_arrays([keys, items], fields=list(maps.values.type)), changed | changed_keys

    def _in_bytes(self, values: pa.Array, name: str) -> Changes:
        """Bytes without a zero are text, such as a page. Pictures and other files stay as they are."""
        found = pc.indices_nonzero(pc.invert(pc.match_substring(values, "\0"))).to_pylist()
        decoded = [_decoded(values[row].as_py()) for row in found]
        changes = self._in_strings(pa.array([text for text, _ in decoded], pa.large_string()), pa.scalar(name))
        return {found[at]: text.decode().encode(decoded[at][1], "backslashreplace") for at, text in changes.items()}

    def _in_strings(self, texts: pa.Array, names: Any) -> Changes:
        """`names` is the name of each text's field, or one name for all."""
        texts = texts.cast(pa.large_string())
        is_json = np.array(pc.match_substring_regex(texts, _MAY_BE_JSON).fill_null(False))
        changes: Changes = {}
        # One without any hint needs no parsing to tell: it has nothing to redact, whether or not it is JSON.
        candidates = self._worth_parsing(texts, names, is_json)
        for first in range(0, len(candidates), _DOCUMENTS_AT_ONCE):
            documents = {row: texts[row].as_py() for row in candidates[first : first + _DOCUMENTS_AT_ONCE]}
            is_json[list(documents)] = list(map(_is_json, documents.values()))
            changes |= self._in_json({row: text for row, text in documents.items() if is_json[row]}, names)
        return changes if is_json.all() else changes | self._in_plain(texts, names, ~is_json)

    def _worth_parsing(self, texts: pa.Array, names: Any, chosen: Mask) -> list[int]:
        if not chosen.any():
            return []
        hints = [_MAY_HIDE_A_VALUE, *(pattern.hint for kind in self.kinds for pattern in KINDS[kind])]
        hints += [NAMES_A_SECRET] if "secret" in self.kinds else []  # its value may be in a list, or on another line
        words = _words_of(names if isinstance(names, pa.Scalar) else names.filter(chosen))
        candidates = _labelled(texts.filter(chosen), words)
        has_hint = np.any([np.asarray(pc.match_substring_regex(candidates, hint)) for hint in hints], axis=0)
        return list(np.flatnonzero(chosen)[has_hint].tolist())

    def _in_plain(self, texts: pa.Array, names: Any, chosen: Mask) -> Changes:
        words = _words_of(names)
        labelled = _labelled(texts, words)
        fits = pc.or_(pc.match_substring_regex(words, _NAMES_AN_IDENTIFIER), pc.match_substring_regex(texts, _URL))
        is_identifier = np.asarray(pc.and_not(fits, pc.match_substring_regex(texts, r"\S\s+\S")).fill_null(False))
        changes: Changes = {}
        for patterns, mask in ((IN_IDENTIFIERS, chosen & is_identifier), (KINDS, chosen & ~is_identifier)):
            if len(places := np.flatnonzero(mask)):
                found = changes_in(labelled if mask.all() else labelled.take(places), patterns, self.kinds, self.counts)
                changes |= {int(places[at]): text.partition(b": ")[2] for at, text in found.items()}
        return changes

    def _in_json(self, documents: dict[int, str], names: Any) -> Changes:
        """Only the strings that change are written anew, so numbers and spacing stay as they are."""
        pieces = {row: _JSON_STRING.split(text) for row, text in documents.items()}
        strings = [
            (row, at, text, name)
            for row, own in pieces.items()
            for at, text, name in _strings_in(own, (names if isinstance(names, pa.Scalar) else names[row]).as_py())
        ]
        if not strings:
            return {}
        _, _, texts, fields = zip(*strings, strict=True)
        changes = self._in_strings(pa.array(texts, pa.large_string()), pa.array(fields, pa.large_string()))
        taken = Counter[tuple[int, bytes]]()
        for index in sorted(changes):
            row, at = strings[index][:2]
            text = _distinct_key(changes[index], row, taken) if _is_key(pieces[row], at) else changes[index]
            pieces[row][at] = json.dumps(text.decode(), ensure_ascii=False)
        return {row: "".join(pieces[row]).encode() for row in {strings[index][0] for index in changes}}


def _words_of(names: Any) -> Any:
    """Both `phone_number` and `phoneNumber` are two words, and `PassWord` is one."""
    parted = pc.replace_substring_regex(names, r"(\p{Ll})(\p{Lu})", r"\1 \2")
    parted = pc.replace_substring_regex(parted, r"(?i)pass word", "password")
    return pc.replace_substring_regex(parted, r"\PL", " ").cast(pa.large_string())


def _labelled(texts: pa.Array, words: Any) -> pa.Array:
    return pc.binary_join_element_wise(words, texts, pa.scalar(": ", pa.large_string()))


def _changed(values: pa.Array, changes: Changes) -> tuple[pa.Array, Mask]:
    changed = np.zeros(len(values), bool)
    changed[list(changes)] = True
    return with_changes(values, changes), changed


def _distinct_key(key: bytes, row: int, taken: Counter[tuple[int, bytes]]) -> bytes:
    """A redacted key, with a number if its `row` has it already. Of two equal keys, a reader would keep one."""
    taken[row, key] += 1
    return key if taken[row, key] == 1 else b"%s %d" % (key, taken[row, key])


def _decoded(data: bytes) -> tuple[str, str]:
    """The text, and an encoding that gives its bytes back. Latin-1 does that for any bytes."""
    try:
        return data.decode(), "utf-8"
    except UnicodeDecodeError:
        return data.decode("latin-1"), "latin-1"


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _strings_in(pieces: list[str], outer_name: str) -> Iterator[tuple[int, bytes, bytes]]:
    """Each string's place among a document's `pieces`, its text and the name of its field. A key has no name."""
    name = outer = outer_name.encode()
    for at in range(1, len(pieces), 2):
        text: str = json.loads(pieces[at]) if "\\" in pieces[at] else pieces[at][1:-1]
        data = text.encode(errors="replace")  # JSON can spell half of a surrogate pair
        if _is_key(pieces, at):
            name = data
            yield at, data, b""
        else:
            name = outer if "}" in pieces[at - 1] else name
            yield at, data, name


def _is_key(pieces: list[str], at: int) -> bool:
    return pieces[at + 1].lstrip().startswith(":")
