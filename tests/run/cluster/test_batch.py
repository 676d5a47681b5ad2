"""Cluster files, job scripts as text, and whole jobs on a real Slurm."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest
from distributed import Client

import etl
from etl.run.cluster import batch
from etl.run.cluster.batch import arguments_for, cluster_class, forwarded
from etl.run.cluster.cluster_file import ClusterFile
from etl.run.cluster.connect import active_cluster
from etl.run.cluster.open_cluster import cluster
from tests import commands
from tests.slurm import SETTINGS, ask, cluster_flag, queue
from tests.support import ROOT, digests, manifest, run_etl, start_etl, wait_until


@pytest.mark.parametrize(("text", "jobs"), [("8", (8, 8)), ("[0, 20]", (0, 20)), ("2-20", (2, 20)), ("2:20", (2, 20))])
def test_a_cluster_file_gives_jobs_and_leaves_other_keys_alone(tmp_path, text, jobs):
    (tmp_path / "c.yaml").write_bytes(
        f"\ufefftype: Slurm\r\njobs: {text}\r\nwalltime: 12:00:00\r\ncores: 4\r\n".encode()
    )
    file = ClusterFile.load(tmp_path / "c.yaml")
    assert (file.type, file.min_jobs, file.max_jobs) == ("slurm", *jobs)
    assert file.arguments == {"walltime": "12:00:00", "cores": 4}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "condor"}, "one of slurm, pbs, lsf, sge"),
        ({"jobs": [5, 2]}, "Give a number"),
        ({"jobs": 0}, "Give a number"),
        ({"partition": "x"}, "unexpected keyword argument 'partition'"),
        ({"cores": None}, "cores and memory"),
        ({"resources": "GPU"}, "must map names"),
        ({"resources": {"GPU; ls": 1}}, "must map names"),
    ],
)
def test_a_wrong_cluster_file_names_the_mistake(settings, message, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(etl.UsageError, match=message), cluster({**SETTINGS, **settings}):
        pytest.fail("it started")


@pytest.mark.parametrize(
    ("kind", "directive"),
    [
        ("slurm", "#SBATCH -t 01:00:00"),
        ("pbs", "#PBS -l walltime=01:00:00"),
        ("lsf", "#BSUB -W 01:00"),
        ("sge", "#$ -l h_rt=01:00:00"),
    ],
)
def test_each_example_gives_a_job_script_with_tls_local_scratch_and_no_secret(tmp_path, monkeypatch, kind, directive):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "made-up-secret")
    file = ClusterFile.load(ROOT / f"cluster/{kind}.yaml")
    with cluster_class(file)(**arguments_for(file, tmp_path, None), interface="lo") as jobs:
        script = jobs.job_script()
    for part in (
        directive,
        " tls://127.0.0.1:",
        "--tls-key",
        "--nworkers 16",
        "--nthreads 1",
        "--death-timeout",
        "TMPDIR",
    ):
        assert part in script
    assert "made-up-secret" not in script and "PRIVATE KEY" not in script
    assert ("#$ -S /bin/bash" in script) == (kind == "sge")


def test_sge_keeps_a_shell_that_the_file_names(tmp_path):
    file = ClusterFile.load({**SETTINGS, "type": "sge", "job_extra_directives": ["-S /opt/bash"]})
    assert arguments_for(file, tmp_path, None)["job_extra_directives"] == ["-S /opt/bash"]


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """A function that puts a shell script on PATH in place of a batch scheduler's command."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def install(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return install


def test_a_refusal_by_lsf_shows_its_reason(stand_in):
    stand_in("bsub", "grep -q BSUB && echo 'nowhere: No such queue. Job not submitted.' >&2; exit 255")
    stand_in("bjobs", "")
    settings = {**SETTINGS, "type": "lsf", "use_stdin": True, "lsf_units": "mb"}
    with pytest.raises(etl.EtlError, match="No such queue"), cluster(settings), active_cluster() as started:
        wait_until(started.tend, 30)


