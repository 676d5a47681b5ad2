"""`etl.describe`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import dask.dataframe as dd
import msgspec

from etl.base.errors import UsageError
from etl.base.inputs import Inputs
from etl.base.sizes import parse_size
from etl.report.stats import as_page, as_table
from etl.stats.corpus import SAMPLE, corpus_stats
from etl.stats.figures import Stats
from etl.text.tokens.tokenizer import load_tokenizer


class Description(Stats):
    """The figures of `etl stats` as attributes. It prints as that command's table, and a notebook shows its page."""

    def to_dict(self) -> dict[str, Any]:
        """What `etl stats --json` prints."""
        return dict(msgspec.json.decode(msgspec.json.encode(self)))

    def to_html(self) -> str:
        """The page that `etl stats -o` writes."""
        return as_page(self)

    def __repr__(self) -> str:
        return as_table(self)

    def _repr_html_(self) -> str:
        return as_page(self, is_embedded=True)


def describe(
    inputs: Inputs,
    *,
    tokenizer: Any = None,
    exact: bool = False,
    sample: int | str | None = None,
    seed: int = 0,
    limits: Mapping[str, float | None] | None = None,
    engine: str = "auto",
    trust_remote_code: bool = False,
    **reading: Any,
) -> Description:
    """What a corpus or an output holds, and what each rule or threshold would keep, as `etl stats` shows it.

    It reads a seeded `sample` of about 16 MB, or everything with `exact`. `limits` tries other limits for the quality
    rules, as in `etl.filter_quality`. The other options are those of `etl.read`.

    >>> found = etl.describe("corpus/", tokenizer="openai-community/gpt2")
    >>> found.documents, found.domains
    (250, {'example.org': 1.0})
    """
    if isinstance(inputs, dd.DataFrame):
        raise UsageError("etl.describe takes files or an output's folder. Write the dataframe first, and name that.")
    if exact and sample:
        raise UsageError("exact=True reads everything, so it cannot go with a sample.")
    stats = corpus_stats(
        inputs,
        reading={"text_column": "text", "storage_options": None, **reading},
        tokenizer=None if tokenizer is None else load_tokenizer(tokenizer, engine, trust_remote_code),
        sample=None if exact else parse_size(sample or SAMPLE),
        seed=seed,
        limits=limits or {},
    )
    return Description(**msgspec.structs.asdict(stats))
