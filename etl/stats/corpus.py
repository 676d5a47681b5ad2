"""Finding what kind of corpus the inputs are, and reading as much of it as the figures need."""

from __future__ import annotations

import struct
from collections.abc import Mapping, Sequence
from importlib import util
from typing import Any

import dask.dataframe as dd

from etl.base import rows
from etl.base.errors import InputError
from etl.base.inputs import Inputs, as_locations, find_files, is_hidden
from etl.base.results import result_of
from etl.base.sizes import MIB, format_size
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.base.tars.sample_fields import JSON, holder_among
from etl.base.tars.sample_keys import KEY
from etl.run.cluster import active_client
from etl.run.graph import Pipeline, Source, Splits
from etl.run.output import Folder
from etl.sinks.megatron_files import read_first_lengths
from etl.sources import sampling
from etl.sources.read import format_of, read
from etl.sources.shards import read_shards
from etl.stats.columns import MOST_COLUMNS, has_values
from etl.stats.figures import Stats, figures_of
from etl.stats.tally import REPEATED, Measurer, Tally
from etl.stats.texts import HTML, Texts
from etl.text.quality.rules import Limits, limits_of
from etl.text.quality.stage import RULE_SETS

SAMPLE = 16_000_000
# Up to here, reading in this process is quicker than starting a cluster.
_WITHOUT_CLUSTER = 48 * MIB
_SHARDS = (".tar", ".tar.zst")
_IDS = ("input_ids", "attention_mask")


def corpus_stats(
    inputs: Inputs, *, reading: Mapping[str, Any], tokenizer: Any, sample: int | None, seed: int, limits: Limits
) -> Stats:
    """`sample` is about how many bytes to read, or None for all. `limits` moves those of the quality rules."""
    limits = limits_of([REPEATED, *(rule for rules in RULE_SETS.values() for rule in rules)], limits)
    given = as_locations(inputs, reading["storage_options"])
    places = [each for place in given for each in _result_at(place)]
    label = ", ".join(map(str, places))
    if all(map(_is_megatron, places)):
        return _megatron_stats(places, label)
    frame, text = _frame(places, reading)
    source = Pipeline.of(frame).sources[0]
    partitions, chosen = sampling.planned(source, sample, seed)
    has_model = util.find_spec("py3langid") is not None
    engine = (tokenizer.definition, tokenizer.engine) if tokenizer else None
    others = _others(source, text)
    measurer = Measurer(source.reader(), text, others, limits, engine, has_model, *_counted(source, text, others))
    tally = _measure(measurer, chosen)
    is_exact, size = len(chosen) == len(partitions), sampling.weight_of(chosen)
    if not is_exact and not tally.documents:
        raise InputError(
            f"The sample of {format_size(size)} holds no document. "
            f"Pass a larger {spell('sample')}, or {spell('exact', True)}."
        )
    notes = list(source.notes())
    if not is_exact and any(map(sampling.is_in_stream, chosen)):
        notes.append("compressed files and large row groups are sampled near their start, which misleads if sorted")
    if text and text.stages:
        kind = "pages' main text" if HTML in text.made_from else "conversations' text, without a chat template"
        notes.append(f"the figures are of the {kind}")
    if tally.columns.has_more:
        notes.append(f"there are more columns and fields than the {MOST_COLUMNS} that are shown")
    if text and not has_model:
        notes.append("to see languages, install pretrain-etl[web]")
    if text and not tokenizer:
        notes.append(f"pass {spell('tokenizer')} to count tokens")
    scale = 1 if is_exact else sampling.weight_of(partitions) / max(1, size)
    stored = sum(file.size for file in source.files)
    figures = figures_of(tally, scale, limits)
    return Stats(inputs=label, files=len(source.files), file_bytes=stored, exact=is_exact, notes=notes, **figures)


def _result_at(place: Location) -> list[Location]:
    result = result_of(place)
    return result.outputs if result.is_finished and len(result.mixes) < 2 else [place]  # which the reader refuses


def _job_options(place: Location) -> dict[str, Any]:
    root = place.parent if place.name in (rows.TRAIN, rows.VALIDATION) else place
    folder = Folder.at(root)
    return folder.job().options if (root.is_local or root.is_s3) and (folder.state / "job.json").stat() else {}


