"""The source behind `etl.read`: its files, its columns and its partitions."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError
from etl.base.inputs import Found, InputFile, Split, is_sidecar, refuse_media
from etl.base.plugins import versions_of
from etl.base.sizes import plural
from etl.base.spelling import spell
from etl.base.storage import Location
from etl.run.graph import Reader, Source, Splits
from etl.run.output import Job
from etl.sources import columns as typing
from etl.sources import finding, hub
from etl.sources.format import Parsing
from etl.sources.formats.known import format_for
from etl.sources.formats.plain import PlainText
from etl.sources.formats.reader import FileReader
from etl.sources.provenance import models_behind
from etl.sources.revisions import Revision
from etl.sources.survey import Estimates, Survey
from etl.sources.template_checks import notes_on_text, template_columns

# What a row costs in memory beyond its data, so that short rows also bound a partition.
_ROW_BYTES = 512
# A partition may grow to this many times the split size once its rows have their final size.
_GROWTH = 4
_FILES_IN_A_PARTITION = 256


@dataclass(frozen=True)
class ReadOptions:
    places: Sequence[Location]
    columns: Sequence[str] | None
    parsing: Parsing
    split_size: int
    subset: hub.Subset
    skip: bool
    pins: Mapping[str, str] = field(default_factory=dict)
    """The commit to stay at, for each input on the Hub."""
    sidecars: Collection[str] = ()
    types: Mapping[str, pa.DataType] = field(default_factory=dict)

    def survey(self, files: Sequence[InputFile]) -> tuple[Survey, Estimates]:
        """Sample the files. With "a,b" as the text column it is named "a", unless a column is really named "a,b"."""
        whole, *listed = self.parsing.text_names
        survey = self._survey(self.parsing, listed[0] if listed else whole)
        estimates = survey.estimates(files)
        if listed and any(estimate.text_from == whole for estimate in estimates.values()):
            survey = self._survey(replace(self.parsing, text_names=(whole,)), whole)
            estimates = survey.estimates(files)
        return survey, estimates

    def _survey(self, parsing: Parsing, text_column: str) -> Survey:
        joined = parsing.template.possible_columns if parsing.template else ()
        needed = list(dict.fromkeys([*self.selected(text_column), *joined]))
        return Survey(parsing, text_column, None if self.columns is None else needed, self.skip)

    def selected(self, text_column: str) -> list[str]:
        named = (text_column if name == self.parsing.text_names[0] else name for name in self.columns or ())
        return list(dict.fromkeys(named))


@dataclass(frozen=True)
class Files(Source):
    asked: ReadOptions
    survey: Survey
    label: str
    files: Sequence[InputFile]
    passed: Sequence[InputFile] = field(repr=False)
    schema: pa.Schema
    estimates: Estimates = field(repr=False)
    commits: Mapping[str, str]
    text_column: str | None = None
    row_bytes: int = _ROW_BYTES
    grouped: bool = True
    loses_late_fields: bool = False
    named: frozenset[str] = frozenset()
    """The columns that stages look at."""
    awaited: frozenset[str] = frozenset()
    typed: frozenset[str] = frozenset()
    """The columns of which the survey or a search saw a value."""
    plans: dict[tuple[int, int, bool], list[Splits]] = field(default_factory=dict, repr=False, compare=False)
    """A cache that all copies of this source share, so that selecting other columns does not plan again."""
    widened: Mapping[str, str] = field(default_factory=dict)
    """The types that columns were given once a job had met values that the sample did not show."""
    is_passed_on: bool = False
    """True if only etl's stages see the rows, so that no code reads a column outside `named`."""
    template_columns: pa.Schema = field(default_factory=lambda: pa.schema([]))
    """The columns that hold the template's fields, whether or not they are selected."""
    revision: Revision | None = None

    @classmethod
    def find(cls, asked: ReadOptions) -> Files:
        selection = finding.Selection(asked.parsing.document == "file", asked.sidecars)
        (files, passed), commits = finding.find(asked.places, selection, asked.subset, asked.pins)
        survey, estimates = asked.survey(files)
        schema = typing.with_types(survey.schema(files, estimates), asked.types)
        label = ", ".join(map(str, asked.places))
        if not schema.names and (bad := next((file for file in files if estimates[file.name].fault), None)):
            raise InputError(f"{bad.name} holds no rows that can be read: {estimates[bad.name].fault}", bad.name)
        typed = frozenset(f.name for each in estimates.values() for f in each.schema if not pa.types.is_null(f.type))
        source = cls(asked, survey, label, files, passed, schema, estimates, commits, survey.text_column, typed=typed)
        source = source._with_template() if survey.parsing.template else source
        if survey.columns is None:
            return source._with_late_fields()
        selected = asked.selected(survey.text_column)
        for column in selected:
            is_text = column == survey.text_column
            source = source if is_text else source._with_column(column, search=True)
            source.require(column, "text_column" if is_text else "columns")
        return replace(source, schema=pa.schema(source.schema.field(name) for name in selected))

    def _with_template(self) -> Files:
        found = template_columns(self.survey, self.files, self.estimates, self.schema)
        kinds = {column.name: column.type for column in found} | {self.survey.text_column: pa.string()}
        schema = typing.with_types(self.schema, kinds)
        return replace(self, schema=schema, template_columns=found, named=frozenset(found.names))

    def naming(self, names: Collection[str], search: bool) -> Files:
        """The same source for a stage that looks at these columns. Without `search`, any that may come is added."""
        source = self
        for name in names if self.survey.columns is None else ():
            source = source._with_column(name, search)
        return replace(source, named=self.named | set(names).intersection(source.schema.names))

    def _with_column(self, name: str, search: bool) -> Files:
        if name in self.schema.names:
            return self
        if search:
            kind = self.survey.late_type(name, self.files, self.estimates)
        else:
            is_partly_seen = any(not each.is_looked_into for each in self.estimates.values())
            kind = pa.null() if is_partly_seen or rows.LATE_FIELDS in self.schema.names else None
        if kind is None:
            return self
        typed = self.typed if pa.types.is_null(kind) else self.typed | {name}
        return replace(self, schema=typing.with_types(self.schema, {name: typing.unify([kind])}), typed=typed)

    def with_types(self, types: Mapping[str, str]) -> Files:
        kinds = {name: typing.type_of(name, kind) for name, kind in types.items()}
        joined = {name: kind for name, kind in kinds.items() if name in self.template_columns.names}
        shown = {name: kind for name, kind in kinds.items() if name in self.schema.names or name not in joined}
        source = replace(self, template_columns=typing.with_types(self.template_columns, joined))
        return replace(source, schema=typing.with_types(self.schema, shown), widened={**self.widened, **types})

    @property
    def surveys(self) -> Estimates:
        return self.estimates

    def options(self) -> dict[str, Any]:
        parsing = self.survey.parsing
        chosen = {
            "text_columns": parsing.text_names[0] != self.text_column and parsing.text_names[0],
            "text_template": parsing.template and str(parsing.template),
            "document": parsing.document != "line" and parsing.document,
            "names": list(parsing.names),
            "quoting": parsing.quoting,
            "types": {name: str(kind) for name, kind in self.asked.types.items()},
            "widened_columns": dict(self.widened),
            **({self.revision.name: self.revision.number} if self.revision else {}),
            "reader_version": sorted({each.reader_version for each in self.estimates.values()} - {""}),
        }
        chosen_subset = {name: getattr(self.asked.subset, name) for name in ("split", "config", "revision")}
        subset = {**chosen_subset, "commits": dict(self.commits)} if self.commits else {}
        options = {"text_column": self.text_column, "split_size": self.asked.split_size, **subset}
        return options | {name: value for name, value in chosen.items() if value} | self._plugins

    @cached_property
    def _plugins(self) -> dict[str, str]:
        return versions_of({type(format_for(file, self.survey.parsing)) for file in self.files})

    def notes(self) -> list[str]:
        notes = Found([], list(self.passed)).notes() + notes_on_text(self.survey, self.estimates)
        if remarks := [estimate.note for estimate in self.estimates.values() if estimate.note]:
            notes.append(remarks[0] + (f", and so in {plural(len(remarks) - 1, 'other file')}" if remarks[1:] else ""))
        if self.loses_late_fields:
            notes.append(
                "an earlier version began this job, and took its JSON fields and their types from the first 128 KiB of "
                f"a file; {spell('overwrite', True)} reads them all"
            )
        is_plain = {file.name: isinstance(format_for(file, self.survey.parsing), PlainText) for file in self.files}
        others = {file.folder for file in self.files if not is_plain[file.name]} - {""}
        if stray := [file.name for file in self.files if file.folder in others and is_plain[file.name]]:
            notes.append(
                f"each {self.survey.parsing.document} of {plural(len(stray), '.txt file')} among other formats is a "
                f"row, such as those of {stray[0]}; to leave such files out, name the inputs with a glob"
            )
        return notes

    def about(self) -> dict[str, Any]:
        return models_behind(self.files)

    def as_planned(self, options: Mapping[str, Any]) -> Source:
        pins = {place: commit for place, commit in options.get("commits", {}).items() if place in self.commits}
        has_moved_on = any(self.commits[place] != commit for place, commit in pins.items())
        source = self
        if options.get("revision") == self.asked.subset.revision and has_moved_on:
            source = self._found_again(replace(self.asked, pins=pins))
        if source.revision and not source.revision.concerns(source, options):
            return replace(source, revision=None)
        return source

    def with_inputs_of(self, job: Job) -> Source:
        """Also read the sidecar files that `job` read, since format 1 took those for data."""
        read = {(_base_name(each.path), each.bytes) for each in job.inputs}
        sidecars = {file.location.name for file in self.passed if (file.location.name, file.size) in read}
        if sidecars := set(filter(is_sidecar, sidecars)):
            return self._found_again(replace(self.asked, sidecars=sidecars))
        return self

    def guessed_columns(self) -> dict[str, Any] | None:
        if not any(map(self.survey.is_json, self.files)):
            return None
        return {"asked": self.survey.columns, "types": _spelled(self.schema)}

    def with_columns_of(self, job: Job) -> Source:
        if job.options.get("text_template") != self.options().get("text_template"):
            return self  # another job, whose columns may lack the text
        widened = job.options.get("widened_columns")
        return (self.with_types(widened) if widened else self)._with_guesses_of(job)

    def _with_guesses_of(self, job: Job) -> Files:
        read = {(_base_name(each.path), each.bytes) for each in job.inputs}
        earlier = [file for file in self.files if (file.location.name, file.size) in read]
        stored = job.options.get("guessed_columns")
        if not earlier or not self.guessed_columns() or (stored and stored["asked"] != self.survey.columns):
            return self
        if stored is None:
            if job.begun_in_format > 1 and any(map(self.survey.is_json, earlier)):
                return self
            shown = self.survey.schema(earlier, self.survey.estimates(earlier, scanned=0))
            named = self.survey.columns or shown.names
            if not set(named) <= set(shown.names):
                return self
            stored = {"types": _spelled(pa.schema(map(shown.field, named)))}
        kept_as_read = set(earlier) if job.begun_in_format == 1 else set()
        others = [file for file in self.files if file not in kept_as_read]
        schema = self.survey.continued_schema(stored["types"], self.schema, others, self.estimates, self.named)
        if schema == self.schema:
            return self
        return replace(self, schema=schema, loses_late_fields=bool(kept_as_read))

    def _found_again(self, asked: ReadOptions) -> Files:
        source = Files.find(asked).naming([name for name in self.schema.names if name in self.named], search=False)
        source = replace(source, awaited=self.awaited, is_passed_on=self.is_passed_on, revision=self.revision)
        return replace(source, label=self.label, row_bytes=self.row_bytes, grouped=self.grouped)

    def require(self, column: str, option: str) -> None:
        if option == "text_column":
            refuse_media(Found(list(self.files), list(self.passed)), self.label)
        is_made = self.survey.parsing.template is not None and column == self.text_column
        may_skip = (self.asked.skip or is_made) and column in self.schema.names
        # Other columns may be in some files only, but a file without text is a mistake.
        for file in self.files if option == "text_column" and not may_skip else ():
            estimate = self.estimates[file.name]
            if estimate.is_certain and estimate.rows and column not in estimate.schema.names:
                raise self._without_text(file, column)
        if not self.schema.names:
            raise InputError(f"{self.files[0].name} holds no rows that can be read. Check the input.")
        super().require(column, option)

    def _without_text(self, file: InputFile, column: str) -> InputError:
        estimate = self.estimates[file.name]
        if other := next((each for each in self.files if column in self.estimates[each.name].schema.names), None):
            guess = rows.likely_text_column(column, estimate.schema.names)
            error = rows.no_such_column(file.name, column, estimate.schema.names, guess=f"{column},{guess}")
            return InputError(f"{error} Then each file uses the first name that it has: {other.name} has {column!r}.")
        error = rows.no_such_column(file.name, column, estimate.schema.names, guess=estimate.likely_text)
        return InputError(f"{error} {estimate.advice}".rstrip())

    def _with_late_fields(self) -> Files:
        """The source with the column `_late_fields`, for JSON fields that the sample may have missed."""
        if rows.LATE_FIELDS in self.schema.names or not any(each.has_more_fields for each in self.estimates.values()):
            return self
        return replace(self, schema=self.schema.append(pa.field(rows.LATE_FIELDS, typing.JSON)))

    def with_row_bytes(self, size: int) -> Source:
        return replace(self, row_bytes=max(self.row_bytes, size))

    @property
    def estimated_rows(self) -> int:
        return int(sum(self.estimates[file.name].rows for file in self.files))

    def with_partition_rows(self, count: int) -> Source:
        return self.with_row_bytes(-(-_GROWTH * self.asked.split_size // count))

    def for_names_by_input(self) -> Source:
        return replace(self, grouped=False)

    def plan(self, only: Collection[str] | None = None) -> list[Splits]:
        if only is not None:
            return self._plan(only)
        if (key := (self.asked.split_size, self.row_bytes, self.grouped)) not in self.plans:
            self.plans[key] = self._plan(None)
        return list(self.plans[key])

    def _plan(self, only: Collection[str] | None) -> list[Splits]:
        partitions: list[list[Split]] = []
        room = 0.0
        for file in self.files:
            if only is not None and file.name not in only:
                continue
            estimate = self.estimates[file.name]
            load = max(estimate.bytes, estimate.rows * self.row_bytes / _GROWTH) / self.asked.split_size
            splits = format_for(file, self.survey.parsing).cut(file, estimate, max(1, math.ceil(load)))
            if load > 1 or not self.grouped:
                partitions += ([split] for split in splits)
                room = 0
            elif splits:
                if load >= room or len(partitions[-1]) >= _FILES_IN_A_PARTITION:
                    partitions.append([])
                    room = 1
                partitions[-1] += splits
                room -= load
        return [tuple(splits) for splits in partitions]

    def reader(self) -> Reader:
        return self._reader(is_strict=False)

    def frame_reader(self) -> Reader:
        return self._reader(is_strict=True)

    def _reader(self, is_strict: bool) -> Reader:
        names = frozenset(self.schema.names)
        typed = {*self.typed, *self.widened, *self.asked.types, self.survey.text_column}
        parsing = replace(
            self.survey.parsing,
            columns=names,
            is_strict=is_strict and not self.loses_late_fields,
            unseen=names.difference(self.named, self.widened) if self.is_passed_on else frozenset(),
            converted=frozenset([*self.widened, *self.asked.types]),
            blank=frozenset(name for name in names - typed if rows.is_text(self.schema.field(name).type)),
            takes_all=self.survey.columns is None,
            awaited=self.awaited,
        )
        return FileReader(self.schema, parsing, self.survey.text_column, self.template_columns)


def _base_name(path: str) -> str:
    """Together with its size, this name identifies a file after its folder has moved."""
    return path.rpartition("/")[2]


def _spelled(schema: pa.Schema) -> dict[str, str]:
    return {field.name: str(field.type) for field in schema}
