import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from etl.sinks import parquet
from etl.sinks.token_parquet import pages, thrift


def written(*tables):
    file = io.BytesIO()
    with parquet.ParquetParts().open(lambda _: file, tables[0].schema) as append:
        for table in tables:
            append(table)
    return file.getvalue()


def token_table(lengths, largest, kind="int32", seed=0):
    """With columns of other kinds before, between and after those of tokens."""
    rng, offsets, count = np.random.default_rng(seed), np.cumsum([0, *lengths]), len(lengths)
    ids = rng.integers(0, largest, offsets[-1], kind, endpoint=True)
    mask = np.concatenate([np.arange(length) < rng.integers(length + 1) for length in lengths]).astype(np.int8)
    return pa.table(
        {
            "url": [f"page {row % 3}" for row in range(count)],
            "input_ids": pa.ListArray.from_arrays(offsets, ids),
            "meta": [{"score": row / 2, "tags": ["a"] * (row % 3)} if row % 5 else None for row in range(count)],
            "attention_mask": pa.LargeListArray.from_arrays(offsets, mask),
            "labels": pa.ListArray.from_arrays(offsets, np.where(mask, ids, -100)),
            **{f"number {n}": np.arange(count) * -n for n in range(16)},
        }
    )


@pytest.mark.parametrize(
    ("largest", "kind"), [(0, "int32"), (255, "int32"), (256, "int32"), (2**31 - 1, "int32"), (2**63 - 1, "int64")]
)
def test_rows_of_any_length_are_read_back_across_pages_and_groups(monkeypatch, largest, kind):
    monkeypatch.setattr(pages, "_PAGE_VALUES", 300)
    monkeypatch.setattr(parquet, "_GROUP_ROWS", 3)
    table = token_table([1, 1, 2, 63, 64, 65, 8192, 8193, 1, 299, 300, 301] * 4, largest, kind)
    file = pq.ParquetFile(io.BytesIO(written(table.slice(1), table)))
    assert file.read().equals(pa.concat_tables([table.slice(1), table]))
    assert (file.metadata.num_rows, file.num_row_groups) == (95, 32)
    columns = {chunk["path_in_schema"]: chunk for chunk in file.metadata.row_group(31).to_dict()["columns"]}
    assert "RLE_DICTIONARY" in columns["attention_mask.list.element"]["encodings"]
    assert columns["input_ids.list.element"]["num_values"] == 900
    assert columns["number 1"]["statistics"]["min"] == -47


def test_a_row_of_millions_of_tokens_is_read_back():
    table = token_table([3, 2**21 + 1, 5], 50_000)
    assert pq.read_table(io.BytesIO(written(table))).equals(table)


@pytest.mark.parametrize("odd", [None, [], [1, None], [2, 1], [-1]])
def test_a_group_with_an_unusual_list_is_read_back(odd):
    schema = pa.schema({"input_ids": pa.list_(pa.int32()), "attention_mask": pa.list_(pa.int8())})
    tables = [pa.table([lists, lists], schema=schema) for lists in ([[1, 0]], [[1], odd], [[0, 1]])]
    assert pq.read_table(io.BytesIO(written(*tables))).equals(pa.concat_tables(tables))


def test_lists_that_cannot_be_null_are_read_back():
    kinds = [pa.field("input_ids", pa.list_(pa.int32()), False), ("labels", pa.list_(pa.field("x", "int32", False)))]
    table = pa.table([[[1, 2]], [[3, 4]]], schema=pa.schema(kinds))
    assert pq.read_table(io.BytesIO(written(table))).to_pylist() == table.to_pylist()


def test_a_file_without_rows_has_its_columns():
    empty = token_table([1, 2], 9).slice(0, 0)
    assert pq.read_table(io.BytesIO(written(empty))).equals(empty)


def test_the_bytes_do_not_depend_on_how_a_table_is_chunked():
    table = token_table([5, 700, 3, 90], 50_000)
    assert written(pa.concat_tables([table.slice(0, 1), table.slice(1)])) == written(table)


def test_a_footer_of_arrow_is_encoded_again_byte_for_byte():
    file = io.BytesIO()
    pq.write_table(token_table([2, 3, 4], 9), file, write_page_index=True, sorting_columns=[pq.SortingColumn(0)])
    data = file.getvalue()
    footer = data[-8 - int.from_bytes(data[-8:-4], "little") : -8]
    assert thrift.encode(thrift.decode(footer)) == footer
