"""`etl.score_images`, which is `etl images --score`."""

from __future__ import annotations

import io
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
from PIL import Image, ImageOps

from etl.base import rows
from etl.base.errors import ServiceError, UsageError
from etl.base.spelling import spell
from etl.base.storage import Where
from etl.base.tars.sample_fields import fields_of
from etl.base.tars.sample_keys import KEY
from etl.base.tars.whole_samples import MEMBERS
from etl.images.decode import FORMATS
from etl.images.extensions import as_jpeg
from etl.images.layouts import MemberColumns, TarBytes, holds_images
from etl.images.reasons import RowError
from etl.images.samples import Layout
from etl.models.scoring.finding import find_model
from etl.models.scoring.model import Predict
from etl.models.scoring.options import SCORE, Scoring, Wish
from etl.models.scoring.stage import Score
from etl.own.fields import first_field_names
from etl.run.graph import Pipeline, Result
from etl.sinks.shards.fields import IntoJson
from etl.sources.wanted import needing

_MOST_IMAGES, _MOST_PIXELS = 64, 1 << 26
"""So many are decoded before the model gets them."""


def score_images(
    frame: dd.DataFrame,
    model: Where,
    *,
    score_label: str | None = None,
    min_score: float | None = None,
    score_column: str = SCORE,
    image_column: str = "jpg",
    trust_remote_code: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> dd.DataFrame:
    """Add the score of a transformer for the image in each row, and reject those below `min_score`.

    The score is as for `etl.score_text`. `etl.write_shards` stores it in the sample's KEY.json.

    >>> samples = etl.read_shards("photos.tar").pipe(etl.score_images, "./nsfw", score_label="normal")  # doctest: +SKIP
    """
    frame = needing(frame, [image_column])
    schema = Pipeline.of(frame).schema
    if image_column not in schema.names:
        raise rows.no_such_column("The dataframe", image_column, schema.names, "image_column")
    if not holds_images(kind := schema.field(image_column).type):
        raise UsageError(f"Column {image_column!r} holds {kind}, not images. Name another with image_column.")
    wish = Wish(model, score_column, None if score_label is None else str(score_label), min_score)
    found = find_model(model, "ImageClassification", trust_remote_code, storage_options)
    taken = [*frame.columns, *first_field_names(frame)]
    return ScoreImages.of(wish, found, taken, image_column=image_column).lift(frame)


class SampleScorers:
    """Scores the samples that `etl images` has converted. Each model is found once, however many jobs use it."""

    def __init__(self, scoring: Scoring, storage_options: Mapping[str, Any] | None) -> None:
        self._wishes = scoring.wishes()
        self._models = [
            find_model(wish.model, "ImageClassification", scoring.trust_remote_code, storage_options)
            for wish in self._wishes
        ]

    def scored(self, samples: dd.DataFrame, layout: Layout) -> dd.DataFrame:
        taken = [*samples.columns, *first_field_names(samples)]
        where: dict[str, Any] = {}
        if isinstance(layout, TarBytes):
            where = {"image_column": MEMBERS, "extension": layout.image_column and as_jpeg(layout.image_column)}
        elif isinstance(layout, MemberColumns):
            where = {"image_column": as_jpeg(layout.image_column)}
        for wish, model in zip(self._wishes, self._models, strict=True):
            samples = ScoreImages.of(wish, model, taken, **where).lift(samples)
        return _StoreScores(tuple(wish.column for wish in self._wishes)).lift(samples)


@dataclass(frozen=True)
class ScoreImages(Score):
    image_column: str = field(default="jpg", metadata={"name": "scored_column"})
    extension: str | None = field(default=None, metadata={"name": "scored_member"})
    """For samples that are held whole, that of the image, if the user has named it."""

    @property
    def reads(self) -> tuple[str]:
        return (self.image_column,)

    def screen(self, table: pa.Table) -> pa.Table:
        if any(self.score_column in fields for fields in fields_of(rows.kept(table))):
            raise ServiceError(
                f"A sample has the field {self.score_column!r} already. Name the new one with {spell('score_column')}."
            )
        return table

    def apply(self, kept: pa.Table, predict: Predict) -> Result:
        is_whole = self.image_column == MEMBERS
        layout = TarBytes(self.extension) if is_whole else MemberColumns(self.image_column)
        samples = layout.samples(kept.select(self.reads).append_column(KEY, pa.nulls(kept.num_rows)))
        reasons: list[str | None] = [None] * kept.num_rows
        details: list[str | None] = [None] * kept.num_rows
        scores, images = [], list[Image.Image]()
        for place, sample in enumerate(samples):
            try:
                images.append(_decoded(sample.image()))
            except RowError as error:
                reasons[place], details[place] = error.rejection
            is_full = len(images) == _MOST_IMAGES or sum(each.width * each.height for each in images) > _MOST_PIXELS
            if images and (is_full or place == len(samples) - 1):
                scores.append(self.column_of(predict(images)))
                images = []
        were_decoded = np.array([reason is None for reason in reasons], bool)
        column = rows.spread(pa.chunked_array(scores, self.column_type), were_decoded)
        return Result({self.score_column: column}, reasons, details)


def _decoded(data: bytes) -> Image.Image:
    """Upright and in RGB, as transformers' pipeline loads an image."""
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")
            image = Image.open(io.BytesIO(data), formats=FORMATS)
            return ImageOps.exif_transpose(image).convert("RGB")
    except Image.DecompressionBombError as error:
        raise RowError("too_many_pixels", str(error)) from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise RowError("undecodable", type(error).__name__) from None


@dataclass(frozen=True)
class _StoreScores(IntoJson):
    name = "store scores"

    def options(self) -> dict[str, Any]:
        return {}  # the stages that score record these columns
