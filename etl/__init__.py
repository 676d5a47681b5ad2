"""Turn raw corpora into training data on Dask: fast, exact and safe to kill.

Sources give Dask dataframes, stages are functions from dataframe to dataframe, and sinks run the work:

>>> docs = etl.read("corpus/*.jsonl.zst").pipe(etl.filter_text, min_chars=200)
>>> etl.write_parquet(docs.pipe(etl.tokenize, "openai-community/gpt2"), "tokens/").complete
True
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from etl.base.errors import EtlError, IncompleteError, InputError, OutputError, StorageError, UsageError
from etl.base.spelling import for_python
from etl.base.version import __version__

if TYPE_CHECKING:
    from etl.base.activity import track
    from etl.base.collate import collate
    from etl.cli.commands.run import run_recipe
    from etl.images.stages import convert_images, fetch_images
    from etl.jobs.reshard import reshard
    from etl.models.fitting.fit import fit
    from etl.models.generating.stage import generate
    from etl.models.scoring.images import score_images
    from etl.models.scoring.texts import score_text
    from etl.own.step import step
    from etl.own.where import filter_rows
    from etl.report.describe import describe
    from etl.report.page import write_report
    from etl.report.reject_rows import rejected
    from etl.run.cluster.open_cluster import cluster
    from etl.run.graph.kept_rows import kept
    from etl.run.output import Summary
    from etl.selecting.stage import select
    from etl.sinks.jsonl import write_jsonl
    from etl.sinks.megatron import write_megatron
    from etl.sinks.parquet import write_parquet
    from etl.sinks.webdataset import write_shards
    from etl.sources.read import read
    from etl.sources.shards import read_shards
    from etl.text.chat.preferences import format_preferences
    from etl.text.chat.stage import tokenize_chats
    from etl.text.decontaminate.stage import decontaminate
    from etl.text.dedup.passages.stage import deduplicate_passages
    from etl.text.dedup.stage import deduplicate
    from etl.text.quality.filters import filter_text
    from etl.text.quality.stage import filter_quality
    from etl.text.redact.stage import redact
    from etl.text.shuffle import shuffle
    from etl.text.tokens.pack import pack
    from etl.text.tokens.tokenize import count_tokens, tokenize
    from etl.text.validation import split_validation
    from etl.text.web.extract.stage import extract_text
    from etl.text.web.language import filter_language
    from etl.text.web.urls import filter_urls

# Imported on first use, since Dask and pandas take a second that `etl --help` does not have.
_HOMES = {
    "Summary": "run.output.summary",
    "cluster": "run.cluster.open_cluster",
    "collate": "base.collate",
    "convert_images": "images.stages",
    "count_tokens": "text.tokens.tokenize",
    "decontaminate": "text.decontaminate.stage",
    "deduplicate": "text.dedup.stage",
    "deduplicate_passages": "text.dedup.passages.stage",
    "describe": "report.describe",
    "extract_text": "text.web.extract.stage",
    "fetch_images": "images.stages",
    "filter_language": "text.web.language",
    "filter_quality": "text.quality.stage",
    "filter_rows": "own.where",
    "filter_text": "text.quality.filters",
    "filter_urls": "text.web.urls",
    "fit": "models.fitting.fit",
    "format_preferences": "text.chat.preferences",
    "generate": "models.generating.stage",
    "kept": "run.graph.kept_rows",
    "pack": "text.tokens.pack",
    "read": "sources.read",
    "read_shards": "sources.shards",
    "redact": "text.redact.stage",
    "rejected": "report.reject_rows",
    "reshard": "jobs.reshard",
    "score_images": "models.scoring.images",
    "score_text": "models.scoring.texts",
    "run_recipe": "cli.commands.run",
    "select": "selecting.stage",
    "shuffle": "text.shuffle",
    "split_validation": "text.validation",
    "step": "own.step",
    "tokenize": "text.tokens.tokenize",
    "tokenize_chats": "text.chat.stage",
    "track": "base.activity",
    "write_jsonl": "sinks.jsonl",
    "write_megatron": "sinks.megatron",
    "write_parquet": "sinks.parquet",
    "write_report": "report.page",
    "write_shards": "sinks.webdataset",
}

_WITHOUT_STAGES = (
    "cluster",
    "collate",
    "describe",
    "fit",
    "kept",
    "rejected",
    "reshard",
    "run_recipe",
    "track",
    "write_report",
)
"""The functions that are no source, stage or sink."""

__all__ = [
    "EtlError",
    "IncompleteError",
    "InputError",
    "OutputError",
    "StorageError",
    "Summary",
    "UsageError",
    "__version__",
    "cluster",
    "collate",
    "convert_images",
    "count_tokens",
    "decontaminate",
    "deduplicate",
    "deduplicate_passages",
    "describe",
    "extract_text",
    "fetch_images",
    "filter_language",
    "filter_quality",
    "filter_rows",
    "filter_text",
    "filter_urls",
    "fit",
    "format_preferences",
    "generate",
    "kept",
    "pack",
    "read",
    "read_shards",
    "redact",
    "rejected",
    "reshard",
    "run_recipe",
    "score_images",
    "score_text",
    "select",
    "shuffle",
    "split_validation",
    "step",
    "tokenize",
    "tokenize_chats",
    "track",
    "write_jsonl",
    "write_megatron",
    "write_parquet",
    "write_report",
    "write_shards",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'etl' has no attribute {name!r}")
    value = getattr(import_module(f"etl.{_HOMES[name]}"), name)
    if not isinstance(value, type):
        if name not in _WITHOUT_STAGES:
            value = import_module("etl.run.graph.kept_rows").on_kept_rows(value)
        value = for_python(value)
        value.__module__ = __name__  # where pickle finds it
    globals()[name] = value
    return value


def __dir__() -> list[str]:
    return list(__all__)
