"""Reading what a job wrote."""

import pyarrow.parquet as pq

from etl.run.output import audit
from etl.run.output.folder import Folder


def column(out, name):
    return [value for path in sorted(out.glob("*.parquet")) for value in pq.read_table(path)[name].to_pylist()]


def rejects(out):
    return list(audit.rejects(Folder.at(out)))


def packed_pieces(out):
    """For each packed row, the tokens of each of its documents."""
    rows = []
    for ids, mask, lengths in zip(
        *(column(out, n) for n in ("input_ids", "attention_mask", "document_lengths")), strict=True
    ):
        assert mask == [1] * sum(lengths) + [0] * (len(ids) - sum(lengths))
        rows.append([ids[sum(lengths[:n]) : sum(lengths[: n + 1])] for n in range(len(lengths))])
    return rows


def receipts(out, pattern):
    """When each receipt that matches was written."""
    return {path.name: path.stat().st_mtime_ns for path in (out / ".etl/receipts").glob(pattern)}
