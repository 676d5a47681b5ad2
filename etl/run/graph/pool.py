"""Running a slow stage once for a row: its results are stored, and found again by the row's values.

Nothing here depends on where a row lies or on which other rows there are. So a result is found again after a
threshold has changed, an input was added or moved, or an earlier step was rebuilt.
"""

from __future__ import annotations

import hashlib
import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import counters, rows
from etl.base.storage import Location
from etl.run.graph.pool_files import ID_BYTES, DamagedFileError, Header, PoolFile, write_file
from etl.run.graph.pool_index import read_index, write_index
from etl.run.graph.result import Result, as_column, as_strings
from etl.run.graph.trial import trial_of

REUSED = "_pool"
"""The prefix of the counters of each stage's reused rows."""
_REASONS, _DETAILS = " reasons", " details"
_UNCOUNTED, _BY_PARTITION = " uncounted", " by partition"
_FAILED_TRIAL = "compares-rows"
"""An empty file among a stage's results, once a trial has shown that they depend on other rows."""

_root: ContextVar[tuple[Location, bytes] | None] = ContextVar("etl_pool", default=None)
log = logging.getLogger("etl")


@contextmanager
def pooling_in(root: Location, secret: bytes = b"") -> Iterator[None]:
    """The slow stages of the jobs in this block keep their results under `root`. Only one driver may use it.

    A `secret` goes into each row's hash, so that nobody without it can check a guess at a row against the pool.
    """
    token = _root.set((root, secret))
    try:
        yield
    finally:
        _root.reset(token)


def is_pooling() -> bool:
    return _root.get() is not None


@dataclass(frozen=True)
class Reuse:
    """What a row's result depends on, besides the stage's options and the values that it reads."""

    origin: Literal["nothing", "place", "path"] = "nothing"
    """`place` is the row's position and the name of its file, and `path` also where that file lies."""
    neighbours: bool = False
    """True if it depends on the other rows of the partition."""
    needs_trial: bool = False
    """True if that is not known, so that a few rows are computed a second time to find out."""
    present: tuple[str, ...] = ()
    """Columns that count even where they are null."""
    unread: tuple[str, ...] = ()
    """Columns that it is given, and leaves alone."""
    passing_reasons: tuple[str, ...] = ()
    """A row that is rejected for one of these is tried again, so it is not stored."""


@dataclass(frozen=True)
class Pool:
    """The results of one stage with one set of options."""

    title: str
    folder: Location
    index: str | None
    reuse: Reuse
    salt: bytes = field(repr=False)

    @classmethod
    def open(cls, title: str, options: Mapping[str, Any], reuse: Reuse) -> Pool:
        """On the driver, in a block of `pooling_in`."""
        opened = _root.get()
        assert opened
        root, secret = opened
        for name in (root / "tmp").listing():
            (root / "tmp" / name).delete()
        # A file is known by its hash, wherever it lies.
        essence = {
            name: value.get("sha256", value) if isinstance(value, dict) else value for name, value in options.items()
        }
        depends_on = [title, essence, reuse.origin, reuse.neighbours, reuse.present]
        depends_on += ["tried"] if reuse.needs_trial else []
        salt = hashlib.sha256(secret + msgspec.json.encode(depends_on, order="sorted")).digest()
        folder = root / hashlib.sha256(salt).hexdigest()[:32]
        if reuse.needs_trial and (folder / _FAILED_TRIAL).stat():
            reuse = replace(reuse, neighbours=True)
        return cls(title, folder, write_index(folder), reuse, salt)

    def recall(self, apply: Callable[[pa.Table], Result], kept: pa.Table) -> Result:
        """What `apply(kept)` gives, though it is called only for the rows that the pool does not have."""
        if not kept.num_rows:
            return apply(kept)
        digests = _digests_of(kept, self.salt, self.reuse)
        if self.reuse.needs_trial and self.reuse.neighbours:
            counters.add(REUSED, self.title + _BY_PARTITION, kept.num_rows)
        missing, found = list(range(kept.num_rows)), list[tuple[list[int], Result]]()
        for name in read_index(self.folder / self.index).files_with(digests) if self.index else ():
            try:
                places, result = self._stored(self.folder / name, kept, digests, missing)
            except DamagedFileError:
                log.warning("%s is damaged, so its rows are computed again.", self.folder / name)
                continue
            if places:
                found.append((places, result))
                missing = sorted(set(missing).difference(places))
            if not missing:
                break
        if missing:
            new = kept if len(missing) == kept.num_rows else kept.take(missing)
            result = apply(new)
            if not self._passes_trial(apply, new, result):
                return self._for_partition(kept, result if new is kept else apply(kept))
            self._store(new, [digests[row] for row in missing], result)
            found.append((missing, result))
        return _merged(kept, found)

    def _passes_trial(self, apply: Callable[[pa.Table], Result], given: pa.Table, result: Result) -> bool:
        if self.reuse.neighbours or not self.reuse.needs_trial:
            return True
        return trial_of(self.salt).passes(apply, given, result, self.title)

    def _for_partition(self, kept: pa.Table, result: Result) -> Result:
        """Store a result that holds for these rows together, and have later jobs look only for such results."""
        (self.folder / _FAILED_TRIAL).write(b"", self.folder.parent / "tmp")
        counters.add(REUSED, self.title + _BY_PARTITION, kept.num_rows)
        self._store(kept, _digests_of(kept, self.salt, replace(self.reuse, neighbours=True)), result)
        return result

    def _stored(
        self, file: Location, kept: pa.Table, digests: Sequence[bytes], wanted: Sequence[int]
    ) -> tuple[list[int], Result]:
        """Those of the `wanted` rows that the file has, and their result."""
        opened = PoolFile.open(file)
        if not (places := [row for row in wanted if digests[row][:ID_BYTES] in opened.rows]):
            return [], Result()
        header, table = opened.read([digests[row] for row in places])
        columns = {name: table[name] for name in table.column_names if name not in (_REASONS, _DETAILS)}
        result = Result(columns, table[_REASONS], table[_DETAILS], header.counts, header.drop, header.select)
        counters.add(REUSED, self.title, len(places))
        # A counter is for a whole call, and cannot be divided among its rows.
        if len(places) == len(opened.rows) or not (counts := _public(header.counts)):
            return places, result
        counters.add(REUSED, self.title + _UNCOUNTED, len(places))
        return places, replace(result, counts={n: v for n, v in header.counts.items() if n not in counts})

    def _store(self, given: pa.Table, digests: Sequence[bytes], result: Result) -> None:
        columns = {name: as_column(values) for name, values in result.columns.items()}
        nulls = pa.nulls(given.num_rows, pa.string())
        marks = {_REASONS: result.reasons, _DETAILS: result.details}
        columns |= {name: nulls if values is None else as_strings(values) for name, values in marks.items()}
        if any(len(values) != given.num_rows for values in columns.values()):
            return  # the stage is refused when its result is applied
        table = pa.table(columns)
        unchanged = set(given.column_names) - set(result.drop)
        same = [name for name in result.columns if name in unchanged and table[name].equals(given[name])]
        table = table.drop_columns(same)
        lasts = pc.invert(pc.is_in(table[_REASONS], pa.array(self.reuse.passing_reasons, pa.string())))
        table, digests = table.filter(lasts), list(compress(digests, lasts.to_pylist()))
        if not digests:
            return
        select = None if result.select is None else list(result.select)
        counts = {name: int(count) for name, count in result.counts.items()}
        header = Header(table.schema.serialize().to_pybytes(), list(result.drop), select, counts)
        write_file(self.folder, digests, table, header)


