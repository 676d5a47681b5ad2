"""What the report shows of one job."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pyarrow as pa

from etl.base.errors import EtlError
from etl.base.sizes import MIB, format_size
from etl.base.spelling import spell
from etl.report import charts, samples
from etl.report.columns import column_sections
from etl.report.cut_passages import cut_passages
from etl.report.images import image_sections
from etl.report.origin import Origin
from etl.report.passages import Document, Passage, decoder_of
from etl.report.redaction import Scrubber
from etl.report.rejected import with_texts
from etl.run.output import Folder, Job, Receipt, audit, lines_of, rerun
from etl.sinks.usage import with_present_path
from etl.stats.column_figures import figures_of_columns

_EXAMPLES = 3
_REJECT_FILES_FOR_A_REASON = 3
_LINES_OF_A_REJECT_FILE = 50_000
_READ_FOR_AN_EXAMPLE = 16 * MIB
_SHOWN_TOKENS, _SHOWN_FILES = 160, 80


@dataclass(frozen=True)
class Reason:
    name: str
    count: int
    examples: list[dict[str, Any]]


@dataclass(frozen=True)
class TokenRow:
    tokens: int
    documents: int
    first_ids: str
    passages: list[Passage]
    origin: Origin | None
    """That of its first document."""


def job_view(folder: Folder, scrub: Scrubber, tokenizer: Any = None) -> dict[str, Any]:
    """The values for the templates `job.html` and `samples.html`."""
    summary = with_present_path(audit.status(folder), folder)
    job, (data, state) = folder.job(), folder.listing()
    receipts = folder.receipts(state)
    recorded, reject_files, _ = audit.recorded_files(folder, state, receipts)
    files = [file for file in recorded if rerun.is_present(file, data)]
    problems: list[str] = []
    chosen, sample = samples.sample_of(folder, files, data, problems)
    listed = set(reject_files)
    current = [receipt for receipt in receipts if receipt.rejects in listed]
    by_count = sorted(summary.rows.rejected.items(), key=lambda item: -item[1])
    reasons = [Reason(name, count, _examples(folder, current, name, problems)) for name, count in by_count]
    token_rows = _decoded(samples.spread(sample.token_rows, samples.SHOWN_ROWS), folder, job, tokenizer, problems)
    return dict(  # noqa: C408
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
        texts=[(scrub(text), origin) for text, origin in samples.spread(sample.texts, samples.SHOWN_ROWS)],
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
) -> list[TokenRow]:
    decode = None
    if token_rows and (tokenizer or job.options.get("tokenizer")):
        try:
            decode = decoder_of(folder, tokenizer)
        except EtlError as error:
            problems.append(
                f"Token rows are not decoded. {error} Pass {spell('tokenizer')} to name the job's tokenizer."
            )
    shown = []
    for documents in token_rows:
        row = Document.joined(documents)
        # A prompt may be long, and the first answer must still be seen.
        most = _SHOWN_TOKENS + (row.trained.index(True) if row.trained and any(row.trained) else 0)
        passages = row.passages(decode, most) if decode else []
        origin = documents[0].origin if documents else None
        shown.append(TokenRow(len(row.ids), len(documents), " ".join(map(str, row.ids[:12])), passages, origin))
    return shown


def _option(value: Any) -> str:
    if isinstance(value, dict) and "sha256" in value:
        return str(value.get("name"))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
