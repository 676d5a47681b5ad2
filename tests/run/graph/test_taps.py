"""A user's own steps between `read` and the sink."""

import dataclasses

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pytest

import etl
from etl.run.output import audit
from etl.run.output.folder import Folder
from etl.run.output.lease import Lease
from tests.support import digests, documents, manifest, write_jsonl

pytestmark = pytest.mark.usefixtures("client")
TEXTS = documents(120)


@pytest.fixture
def docs(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": n, "text": text} for n, text in enumerate(TEXTS)])
    path.write_text("{broken\n" + path.read_text())
    return etl.read(path, split_size=8000)


def test_rows_that_own_code_drops_are_counted_and_named(docs, small, tmp_path):
    even = docs[docs["id"] % 2 == 0].assign(loud=lambda frame: frame["text"].str.upper())
    summary = etl.write_parquet(etl.tokenize(even, small, text_column="loud", keep=["id"]), tmp_path / "out")
    assert summary.rows.rejected == {"bad_json": 1, "dropped_by_user": 60}
    assert pd.read_parquet(tmp_path / "out")["id"].tolist() == list(range(0, 120, 2))
    rejects = list(audit.rejects(Folder.at(tmp_path / "out")))
    assert len({row["position"] for row in rejects}) == 61


def test_own_code_never_meets_a_rejected_row(docs, tmp_path):
    def lengths(frame):
        return frame.assign(size=[len(text) for text in frame["text"]])

    sized = etl.filter_text(docs).map_partitions(lengths, meta=docs._meta.assign(size=0))
    summary = etl.write_parquet(sized, tmp_path / "out")
    long = [text for text in TEXTS if len(text) >= 200]
    assert pd.read_parquet(tmp_path / "out")["size"].tolist() == list(map(len, long))
    assert summary.rows.rejected == {"bad_json": 1, "too_short": 120 - len(long)}


def test_choosing_columns_does_not_revive_rejected_rows(docs, tmp_path):
    summary = etl.write_parquet(etl.filter_text(docs)[["text"]], tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out")["text"].tolist() == [text for text in TEXTS if len(text) >= 200]
    assert (summary.rows.read, set(summary.rows.rejected)) == (121, {"bad_json", "too_short"})


def test_rows_dropped_after_the_status_columns_are_gone_are_still_counted(docs, tmp_path):
    bare = docs[["id", "text"]]
    summary = etl.write_parquet(bare[bare["id"] < 100], tmp_path / "out")
    assert (summary.rows.kept, summary.rows.rejected) == (100, {"bad_json": 1, "dropped_by_user": 20})


def test_a_row_that_becomes_several_counts_once(docs, tmp_path):
    doubled = docs.map_partitions(lambda frame: pd.concat([frame, frame]), meta=docs._meta)
    summary = etl.write_parquet(doubled, tmp_path / "out")
    assert (summary.rows.read, summary.rows.kept) == (121, 120)
    assert sum(file["rows"] for file in manifest(tmp_path / "out")["files"]) == 240


@pytest.mark.parametrize(
    "mix",
    [
        lambda frame: frame.repartition(npartitions=2),
        lambda frame: frame.shuffle("id"),
        lambda frame: dd.concat([frame[frame["id"] < 50], frame[frame["id"] >= 50]]),
    ],
    ids=["repartition", "shuffle", "concat"],
)
def test_the_rows_add_up_when_rows_move_between_partitions(docs, small, tmp_path, mix):
    moved = mix(docs[docs["id"] < 100])
    summary = etl.write_parquet(etl.tokenize(moved, small, keep=["id"]), tmp_path / "out")
    assert sorted(pd.read_parquet(tmp_path / "out")["id"]) == list(range(100))
    assert (summary.rows.read, summary.rows.rejected) == (121, {"bad_json": 1, "dropped_by_user": 20})


def test_a_sink_takes_a_dataframe_from_anywhere(small, tmp_path):
    frame = dd.from_pandas(pd.DataFrame({"text": ["one", None, "three", ""], "n": [1, 2, 3, 4]}), npartitions=2)
    summary = etl.write_parquet(etl.tokenize(frame, small, keep=["n"]), tmp_path / "tokens")
    assert summary.rows.rejected == {"empty_text": 1, "missing_text": 1}
    assert pd.read_parquet(tmp_path / "tokens")["n"].tolist() == [1, 3]
    merged = etl.tokenize(frame, small).repartition(npartitions=1)
    assert etl.write_parquet(merged, tmp_path / "merged").rows == summary.rows
    assert etl.write_jsonl(frame, tmp_path / "plain").rows.kept == 4
    assert etl.write_parquet(dd.read_parquet(tmp_path / "tokens"), tmp_path / "again").rows.kept == 2


def test_a_partition_is_cast_to_the_declared_types(docs, tmp_path):
    meta = docs._meta.assign(score=pd.Series(dtype="float64"))
    etl.write_parquet(docs.map_partitions(lambda frame: frame.assign(score=1), meta=meta), tmp_path / "out")
    assert pa.parquet.read_table(tmp_path / "out").schema.field("score").type == pa.float64()


def test_own_code_resumes_only_under_the_same_job_id(docs, tmp_path):
    frame, out = docs.assign(twice=docs["id"] * 2), tmp_path / "out"
    etl.write_parquet(frame, out)
    with pytest.raises(etl.OutputError, match="job_id"):
        etl.write_parquet(frame, out)
    etl.write_parquet(frame, out, overwrite=True, job_id="v1")
    before = digests(out)
    (out / "part-00001.parquet").unlink()
    assert etl.write_parquet(frame, out, job_id="v1").status == "complete"
    assert digests(out) == before
    with pytest.raises(etl.OutputError, match=r"'v1'.*'v2'"):
        etl.write_parquet(frame, out, job_id="v2")


def test_partition_numbers_survive_a_resume(docs, tmp_path):
    def number(frame, partition_info=None):
        return frame.assign(part=partition_info["number"])

    frame, out = docs.map_partitions(number, meta=docs._meta.assign(part=0)), tmp_path / "out"
    etl.write_parquet(frame, out, job_id="v1")
    (out / "part-00002.parquet").unlink()
    etl.write_parquet(frame, out, job_id="v1")
    assert set(pd.read_parquet(out / "part-00002.parquet")["part"]) == {2}


def test_a_unit_that_keeps_failing_is_named_and_can_be_skipped(docs, tmp_path):
    def fragile(frame):
        if 0 in set(frame["id"]):
            raise KeyError("no luck")
        return frame

    frame, out = docs.map_partitions(fragile, meta=docs._meta), tmp_path / "out"
    with pytest.raises(etl.IncompleteError, match=r"(?s)part-00000: .*a.jsonl\).*KeyError: 'no luck'") as caught:
        etl.write_parquet(frame, out, job_id="v1")
    assert caught.value.summary.files == docs.npartitions - 1
    assert not (out / ".etl/manifest.json").exists()
    etl.write_parquet(frame, out, job_id="v1", skip=True)
    assert "no luck" in manifest(out)["skipped"][0]


def test_stages_also_compute_without_a_sink(docs, small):
    tokens = etl.tokenize(docs, small, max_length=8)
    assert len(tokens.head(3)) == 3
    assert etl.rejected(tokens)["_reason"].compute().tolist() == ["bad_json"]
    assert etl.count_tokens(docs, small)["_tokens"].sum().compute() > 0


@pytest.mark.parametrize(
    "order", [lambda frame: frame.sort_values("id"), lambda frame: frame.set_index("id", drop=False)]
)
def test_steps_that_compute_while_dask_optimizes_work(docs, tmp_path, order):
    summary = etl.write_parquet(order(docs), tmp_path / "out")
    assert pd.read_parquet(tmp_path / "out")["id"].tolist() == list(range(120))
    assert (summary.rows.read, summary.rows.rejected) == (121, {"bad_json": 1})


def test_a_random_sample_can_be_tokenized(docs, small, tmp_path):
    summary = etl.write_parquet(etl.tokenize(docs.sample(frac=0.5, random_state=1), small), tmp_path / "out")
    assert summary.rows.read == 121 and 50 < summary.rows.kept < 70


def test_a_task_of_an_ended_run_cannot_write_into_the_next(tmp_path):
    folder = Folder.at(tmp_path / "out")
    with Lease(folder) as lease:
        pass
    folder = dataclasses.replace(folder, lease=lease.file)
    with pytest.raises(etl.StorageError, match="has ended"), folder.create("part-00000.jsonl") as file:
        file.write(b"late")
    with pytest.raises(etl.StorageError, match="has ended"):
        folder.commit("part-00000")
    assert folder.listing() == ({}, {})
