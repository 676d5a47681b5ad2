"""From repeated windows to cuts that split no word, and making those cuts."""

from __future__ import annotations

import functools
import re
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from etl.base.arrays import Mask
from etl.run.corpus import changed_rows_error
from etl.text.characters import SPACE, UNSPACED, character_kinds
from etl.text.dedup.passages.repeats import REPEAT, merged, runs_in
from etl.text.dedup.passages.texts import Texts

CUTS = pa.schema(
    [*((name, pa.int64()) for name in ("row", "start", "end")), ("hash", pa.uint64()), ("place", pa.int64())]
)
"""The bytes to cut from each kept row of a partition, in order, with their hash and their place in the corpus."""
_WIDE_PUNCTUATION = "、。〈〉《》「」『』【】〔〕！（），：；？"
_LONGEST_CHARACTER = 4


def cuts_of(size: int, row: pa.Table, *rounds: pa.Table) -> pa.Table:
    """The `CUTS` in one partition of `TEXTS`, from the verdicts of both rounds."""
    texts = Texts.of(row)
    starts, counts = runs_in(pa.concat_tables(rounds), REPEAT)
    starts = starts - texts.base
    starts, ends = merged(starts, starts + counts - 1 + size, texts.document_at(starts))
    documents = texts.document_at(starts)
    cuts = []
    for number, start, end in zip(documents.tolist(), starts.tolist(), ends.tolist(), strict=True):
        first, last = texts.bounds[number : number + 2].tolist()
        document = texts.data.data[first:last]
        start, end = between_words(document, start - first, end - first)
        if start < end:
            cuts.append((number, start, end, xxhash.xxh3_64_intdigest(document[start:end]), texts.base + first + start))
    return pa.table(list(zip(*cuts, strict=True)), schema=CUTS) if cuts else CUTS.empty_table()


def between_words(document: memoryview, start: int, end: int) -> tuple[int, int]:
    """The longest range within these bytes whose removal splits no word and joins no two. It may be empty."""
    while start < end and document[start] & 0xC0 == 0x80:
        start += 1
    while start < end < len(document) and document[end] & 0xC0 == 0x80:
        end -= 1
    before = str(document[max(0, start - _LONGEST_CHARACTER) : start], errors="ignore")[-1:]
    after = str(document[end : end + _LONGEST_CHARACTER], errors="ignore")[:1]
    text = before + str(document[start:end], "utf-8") + after
    can_start, can_end_reversed = _patterns()
    first = can_start.search(text, 1) if before else re.match("", text)
    last = can_end_reversed.search(text[::-1], 1) if after else re.match("", text)
    if not first or not last:
        return start, start
    head, tail = text[len(before) : first.start()], text[len(text) - last.start() : len(text) - len(after)]
    return start + len(head.encode()), end - len(tail.encode())


def without(texts: pa.ChunkedArray, cuts: pa.Table) -> dict[int, bytes]:
    """What is left of each text that has `CUTS`, by its row."""
    left = {}
    for row, own in groupby(zip(*cuts.select(CUTS.names).to_pydict().values(), strict=True), lambda cut: cut[0]):
        data = texts[row].as_buffer().to_pybytes() if row < len(texts) else b""
        pieces, done = [], 0
        for _, start, end, expected, _ in own:
            if xxhash.xxh3_64_intdigest(data[start:end]) != expected:
                raise changed_rows_error("Deduplication")
            pieces.append(data[done:start])
            done = end
        left[row] = b"".join([*pieces, data[done:]])
    return left


@functools.cache
def _patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    """Where a cut can start, and where it can end in the reversed text.

    A *break* is white space, or a character of a script without spaces. A cut starts after one, which stays to part
    the words around the cut, and ends on either side of one. It never parts a letter from its marks, or CR from LF.
    """
    is_break = character_kinds() & (SPACE | UNSPACED) != 0
    is_break[[ord(mark) for mark in _WIDE_PUNCTUATION]] = True
    breaks, marks = _class_of(is_break), _class_of(_is_mark())
    can_start = rf"(?<={breaks})(?!{marks})(?!(?<=\r)\n)"
    can_end_reversed = rf"(?:(?<={breaks})|(?={breaks}))(?<!{marks})(?!(?<=\n)\r)"
    return re.compile(can_start), re.compile(can_end_reversed)


def _is_mark() -> Mask:
    codes = np.r_[0:0xD800, 0xE000:0x20000, 0xE0100:0xE01F0].astype("<u4")
    characters = pa.array(list(codes.tobytes().decode("utf-32-le")))
    is_mark = np.zeros(0x110000, bool)
    is_mark[codes] = np.asarray(pc.match_substring_regex(characters, r"\pM"))
    return is_mark


def _class_of(members: Mask) -> str:
    ranges = np.flatnonzero(np.diff(members, prepend=False, append=False)).reshape(-1, 2).tolist()
    return "[" + "".join(f"\\U{first:08x}-\\U{stop - 1:08x}" for first, stop in ranges) + "]"