def remarks_on_reuse(counts: Mapping[str, int]) -> list[str]:
    """For the summary of a job with these counters."""
    prefix = f"{REUSED}."
    found = {name.removeprefix(prefix): count for name, count in counts.items() if name.startswith(prefix)}
    reused = [
        f"{title} did not run again on {count:,} known rows"
        + (f", and its counters leave out {found[title + _UNCOUNTED]:,} of them" if title + _UNCOUNTED in found else "")
        for title, count in found.items()
        if not title.endswith((_UNCOUNTED, _BY_PARTITION))
    ]
    compared = [
        f"{title.removesuffix(_BY_PARTITION)} gave a row another result when it was tried apart from the others, so it "
        "runs again on each partition that changes; if that is only chance, `per_row: true` reuses each row's result"
        for title in found
        if title.endswith(_BY_PARTITION)
    ]
    return reused + compared


def _public(counts: Iterable[str]) -> list[str]:
    return [name for name in counts if not name.startswith("_")]


def _digests_of(kept: pa.Table, salt: bytes, reuse: Reuse) -> list[bytes]:
    """A SHA-256 hash of each row. It leaves out nulls, so that a column which only other rows have changes nothing."""
    left_out = {*reuse.unread, *((rows.SOURCE, rows.POSITION) if reuse.origin == "nothing" else ())}
    hashes = [hashlib.sha256(salt) for _ in range(kept.num_rows)]
    for name in sorted(set(kept.column_names) - left_out):
        values, label = kept[name], ascii((name, str(kept[name].type))).encode()
        if name == rows.SOURCE and reuse.origin == "place":
            values = pc.replace_substring_regex(values, r".*/([^/]*/[^/]*)$", r"\1")
        for digest, value in zip(hashes, _as_bytes(values), strict=True) if values.null_count < len(values) else ():
            if value is not None:
                digest.update(b"%b %d:" % (label, len(value)))
                digest.update(value)
    digests = [each.digest() for each in hashes]
    if not reuse.neighbours:
        return digests
    whole = hashlib.sha256(b"".join(digests)).digest()
    return [hashlib.sha256(whole + b"%d" % row).digest() for row in range(len(digests))]


def _as_bytes(values: pa.ChunkedArray) -> Iterator[Any]:
    kind = values.type
    if rows.is_text(kind) or pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return (value.as_buffer() for value in values)
    if pa.types.is_temporal(kind):  # Python cannot hold every value of those
        values = values.cast(pa.int32() if kind.bit_width == 32 else pa.int64())
    return (ascii(value.as_py()).encode() if value.is_valid else None for value in values)


def _merged(kept: pa.Table, found: Sequence[tuple[list[int], Result]]) -> Result:
    """One result for all rows, from those for the rows at some places. A column that one of them lacks is as it was."""
    if len(found) == 1:
        return found[0][1]
    order = np.argsort(np.concatenate([places for places, _ in found]))

    def joined(parts: Iterable[Any]) -> pa.ChunkedArray:
        return pa.concat_tables(pa.table({"values": part}) for part in parts)[0].take(order)

    def marks(name: str) -> pa.ChunkedArray:
        given = ((len(places), getattr(result, name)) for places, result in found)
        return joined(pa.nulls(count, pa.string()) if part is None else as_strings(part) for count, part in given)

    last, counts = found[-1][1], Counter[str]()
    for _, result in found:
        counts.update(result.counts)
    columns = {
        name: joined(
            as_column(each.columns[name]) if name in each.columns else kept[name].take(at) for at, each in found
        )
        for name in dict.fromkeys(name for _, result in reversed(found) for name in result.columns)
    }
    return Result(columns, marks("reasons"), marks("details"), counts, last.drop, last.select)
