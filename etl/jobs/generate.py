"""`etl generate`."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dask.dataframe as dd

from etl.base import rows
from etl.base.inputs import Inputs
from etl.base.sizes import MIB, format_count
from etl.base.storage import Where
from etl.jobs.formats import format_for, write_as
from etl.models.generating.options import Generation
from etl.models.generating.stage import Generate, with_generation
from etl.run.graph import Pipeline, with_rejected_rows
from etl.run.output import Summary
from etl.sources import sampling
from etl.sources.read import read
from etl.sources.wanted import computed_widening, needing

_BYTES_IN_A_TOKEN = 4
_SAMPLED_ROWS, _SAMPLE_BYTES = 1000, 4 * MIB
_LONGEST_SHOWN = 3000


def generate_rows(
    inputs: Inputs, out: Where, asked: Generation, *, reading: Mapping[str, Any], format: str | None, **sink: Any
) -> Summary:
    raw = read(inputs, **reading)
    docs = with_generation(raw, asked, sink.get("storage_options"))
    summary = write_as(format or format_for(out), docs, out, **sink)
    if not sink.get("dry_run") or summary.complete:
        return summary
    [stage] = Pipeline.of(docs).stages_that(Generate)
    return _with_preview(summary, stage, needing(raw, stage.reads), asked.max_tokens)


def _with_preview(summary: Summary, stage: Generate, raw: dd.DataFrame, max_tokens: int | None) -> Summary:
    """With the first prompt, and an estimate of the tokens from rows at many places. No request is sent."""
    pipeline = Pipeline.of(raw)
    [source] = pipeline.sources
    partitions, chosen = sampling.planned(source, _SAMPLE_BYTES, seed=0)
    # The first partition is there for the first prompt.
    chosen = [*partitions[:1], *(each for each in chosen if each != partitions[0])]
    sample = pipeline.reading(source, chosen).frame
    table = computed_widening(lambda frame: rows.to_table(with_rejected_rows(frame).compute(scheduler="sync")), sample)
    total = table.num_rows * sampling.weight_of(partitions) / max(1, sampling.weight_of(chosen))
    table = table[:: table.num_rows // _SAMPLED_ROWS + 1]
    prompts = stage.prompt.texts_of(stage.prompt.render(rows.kept(table)))
    if not prompts:
        return replace(summary, notes=[*summary.notes, "none of the sampled rows fills the prompt"])
    requests = round(max(0, total - summary.rows.read) * len(prompts) / table.num_rows)
    size = sum(len(f"{stage.request.system or ''}{prompt}".encode()) for prompt in prompts) / len(prompts)
    tokens = round(requests * size / _BYTES_IN_A_TOKEN)
    answers = f", and at most {format_count(requests * max_tokens)} in the answers" if max_tokens else ""
    shown = prompts[0]
    if len(shown) > _LONGEST_SHOWN:
        shown = f"{shown[: _LONGEST_SHOWN // 2]}\n[...]\n{shown[-_LONGEST_SHOWN // 2 :]}"
    notes = [
        f"about {requests:,} requests, with {format_count(tokens)} tokens in the prompts "
        f"at {_BYTES_IN_A_TOKEN} bytes a token{answers}",
        "the first prompt is:\n" + textwrap.indent(shown.rstrip("\n"), " " * 4),
    ]
    about = {"requests": requests, "prompt_tokens": tokens, "first_prompt": prompts[0]}
    return replace(summary, notes=[*summary.notes, *notes], about={**summary.about, **about})
