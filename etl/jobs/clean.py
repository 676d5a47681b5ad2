"""`etl clean`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dask.dataframe as dd

from etl.base import options
from etl.base.errors import UsageError
from etl.base.inputs import Inputs
from etl.base.storage import Where
from etl.jobs.clean_options import CleanOptions
from etl.own.conditions import columns_in
from etl.own.where import filter_rows
from etl.run.output import Summary
from etl.sinks.jsonl import single_file_compression, write_jsonl
from etl.sinks.parquet import write_parquet
from etl.sources.read import read
from etl.text.columns import text_column_of
from etl.text.dedup.stage import deduplicate
from etl.text.names import names_in
from etl.text.quality.filters import filter_text
from etl.text.quality.gopher import STOP_WORDS
from etl.text.quality.stage import filter_quality, resolve_limits
from etl.text.web.language import LANGUAGE, LANGUAGE_SCORE, filter_language
from etl.text.web.score import SCORE, score_text


def clean_corpus(
    inputs: Inputs,
    out: Where,
    *,
    reading: Mapping[str, Any],
    stages: Mapping[str, Any],
    format: str | None,
    compression: str | None,
    **sink: Any,
) -> Summary:
    format = format or ("jsonl" if single_file_compression(out) else "parquet")
    if format == "parquet" and compression == "none":
        raise UsageError("Parquet is always compressed. Leave out --compression.")
    docs = clean_stages(read(inputs, **reading), storage_options=sink.get("storage_options"), **stages)
    if format == "jsonl":
        return write_jsonl(docs, out, compression=compression, **sink)
    return write_parquet(docs, out, **sink)


def clean_stages(docs: dd.DataFrame, *, storage_options: Mapping[str, Any] | None = None, **flags: Any) -> dd.DataFrame:
    """`docs` after the stages that `flags`, the fields of `CleanOptions`, ask for.

    `storage_options` are for the files that the flags name.
    """
    given = options.only(CleanOptions, flags)
    given.check()
    # A condition on columns that no stage writes goes first, where it saves the most work.
    untouched = set(docs.columns) - {text_column_of(docs, None), LANGUAGE, LANGUAGE_SCORE}
    where_first = given.where is not None and set(columns_in(given.where)) <= untouched
    if given.where is not None and where_first:
        docs = filter_rows(docs, given.where)
    docs = filter_text(docs, min_chars=given.min_chars, max_chars=given.max_chars, max_repeated=given.max_repeated)
    if given.language:
        docs = filter_language(
            docs,
            given.language,
            language_model=given.language_model,
            min_language_score=given.min_language_score,
            storage_options=storage_options,
        )
    if sets := (*names_in(given.rules or ()), *(["gopher"] if given.quality else [])):
        stop_words = STOP_WORDS if given.stop_words is None else given.stop_words
        limits = resolve_limits(sets, given.limits())
        docs = filter_quality(docs, rules=sets, text_column=None, stop_words=stop_words, **limits)
    if given.score:
        docs = score_text(
            docs,
            given.score,
            score_label=given.score_label,
            min_score=given.min_score,
            score_column=given.score_column or SCORE,
            storage_options=storage_options,
        )
    if given.where is not None and not where_first:
        docs = filter_rows(docs, given.where)
    if given.dedup:
        docs = deduplicate(docs, given.dedup, threshold=given.threshold, seed=given.seed)
    return docs
