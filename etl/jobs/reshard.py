"""`etl reshard`: archives into WebDataset shards."""

from __future__ import annotations

import logging
import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from etl.base.errors import DamagedStreamError, IncompleteError, InputError
from etl.base.held_out import refuse_held_out
from etl.base.inputs import InputFile, Inputs, as_locations
from etl.base.options import only
from etl.base.retry import explained
from etl.base.sizes import GIB, parse_size, plural
from etl.base.spelling import spell
from etl.base.storage import Where
from etl.base.tars.sample_keys import Grouping
from etl.jobs.reshard_stream import ShardState, ShardStream, warnings_of
from etl.run.cluster import default_client, requested, spill_directory, usable_cores
from etl.run.driver import Planned, Work, drive
from etl.run.output import (
    JOB,
    Controls,
    Folder,
    Job,
    Outcome,
    Receipt,
    Run,
    SequenceEnded,
    Summary,
    Superseded,
    shard_unit,
)
from etl.sinks.shards.file import ShardFormat
from etl.sinks.shards.folder import file_names, finish_shards, shard_folder
from etl.sinks.usage import with_present_path
from etl.sources.archives import Archives, Position, glimpse, search_archives

_MOST_THREADS = 8

log = logging.getLogger("etl")


def reshard(
    archives: Inputs,
    out: Where,
    *,
    samples_per_shard: int | None = 10_000,
    max_size: int | str | None = "3.2GiB",
    compression: str = "zstd",
    level: int = 3,
    group_by: str = "key",
    folder_depth: int | None = None,
    copy_links: bool = False,
    spill_dir: str | os.PathLike[str] | None = None,
    shuffle: bool = False,
    seed: int = 0,
    no_sign_request: bool = False,
    requester_pays: bool = False,
    **options: Any,
) -> Summary:
    """Split or merge tar archives into shards, with every member unchanged and no sample torn apart.

    A shard closes at `samples_per_shard`, or before it would pass `max_size` on disk. None lifts either limit.
    With `shuffle`, the samples of all archives are written in one random order, which `seed` decides.

    >>> etl.reshard("huge.tar.zst", "shards/", samples_per_shard=5).files
    3
    """
    controls, grouping = only(Controls, options), Grouping(group_by, folder_depth)
    fmt = ShardFormat(samples_per_shard, None if max_size is None else parse_size(max_size), compression, level)
    folder = shard_folder(out, controls)
    places = as_locations(archives, controls.storage_options)
    found = search_archives([place.with_access(no_sign_request, requester_pays) for place in places])
    refuse_held_out(found.files)
    files = _in_job_order(found.files, folder, controls)
    options = {**fmt.options(), "group_by": group_by, "folder_depth": folder_depth, "copy_links": copy_links}
    spill_dir = os.fspath(spill_dir) if spill_dir else spill_directory()
    source = Archives(dict(enumerate(files)), grouping, copy_links, controls.skip, spill_dir, found.notes())
    if shuffle:
        from etl.jobs.reshard_shuffled import write_shuffled  # it imports Dask, which the rest may not need

        return write_shuffled(source, out, replace(fmt, digits=_digits(source, fmt, controls)), seed, controls)
    return with_present_path(drive(_Reshard(source, folder, fmt, options, spill_dir), controls), folder)


class _Reshard(Work):
    def __init__(
        self, source: Archives, folder: Folder, fmt: ShardFormat, options: dict[str, Any], spill_dir: str | None
    ) -> None:
        self.folder, self.inputs = folder, list(source.files.values())
        self._source, self._fmt, self._options, self._spill_dir = source, fmt, options, spill_dir

    def identity(self) -> Job:
        return Job(command="reshard", options=self._options, names=file_names(self._fmt), hashes_reads=True)

    def plan(self, run: Run) -> Planned:
        digits = run.previous.plan["digits"] if run.previous else _digits(self._source, self._fmt, run.controls)
        self._fmt = replace(self._fmt, digits=digits)
        notes = [f"the first shard is {self._fmt.name(0)}", *self._source.notes]
        return Planned({"digits": digits}, changes=[Superseded(_touched_by_changes(run))], notes=notes)

    def write(self, run: Run) -> Outcome:
        if spill_dir := self._spill_dir:
            with explained(f"write {spill_dir}"):
                Path(spill_dir).mkdir(parents=True, exist_ok=True)
                tempfile.TemporaryFile(dir=spill_dir).close()  # fail now, not at a large sample hours later
        stream = ShardStream(run.folder, self._fmt, spill_dir, _threads())
        number, position = _first_gap(run, 0, Position(0, 0))
        if self._fmt.samples_per_shard and _wants_dask(self.inputs[position.archive :]):
            from etl.jobs.reshard_parallel import write_certain_shards

            write_certain_shards(run, self._source, stream, position, number)
        _write_on_driver(run, self._source, stream)
        receipts = [run.receipts[unit] for unit in sorted(run.receipts)]
        extensions = sorted({name for receipt in receipts for name in ShardState.of(receipt).extensions})
        by_key = self._source.grouping.by == "key" and not run.totals.counts["no_extension"]
        outcome = finish_shards(run.folder, run.files(), self._fmt, extensions, {}, by_key)
        return replace(outcome, notes=[*warnings_of(receipts).values(), *self._source.notes, *outcome.notes])