def test_a_job_in_a_hidden_partition_of_another_cluster_is_waited_for(stand_in, tmp_path, monkeypatch):
    monkeypatch.setenv("SQUEUE_STATES", "RUNNING")
    stand_in("sbatch", "echo Submitted batch job 7 on cluster far")
    stand_in("scancel", f'echo "$@" >> {tmp_path}/cancelled')
    listing = 'case "$*:$SQUEUE_STATES" in *--all*--clusters=far:) echo CLUSTER: far; echo 7 Priority;; esac'
    stand_in("squeue", listing)
    with cluster({**SETTINGS, "jobs": 1}), active_cluster() as started:
        wait_until(lambda: started.tend() or "(Priority)" in started.waiting_for(), 30)
        assert not (tmp_path / "cancelled").exists()
    assert set((tmp_path / "cancelled").read_text().splitlines()) == {"--clusters=far 7"}


def test_secrets_are_forwarded_only_when_traffic_is_encrypted(monkeypatch):
    plain = {"HF_ENDPOINT": "http://127.0.0.1:1", "no_proxy": "localhost", "AWS_PROFILE": "lab"}
    secret = {"HF_TOKEN": "hf_made_up_value", "https_proxy": "http://me:pw@127.0.0.1:2"}
    monkeypatch.setenv("HF_TOKEN", secret["HF_TOKEN"])
    assert forwarded({**plain, **secret, "HOME": "/"}, encrypted=True) == plain | secret
    assert forwarded(plain | secret, encrypted=False) == plain


@pytest.mark.parametrize("job", ["tokenize", pytest.param("images", marks=pytest.mark.repetition)])
def test_a_job_outlives_its_cancelled_workers_and_gives_the_local_bytes(slurm, tmp_path, small_tokenizer, client, job):
    command = commands.prepare(job, tmp_path, small_tokenizer, scale=12)
    run_etl(*command, "-o", tmp_path / "local", "--scheduler", client.scheduler.address)
    log = tmp_path / "log"
    driver = start_etl(*command, "-o", tmp_path / "out", *cluster_flag(tmp_path), "--log-file", log, env=slurm)
    first_units = f"out/.etl/receipts/{'piece' if job == 'images' else 'part'}-*"
    wait_until(lambda: list(tmp_path.glob(first_units)) or driver.poll() is not None)
    # Holding the driver makes sure that work is left, and cancelling every job that only a replacement can do it.
    driver.send_signal(signal.SIGSTOP)
    ask(slurm, "scancel", *queue(slurm))
    wait_until(lambda: not queue(slurm))
    driver.send_signal(signal.SIGCONT)
    stderr = driver.communicate()[1]
    assert driver.returncode == 0, stderr
    assert "Replacing job" in log.read_text() and "in the slurm queue" in stderr
    assert digests(tmp_path / "out") == digests(tmp_path / "local")
    assert manifest(tmp_path / "out")["rows"] == manifest(tmp_path / "local")["rows"]
    wait_until(lambda: not queue(slurm), 30)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_jobs_that_wait_in_the_queue(slurm, tmp_path, small_tokenizer, number):
    flag = cluster_flag(tmp_path, job_extra_directives=["--begin=now+1hour"])
    driver = start_etl(
        *commands.prepare("tokenize", tmp_path, small_tokenizer), "-o", tmp_path / "out", *flag, env=slurm
    )
    wait_until(lambda: len(queue(slurm)) == 2)
    driver.send_signal(number)
    stderr = driver.communicate()[1]
    assert (driver.returncode, queue(slurm), "Traceback" in stderr) == (130, [], False), stderr
    assert not list(Path(slurm["HOME"]).rglob(".dask-jobqueue.*"))


