"""Writing rows several times."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from etl.base import rows
from etl.base.arrays import Indices
from etl.base.tars.sample_keys import KEY, split_name
from etl.base.tars.whole_samples import MEMBERS, HeldMember, members_of, tar_bytes


def repeated(table: pa.Table, copies: Indices) -> pa.Table:
    """Each row as often as `copies` says, with its copies next to each other.

    Loaders take neighbours with one key for one sample, so those of a sample get the keys KEY_copy1, KEY_copy2, ...
    """
    originals = np.repeat(np.arange(table.num_rows), copies)
    if KEY not in table.column_names or not rows.is_text(table[KEY].type):
        return table.take(originals)
    suffixes = [f"_copy{n + 1}" if count > 1 else "" for count in copies.tolist() for n in range(count)]
    keys = zip(table[KEY].take(originals).to_pylist(), suffixes, strict=True)
    result = rows.with_column(
        table.take(originals), KEY, pa.array([key and key + suffix for key, suffix in keys], table[KEY].type)
    )
    if MEMBERS not in table.column_names:
        return result
    samples, stored = members_of(table[MEMBERS]), table[MEMBERS].to_pylist()
    tars = [
        tar_bytes(_renamed(member, suffix.encode()) for member in samples[row]) if suffix else stored[row]
        for row, suffix in zip(originals.tolist(), suffixes, strict=True)
    ]
    return rows.with_column(result, MEMBERS, pa.array(tars, table[MEMBERS].type))


def _renamed(member: HeldMember, suffix: bytes) -> HeldMember:
    """With `suffix` after its key."""
    key = split_name(member.name)[0]
    # The key of macOS's ._cat.jpg is cat.
    end = len(key) if member.name.startswith(key) else len(key) + len("._")
    return member.changed(member.name[:end] + suffix + member.name[end:], member.data)
