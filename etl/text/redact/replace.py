"""Putting placeholders in plain texts."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base.sizes import KIB, MIB
from etl.text.redact.patterns import IN_EXCERPTS, Pattern, Patterns

Changes = dict[int, bytes]
"""The new values of the rows that changed, in UTF-8."""

# A long text is decoded a window at a time, since one emoji makes Python hold four bytes for each character.
WINDOW = MIB
# A pattern sees this many bytes before a window and after it. That is more than any of them looks at in vain.
_BEFORE, _AFTER = 2 * KIB, 128 * KIB
_ESCAPE = re.compile(r'\\(?:["\\/nrt]|u(?![dD][89a-fA-F])[0-9a-fA-F]{4})')


def scrubbed(texts: pa.Array, kinds: Collection[str]) -> pa.Array:
    """For quotations of rows, which may be cut short or still be in JSON, where an escape can hide an address."""
    escaped = pc.indices_nonzero(pc.match_substring(texts, "\\")).to_pylist()
    unescaped = {row: _ESCAPE.sub(lambda code: json.loads(f'"{code[0]}"'), texts[row].as_py()) for row in escaped}
    readable = with_changes(texts, {row: text.encode() for row, text in unescaped.items()})
    return with_changes(texts, changes_in(readable, IN_EXCERPTS, kinds, Counter()))


def changes_in(texts: pa.Array, patterns: Patterns, kinds: Collection[str], counts: Counter[str]) -> Changes:
    """Apply the `patterns` of these `kinds`, and add what they replace to `counts`."""
    changes: Changes = {}
    for kind in (kind for kind in patterns if kind in kinds):
        for pattern in patterns[kind]:
            for row in pc.indices_nonzero(pc.match_substring_regex(texts, pattern.hint)).to_pylist():
                data = changes.get(row) or texts[row].as_buffer().to_pybytes()
                data, count = _replace(pattern, data, f"<{kind.upper()}>")
                if count:
                    changes[row] = data
                    counts[kind] += count
    return changes


def with_changes(values: pa.Array, changes: Mapping[int, bytes]) -> pa.Array:
    if not changes:
        return values
    is_changed = np.zeros(len(values), bool)
    is_changed[list(changes)] = True
    # Asked for strings, Arrow would have Python decode each value whole.
    new = pa.array([changes[row] for row in sorted(changes)], pa.large_binary()).cast(values.type)
    return pc.replace_with_mask(values, is_changed, new)


def _replace(pattern: Pattern, data: bytes, placeholder: str) -> tuple[bytes, int]:
    if len(data) <= WINDOW:
        text = data.decode()
        kept, _ = _between_matches(pattern, text, 0, len(text))
        return placeholder.join(kept).encode() if len(kept) > 1 else data, len(kept) - 1
    result, count, start, size = bytearray(), 0, 0, WINDOW
    while start < len(data):
        # Only the characters that a window's edge cuts through are invalid.
        before = data[max(0, start - _BEFORE) : start].decode(errors="ignore")
        text = before + data[start : start + size + _AFTER].decode(errors="ignore")
        stop = len(before) + len(data[start : start + size].decode(errors="ignore"))
        kept, stop = _between_matches(pattern, text, len(before), stop)
        if stop > len(text) - _BEFORE and start + size + _AFTER < len(data):
            size *= 2  # the last match may go on
            continue
        result += placeholder.join(kept).encode()
        count += len(kept) - 1
        start, size = start + len(text[len(before) : stop].encode()), WINDOW
    return bytes(result) if count else data, count


def _between_matches(pattern: Pattern, text: str, start: int, stop: int) -> tuple[list[str], int]:
    """What stays around the matches that begin from `start` up to `stop`, and where the search must go on."""
    kept, end = [], stop
    for match in re.compile(pattern.regex, re.ASCII).finditer(text, start):
        if match.start() >= stop:
            break
        end = max(stop, match.end())
        if pattern.confirm is None or pattern.confirm(match):
            first, after = match.span(match.re.groupindex.get("value", 0))
            kept.append(text[start:first])
            start = after
    return [*kept, text[start:end]], end
