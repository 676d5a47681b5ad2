"""The stage that moves columns into each sample's KEY.json."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from etl.base import rows
from etl.base.tars.sample_fields import JSON
from etl.base.tars.sample_keys import split_name
from etl.base.tars.whole_samples import MEMBERS, HeldMember, data_under, members_of, tar_bytes
from etl.run.graph import Result, Stage
from etl.sinks.shards.members import with_fields_in_json


@dataclass(frozen=True)
class IntoJson(Stage):
    """There no name can be taken for the extension of a member, and samples with other fields have the same columns."""

    fields: tuple[str, ...]

    name = "fields"

    def field_names(self) -> Sequence[str]:
        return self.fields

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        if MEMBERS not in kept.column_names:
            merged = with_fields_in_json(kept, self.fields)
            return Result({JSON: merged[JSON]}, merged[rows.REASON], merged[rows.DETAIL], drop=self.fields)
        samples = members_of(kept[MEMBERS])
        documents = pa.array([data_under(members, JSON) for members in samples], pa.large_binary())
        merged = with_fields_in_json(kept.append_column(JSON, documents), self.fields)
        pairs = zip(samples, merged[JSON].to_pylist(), strict=True)
        rebuilt = pa.array(
            [document and _with_json(members, document) for members, document in pairs], pa.large_binary()
        )
        return Result({MEMBERS: rebuilt}, merged[rows.REASON], merged[rows.DETAIL], drop=self.fields)


def _with_json(members: Sequence[HeldMember], document: bytes) -> bytes:
    """The tar bytes of a sample, with `document` as its KEY.json."""
    old = next((member for member in members if member.extension.lower() == JSON), None)
    name = old.name if old else split_name(members[0].name)[0] + f".{JSON}".encode()
    new = HeldMember(name, JSON, b"", document)
    return tar_bytes([new if member is old else member for member in members] if old else [*members, new])
