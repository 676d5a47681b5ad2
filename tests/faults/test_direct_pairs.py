"""Megatron pairs that are written straight from the source end the same after a fault at each step of their commit."""

import json
import signal
from pathlib import Path
from unittest.mock import patch

import pytest
from distributed import Client

import etl
from etl.run.write import even
from tests.faults.results import result
from tests.outputs import receipts
from tests.support import EVERYTHING, documents, write_jsonl

FAULTS = [("kill_driver", "after", "data"), ("kill_worker", "before", "receipt")]
if EVERYTHING:
    KINDS = [("kill_driver", "after"), ("kill_worker", "before"), ("storage_error", "before"), ("run_twice", "after")]
    FAULTS = [(*kind, step) for kind in KINDS for step in ("data", "rejects", "receipt")]


def write_pairs(address, source, tokenizer, out):
    with Client(address), patch.object(even, "LEAST_DIRECT_WEIGHT", Path(source).stat().st_size * 3 // 4):
        tokens = etl.tokenize(etl.read(source, split_size="4kB"), tokenizer, add_end_token=True)
        etl.write_megatron(tokens, out, progress=False)


@pytest.fixture(scope="module")
def undisturbed(drivers, small_tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pairs")
    source = write_jsonl(folder / "a.jsonl", [row for seed in range(4) for row in (*documents(25, seed), "")])
    status, log = drivers.call(write_pairs, (source, small_tokenizer, folder / "out"), folder).wait()
    assert status == 0, log
    assert list(receipts(folder / "out", "*")) and not receipts(folder / "out", "pass.*")
    return source, result(folder / "out")


@pytest.mark.parametrize(("kind", "moment", "step"), FAULTS)
def test_a_fault_leaves_the_pairs_of_an_undisturbed_run(
    drivers, small_tokenizer, undisturbed, tmp_path, kind, moment, step
):
    source, expected = undisturbed
    arguments = (source, small_tokenizer, tmp_path / "out")
    (tmp_path / "fault.json").write_text(json.dumps({"kind": kind, "moment": moment, "step": step, "spare": True}))
    status, log = drivers.call(write_pairs, arguments, tmp_path).wait()
    assert (tmp_path / "suffered.json").exists(), log
    if kind == "kill_driver":
        assert status == -signal.SIGKILL, log
        status, log = drivers.call(write_pairs, arguments, tmp_path).wait()
    assert status == 0, log
    assert result(tmp_path / "out") == expected
