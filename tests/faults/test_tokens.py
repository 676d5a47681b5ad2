"""The ways of committing that only large token jobs take end the same after a fault at each of their steps."""

import json
import signal
from functools import cache
from pathlib import Path
from unittest.mock import patch

import pytest
from distributed import Client

import etl
from etl.run.corpus import passes
from etl.run.output.folder import Folder
from etl.run.write import even
from etl.sinks.measure import Tokens
from tests.faults.results import result
from tests.support import EVERYTHING, documents, write_jsonl

# Each job, with its output and the start of a unit's name that shows the way it took.
JOBS = {
    "pairs": ("out", "part-00003"),
    "front": ("out", "pass.1.front"),
    "short front": ("out.jsonl", "pass.1.scatter"),
}
FAULTS = [
    ("pairs", "kill_driver", "data"),
    ("pairs", "kill_worker", "receipt"),
    ("short front", "kill_driver", "staging"),
]
MOMENTS = {"kill_driver": "after", "kill_worker": "before", "storage_error": "before", "run_twice": "after"}
if EVERYTHING:
    FAULTS = [
        (job, kind, step)
        for job in JOBS
        for kind in MOMENTS
        for step in ("data" if job == "pairs" else "staging", "rejects", "receipt")
        # The driver itself writes the rejects of a single file, so no task can be struck there.
        if (job, step) != ("short front", "rejects") or kind in ("kill_driver", "storage_error")
    ]


def write(address, job, source, tokenizer, out):
    """The limits are lowered until this small input counts as large."""
    docs = etl.read(source, split_size="8kB")
    with (
        Client(address),
        patch.object(even, "LEAST_DIRECT_WEIGHT", Path(source).stat().st_size * 3 // 4),
        patch.object(passes, "PARTITION_BYTES", 4000),
        patch.object(Tokens, "most_bytes", 8 if job == "front" else 0.01),
    ):
        if job == "pairs":
            etl.write_megatron(etl.tokenize(docs, tokenizer, add_end_token=True), out, progress=False)
        elif job == "front":
            tokens = etl.tokenize(etl.shuffle(docs), tokenizer, layout="best-fit", max_length=64)
            etl.write_parquet(tokens, out, tokens=1000, progress=False)
        else:
            etl.write_jsonl(etl.count_tokens(etl.shuffle(docs), tokenizer), out, tokens=6000, progress=False)


@pytest.fixture(scope="module")
def undisturbed(drivers, small_tokenizer, tmp_path_factory):
    # Enough rows are bad that the smallest draw meets one.
    rows = [row for seed in range(4) for row in (*documents(25, seed), "", *[{"text": None}] * 8)]
    source = write_jsonl(tmp_path_factory.mktemp("in") / "a.jsonl", rows)

    @cache
    def run(job):
        (name, unit), folder = JOBS[job], tmp_path_factory.mktemp("whole")
        status, log = drivers.call(write, (job, source, small_tokenizer, folder / name), folder).wait()
        assert status == 0, log
        assert any(file.startswith(f"receipts/{unit}") for file in Folder.existing(folder / name).state.listing())
        return source, result(folder / name)

    return run


@pytest.mark.parametrize(("job", "kind", "step"), FAULTS)
def test_a_fault_leaves_the_output_of_an_undisturbed_run(
    drivers, small_tokenizer, undisturbed, tmp_path, job, kind, step
):
    (source, expected), out = undisturbed(job), tmp_path / JOBS[job][0]
    fault = {"kind": kind, "moment": MOMENTS[kind], "step": step, "spare": step != "rejects"}
    (tmp_path / "fault.json").write_text(json.dumps(fault))
    status, log = drivers.call(write, (job, source, small_tokenizer, out), tmp_path).wait()
    assert (tmp_path / "suffered.json").exists(), log
    if kind == "kill_driver":
        assert status == -signal.SIGKILL, log
        status, log = drivers.call(write, (job, source, small_tokenizer, out), tmp_path).wait()
    assert status == 0, log
    assert result(out) == expected
