"""The stage that sets documents aside for validation."""

from __future__ import annotations

from dataclasses import dataclass

import dask.dataframe as dd
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import UsageError
from etl.run.graph import Result
from etl.text.dedup.signatures import checked_seed, hash_texts
from etl.text.stage import TextStage


def split_validation(
    frame: dd.DataFrame, share: float, *, seed: int = 0, text_column: str | None = None
) -> dd.DataFrame:
    """Set about `share` of the documents aside. A sink then writes the folders `train` and `validation`.

    A document's subset, in the column `_split`, depends on its text and `seed` alone. So all copies of it are in
    one subset, and it stays there when the corpus grows.

    >>> docs = etl.read("corpus/").pipe(etl.split_validation, 0.01)
    """
    if not 0 < share < 1:
        raise UsageError(f"The validation share lies between 0 and 1, such as 0.01 for 1%, not {share:g}.")
    return SplitValidation(float(share), checked_seed(seed), text_column=text_column or "").lift(frame)


@dataclass(frozen=True)
class SplitValidation(TextStage):
    validation: float
    seed: int

    name = "split"
    is_quick = True
    takes_conversations = True
    only_prompts = True  # all judgements of one prompt are in one subset

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        draws = hash_texts(kept[self.text_column], self.seed)[:, 1] / 2.0**64
        is_held_out = pa.array(draws < self.validation)
        if rows.SPLIT in kept.column_names:  # what an earlier split held out never joins training
            is_held_out = pc.or_(is_held_out, pc.equal(kept[rows.SPLIT], rows.VALIDATION).fill_null(False))
        return Result({rows.SPLIT: pc.if_else(is_held_out, rows.VALIDATION, rows.TRAIN)})
