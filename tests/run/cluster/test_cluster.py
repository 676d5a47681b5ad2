import gc
import logging
import os
import select
import signal
import socket
import subprocess
import sys
import threading
from functools import partial

import pandas as pd
import pytest
from distributed import Client

import etl
from etl.run.cluster.connect import active_cluster
from etl.run.cluster.machine import size_cluster
from etl.run.cluster.open_cluster import cluster
from etl.run.cluster.workers import Cluster
from etl.run.graph.plan import numbered
from etl.run.schedule import Task
from etl.run.schedule.units import Lanes
from tests.support import documents, wait_until, write_jsonl

GIB = 2**30


@pytest.mark.parametrize(
    ("cores", "memory", "environment", "workers"),
    [
        (8, 32, {}, 8),
        (16, 8, {}, 7),
        (4, 1, {}, 1),
        (128, 512, {"SLURM_CPUS_PER_TASK": "4"}, 4),
        (128, 512, {"SLURM_CPUS_ON_NODE": "16", "SLURM_MEM_PER_NODE": "4096"}, 3),
        (128, 512, {"SLURM_CPUS_PER_TASK": "8", "SLURM_MEM_PER_CPU": "512"}, 3),
    ],
)
def test_the_local_cluster_fits_the_machine_and_the_allocation(cores, memory, environment, workers):
    count, limit = size_cluster(cores, memory * GIB, environment)
    assert count == workers and count * limit < memory * GIB


def test_a_worker_stays_in_its_lane_and_then_helps_the_longest():
    lanes = Lanes(Task(f"{lane}{n}", None, "", lane=lane) for lane, count in (("a", 2), ("b", 4)) for n in range(count))
    taken = [lanes.take(lane).name for lane in (None, None, "a", "a", "b", None)]
    assert (taken, bool(lanes)) == (["a0", "b0", "a1", "b1", "b2", "b3"], False)


def test_names_that_would_no_longer_sort_are_refused():
    assert numbered("part-", 99_999, 5) == "part-99999"
    with pytest.raises(etl.OutputError, match="--digits 6"):
        numbered("part-", 100_000, 5)


def test_a_run_that_holds_more_than_its_memory_spills_and_completes(tmp_path, small):
    tokens = etl.tokenize(
        etl.read(write_jsonl(tmp_path / "a.jsonl", documents(16_000, words=(1, 3))), split_size="2MB"),
        small,
        max_length=8192,
    )
    with cluster(workers=1, memory_limit="800MB", spill_dir=tmp_path / "spill") as client:
        before = list(client.nthreads())
        held = tokens.persist()
        held.map_partitions(len).compute()
        assert sum(path.stat().st_size for path in (tmp_path / "spill").glob("**/storage/*")) > 100_000_000
        assert etl.write_parquet(held, tmp_path / "out").rows.kept == 16_000
        assert list(client.nthreads()) == before


def test_a_worker_with_another_version_is_refused_before_work(tmp_path, client):
    def pretend(version):
        import etl

        etl.__version__ = version

    client.run(pretend, "0.0.1")
    try:
        with pytest.raises(etl.EtlError, match=r"has pretrain-etl 0.0.1, not "):
            etl.write_parquet(etl.read(write_jsonl(tmp_path / "a.jsonl", ["a"])), tmp_path / "out")
    finally:
        client.run(pretend, etl.__version__)
    assert not list((tmp_path / "out").glob("part-*"))


@pytest.mark.parametrize("hidden", ["input", "output"])
def test_a_worker_that_cannot_see_the_files_is_refused_before_work(tmp_path, client, hidden):
    # Only this process sees fsspec's memory, as only the login node sees its own /tmp.
    source = write_jsonl(tmp_path / "a.jsonl", ["a"])
    if hidden == "input":
        source = f"memory://{tmp_path.name}/a.jsonl"
        pd.DataFrame({"text": ["a"]}).to_json(source, orient="records", lines=True)
    out = f"memory://{tmp_path.name}/out" if hidden == "output" else tmp_path / "out"
    with pytest.raises(etl.EtlError, match=r"does not see what this machine sees: memory://"):
        etl.write_parquet(etl.read(source), out)


