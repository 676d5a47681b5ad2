"""Turn raw corpora into training data on Dask: fast, exact and safe to kill.

Sources give Dask dataframes, stages are functions from dataframe to dataframe, and sinks run the work:

    docs = etl.read("corpus/*.jsonl.zst").pipe(etl.filter_text, min_chars=200)
    etl.write_parquet(docs.pipe(etl.tokenize, "openai-community/gpt2"), "tokens/")
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from etl.base.errors import EtlError, IncompleteError, InputError, OutputError, StorageError, UsageError
from etl.base.version import __version__

if TYPE_CHECKING:
    from etl.images.stages import convert_images, fetch_images
    from etl.jobs.reshard import reshard
    from etl.report.page import write_report
    from etl.run.cluster.connect import cluster
    from etl.run.output import Summary
    from etl.sinks.jsonl import write_jsonl
    from etl.sinks.megatron import write_megatron
    from etl.sinks.parquet import write_parquet
    from etl.sinks.shards.sink import write_shards
    from etl.sources.read import read
    from etl.sources.shards import read_shards
    from etl.text.dedup.stage import deduplicate
    from etl.text.quality.filters import filter_text
    from etl.text.quality.stage import filter_quality
    from etl.text.shuffle import shuffle
    from etl.text.tokens.pack import pack
    from etl.text.tokens.tokenize import count_tokens, tokenize
    from etl.text.validation import split_validation

# Imported on first use, since Dask and pandas take a second that `etl --help` does not have.
_HOMES = {
    "Summary": "run.output.summary",
    "cluster": "run.cluster.connect",
    "convert_images": "images.stages",
    "count_tokens": "text.tokens.tokenize",
    "deduplicate": "text.dedup.stage",
    "filter_quality": "text.quality.stage",
    "fetch_images": "images.stages",
    "filter_text": "text.quality.filters",
    "pack": "text.tokens.pack",
    "read": "sources.read",
    "read_shards": "sources.shards",
    "reshard": "jobs.reshard",
    "shuffle": "text.shuffle",
    "split_validation": "text.validation",
    "tokenize": "text.tokens.tokenize",
    "write_jsonl": "sinks.jsonl",
    "write_megatron": "sinks.megatron",
    "write_parquet": "sinks.parquet",
    "write_report": "report.page",
    "write_shards": "sinks.shards.sink",
}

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
    "convert_images",
    "count_tokens",
    "deduplicate",
    "fetch_images",
    "filter_quality",
    "filter_text",
    "pack",
    "read",
    "read_shards",
    "reshard",
    "shuffle",
    "split_validation",
    "tokenize",
    "write_jsonl",
    "write_megatron",
    "write_parquet",
    "write_report",
    "write_shards",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'etl' has no attribute {name!r}")
    return getattr(import_module(f"etl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return list(__all__)
