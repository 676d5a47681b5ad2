"""Finding what `--against` names."""

from __future__ import annotations

import hashlib
from dataclasses import replace
from functools import partial

import msgspec
import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError, OutputError
from etl.base.results import result_of
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.matching import Earlier
from etl.run.graph import Pipeline, Reader, Source, Splits
from etl.run.output import Folder
from etl.sources.read import read
from etl.text.columns import text_column_of
from etl.text.conversations import columns_in
from etl.text.dedup.chats import ExactChat, NearChat
from etl.text.dedup.signatures import Exact, Near

TextMatcher = Exact | Near | ExactChat | NearChat
_NO_SIGNATURES = ", and no signatures of this method, threshold and seed"


def earlier_corpora(place: Location, matcher: TextMatcher) -> list[Earlier]:
    """The signatures of what was written at `place`."""
    return [_earlier_corpus(output, matcher) for output in _outputs_in(place)]


def earlier_texts(place: Location, column: str) -> list[Earlier]:
    """The text of what was written at `place`. Each part gives a table of that one column."""
    corpora = []
    for output in _outputs_in(place):
        folder = _finished_output_at(output)
        source, name = _text_at(output, column)
        reader = source.reader()
        parts = [partial(_read_text, reader, splits, name) for splits in source.plan()]
        corpora.append(Earlier(str(output), _contents_hash(folder, source), parts))
    return corpora


def _read_text(reader: Reader, splits: Splits, column: str) -> pa.Table:
    return rows.kept(rows.reject_without_text(reader(splits, [column]), column)).select([column])


def _outputs_in(place: Location) -> list[Location]:
    """One, or one for each source of a recipe that does not join them."""
    result = result_of(place)
    if not result.is_finished:
        raise _unfinished(place)
    if result.mixes:
        return [text for mix in result.mixes for text in _outputs_in(mix)]
    if not result.texts:
        raise InputError(
            f"{place} holds only tokens, which cannot be compared. Add `keep_text: true` to its recipe and run that "
            "again, which writes their text and leaves the tokens as they are."
        )
    if result.outputs != result.texts:
        _refuse_if_rows_were_left_out(result.outputs[0], result.texts)
    return result.texts


def _refuse_if_rows_were_left_out(tokens: Location, texts: list[Location]) -> None:
    """Tokens cannot be compared, so the text stands for them. It can only where all of it became tokens."""
    written = sum(Folder.at(text).manifest().rows.kept for text in texts)
    if (tokenized := Folder.at(tokens).manifest().rows.kept) < written:
        raise InputError(
            f"{tokens} holds {tokenized:,} of the recipe's {written:,} documents, as tokens that cannot be compared. "
            f"To reject copies of all those documents, pass {' and '.join(map(str, texts))} to {spell('against')}."
        )


def _unfinished(place: Location) -> InputError:
    return InputError(
        f"{place} is the output of an unfinished job. Finish it before you pass it to {spell('against')}."
    )


def _earlier_corpus(place: Location, matcher: TextMatcher) -> Earlier:
    """The kept signatures of the output at `place`, or else its text. An input that etl did not write will do too."""
    folder = _finished_output_at(place)
    if folder and (kept := Earlier.from_kept(folder, matcher)):
        return kept
    source, columns, matcher = _rows_at(place, matcher)
    note = (
        f"all text of {place} was read, as it has no signatures of its rows with this method, threshold and seed; "
        f"{spell('keep_signatures')} stores them with an output"
    )
    corpus = Earlier.from_rows(str(place), _contents_hash(folder, source), source, columns, matcher)
    return replace(corpus, notes=[note])


def _contents_hash(folder: Folder | None, source: Source) -> str:
    if folder:
        contents = [file.sha256 for file in folder.manifest().files]
    else:
        contents = [f"{file.location.name} {file.size} {file.version}" for file in source.files]
    return hashlib.sha256(msgspec.json.encode(contents)).hexdigest()


def _rows_at(place: Location, matcher: TextMatcher) -> tuple[Source, list[str], TextMatcher]:
    """The rows at `place`, the columns that are compared, and `matcher` as it applies to those."""
    if isinstance(matcher, ExactChat | NearChat):
        [source] = Pipeline.of(read(place)).sources
        named = matcher.columns[0] if matcher.columns[0] in source.schema.names else None
        if names := columns_in(source.schema) or columns_in(source.schema, named):
            return source, list(names), replace(matcher, columns=names)
        raise _lacking(place, source, "conversations", _NO_SIGNATURES)
    source, name = _text_at(place, matcher.column, _NO_SIGNATURES)
    return source, [name], replace(matcher, column=name)


def _text_at(place: Location, column: str, also_lacking: str = "") -> tuple[Source, str]:
    frame = read(place, text_column=column)
    [source] = Pipeline.of(frame).sources
    # Some jobs write the text under the name that trainers expect.
    for name in (column, "text"):
        if name in source.schema.names:
            return source, text_column_of(frame, name)
    raise _lacking(place, source, f"column {column!r}", also_lacking)


def _lacking(place: Location, source: Source, what: str, also: str) -> InputError:
    present = ", ".join(source.schema.names) or "none"
    return InputError(f"{place} has no {what} (it has: {present}){also}. Check {spell('against')}.")


def _finished_output_at(place: Location) -> Folder | None:
    """None for an input that etl did not write."""
    try:
        folder = Folder.existing(place)
    except OutputError:
        return None
    if not folder.has_manifest():
        raise _unfinished(place)
    return folder
