import json
import random

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.base import rows
from etl.jobs.tokenize import Tokenizing
from etl.text.tokens import pack as packing
from tests.outputs import column, packed_pieces
from tests.support import documents, write_jsonl

pytestmark = pytest.mark.usefixtures("client")
END = 9


def frame_of(**columns):
    return dd.from_pandas(rows.to_frame(pa.table(columns)), npartitions=1)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Every token of document n is 100 + n."""
    rng = random.Random(0)
    records = []
    for number in range(60):
        ids = [100 + number] * rng.randint(1, 40)
        labels = [id if rng.random() < 0.5 else -100 for id in ids]
        records.append({"input_ids": ids, "labels": labels, "weight": [number + 0.5] * len(ids), "topics": [1] * 50})
    return write_jsonl(tmp_path_factory.mktemp("in") / "a.jsonl", records), records


@pytest.mark.parametrize("layout", ["packed", "best-fit"])
def test_values_and_sources_stay_with_their_tokens(tmp_path, monkeypatch, numbered, layout):
    monkeypatch.setattr(packing, "PART_TOKENS", 500)
    path, records = numbered
    docs = etl.shuffle(etl.read(path, split_size="8KiB"))
    summary = etl.write_parquet(etl.pack(docs, 32, end_token_id=END, layout=layout, provenance=True), tmp_path)
    assert summary.files > 2
    assert "packing left behind the lists in topics" in summary.notes
    data, found = path.read_bytes(), {}
    for row in pq.read_table(tmp_path).to_pylist():
        start = 0
        assert set(row["document_sources"]) == {str(path)}
        for length, position in zip(row["document_lengths"], row["document_positions"], strict=True):
            number = json.loads(data[position:].partition(b"\n")[0])["input_ids"][0] - 100
            values = (row[name][start : start + length] for name in ("input_ids", "labels", "weight"))
            found.setdefault(number, []).extend(zip(*values, strict=True))
            start += length
        assert (row["labels"][start:], row["weight"][start:]) == ([-100] * (32 - start), [0] * (32 - start))
    for number, record in enumerate(records):
        end = (END, -100 if record["labels"][-1] == -100 else END, number + 0.5)
        expected = [*zip(record["input_ids"], record["labels"], record["weight"], strict=True), end]
        assert sorted(found[number]) == sorted(expected)


def test_padding_is_taken_off_every_column_and_a_row_that_does_not_line_up_is_rejected(tmp_path):
    frame = frame_of(
        input_ids=[[1, 5, 6], [7, 8, 1], [7, 8, 1], [3, END, 1]],
        attention_mask=[[0, 1, 1], [1, 1, 0], [1, 1, 0], [1, 1, 0]],
        labels=[[-100, -100, 6], [7], [7, None, 1], [3, END, -100]],
        answer=[[False, False, True]] * 4,
        position_ids=[[0, 0, 1], [0, 1, 0], [0, 1, 0], [0, 1, 0]],
    )
    summary = etl.write_parquet(etl.pack(frame, 6, end_token_id=END), tmp_path)
    assert column(tmp_path, "labels") == [[-100, 6, END, 3, END, -100]]
    assert column(tmp_path, "answer") == [[False, True, True, False, False, False]]
    assert column(tmp_path, "position_ids") == [[0, 1, 2, 0, 1, 0]]
    assert summary.rows.rejected == {"uneven_columns": 2}


def test_a_budget_cuts_the_labels_with_the_ids(tmp_path):
    frame = frame_of(input_ids=[[1, 2, 3, 4, 5]], labels=[[-100, 2, 3, 4, 5]])
    etl.write_parquet(etl.pack(frame, 4, end_token_id=END), tmp_path, tokens=3)
    assert column(tmp_path, "labels") == [[-100, 2, END, -100]]


def test_keep_names_the_columns_to_carry():
    frame = frame_of(input_ids=[[1]], labels=[[1]], weight=[[0.5]], url=["a"])
    assert "labels" not in etl.pack(frame, 4, end_token_id=END, keep=["weight"]).columns
    with pytest.raises(etl.UsageError, match="'url' is not"):
        etl.pack(frame, 4, end_token_id=END, keep=["url"])


def test_megatron_gets_a_file_of_sources_with_a_row_for_each_sequence(tmp_path, numbered):
    packed = etl.pack(etl.read(numbered[0]), 64, end_token_id=END, keep=[], provenance=True)
    assert etl.write_megatron(packed, tmp_path).about["data_path"] == [str(tmp_path / "part-00000")]
    sources = pq.read_table(tmp_path / "part-00000.sources.parquet").to_pylist()
    assert sum(sum(row["document_lengths"]) for row in sources) == len(np.fromfile(tmp_path / "part-00000.bin", "<i4"))
    assert len({position for row in sources for position in row["document_positions"]}) == 60
    assert etl.write_megatron(packed, tmp_path).status == "already complete"


def test_the_tokenize_job_mixes_dataframes_by_weight(tmp_path, small):
    frames = [etl.read(write_jsonl(tmp_path / f"{seed}.jsonl", documents(40, seed))) for seed in (1, 2)]
    job = Tokenizing(layout="best-fit", max_length=64)
    summary = job.write(frames, tmp_path / "out", small, tokens=1000, weights=[0.7, 0.3])
    assert [share["tokens"] for share in summary.about["mix"]] == [700, 300]
    assert sum(len(piece) for row in packed_pieces(tmp_path / "out") for piece in row) == 1000
