"""Drawing the documents of a tokenized mix again, for their text or their hashes.

A mix is the first rows of each source in a seeded order. So their number is enough to find them, with no tokenizer.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import StaleError
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.recipes import apart
from etl.recipes.mixing import CHOICES, WithChecksum
from etl.recipes.steps.step import Controls, Step
from etl.recipes.steps.tokens import DrawTokensStep
from etl.run.graph import Result, Stage
from etl.run.output import Folder, Summary
from etl.sinks.measure import Samples
from etl.sinks.parquet import write_parquet
from etl.text.tokens.pack import NO_TOKENS
from etl.text.tokens.tokenize import TOO_LONG


@dataclass(frozen=True)
class RedrawStep(Step):
    """It reads what the step that drew the mix has read, and then that step. The mix has a budget."""

    drawn: DrawTokensStep
    only_hashes: bool

    def write(self, inputs: Sequence[Location], out: Location, controls: Controls) -> Summary:
        *read, tokens = inputs
        folder, parts = Folder.at(tokens), self.drawn.mix.parts
        drawn, rejected = [{"rows": 1}] * len(parts), dict[str, int]()
        if folder.has_manifest():  # which it has not while a recipe is only checked
            drawn, rejected = folder.manifest().about["mix"], folder.manifest().rows.rejected
        counts = [part["rows"] for part in drawn]
        used = [place for place, count in enumerate(counts) if count]
        candidates = self.drawn.candidates(read, controls)
        budget = replace(
            self.drawn.budget_in(_Documents()),
            limit=sum(counts),
            weights=tuple(float(counts[place]) for place in used),
            max_repeats=tuple(parts[place].max_repeats for place in used),
            allow_short=False,
        )
        frames = [self._in_order(candidates[place], rejected) for place in used]
        summary = write_parquet(frames, out, budget=budget, **controls)
        if summary.complete and _checksums(summary.about["mix"]) != _checksums([drawn[place] for place in used]):
            raise StaleError(
                f"holds other documents than {self.drawn.name}, since the inputs did not give both the same rows. "
                f"That can happen where {spell('skip')} has passed over a fault",
                str(out),
            )
        return summary

    def _in_order(self, docs: dd.DataFrame, rejected: Mapping[str, int]) -> dd.DataFrame:
        """The rows that were tokenized. Only if tokenizing has `rejected` some must it run again to find those."""
        reasons = set(rejected) - set(CHOICES) if self.recipe.chat else {TOO_LONG, NO_TOKENS}.intersection(rejected)
        if not reasons:
            return self.drawn.in_drawing_order(self._as_written(docs))
        docs = self.drawn.in_drawing_order(docs)
        docs = self.drawn.counted(docs) if self.recipe.chat else self.drawn.weighed(docs)
        return self._as_written(_RejectEmpty().lift(docs) if NO_TOKENS in reasons else docs)

    def _as_written(self, docs: dd.DataFrame) -> dd.DataFrame:
        if self.only_hashes:
            return apart.only_hashes(apart.with_text_hashes(docs))
        return apart.without_columns(docs, [rows.TOKENS])


def _checksums(parts: Sequence[Mapping[str, int]]) -> list[int | None]:
    return [part.get("checksum") for part in parts]


class _Documents(WithChecksum, Samples):
    name = "documents"
    shows_mix = False


@dataclass(frozen=True)
class _RejectEmpty(Stage):
    name = "empty"
    reads = (rows.TOKENS,)
    only_marks = True

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        return Result().reject(pc.equal(kept[rows.TOKENS], 0), NO_TOKENS)
