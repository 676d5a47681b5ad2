"""Putting the report together."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from etl.base.errors import EtlError
from etl.base.sizes import MIB, format_size
from etl.base.spelling import spell
from etl.base.storage import Location, Where
from etl.recipes.record import Record
from etl.report import charts, samples
from etl.report.columns import column_sections
from etl.report.cut_passages import cut_passages
from etl.report.images import image_sections
from etl.report.passages import Document, Passage, decoder_of
from etl.report.recipe import render_recipe
from etl.report.redaction import Scrubber
from etl.report.rejected import with_texts
from etl.report.templates import fill, require_page_name
from etl.run.output import Folder, Job, Receipt, audit, lines_of, rerun
from etl.sinks.usage import with_present_path
from etl.stats.column_figures import figures_of_columns

NAME = "report.html"
_EXAMPLES = 3
_REJECT_FILES_FOR_A_REASON = 3
_LINES_OF_A_REJECT_FILE = 50_000
_READ_FOR_AN_EXAMPLE = 16 * MIB
_SHOWN_ROWS, _SHOWN_TOKENS, _SHOWN_FILES = 4, 160, 80


@dataclass(frozen=True)
class Reason:
    name: str
    count: int
    examples: list[dict[str, Any]]


def write_report(
    out: Where, page: Where | None = None, *, tokenizer: Any = None, storage_options: Mapping[str, Any] | None = None
) -> str:
    """Write a self-contained HTML page about the job or recipe in `out`, finished or not, and give the page's path.

    It goes to `page`, or else to `.etl/report.html`. Pass `tokenizer` if the job's own has moved.

    >>> _ = etl.write_parquet(etl.read("corpus/"), "copy/")
    >>> etl.write_report("copy/")
    '.../copy/.etl/report.html'
    """
    place = Location.of(out, storage_options)
    record = Record.at(place)
    folder = Folder.at(place) if record else Folder.existing(place)
    target = folder.state / NAME if page is None else Location.of(page, storage_options)
    require_page_name(target)
    if folder.holds(str(target)) and target.parent != folder.state:
        raise EtlError(f"{target} would lie among the data and disturb its readers. Choose a place outside {folder}.")
    html = render_recipe(record, place) if record else render(folder, tokenizer)
    target.write(html.encode(errors="replace"))
    return str(target)


def render(folder: Folder, tokenizer: Any = None) -> str:
    summary = with_present_path(audit.status(folder), folder)
    job, (data, state) = folder.job(), folder.listing()
    receipts, scrub = folder.receipts(state), Scrubber.of_job(folder)
    recorded, reject_files, _ = audit.recorded_files(folder, state, receipts)
    files = [file for file in recorded if rerun.is_present(file, data)]
    problems: list[str] = []
    chosen, sample = samples.sample_of(folder, files, data, problems)
    listed = set(reject_files)
    current = [receipt for receipt in receipts if receipt.rejects in listed]
    by_count = sorted(summary.rows.rejected.items(), key=lambda item: -item[1])
    reasons = [Reason(name, count, _examples(folder, current, name, problems)) for name, count in by_count]
    token_rows = _decoded(samples.spread(sample.token_rows, _SHOWN_ROWS), folder, job, tokenizer, problems)
    return fill(
        "page.html",
        scrub,
        summary=summary,
        lines=lines_of(summary),
        size=format_size(summary.bytes),
        options={name: _option(value) for name, value in job.options.items() if value not in (None, [], {})},
        reasons=reasons,
        cut_passages=cut_passages(folder, problems),
        lengths=charts.length_histogram(sample.lengths, sample.unit),
        sizes=charts.file_sizes(samples.spread(files, _SHOWN_FILES), files),
        throughput=charts.throughput(receipts),
        token_rows=token_rows,
        texts=list(map(scrub, samples.spread(sample.texts, _SHOWN_ROWS))),
        columns=column_sections(
            figures_of_columns(sample.columns), "tokens" if sample.token_rows else "text", sample.columns.rows
        ),
        pictures=sample.pictures[: samples.PICTURES],
        images=image_sections(folder, chosen, problems),
        problems=list(dict.fromkeys(problems)),
    )


def _examples(folder: Folder, receipts: Sequence[Receipt], reason: str, problems: list[str]) -> list[dict[str, Any]]:
    reject_files = (
        receipt.rejects for receipt in receipts if receipt.rejects and receipt.rows.rejected.get(reason, 0) > 0
    )
    lines = (
        line
        for reject_file in islice(reject_files, _REJECT_FILES_FOR_A_REASON)
        for line in islice(folder.rejects(reject_file), _LINES_OF_A_REJECT_FILE)
        if line["reason"] == reason
    )
    found = []
    try:
        for line in with_texts(folder, islice(lines, _EXAMPLES), reach=_READ_FOR_AN_EXAMPLE):
            metadata = line.get("metadata") and json.dumps(line["metadata"], ensure_ascii=False)
            found.append({**line, "text": line["text"] or metadata})
    except (EtlError, pa.ArrowException) as error:
        problems.append(f"Some examples are missing: {error}")
    return found


def _decoded(
    token_rows: Sequence[list[Document]], folder: Folder, job: Job, tokenizer: Any, problems: list[str]
) -> list[tuple[int, str, list[Passage]]]:
    """Each row's length, its first ids, and the passages that it starts with."""
    decode = None
    if token_rows and (tokenizer or job.options.get("tokenizer")):
        try:
            decode = decoder_of(folder, tokenizer)
        except EtlError as error:
            problems.append(
                f"Token rows are not decoded. {error} Pass {spell('tokenizer')} to name the job's tokenizer."
            )
    shown = []
    for row in map(Document.joined, token_rows):
        # A prompt may be long, and the first answer must still be seen.
        most = _SHOWN_TOKENS + (row.trained.index(True) if row.trained and any(row.trained) else 0)
        shown.append((len(row.ids), " ".join(map(str, row.ids[:24])), row.passages(decode, most) if decode else []))
    return shown


def _option(value: Any) -> str:
    if isinstance(value, dict) and "sha256" in value:
        return str(value.get("name"))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