def test_a_worker_that_has_left_before_its_check_is_not_waited_for(client, caplog):
    with socket.create_server(("127.0.0.1", 0)) as gone, caplog.at_level(logging.INFO, "etl"):
        Cluster(client).check([f"tcp://127.0.0.1:{gone.getsockname()[1]}", *client.nthreads()], [])
        assert select.select([gone], [], [], 0)[0] == []
    assert "did not answer" not in caplog.text


def test_a_frozen_worker_is_named_and_replaced_and_so_is_one_that_leaves():
    with cluster(workers=1, resources={"GPU": 1}) as client, active_cluster() as started:
        assert (started.resources(), started.silent()) == ({"GPU"}, {})
        ((address, frozen),) = client.run(os.getpid).items()
        os.kill(frozen, signal.SIGSTOP)
        task = client.submit(os.getpid, resources={"GPU": 1})
        silent = wait_until(started.silent, 30)
        assert list(silent) == [address] and silent[address] > 5
        started.drop(address)
        assert started.silent() == {}
        assert task.result(timeout=60) != frozen

        client.cancel(task)
        wait_until(lambda: not any(client.has_what().values()))  # Dask retires no worker that alone holds a result
        (second,) = started.tend()
        client.sync(client.scheduler.retire_workers, workers=[second], close_workers=True)
        assert wait_until(lambda: started.tend().keys() - {second}, 60)


def test_a_worker_that_dask_has_paused_counts_as_silent(client):
    def set_status(name, dask_worker):
        dask_worker.status = type(dask_worker.status)[name]

    with active_cluster() as started:
        address = min(started.tend())
        assert started.resources() == set()
        client.run(set_status, "paused", workers=[address])
        try:
            assert list(wait_until(started.silent, 30)) == [address]
        finally:
            client.run(set_status, "running", workers=[address])
        wait_until(lambda: not started.silent(), 30)


def test_a_script_can_use_a_spawn_pool_inside_a_cluster(tmp_path):
    (tmp_path / "script.py").write_text("""
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import etl

def double(number):
    return 2 * number

print("imported", flush=True)
if __name__ == "__main__":
    with etl.cluster(workers=1) as client, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print(pool.submit(double, 2).result(), client.submit(double, 3).result())
""")
    shown = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True).stdout
    # The pool's process imports the script, and Dask's worker does not.
    assert shown.splitlines() == ["imported", "imported", "4 6"]


def test_scripts_in_the_current_folder_do_not_hide_modules_from_the_workers(tmp_path):
    for name in ("etl", "tokenize", "random"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('a script of the user ran')")
    write_jsonl(tmp_path / "in.jsonl", documents(5))
    command = [sys.executable, "-P", "-m", "etl", "clean", "in.jsonl", "-o", "out", "--workers", "1"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert len(pd.read_parquet(tmp_path / "out")) == 5


@pytest.mark.parametrize("is_ours", [True, False])
def test_a_collection_while_dask_profiles_does_not_freeze_a_worker(tmp_path, is_ours):
    def profile_amid_garbage():
        def frames():
            gc.collect()
            garbage = [threading.local()]  # freeing it takes the lock that `_current_frames` holds
            garbage.append(garbage)
            del garbage
            return sys._current_frames()

        gc.freeze()
        for threshold in range(1, 10):
            gc.set_threshold(threshold)
            assert threading.get_ident() in frames()
        return gc.isenabled()

    theirs = partial(Client, n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
    with cluster(workers=1) if is_ours else theirs() as client:
        etl.write_parquet(etl.read(write_jsonl(tmp_path / "a.jsonl", documents(5))), tmp_path / "out")
        assert list(client.run(profile_amid_garbage, callback_timeout=30).values()) == [True]
