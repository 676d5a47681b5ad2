"""`etl.score_text`, which is `etl clean --score`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.dataframe as dd
import pyarrow as pa

from etl.base import activity
from etl.base.storage import Where
from etl.models.scoring.finding import find_model
from etl.models.scoring.model import Predict
from etl.models.scoring.options import SCORE, Scoring, Wish
from etl.models.scoring.stage import Score
from etl.run.graph import Result
from etl.text.characters import batches
from etl.text.stage import TextStage


def score_text(
    frame: dd.DataFrame,
    model: Where,
    *,
    score_label: str | None = None,
    min_score: float | None = None,
    score_column: str = SCORE,
    text_column: str | None = None,
    trust_remote_code: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> dd.DataFrame:
    """Add a model's score for each text, and reject texts below `min_score`.

    `model` is a transformer, a fastText classifier or what `etl.fit` wrote, by its path, URL or Hub name. The score is
    a regressor's value, or the probability of `score_label`. Without that, a classifier gives its top label.

    >>> docs = etl.read("corpus/").pipe(etl.score_text, "classifier.bin", min_score=0.018)  # doctest: +SKIP
    """
    wish = Wish(model, score_column, None if score_label is None else str(score_label), min_score)
    return _scored(frame, wish, text_column or "", trust_remote_code, storage_options)


@dataclass(frozen=True)
class ScoreText(Score, TextStage):
    takes_conversations = True

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return super().result_schema(self.screen(table))

    def apply(self, kept: pa.Table, predict: Predict) -> Result:
        scores, done = [], 0
        for batch in batches(kept[self.text_column]) if kept.num_rows else ():
            scores.append(self.column_of(predict(batch)))
            done += len(batch)
            activity.reach(done)
        return Result({self.score_column: pa.chunked_array(scores, self.column_type)})


@dataclass(frozen=True)
class ScoreFlags(Scoring, TextStage):
    """In `etl clean` it stands for one stage for each model."""

    storage_options: Mapping[str, Any] | None = field(default=None, repr=False)

    name = "score"
    clean_order = 600

    @property
    def writes(self) -> list[str]:
        return [wish.column for wish in self.wishes()]

    def add_to(self, frame: dd.DataFrame) -> dd.DataFrame:
        for wish in self.wishes():
            frame = _scored(frame, wish, self.text_column, self.trust_remote_code, self.storage_options)
        return frame


def _scored(
    frame: dd.DataFrame, wish: Wish, text_column: str, trusts_code: bool, storage_options: Mapping[str, Any] | None
) -> dd.DataFrame:
    model = find_model(wish.model, "SequenceClassification", trusts_code, storage_options)
    return ScoreText.of(wish, model, list(frame.columns), text_column=text_column).lift(frame)
