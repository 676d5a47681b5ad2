"""Putting the report together."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import resources
from itertools import islice
from typing import Any

import jinja2
import pyarrow as pa

from etl.base.errors import EtlError
from etl.base.inputs import InputFile
from etl.base.sizes import format_size
from etl.base.storage import Location, Where
from etl.report import charts, samples
from etl.run.output import Folder, Job, Receipt, audit, lines_of, rerun

NAME = "report.html"
_EXAMPLES = 3
_LEDGERS_FOR_A_REASON = 3
_LINES_OF_A_LEDGER = 50_000
_SHOWN_ROWS, _SHOWN_TOKENS, _SHOWN_FILES = 4, 160, 80


@dataclass(frozen=True)
class Reason:
    name: str
    count: int
    examples: list[dict[str, Any]]


def write_report(
    out: Where, page: Where | None = None, *, tokenizer: Any = None, storage_options: Mapping[str, Any] | None = None
) -> str:
    """Write a self-contained HTML page about the job in `out`, finished or not, and give the page's path.

    It goes to `page`, or else to `.etl/report.html`. Pass `tokenizer` if the job's own has moved.

    >>> IPython.display.HTML(filename=etl.write_report("tokens/"))
    """
    folder = Folder.existing(out, storage_options)
    target = folder.state / NAME if page is None else Location.of(page, storage_options)
    if page is not None and not target.name.lower().endswith((".html", ".htm")):
        raise EtlError(f"The report is a web page, so its name must end in .html, unlike {target}.")
    if folder.holds(str(target)) and target.parent != folder.state:
        raise EtlError(f"{target} would lie among the data and disturb its readers. Choose a place outside {folder}.")
    target.write(render(folder, tokenizer).encode(errors="replace"))
    return str(target)


def render(folder: Folder, tokenizer: Any = None) -> str:
    summary, job, (data, state) = audit.status(folder), folder.job(), folder.listing()
    receipts = folder.receipts(state)
    recorded, ledgers = audit.recorded_files(folder, state, receipts)
    files = [file for file in recorded if rerun.is_present(file, data)]
    text_column, problems, sample = job.options.get("text_column", "text"), [], samples.Sample()
    readable = [file for file in files if not file.name.endswith(".idx")]
    chosen = [InputFile(folder.root / file.name, *data[file.name]) for file in samples.spread(readable, samples.FILES)]
    for file in chosen:
        try:
            sample.add(file, text_column, -(-samples.PICTURES // len(chosen)))
        except (EtlError, pa.ArrowException, ValueError) as error:
            problems.append(f"{file.name} could not be read: {error}")
    listed = set(ledgers)
    current = [receipt for receipt in receipts if receipt.rejects in listed]
    by_count = sorted(summary.rows.rejected.items(), key=lambda item: -item[1])
    reasons = [Reason(name, count, _examples(folder, job, current, name, problems)) for name, count in by_count]
    token_rows = _decoded(samples.spread(sample.token_rows, _SHOWN_ROWS), job, tokenizer, problems)
    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined).from_string(source)
    return template.render(
        summary=summary,
        lines=lines_of(summary),
        size=format_size(summary.bytes),
        options={name: _option(value) for name, value in job.options.items() if value not in (None, [], {})},
        reasons=reasons,
        lengths=charts.length_histogram(sample.lengths, sample.unit),
        sizes=charts.file_sizes(samples.spread(files, _SHOWN_FILES), files),
        throughput=charts.throughput(receipts),
        token_rows=token_rows,
        texts=samples.spread(sample.texts, _SHOWN_ROWS),
        pictures=sample.pictures[: samples.PICTURES],
        problems=list(dict.fromkeys(problems)),
    )


def _examples(
    folder: Folder, job: Job, receipts: Sequence[Receipt], reason: str, problems: list[str]
) -> list[dict[str, Any]]:
    inputs = {file.path: file for file in job.inputs}
    ledgers = (receipt.rejects for receipt in receipts if receipt.rejects and receipt.rows.rejected.get(reason, 0) > 0)
    lines = (
        line
        for ledger in islice(ledgers, _LEDGERS_FOR_A_REASON)
        for line in islice(folder.rejects(ledger), _LINES_OF_A_LEDGER)
        if line["reason"] == reason
    )
    found = []
    try:
        for line in islice(lines, _EXAMPLES):
            found.append({"text": line.get("metadata") and json.dumps(line["metadata"], ensure_ascii=False), **line})
            known, column = inputs.get(line["source"]), job.options.get("text_column")
            if known and column and not reason.startswith(("bad_", "text_not")):
                location = Location.of(known.path, folder.root.options)
                if location.stat() == (known.bytes, known.version):
                    found[-1]["text"] = samples.input_text(
                        InputFile(location, known.bytes, known.version), line["position"], column
                    )
    except (EtlError, pa.ArrowException) as error:
        problems.append(f"Some examples are missing: {error}")
    return found


def _decoded(
    token_rows: Sequence[list[int]], job: Job, tokenizer: Any, problems: list[str]
) -> list[tuple[int, str, str]]:
    """Each row's length, its first ids, and the text that it starts with."""
    recorded, engine = job.options.get("tokenizer") or {}, None
    if token_rows and (tokenizer or recorded):
        from etl.text.tokens.tokenizer import load_tokenizer

        try:
            loaded = load_tokenizer(tokenizer or recorded["name"], "reference")
            if tokenizer is None and loaded.identity["sha256"] != recorded["sha256"]:
                raise EtlError(f"{loaded.name} has changed since the job ran.")
            engine = loaded.definition.build(loaded.engine)
        except EtlError as error:
            problems.append(f"Token rows are not decoded. {error} Pass --tokenizer to name the job's tokenizer.")
    return [
        (len(ids), " ".join(map(str, ids[:24])), engine.decode(ids[:_SHOWN_TOKENS]) if engine else "")
        for ids in token_rows
    ]


def _option(value: Any) -> str:
    if isinstance(value, dict) and "sha256" in value:
        return str(value.get("name"))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