def test_workers_end_by_themselves_after_sigkill(slurm, tmp_path, small_tokenizer):
    command = commands.prepare("tokenize", tmp_path, small_tokenizer, scale=8)
    driver = start_etl(
        *command, "-o", tmp_path / "out", *cluster_flag(tmp_path, jobs=1), env={**slurm, "HOME": str(tmp_path)}
    )
    wait_until(lambda: list(tmp_path.glob("out/.etl/receipts/*")))
    driver.kill()
    driver.communicate()
    assert wait_until(lambda: not queue(slurm))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"queue": "nowhere"}, "invalid partition specified: nowhere"),
        ({"jobs": 1, "job_script_prologue": ["echo no such module >&2", "exit 1"]}, "no such module"),
    ],
    ids=["refused", "fails at start"],
)
def test_jobs_that_cannot_start_show_why(slurm, tmp_path, small_tokenizer, changes, message):
    command = commands.prepare("tokenize", tmp_path, small_tokenizer)
    result = run_etl(*command, "-o", tmp_path / "out", *cluster_flag(tmp_path, **changes), env=slurm, status=1)
    assert message in result.stderr and "Traceback" not in result.stderr, result.stderr
    wait_until(lambda: not queue(slurm), 30)


def test_an_adaptive_cluster_gets_its_settings_and_admits_no_stranger(slurm, tmp_path, monkeypatch, minio, bucket):
    for name, value in {**slurm, **minio.env}.items():
        monkeypatch.setenv(name, value)
    minio.fs.pipe_file(f"{bucket}/a.txt", b"one\ntwo\n")
    # With --export=NONE the environment can reach a worker only through the cluster.
    own = {"job_extra_directives": ["--export=NONE"], "job_script_prologue": [f"export PYTHONPATH={ROOT}"]}
    with cluster({**SETTINGS, **own, "jobs": [0, 2], "python": sys.executable}) as client:
        docs = etl.read(f"{bucket}/a.txt", storage_options={"skip_instance_cache": True})
        assert etl.write_jsonl(docs, tmp_path / "out").rows.kept == 2
        with pytest.raises((OSError, TypeError, RuntimeError)):
            Client(client.scheduler.address.replace("tls://", "tcp://"), timeout=2, set_as_default=False)
    wait_until(lambda: not queue(slurm), 30)


def test_scaling_down_spares_busy_jobs_whose_workers_have_resources_and_never_pause(slurm, tmp_path, monkeypatch):
    for name, value in slurm.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(batch, "_IDLE_CHECKS", 2)

    def hold(number):
        (tmp_path / f"began-{number}-{os.getpid()}").touch()
        while not (tmp_path / "enough").exists():
            time.sleep(0.05)

    # Dask would pause these workers as soon as they start.
    prologue = ["export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=0.01"]
    settings = {"jobs": [0, 2], "cores": 2, "resources": {"GPU": 1}, "job_script_prologue": prologue, "name": "a-b"}
    with cluster({**SETTINGS, **settings}) as client, active_cluster() as started:
        assert started.resources() == {"GPU"}
        demand = client.map(str, range(8), resources={"absent": 1})
        client.wait_for_workers(4, timeout=120)
        jobs, workers = queue(slurm), client.scheduler_info(n_workers=-1)["workers"]
        one_of_each_job = [address for address, worker in workers.items() if worker["name"].endswith("-0")]
        held = [client.submit(hold, n, workers=[w], resources={"GPU": 1}) for n, w in enumerate(one_of_each_job)]
        wait_until(lambda: len(list(tmp_path.glob("began-*"))) == 2, 30)
        client.cancel(demand)
        wait_until(lambda: any(step["status"] == "down" for _, step in client.cluster._adaptive.log), 30)
        (tmp_path / "enough").touch()
        assert client.gather(held) == [None, None]
        assert (queue(slurm), len(list(tmp_path.glob("began-*")))) == (jobs, 2)
        client.cancel(held)
        wait_until(lambda: not queue(slurm), 60)
