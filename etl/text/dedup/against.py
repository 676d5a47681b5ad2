"""Finding what `--against` names."""

from __future__ import annotations

import hashlib
from dataclasses import replace

import msgspec

from etl.base.errors import InputError, OutputError
from etl.base.storage import Location
from etl.matching import Earlier
from etl.run.graph import Pipeline
from etl.run.output import Folder
from etl.sources.read import read
from etl.text.columns import text_column_of
from etl.text.dedup.signatures import Exact, Near


def earlier_corpus(place: Location, matcher: Exact | Near) -> Earlier:
    """The kept signatures of the output at `place`, or else its text. An input that etl did not write will do too."""
    folder = _output_at(place)
    if folder and not folder.has_manifest():
        raise InputError(f"{place} is the output of an unfinished job. Finish it before you pass it to --against.")
    if folder and (kept := Earlier.from_kept(folder, matcher)):
        return kept
    frame = read(place, text_column=matcher.column)
    [source] = Pipeline.of(frame).sources
    # Some jobs write the text under the name that trainers expect.
    column = next((name for name in (matcher.column, "text") if name in source.schema.names), None)
    if column is None:
        raise InputError(
            f"{place} has no column {matcher.column!r} (it has: {', '.join(source.schema.names) or 'none'}), and no "
            "signatures of this method, threshold and seed. Check --against."
        )
    column = text_column_of(frame, column)
    if folder:
        contents = [file.sha256 for file in folder.manifest().files]
    else:
        contents = [f"{file.location.name} {file.size} {file.version}" for file in source.files]
    sha256 = hashlib.sha256(msgspec.json.encode(contents)).hexdigest()
    note = (
        f"all text of {place} was read, as it has no signatures of this method, threshold and seed; "
        "--keep-signatures stores them with an output"
    )
    corpus = Earlier.from_rows(str(place), sha256, source, [column], replace(matcher, column=column))
    return replace(corpus, notes=[note])


def _output_at(place: Location) -> Folder | None:
    try:
        return Folder.existing(place)
    except OutputError:
        return None
