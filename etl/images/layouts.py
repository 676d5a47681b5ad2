"""The three ways in which a table holds samples: as rows of metadata, with a column for each member, or whole."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.errors import InputError
from etl.base.spelling import flag, spell
from etl.base.tars.sample_fields import JSON, as_bytes, fields_in
from etl.base.tars.sample_keys import KEY
from etl.base.tars.whole_samples import MEMBERS, HeldMember, data_under, members_of, tar_bytes
from etl.images import parts
from etl.images.convert import Jpeg
from etl.images.extensions import as_jpeg, image_among, refuse_clash
from etl.images.metadata import IMAGE, Columns, json_of, stored_names
from etl.images.reasons import RowError
from etl.images.samples import Layout, Sample
from etl.run.graph import Result

GIVEN_KEY = "_given_key"
"""The key of a row whose source and position would not make a lasting one."""


@dataclass(frozen=True)
class MetadataRows(Layout):
    """Each row describes an image, and becomes a new sample: the JPEG, the caption, and the row as JSON."""

    columns: Columns
    labels: parts.Labels
    image_column: str = IMAGE

    def options(self) -> dict[str, Any]:
        options: dict[str, Any] = {}
        if self.columns.has_caption_lists:
            options["caption_list"] = "first"  # Format 1 wrote the whole list, and a resume must not mix the two.
        if self.columns.late_caption and not self.columns.caption:
            options["late_captions"] = True  # A resume must not mix them with the empty ones of an earlier release.
        return {**options, "caption_column": self.columns.caption, "image_column": self.image_column}

    def notes(self) -> list[str]:
        if self.columns.caption:
            return []
        if self.columns.late_caption:
            return [f"the first rows have no TEXT column, so captions may be empty, see {spell('caption_column')}"]
        return [f"captions are empty: there is no TEXT column, see {spell('caption_column')}"]

    def field_names(self) -> list[str]:
        return stored_names([name for name in self.columns.present if name != IMAGE])

    def samples(self, table: pa.Table) -> list[Sample]:
        samples = self.columns.samples(self.metadata_of(table))
        if self.image_column not in table.column_names:
            return samples
        images = table[self.image_column]
        return [sample._replace(image=partial(_image_in, images, place)) for place, sample in enumerate(samples)]

    def metadata_of(self, table: pa.Table) -> pa.Table:
        """These rows without their images. Of an image with a file name, the name stays."""
        if self.image_column not in table.column_names:
            return table
        images = table[self.image_column]
        if pa.types.is_struct(images.type) and "path" in images.type.names:
            return rows.with_column(table, self.image_column, pc.struct_field(images, "path"))
        return table.drop_columns(self.image_column)

    def with_jpegs(self, table: pa.Table, samples: Sequence[Sample], jpegs: Sequence[Jpeg | None]) -> Result:
        pairs = list(zip(samples, jpegs, strict=True))
        columns = {
            KEY: pa.array([jpeg and key for key, jpeg in zip(self._keys(table), jpegs, strict=True)], pa.string()),
            "jpg": pa.array([jpeg and jpeg.data for jpeg in jpegs], pa.large_binary()),
            "txt": pa.array([jpeg and sample.caption for sample, jpeg in pairs], pa.large_string()),
            JSON: pa.array([jpeg and json_of(sample.fields, jpeg) for sample, jpeg in pairs], pa.large_string()),
        }
        replaced = [name for name in columns if name in table.column_names]
        return Result(columns, drop=replaced, select=[*columns, *rows.STATUS.names, rows.ABOUT])

    def stored_image(self, row: pa.Table) -> bytes:
        return _image_in(row["jpg"], 0)

    def _keys(self, table: pa.Table) -> Sequence[str]:
        if GIVEN_KEY in table.column_names:
            return list(table[GIVEN_KEY].to_pylist())
        sources, positions = table[rows.SOURCE].to_pylist(), table[rows.POSITION].to_pylist()
        labels = {source: parts.label_of(source, self.labels) for source in set(sources)}
        return [parts.key_of(labels[source], position) for source, position in zip(sources, positions, strict=True)]


@dataclass(frozen=True)
class MemberColumns(Layout):
    """Samples with a key and a column for each extension, as `etl.read_shards` gives them. Other members stay."""

    image_column: str

    def options(self) -> dict[str, Any]:
        return {"image_column": self.image_column}

    def samples(self, table: pa.Table) -> list[Sample]:
        images, documents = table[self.image_column], self._documents(table)
        return [
            Sample(fields_in(documents[place]), image=partial(_image_in, images, place), identity={KEY: key})
            for place, key in enumerate(table[KEY].to_pylist())
        ]

    def with_jpegs(self, table: pa.Table, samples: Sequence[Sample], jpegs: Sequence[Jpeg | None]) -> Result:
        stored = as_jpeg(self.image_column)
        columns = {stored: pa.array([jpeg and jpeg.data for jpeg in jpegs], pa.large_binary())}
        if JSON in table.column_names:
            documents = [
                _describing(document, sample.image(), jpeg) if document and jpeg else document
                for document, sample, jpeg in zip(self._documents(table), samples, jpegs, strict=True)
            ]
            columns[JSON] = pa.array(documents, pa.large_binary())
        names = [stored if name == self.image_column else name for name in table.column_names]
        return Result(columns, drop=[self.image_column], select=names)

    def stored_image(self, row: pa.Table) -> bytes:
        return _image_in(row[as_jpeg(self.image_column)], 0)

    def _documents(self, table: pa.Table) -> list[bytes | None]:
        return list(map(as_bytes, table[JSON].to_pylist())) if JSON in table.column_names else [None] * table.num_rows


@dataclass(frozen=True)
class TarBytes(Layout):
    """Samples that are held whole, with their headers. Each may have other members, and those stay."""

    image_column: str | None
    """The extension of the image, if the user named it."""

    def options(self) -> dict[str, Any]:
        return {"image_column": self.image_column}

    def samples(self, table: pa.Table) -> list[Sample]:
        samples = []
        for key, members in zip(table[KEY].to_pylist(), members_of(table[MEMBERS]), strict=True):
            fields = fields_in(data_under(members, JSON))
            image = partial(self._image_data, members)
            samples.append(Sample(fields, image=image, identity={KEY: key}, members=members))
        return samples

    def with_jpegs(self, table: pa.Table, samples: Sequence[Sample], jpegs: Sequence[Jpeg | None]) -> Result:
        rebuilt = [jpeg and self._rebuilt(sample.members, jpeg) for sample, jpeg in zip(samples, jpegs, strict=True)]
        # Dropping the column first empties it in the rows that were rejected earlier, which may yet be staged.
        return Result({MEMBERS: pa.array(rebuilt, pa.large_binary())}, drop=[MEMBERS], select=table.column_names)

    def stored_image(self, row: pa.Table) -> bytes:
        converted = replace(self, image_column=self.image_column and as_jpeg(self.image_column))
        return converted.samples(row)[0].image()

    def require(self, first: pa.Table, where: str) -> None:
        """Refuse shards whose `first` samples all lack an image."""
        samples = [[member.extension for member in sample] for sample in members_of(first[MEMBERS])]
        if samples and not any(image_among(extensions, self.image_column) for extensions in samples):
            present = ", ".join(sorted({extension for extensions in samples for extension in extensions})[:30])
            raise InputError(
                f"The first samples of {where} have {present}, and not one image among them. "
                f"Name its extension with {spell('image_column')}."
            )

    def renamed(self, extensions: list[str]) -> list[str]:
        """What becomes of one sample's extensions."""
        image = image_among(extensions, self.image_column)
        return [as_jpeg(extension) if extension == image else extension for extension in extensions]

    def _image_data(self, members: Sequence[HeldMember]) -> bytes:
        return self._image_member(members).data

    def _image_member(self, members: Sequence[HeldMember]) -> HeldMember:
        extensions = [member.extension for member in members]
        if (image := image_among(extensions, self.image_column)) is None:
            raise RowError("no_image", f"the sample has {', '.join(filter(None, extensions)) or 'no extension'}")
        refuse_clash(extensions, image)
        return members[extensions.index(image)]

    def _rebuilt(self, members: Sequence[HeldMember], jpeg: Jpeg) -> bytes:
        image = self._image_member(members)
        rebuilt = []
        for member in members:
            name, data = member.name, member.data
            if member is image:
                data = jpeg.data
                name = name if as_jpeg(image.extension) == image.extension else name.rpartition(b".")[0] + b".jpg"
            elif member.extension.lower() == JSON:
                data = _describing(data, image.data, jpeg)
            rebuilt.append(member.changed(name, data))
        return tar_bytes(rebuilt)


def holds_images(kind: pa.DataType) -> bool:
    """Whether a column of this type can: as bytes, or as the struct that `datasets` stores."""
    if pa.types.is_struct(kind):
        return "bytes" in kind.names
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())


def _image_in(column: pa.ChunkedArray, place: int) -> bytes:
    cell = column[place].as_py()
    data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
    if data is None and path:
        advice = f"pass {flag('images')}, and the column as {flag('id_column')}"
        raise RowError("no_image", f"the row holds only the path {path}; {advice}")
    if data is None:
        raise RowError("no_image", "the row holds none")
    return bytes(data)


def _describing(document: bytes, before: bytes, jpeg: Jpeg) -> bytes:
    """A sample's JSON with the new image's size, if it records one, and its hash, if it had the old one's."""
    if jpeg.data == before:
        return document
    fields = fields_in(document)
    new: dict[str, Any] = {name: getattr(jpeg, name) for name in ("width", "height") if name in fields}
    if "sha256" in fields and fields["sha256"] == hashlib.sha256(before).hexdigest():
        new["sha256"] = jpeg.sha256
    return json.dumps(fields | new).encode() if fields | new != fields else document
