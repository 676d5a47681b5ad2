"""Planning the search of an output, and running it."""

from __future__ import annotations

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice, pairwise
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from etl.base.errors import EtlError, OutputError, UsageError
from etl.base.inputs import InputFile
from etl.base.sizes import MIB
from etl.base.spelling import spell
from etl.base.token_columns import IDS, LENGTHS
from etl.report.grep.match import Match
from etl.report.grep.segments import Layout
from etl.report.grep.texts import TextSearch
from etl.report.grep.tokens import TokenSearch
from etl.report.grep.vocabulary import vocabulary_of
from etl.report.output_rows import SHARDS, Part, parts_of
from etl.report.passages import tokenizer_of
from etl.run.output import Folder
from etl.run.schedule import Call, Scan, Task

Search: TypeAlias = Callable[[Part, range, list[Part]], Iterator[Match]]
_TASKS = 64
_LEAST_BYTES, _MOST_BYTES = 16 * MIB, 256 * MIB
"""Of the files that one task reads."""

log = logging.getLogger("etl")


class _Range(NamedTuple):
    part: Part
    rows: range
    neighbours: list[Part]
    """The parts that a phrase which begins in this one can reach."""

    @property
    def bytes(self) -> int:
        return self.part.file.bytes * len(self.rows) // self.part.file.rows


def grep(
    folder: Folder,
    phrase: str,
    on_match: Callable[[Match], None],
    *,
    tokenizer: Any = None,
    limit: int | None = None,
    progress: bool = False,
) -> int:
    """Hand each match in `folder` to `on_match`, in the order of the rows. Gives their number."""
    if not phrase.strip(" "):
        raise UsageError("The phrase must have a character other than a space.")
    if any("\ud800" <= character <= "\udfff" for character in phrase):
        raise UsageError("The phrase is not valid UTF-8.")
    parts, is_complete = parts_of(folder), folder.has_manifest()
    if not is_complete:
        log.warning("%s is unfinished, so only the files that it has committed are searched.", folder)
    if not parts:
        return 0
    search = _search_for(phrase, parts[0], tokenizer)
    # Between the parts of an unfinished job, others may be missing.
    reach = search.layout.reach if isinstance(search, TokenSearch) and search.layout.spans_files else 0
    ranges = _ranges(parts, reach=max(reach, len(phrase.encode())) if is_complete else 0)
    tasks = [_task(search, group, limit) for group in _grouped(ranges, _task_bytes(parts))]
    count = 0

    def take(matches: list[Match]) -> bool:
        nonlocal count
        for match in matches[: None if limit is None else limit - count]:
            on_match(match)
            count += 1
        return count != limit

    Scan("grep", folder, [InputFile(parts[0].place, parts[0].file.bytes, "")], progress).run(tasks, take)
    return count


def _search_for(phrase: str, part: Part, tokenizer: Any) -> Search:
    job = part.folder.job()
    columns = job.options.get("columns", {})
    has_ids = part.file.name.endswith(".bin") or "list" in columns.get(IDS, "")
    is_decodable = tokenizer or job.options.get("tokenizer")
    if part.file.name.endswith(SHARDS) or not has_ids or ("text" in columns and not is_decodable):
        return TextSearch(phrase)
    try:
        loaded = tokenizer_of(part.folder, tokenizer)
    except EtlError as error:
        if tokenizer:
            raise
        raise OutputError(f"The tokens cannot be decoded. {error} Pass {spell('tokenizer')} to name one.") from None
    layout = Layout.of(job.options)
    written = vocabulary_of(loaded.definition, loaded.size).as_decoded(phrase).strip(" ")
    spellings = [phrase]
    if written and written != phrase.strip(" "):
        spellings.append(" " * phrase.startswith(" ") + written + " " * phrase.endswith(" "))
        log.warning("The tokenizer turns the phrase into %r, so that is looked for too.", spellings[-1])
    if not layout.cut and (layout.end is not None or (LENGTHS in columns and not layout.is_packed)):
        log.warning("The packed rows are no longer in their order, so a phrase is found only within a row.")
    return TokenSearch(tuple(spellings), loaded.definition, loaded.size, layout)


def _task_bytes(parts: Sequence[Part]) -> int:
    return min(_MOST_BYTES, max(_LEAST_BYTES, sum(part.file.bytes for part in parts) // _TASKS))


def _ranges(parts: Sequence[Part], reach: int) -> Iterator[_Range]:
    """Megatron's files are very large, so only those are divided. A phrase can `reach` so many rows each way."""
    size = max(_task_bytes(parts), _MOST_BYTES // 4)
    for number, part in enumerate(parts):
        reached = bisect_left(parts, part.first + part.file.rows + reach, key=attrgetter("first"))
        earliest = max(0, bisect_right(parts, part.first - reach, key=attrgetter("first")) - 1)
        neighbours = [*parts[earliest:number], *parts[number + 1 : reached]]
        count = -(-part.file.bytes // size) if part.file.name.endswith(".bin") else 1
        edges = sorted({part.first + part.file.rows * step // count for step in range(count + 1)})
        yield from (_Range(part, range(*pair), neighbours) for pair in pairwise(edges))


def _grouped(ranges: Iterator[_Range], size: int) -> Iterator[list[_Range]]:
    group, filled = list[_Range](), 0
    for each in ranges:
        group.append(each)
        filled += each.bytes
        if filled >= size:
            yield group
            group, filled = [], 0
    if group:
        yield group


def _task(search: Search, ranges: list[_Range], limit: int | None) -> Task:
    call = Call(partial(_matches, search, ranges, limit))
    return Task(ranges[0].part.file.name, call.itself, "grep", weight=sum(each.bytes for each in ranges))


def _matches(search: Search, ranges: list[_Range], limit: int | None) -> list[Match]:
    return list(islice(chain.from_iterable(search(*each) for each in ranges), limit))
