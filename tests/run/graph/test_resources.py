"""Stages that need a Dask resource. No test needs a real GPU, since a resource is only a label."""

import os
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import distributed
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import etl
from etl.run.cluster.connect import local_client
from etl.run.cluster.options import ClusterOptions
from etl.run.graph import Result, Stage
from etl.text.tokens import encoder
from etl.text.tokens.tokenizer import load_tokenizer
from tests.outputs import column, rejects
from tests.support import digests, documents, train_tokenizer, write_jsonl

TEXTS = [*documents(30), "", "short", *documents(30, seed=1)]
GPU = {"GPU": 1}


def stages():
    """Defined here so that they are pickled by value, since workers cannot import this module."""

    def held():
        state = distributed.get_worker().state
        task = state.tasks[distributed.worker.thread_state.key]
        return state.total_resources.get("GPU", 0), (task.resource_restrictions or {}).get("GPU", 0)

    @dataclass(frozen=True)
    class Measure(Stage):
        resources: dict
        dies_once_at: str = ""
        dies_on: str = ""

        name = "measure"
        reads = ("text",)

        def setup(self):
            assert not self.resources or held() == (1, 1)
            return 300

        def result_schema(self, table):
            return table.schema.append(pa.field("length", pa.int32()))

        def apply(self, kept, most):
            assert not self.resources or held() == (1, 1)
            if self.dies_once_at and not Path(self.dies_once_at).exists():
                Path(self.dies_once_at).touch()
                os._exit(1)
            if self.dies_on in kept["text"].to_pylist():
                os._exit(1)
            lengths = pc.utf8_length(kept["text"])
            result = Result({"length": lengths}, counts={"seen": len(kept)})
            return result.reject(pc.greater(lengths, most), "wordy", lengths)

    @dataclass(frozen=True)
    class Watch(Stage):
        name = "watch"
        only_marks = True

        def apply(self, kept, prepared):
            has, holds = held()
            return Result(counts={"holding": holds, "with_gpu": has, "without_gpu": 1 - has})

    @dataclass(frozen=True)
    class Crowd(Stage):
        """Notes how many partitions are in memory on its worker."""

        change: int
        name = "crowd"
        only_marks = True

        def apply(self, kept, prepared):
            inside = vars(distributed.get_worker()).setdefault("inside", [])
            inside.append(1) if self.change > 0 else inside.pop()
            time.sleep(0.02)
            return Result(counts={f"of_{len(inside)}": 1})

    return Measure, Watch, Crowd


Measure, Watch, Crowd = stages()


@pytest.fixture(scope="module")
def with_gpus():
    with local_client(2, 2 * 2**30, ClusterOptions(resources=GPU)) as client:
        yield client


@pytest.fixture
def one_gpu(with_gpus):
    """Takes the resource from one worker, and gives it back afterwards."""

    async def set_gpus(dask_worker, amount):
        await dask_worker.set_resources(GPU=amount)

    other = [min(with_gpus.nthreads())]
    with_gpus.run(set_gpus, amount=0, workers=other)
    yield with_gpus
    with_gpus.run(set_gpus, amount=1, workers=other)


@pytest.fixture
def docs(tmp_path):
    return etl.read(write_jsonl(tmp_path / "a.jsonl", TEXTS), split_size=2000).pipe(etl.filter_text, min_chars=10)


def outcome(summary, out):
    counts = {name: count for name, count in summary.counts.items() if not name.startswith("watch.")}
    return digests(out), summary.rows, counts, rejects(out)


@pytest.mark.parametrize("sink", [{}, {"part_size": "1MB"}, {"tokens": 900}], ids=["parts", "joined", "budget"])
def test_only_the_stage_holds_the_resource_and_the_output_is_the_same(with_gpus, docs, tmp_path, sink):
    tokenizer, results = train_tokenizer(tmp_path / "tokenizer"), []
    for out, resources in ((tmp_path / "plain", {}), (tmp_path / "gpu", GPU)):
        measured = Watch().lift(Measure(resources).lift(Watch().lift(docs)))
        summary = etl.write_parquet(etl.tokenize(measured, tokenizer, keep=["length"]), out, **sink)
        assert summary.counts["watch.with_gpu"] and not summary.counts.get("watch.holding")
        results.append(outcome(summary, out))
    assert results[0] == results[1] and results[0][1].rejected["wordy"]


