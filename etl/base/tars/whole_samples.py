"""Samples that pass through a dataframe whole: a key, and the tar bytes of the members, headers and all."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from etl.base.tars.archive import Archive
from etl.base.tars.sample_keys import split_name
from etl.base.tars.tar import END, Bytes, TarReader, file_header, padding, text

MEMBERS = "_members"


class HeldMember(NamedTuple):
    name: bytes
    extension: str
    header: bytes
    """Empty if it needs a new one, as a sparse file does, whose header does not fit its `data`."""
    data: bytes

    def changed(self, name: bytes, data: bytes) -> HeldMember:
        """It keeps its header only if both are the same as before."""
        return self if (name, data) == (self.name, self.data) else HeldMember(name, self.extension, b"", data)


def members_of(column: Any) -> list[list[HeldMember]]:
    """Each sample's members in a `MEMBERS` column. All are read as one archive, as each reader costs a thread."""
    samples: list[bytes] = [sample or b"" for sample in column.to_pylist()]
    ends = list(accumulate(map(len, samples)))
    found: list[list[HeldMember]] = [[] for _ in samples]
    row = 0
    for member in TarReader(Archive(iter([*filter(None, samples), END]), "a partition of samples")):
        while member.offset >= ends[row]:
            row += 1
        header = member.header if member.kind == "file" else b""
        found[row].append(HeldMember(member.name, text(split_name(member.name)[1]), header, member.content()))
    return found


def tar_bytes(members: Iterable[HeldMember]) -> bytes:
    """One sample's cell in a `MEMBERS` column."""
    chunks: list[Bytes] = []
    for member in members:
        chunks += (member.header or file_header(member.name, len(member.data)), member.data, padding(len(member.data)))
    return b"".join(chunks)


def data_under(members: Sequence[HeldMember], extension: str) -> bytes | None:
    return next((member.data for member in members if member.extension.lower() == extension), None)