def _is_megatron(place: Location) -> bool:
    return place.name.endswith(".idx") or _job_options(place).get("format") == "megatron"


def _frame(places: Sequence[Location], reading: Mapping[str, Any]) -> tuple[dd.DataFrame, Texts | None]:
    """The rows, and how to find their text, if they are not tokens."""
    if all(place.name.endswith(_SHARDS) or "prefix" in _job_options(place) for place in places):
        return _captions(places, reading["text_column"])
    try:
        frame = read(places, **reading)
    except InputError:
        if all(map(_holds_only_shards, places)):
            return _captions(places, reading["text_column"])
        raise
    if "input_ids" in frame.columns and reading["text_column"] not in frame.columns:
        return frame, None
    return frame, Texts.of(frame)


def _holds_only_shards(place: Location) -> bool:
    """As the parent of the outputs of several parts does."""
    names = [name for name in place.listing() if not is_hidden(name)] if place.is_local or place.is_s3 else []
    return any(name.endswith(_SHARDS) for name in names) and not any(map(format_of, names))


def _captions(places: Sequence[Location], text_column: str) -> tuple[dd.DataFrame, Texts | None]:
    name = "txt" if text_column == "text" else text_column.lower()
    present = list(read_shards(places).columns)
    if name not in present and text_column == "text" and JSON in present:
        return read_shards(places, extensions=[JSON]), None
    if name not in present:
        raise rows.no_such_column(f"The first sample of {places[0]}", name, present)
    return read_shards(places, extensions=[name, *([JSON] if JSON in present else [])]), Texts([name], (), name)


def _counted(source: Source, text: Texts | None, others: Mapping[str, str]) -> tuple[list[str], str | None]:
    """The columns whose values are counted, and the one that holds a sample's fields, if there is one."""
    fields = JSON if holder_among(source.schema.names) == JSON else None
    shown_otherwise = {*(text.made_from if text else ()), *others.values(), HTML, KEY, fields}
    return [each.name for each in source.schema if has_values(each.type) and each.name not in shown_otherwise], fields


def _others(source: Source, text: Texts | None) -> dict[str, str]:
    strings = {field.name.lower(): field.name for field in source.schema if rows.is_text(field.type)}
    found = {
        name: strings[name]
        for name in ("url", "source")
        if name in strings and strings[name] not in (text.made_from if text else ())
    }
    return found if text else found | {name: name for name in _IDS if name in source.schema.names}


def _measure(measurer: Measurer, partitions: Sequence[Splits]) -> Tally:
    if sampling.weight_of(partitions) <= _WITHOUT_CLUSTER:
        return measurer(partitions)
    from distributed import as_completed

    total = Tally()
    with active_client() as client:
        shared = client.submit(_itself, measurer, pure=False)
        runs = sampling.in_runs(partitions)
        # Only `as_completed` holds the futures, so a worker lets go of each result once it is added.
        for future in as_completed([client.submit(_measure_run, shared, _Run(run), pure=False) for run in runs]):
            total.add(future.result())
    return total


class _Run:
    """Dask would look into a list of tuples for its own keys."""

    def __init__(self, partitions: Sequence[Splits]) -> None:
        self.partitions = partitions


def _itself(measurer: Measurer) -> Measurer:
    return measurer


def _measure_run(measurer: Measurer, run: _Run) -> Tally:
    return measurer(run.partitions)


def _megatron_stats(places: Sequence[Location], label: str) -> Stats:
    """The indexes have every length, so these figures are always exact."""
    files, tally = find_files(places, lambda name: name.endswith((".idx", ".bin")), "Megatron"), Tally()
    for file in (each for each in files if each.name.endswith(".idx")):
        with file.location.open(file.size, file.version) as raw:
            try:
                lengths, _ = read_first_lengths(raw, file.size)
            except (struct.error, StopIteration, ValueError):
                raise InputError(f"{file.name} is not a Megatron index of 16-bit or 32-bit tokens.") from None
        tally.documents += len(lengths)
        tally.count_numbers("tokens", lengths)
    stored = sum(file.size for file in files)
    return Stats(inputs=label, files=len(files), file_bytes=stored, exact=True, **figures_of(tally, 1, {}))