def test_other_stages_also_run_on_workers_without_the_resource(one_gpu, docs, tmp_path):
    summary = etl.write_parquet(Watch().lift(Crowd(-1).lift(Measure(GPU).lift(Crowd(1).lift(docs)))), tmp_path / "out")
    assert summary.counts["watch.without_gpu"] and summary.counts["measure.seen"] == 60


def test_a_worker_holds_one_partition_more_than_it_has_threads(with_gpus, docs, tmp_path, monkeypatch):
    monkeypatch.setattr("etl.run.schedule.scheduler.TASKS_PER_THREAD", 8)
    crowded = Crowd(-1).lift(Measure(GPU).lift(Crowd(1).lift(docs)))
    for attempt in range(10):  # whether a worker gets ahead in one short job depends on timing
        summary = etl.write_parquet(crowded, tmp_path / f"out{attempt}")
        most = max(name for name in summary.counts if name.startswith("crowd."))
        if most != "crowd.of_1":
            break
    assert most == "crowd.of_2"


def test_a_step_with_resources_between_plain_dask_and_a_corpus_stage_keeps_the_account(with_gpus, docs, tmp_path):
    summaries = []
    for name, resources in (("plain", None), ("gpu", GPU)):
        stepped = etl.step(docs[docs["text"].str.len() < 500], lambda rows: rows[1:], resources=resources)
        summaries.append(etl.write_parquet(etl.deduplicate(stepped), tmp_path / name))
    assert summaries[0].rows == summaries[1].rows and summaries[1].rows.rejected["lambda"]
    assert (digests(tmp_path / "plain"), rejects(tmp_path / "plain")) == (
        digests(tmp_path / "gpu"),
        rejects(tmp_path / "gpu"),
    )


def test_a_worker_that_dies_in_the_stage_loses_and_repeats_nothing(with_gpus, docs, tmp_path):
    plain = etl.write_parquet(Measure({}).lift(docs), tmp_path / "plain")
    summary = etl.write_parquet(Measure(GPU, dies_once_at=str(tmp_path / "died")).lift(docs), tmp_path / "gpu")
    assert (tmp_path / "died").exists()
    assert outcome(summary, tmp_path / "gpu") == outcome(plain, tmp_path / "plain")


def test_rows_that_always_kill_the_worker_fail_only_their_unit(with_gpus, tmp_path):
    docs = etl.read([write_jsonl(tmp_path / f"{name}.jsonl", [name]) for name in ("bad", "good")], split_size=1)
    with pytest.raises(etl.IncompleteError, match=r"1 unit failed:\n.*bad.jsonl.*Its worker died each time"):
        etl.write_parquet(Measure(GPU, dies_on="bad").lift(docs), tmp_path / "out", name_by_input=True)
    assert column(tmp_path / "out", "text") == ["good"]


def test_a_setup_that_needs_a_resource_is_never_run_to_find_the_columns(docs):
    @dataclass(frozen=True)
    class Undeclared(Stage):
        name = "undeclared"
        resources = GPU

        def setup(self):
            raise AssertionError

    with pytest.raises(etl.UsageError, match="Give it a result_schema"):
        Undeclared().lift(docs)


def test_a_new_thread_takes_over_the_encoder_of_one_that_has_ended(tmp_path):
    tokenizer, found = load_tokenizer(train_tokenizer(tmp_path)), []
    for _ in range(2):
        thread = threading.Thread(target=lambda: found.append(encoder.encoder_for(tokenizer.definition, "tokenizers")))
        thread.start()
        thread.join()
    assert found[0] is found[1]