def _write_on_driver(run: Run, source: Archives, stream: ShardStream) -> None:
    """Write every shard that the chain of receipts lacks, and withdraw those that are not part of it."""
    sizes = [file.size for file in source.files.values()]
    number, position = _first_gap(run, 0, Position(0, 0))
    warned: set[str] = set()
    while position.archive < len(sizes):
        run.invalidate(Superseded([shard_unit(number)]))
        progress = run.progress(sum(sizes), sum(sizes[: position.archive]))
        progress.noun, progress.show_bytes = "samples", True
        if position.offset:
            progress.status = f"catching up to shard {number:,}"
        samples = source.samples(position, on_read=progress.advance)
        with progress, stream.watching(source) as reads, closing(samples):
            try:
                first = next(samples)
                progress.status = ""
                for receipt in stream.write(chain([first], samples), number, reads):
                    run.record(receipt)
                    for kind, warning in warnings_of([receipt]).items():
                        log.log(logging.INFO if kind in warned else logging.WARNING, "%s: %s", _name(receipt), warning)
                        warned.add(kind)
                    following = number + 1
                    number, position = _first_gap(run, following, ShardState.of(receipt).next)
                    if number > following:
                        break
                    run.invalidate(Superseded([shard_unit(number)]))
            except InputError as error:
                raise IncompleteError(_after_damage(error, run), run.summary()) from error
    run.invalidate(SequenceEnded("", shard_unit(number)))


def _name(receipt: Receipt) -> str:
    return receipt.files[0].name if receipt.files else receipt.unit


def _after_damage(error: InputError, run: Run) -> str:
    kept = f"{plural(run.totals.files, 'finished shard')} kept, and no manifest written."
    if isinstance(error, DamagedStreamError):
        kept += " A checksum covers a whole stream, so the damage may lie in any shard made from this archive."
    return (
        f"{error}.\n{kept} Replace the archive and run the same command again, "
        f"or add {spell('skip', True)} to lose the rest of it."
    )


def _first_gap(run: Run, number: int, position: Position) -> tuple[int, Position]:
    """Follow the committed shards from this one on, and give the first that is missing, with where it starts."""
    while (receipt := run.receipts.get(shard_unit(number))) and (state := ShardState.of(receipt)).start == position:
        number, position = number + 1, state.next
    return number, position


def _in_job_order(files: list[InputFile], folder: Folder, controls: Controls) -> list[InputFile]:
    """Archives that an earlier run knew keep their places, so that new ones are appended wherever they sort."""
    if controls.overwrite or not (folder.state / JOB).stat():
        return files
    places = {file.path: index for index, file in enumerate(folder.job().inputs)}
    return sorted(files, key=lambda file: places.get(file.name, len(places)))


def _touched_by_changes(run: Run) -> list[str]:
    """The shards from the first changed archive on, since each cut depends on all before it."""
    changed = run.changed_inputs()[1]
    first = next((index for index, file in enumerate(run.job.inputs) if file.path in changed), None)
    return [] if first is None else [u for u, r in run.receipts.items() if ShardState.of(r).next.archive >= first]


def _digits(source: Archives, fmt: ShardFormat, controls: Controls) -> int:
    """Four digits, or enough for twice the shards that the start of the largest archive suggests."""
    least, stored = controls.digits or fmt.digits, sum(file.size for file in source.files.values())
    # Even the smallest sample takes some bytes, so most inputs need not be sampled to rule out more digits.
    if (
        max(stored / 16 / (fmt.samples_per_shard or stored or 1), 50 * stored / (fmt.max_size or 50 * stored or 1))
        < 10**least
    ):
        return least
    try:
        look = glimpse(max(source.files.values(), key=lambda file: file.size), source.grouping)
    except InputError:
        return least  # the job reports the damage when it gets there
    by_count = stored * look.ratio / look.sample_bytes / fmt.samples_per_shard if fmt.samples_per_shard else 0
    by_size = stored * (look.ratio if fmt.compression == "none" else 1) / fmt.max_size if fmt.max_size else 0
    return max(least, len(str(int(2 * max(by_count, by_size)))))


def _threads() -> int:
    request = requested()
    return min(_MOST_THREADS, (request and request.options.workers) or usable_cores())


def _wants_dask(files: Sequence[InputFile]) -> bool:
    """Whether to work in parallel. That reads every archive twice, so it needs more cores than one stream uses."""
    if len(files) < 2:
        return False
    request = requested()
    if request and (request.options.workers or not request.options.is_local):
        return request.options.workers != 1
    if request is None and default_client():
        return True
    return usable_cores() >= _MOST_THREADS and sum(file.size for file in files) >= 4 * GIB
