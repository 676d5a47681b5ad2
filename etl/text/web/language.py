"""`etl.filter_language`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base.activity import track
from etl.base.errors import UsageError
from etl.base.options import option
from etl.base.spelling import spell
from etl.base.storage import Where
from etl.run.graph import Result
from etl.text.characters import batches
from etl.text.names import names_in
from etl.text.pinned import PinnedFile
from etl.text.stage import TextStage
from etl.text.web.built_in_languages import built_in_model
from etl.text.web.classifier import ModelFile, load_classifier
from etl.text.web.extra import require_web

LANGUAGE, LANGUAGE_SCORE = "language", "language_score"
UNKNOWN = "und"
"""The label of a text in which the model finds nothing to go by."""
#: The built-in model's labels. Loading it only to check a flag would delay every job by a second.
LABELS = (  # noqa: SIM905
    "ace af am an ar ary arz as az ba bcl be bg bn br bs ca crh cs cy da de dz el en eo es et eu ext fa fi fo fr fuv "
    "fy ga gcf gcr gd gl gom grc gu gug guw ha hbo he hi hr ht hu hy id ig is it ja jv ka kab kik kk km kn ko ku ky "
    "la lb lg lij ln lo lt ltg lv mg mk ml mn mr ms mt my ne nl nn no nso oc om or pa pcm pl ps pt qu ro ru rw sa sdh "
    "se si sk sl sn so sq sr st sv sw ta te tg th tk tl tr tt ug uk ur uz uzs vec vi vo wa wuu xh yo yue zh zu zxx"
).split()
# The built-in model reads this many evenly spaced passages of a text, each of this many characters.
_PASSAGES, _PASSAGE = 4, 200
# This many evenly spaced characters tell whether a text is in capitals.
_CASE_SAMPLE = 200


def filter_language(
    frame: dd.DataFrame,
    language: str | Iterable[str] = "any",
    *,
    language_model: Where | None = None,
    min_language_score: float | None = None,
    text_column: str | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dd.DataFrame:
    """Add the columns `language` and `language_score`, and reject texts in other languages. "any" only labels.

    The built-in model needs no download. `language_model` is a fastText model, by path, URL or Hub name.

    >>> docs = etl.read("corpus/").pipe(etl.filter_language, ["en", "de"], min_language_score=0.5)
    """
    model = None if language_model is None else ModelFile.of(language_model, "language_model", storage_options)
    return FilterLanguage(names_in(language), model, min_language_score, text_column=text_column or "").add_to(frame)


def identify(texts: pa.Array | pa.ChunkedArray, model: PinnedFile | None = None) -> tuple[pa.Array, pa.Array]:
    """The language of each text, and its probability."""
    cased = track(_in_usual_case(text) for batch in batches(texts) for text in batch.to_pylist())
    found = list(map(load_classifier(model).best, cased)) if model else _best_built_in(list(map(_passages_of, cased)))
    # Rounding hides the last bits, in which processors differ.
    scores = np.round([score for _, score in found], 4)
    return pa.array([label or UNKNOWN for label, _ in found], pa.string()), pa.array(scores, pa.float32())


@dataclass(frozen=True)
class FilterLanguage(TextStage):
    wanted: Sequence[str] = option(
        help="Keep these languages, and add the columns language and language_score. `any` only adds them.",
        name="language",
        metavar="en,de|any",
    )
    """Once the stage is added to a dataframe, these are the model's own labels, and none for any language."""
    model: ModelFile | None = option(
        None, "A fastText model for --language, by path or Hub name.", name="language_model", metavar="MODEL"
    )
    min_score: float | None = option(None, "Reject texts whose language is less sure.", name="min_language_score")

    name = "language"
    clean_order = 400
    takes_conversations = True
    is_slow = True
    thresholds = ("language", "min_language_score")
    writes = (LANGUAGE, LANGUAGE_SCORE)

    def __post_init__(self) -> None:
        if self.min_score is not None and not 0 <= self.min_score <= 1:
            raise UsageError(f"{spell('min_language_score')} is a probability, from 0 to 1.")

    def add_to(self, frame: dd.DataFrame) -> dd.DataFrame:
        if self.model is None:
            require_web("py3langid", "Telling languages apart")
        labels = load_classifier(self.model).labels if self.model else LABELS
        return self.with_fields(wanted=_as_labels(names_in(self.wanted), labels)).lift(frame)

    def options(self) -> dict[str, Any]:
        built_in = {} if self.model else {"language_model": "py3langid 0.4"}
        return {**super().options(), "language": ",".join(self.wanted) or "any", **built_in, "language_version": 2}

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        languages, scores = identify(kept[self.text_column], self.model)
        return Result({LANGUAGE: languages, LANGUAGE_SCORE: scores})

    def judge(self, kept: pa.Table, result: Result) -> Result:
        languages, scores = result.columns[LANGUAGE], result.columns[LANGUAGE_SCORE]
        detail = pc.binary_join_element_wise(languages, scores.cast(pa.string()), ", score ")
        if self.wanted:
            result = result.reject(pc.invert(pc.is_in(languages, pa.array(self.wanted))), "other_language", detail)
        if self.min_score is not None:
            result = result.reject(pc.less(scores, pa.scalar(self.min_score, pa.float32())), "unsure_language", detail)
        return result


def _as_labels(names: Sequence[str], labels: Sequence[str]) -> tuple[str, ...]:
    if [name.lower() for name in names] == ["any"]:
        return ()
    known = {label.lower(): label for label in (*labels, UNKNOWN)}
    for name in names or [""]:
        if name.lower() not in known:
            alike = [label for label in sorted(labels) if label.lower().startswith(name[:2].lower())] or sorted(labels)
            raise UsageError(
                f"The model has no language {name!r} for {spell('language')}. It has {', '.join(alike[:150])}."
            )
    return tuple(sorted({known[name.lower()] for name in names}))


def _in_usual_case(text: str) -> str:
    """Models have seen little text in capitals, so a text that is mostly in those is given to them in small letters."""
    sample = text[:: len(text) // _CASE_SAMPLE + 1]
    return text.lower() if sum(map(str.isupper, sample)) > sum(map(str.islower, sample)) else text


def _passages_of(text: str) -> str:
    if len(text) <= _PASSAGES * _PASSAGE:
        return text
    step = len(text) // _PASSAGES
    starts = range((step - _PASSAGE) // 2, _PASSAGES * step, step)
    return " ".join(text[start : start + _PASSAGE] for start in starts)


def _best_built_in(texts: list[str]) -> list[tuple[str | None, float]]:
    found = built_in_model().classify(texts) if texts else []  # the driver has no texts, and need not load the model
    # With nothing to go by, all labels are as likely, and one that has two scripts is twice as likely.
    return [(label, score) if score > 2 / len(LABELS) else (None, 0.0) for label, score in found]
