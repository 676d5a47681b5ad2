import io
import struct
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pytest

import etl
from etl.base import rows
from etl.run.write import even
from etl.sinks import megatron, megatron_files
from etl.sinks.megatron import write_megatron
from etl.text.tokens.pack import end_documents
from etl.text.validation import split_validation
from tests.outputs import column, receipts, rejects
from tests.support import digests, documents, manifest, write_jsonl

pytestmark = pytest.mark.usefixtures("client")


def sequences(prefix):
    """Read a pair by the format's description. tests/test_trainers.py has Megatron's own reader do it."""
    index, data = Path(f"{prefix}.idx").read_bytes(), Path(f"{prefix}.bin").read_bytes()
    magic, version, code, count, bounds = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version, bounds, len(index)) == (b"MMIDIDX\0\0", 1, count + 1, 34 + 20 * count + 8)
    assert np.frombuffer(index, "<i8", bounds, 34 + 12 * count).tolist() == list(range(bounds))
    spans = zip(np.frombuffer(index, "<i4", count, 34), np.frombuffer(index, "<i8", count, 34 + 4 * count), strict=True)
    return [np.frombuffer(data, {8: "<u2", 4: "<i4"}[code], length, offset).tolist() for length, offset in spans]


def frame(*ids):
    return dd.from_pandas(rows.to_frame(pa.table({"input_ids": list(ids)})), npartitions=2)


@pytest.fixture
def docs(tmp_path):
    return etl.read(write_jsonl(tmp_path / "a.jsonl", [*documents(120), ""]), split_size="8KiB")


def test_each_document_is_a_sequence_with_one_end_token(tmp_path, docs, small):
    etl.write_parquet(etl.tokenize(docs, small, layout="ragged"), tmp_path / "plain")
    summary = write_megatron(etl.tokenize(docs, small, layout="ragged", add_end_token=True), tmp_path / "out")
    (prefix,) = summary.about["data_path"]
    assert sequences(prefix) == [[*ids, 0] for ids in column(tmp_path / "plain", "input_ids")]
    assert f"--data-path {prefix} --split 100,0,0" in str(summary)
    assert (summary.rows.read, summary.rows.kept) == (121, 120)
    assert summary.tokens * 2 == Path(f"{prefix}.bin").stat().st_size


def test_a_large_corpus_with_a_split_gives_several_pairs_for_training(tmp_path, docs, small, monkeypatch):
    monkeypatch.setattr(megatron, "PAIR_SEQUENCES", 50)
    tokens = etl.tokenize(split_validation(docs, 0.2), small, layout="ragged", add_end_token=True, max_length=40)
    summary = write_megatron(tokens, tmp_path / "out")
    train, held_out = (
        [ids for p in summary.about[key] for ids in sequences(p)] for key in ("data_path", "valid_data_path")
    )
    assert len(summary.about["data_path"]) > 1
    assert len(train) + len(held_out) == 120 > len(train)
    assert max(map(len, train)) == 40
    assert {ids[-1] for ids in train} == {0}
    [held_out_prefix] = summary.about["valid_data_path"]
    weighted = " ".join(f"{sum(map(len, sequences(prefix)))} {prefix}" for prefix in summary.about["data_path"])
    assert summary.notes[-1] == f"pass Megatron --train-data-path {weighted} --valid-data-path {held_out_prefix}"


@pytest.mark.parametrize(("size", "kind"), [(65_536, "uint16"), (65_537, "int32"), (None, "int32")])
def test_the_token_type_holds_the_whole_vocabulary(tmp_path, size, kind):
    ids = [[0, (size or 200_000) - 1], [7]]
    summary = write_megatron(frame(*ids), tmp_path, vocabulary_size=size)
    assert (summary.about["token_type"], sequences(tmp_path / "part-00000")) == (kind, ids)


def test_an_id_beyond_the_vocabulary_fails_rather_than_wraps(tmp_path):
    with pytest.raises(etl.IncompleteError, match="65536 do not fit uint16"):
        write_megatron(frame([1], [65_536]), tmp_path, vocabulary_size=100)
    assert not list(tmp_path.glob("*.bin"))


