"""A corpus stage may read its input again to apply what it decided. The rows must then be the same."""

from __future__ import annotations

import pyarrow as pa

from etl.base import rows
from etl.base.errors import InputError


def require_same_rows(kept: pa.Table, summary: pa.Table, work: str) -> None:
    """`summary` has the position of each row that the first reading kept."""
    if not kept[rows.POSITION].equals(summary[rows.POSITION]):
        raise changed_rows_error(work)


def changed_rows_error(work: str) -> InputError:
    return InputError(
        f"{work} reads its input twice, and the rows were not the same the second time. "
        "Give any random step before it a seed, and pass overwrite=True."
    )