def test_an_index_that_is_written_in_batches_is_the_same(monkeypatch):
    def index():
        megatron_files.write_index(file := io.BytesIO(), np.array([2**30, 3, 2**30, 2**30], np.int32), "uint16")
        return file.getvalue()

    whole = index()
    monkeypatch.setattr(megatron_files, "_INDEX_BATCH", 2)
    assert index() == whole
    assert np.frombuffer(whole, "<i8", 4, 34 + 16).tolist() == [0, 2**31, 2**31 + 6, 2**32 + 6]


def test_ids_are_ended_exactly_where_only_some_partitions_fit_two_bytes(tmp_path):
    summary = write_megatron(end_documents(frame([65_535], [1, 9], [65_536], [2]), 9), tmp_path)
    assert sequences(*summary.about["data_path"]) == [[65_535, 9], [1, 9], [65_536, 9], [2, 9]]


@pytest.fixture
def large_source(tmp_path, monkeypatch):
    """Small, but over the size from which pairs are written directly."""
    path = write_jsonl(tmp_path / "b.jsonl", [*documents(60), "", *documents(60, 1)])
    monkeypatch.setattr(even, "LEAST_DIRECT_WEIGHT", path.stat().st_size * 3 // 4)
    return etl.read(path, split_size="4KiB")


@pytest.mark.parametrize(
    "options", [{"add_end_token": True, "provenance": True}, {"layout": "padded", "max_length": 50}]
)
def test_a_large_source_is_written_without_staging_and_gives_the_same_sequences(tmp_path, large_source, small, options):
    tokens, direct, staged = etl.tokenize(large_source, small, **options), tmp_path / "direct", tmp_path / "staged"
    ours, one = write_megatron(tokens, direct), write_megatron(tokens, staged, part_size="4GB")
    assert list(receipts(direct, "pass.*")) == [] and len(ours.about["data_path"]) == 4
    assert [ids for prefix in ours.about["data_path"] for ids in sequences(prefix)] == sequences(
        *one.about["data_path"]
    )
    assert (ours.rows, ours.tokens, rejects(direct)) == (one.rows, one.tokens, rejects(staged))
    assert manifest(direct)["counts"]["cut"] == manifest(staged)["counts"]["cut"]
    assert column(direct, "document_positions") == column(staged, "document_positions")


def test_a_lost_pair_is_written_again_as_it_was_planned(tmp_path, large_source, small, monkeypatch):
    tokens, out = etl.tokenize(large_source, small, add_end_token=True), tmp_path / "out"
    first, whole, others = write_megatron(tokens, out), digests(out), receipts(out, "part-0000[023]*")
    (out / "part-00001.idx").unlink()
    monkeypatch.undo()
    assert write_megatron(tokens, out).rows == first.rows
    assert (digests(out), receipts(out, "part-0000[023]*")) == (whole, others)


def test_an_output_that_was_begun_with_staging_goes_on_that_way(tmp_path, large_source, small, monkeypatch):
    tokens, out = etl.tokenize(large_source, small, add_end_token=True), tmp_path / "out"
    with monkeypatch.context() as patch:
        patch.setattr(even, "LEAST_DIRECT_WEIGHT", 2**40)
        write_megatron(tokens, out)
    whole = digests(out)
    (out / "part-00000.bin").unlink()
    assert len(write_megatron(tokens, out).about["data_path"]) == 1 and digests(out) == whole


def test_slow_work_is_staged_so_that_a_kill_loses_little(tmp_path, large_source, small):
    tokens = etl.tokenize(large_source, small.with_engine("reference"), add_end_token=True)
    assert len(write_megatron(tokens, tmp_path / "out").about["data_path"]) == 1


def test_pairs_are_written_directly_to_s3_too(tmp_path, large_source, small, minio, bucket):
    tokens = etl.tokenize(large_source, small, add_end_token=True)
    write_megatron(tokens, tmp_path / "out")
    paths = write_megatron(tokens, bucket, storage_options=minio.options).about["data_path"]
    assert paths == [f"{bucket}/part-0000{number}" for number in range(4)]
    for file in (tmp_path / "out").glob("part-*"):
        assert minio.fs.cat(f"{bucket}/{file.name}") == file.read_bytes()
