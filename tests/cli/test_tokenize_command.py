"""The command as a user runs it, on a cluster of its own."""

import json
import os
import re
import signal
import subprocess
import sys

import dask.dataframe as dd
import pandas as pd
import psutil
import pytest
from click.testing import CliRunner

import etl
from etl.cli.main import cli
from tests import commands
from tests.support import digests, documents, manifest, run_etl, start_etl, wait_until, write_jsonl


def invoke(*arguments):
    """For commands that start no process."""
    return CliRunner().invoke(cli, list(map(str, arguments)))


def receipts(out):
    return list((out / ".etl" if out.suffix == "" else out.with_name(f"{out.name}.etl")).glob("receipts/*"))


@pytest.fixture(scope="module")
def done(tmp_path_factory, small_tokenizer):
    """A command, its output from an undisturbed run on two workers, and what that printed."""
    folder = tmp_path_factory.mktemp("done")
    command = commands.prepare("tokenize", folder, small_tokenizer, scale=25)
    extras = ["--log-file", folder / "log", "--performance-report", folder / "dask.html"]
    return command, folder / "out", run_etl(*command, "-o", folder / "out", "--workers", 2, *extras, fresh=True)


def test_it_prints_the_dashboard_progress_and_a_summary_and_nothing_else(done):
    _, out, result = done
    assert re.fullmatch(r"2 workers .* Dashboard: http://127.0.0.1:\d+/etl\n(tokenize \d+%: .*\n)+", result.stderr)
    assert re.search(r"3,000 read, 2,750 kept, 250 rejected.*rows cut, [\d.]+% padding.*fastokens", result.stdout, re.S)
    assert re.search(r"(?m)^\d{4}-\d\d-\d\d \S+ tokenize complete", (out.parent / "log").read_text())
    assert "read-tokenize-write" in (out.parent / "dask.html").read_text()


def test_pandas_dask_and_datasets_open_the_output(done, tmp_path):
    import datasets

    out = done[1]
    loaded = datasets.load_dataset(str(out), split="train", cache_dir=tmp_path)
    assert len(pd.read_parquet(out)) == len(dd.read_parquet(out).compute(scheduler="sync")) == len(loaded) == 2750
    assert loaded[5]["input_ids"] == pd.read_parquet(out)["input_ids"][5].tolist()


def test_status_verify_and_rejects_describe_it(done):
    out = done[1]
    status = json.loads(invoke("status", out, "--json").stdout)
    assert (status["complete"], status["rows"]) == (True, manifest(out)["rows"])
    assert invoke("verify", out).exit_code == 0
    lines = [json.loads(line) for line in invoke("rejects", out).stdout.splitlines()]
    assert len(lines) == 250 and set(lines[0]) == {"source", "position", "reason", "detail"}
    assert "holds no etl job" in invoke("status", out.parent / "in").stderr


def test_a_killed_driver_resumes_on_another_worker_count_with_the_same_bytes(done, tmp_path):
    command, whole, _ = done
    driver = start_etl(*command, "-o", tmp_path / "out", "--workers", 2)
    wait_until(lambda: receipts(tmp_path / "out"))
    family = psutil.Process(driver.pid).children(recursive=True)
    listening = {
        c.laddr.ip for p in [psutil.Process(driver.pid), *family] for c in p.net_connections() if c.status == "LISTEN"
    }
    driver.kill()
    driver.communicate()
    assert listening == {"127.0.0.1"}
    assert invoke("status", tmp_path / "out").exit_code == 1
    run_etl(*command, "-o", tmp_path / "out", "--workers", 1)
    assert digests(tmp_path / "out") == digests(whole)
    assert manifest(tmp_path / "out")["resumed"]


def test_a_killed_worker_does_not_stop_the_job(done, tmp_path):
    command, whole, _ = done
    driver = start_etl(*command, "-o", tmp_path / "out", "--workers", 1)
    wait_until(lambda: receipts(tmp_path / "out"))
    (worker,) = (child for child in psutil.Process(driver.pid).children(recursive=True) if child.net_connections())
    worker.kill()
    assert "Traceback" not in driver.communicate()[1]
    assert (driver.returncode, digests(tmp_path / "out")) == (0, digests(whole))


def test_ctrl_c_is_quiet_and_leaves_no_process(done, tmp_path):
    driver = start_etl(*done[0], "-o", tmp_path / "out", "--workers", 1)
    wait_until(lambda: receipts(tmp_path / "out"))
    os.killpg(driver.pid, signal.SIGINT)
    lines = driver.communicate()[1].splitlines()
    assert driver.returncode == 130
    assert [line for line in lines[1:] if not line.startswith("tokenize ")] == [
        "Interrupted. Finished work is kept: run the same command to resume."
    ]


@pytest.mark.parametrize("job", ["sample", "sample-file"])
def test_a_killed_sample_resumes_on_another_worker_count_with_the_same_bytes(tmp_path, small_tokenizer, client, job):
    command = commands.prepare(job, tmp_path, small_tokenizer, scale=10)
    out, whole = (tmp_path / folder / commands.output_name(job) for folder in ("killed", "whole"))
    run_etl(*command, "-o", whole, "--scheduler", client.scheduler.address)
    driver = start_etl(*command, "-o", out, "--workers", 1)
    wait_until(lambda: len(receipts(out)) > 2)
    os.killpg(driver.pid, signal.SIGKILL)
    driver.communicate()
    run_etl(*command, "-o", out, "--scheduler", client.scheduler.address)
    assert (digests(out), manifest(out)["rows"]) == (digests(whole), manifest(whole)["rows"])
    assert manifest(out)["resumed"] and manifest(out)["rows"]["rejected"]["too_short"]


def test_s3_to_s3_gives_the_local_bytes_and_stores_no_secret(done, minio, bucket, tmp_path):
    command, whole, _ = done
    minio.fs.put_file(command[1], f"{bucket}/in/a.jsonl")
    keys = {name: value for name, value in minio.env.items() if name != "AWS_ENDPOINT_URL"}
    where = ["-o", f"{bucket}/out", "--endpoint-url", minio.url, "--log-file", tmp_path / "log", "--json"]
    result = run_etl("tokenize", f"{bucket}/in/*.jsonl", *command[2:], *where, env=keys)
    assert json.loads(result.stdout)["rows"] == manifest(whole)["rows"]
    minio.fs.get(f"{bucket}/out", str(tmp_path / "out"), recursive=True)
    assert digests(tmp_path / "out") == digests(whole)
    assert not any(minio.secret.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert len(pd.read_parquet(f"{bucket}/out", storage_options=minio.options)) == 2750
    run_etl("verify", f"{bucket}/out", env=minio.env)


def test_an_outage_fails_the_job_and_records_no_loss(start_minio, tmp_path, small, client):
    store = start_minio()
    store.fs.mkdir("data")
    store.fs.put_file(write_jsonl(tmp_path / "a.jsonl", documents(60)), "data/a.jsonl")
    tokens = etl.tokenize(etl.read("s3://data/a.jsonl", split_size=10_000, storage_options=store.options), small)

    def set_attempts(count):
        from etl.base import retry

        retry.ATTEMPTS = count

    client.run(set_attempts, 1)
    set_attempts(1)
    try:
        store.stop()
        # The workers are asked whether they see the input before they get any work.
        with pytest.raises(etl.EtlError, match=r"Cannot read s3://data/a.jsonl"):
            etl.write_parquet(tokens, tmp_path / "out")
    finally:
        client.run(set_attempts, 5)
        set_attempts(5)
        store.start()
    assert etl.write_parquet(tokens, tmp_path / "out").rows.kept == 60


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--tokens", "lots"], "not a positive whole count"),
        (["--memory-limit", "2"], "with a unit"),
        (["--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "cannot go with --scheduler"),
    ],
)
def test_wrong_usage_exits_with_2(arguments, message):
    result = invoke("tokenize", "in", "-o", "out", "--tokenizer", "t", *arguments)
    assert (result.exit_code, message in result.stderr) == (2, True)


def test_a_failure_is_one_message_and_json_says_so(tmp_path, small_tokenizer):
    result = run_etl(
        "tokenize", tmp_path / "*.parquet", "-o", tmp_path / "out", "--tokenizer", small_tokenizer, "--json", status=1
    )
    assert re.fullmatch(r"Error: Found no .* files at .*\*.parquet. Check the path.\n", result.stderr)
    assert json.loads(result.stdout)["complete"] is False
    assert not (tmp_path / "out").exists()


def test_help_imports_no_heavy_library():
    code = "import sys; from etl.cli.main import cli; cli(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = (
        subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
        .stdout.splitlines()[-1]
        .split()
    )
    assert not {"dask", "pandas", "pyarrow", "numpy", "transformers", "fsspec", "PIL"}.intersection(loaded)


def test_a_script_needs_no_client_and_no_main_guard(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", documents(10))
    (tmp_path / "script.py").write_text(
        "import etl\n"
        "print('started')\n"
        "def shout(frame): return frame.assign(text=frame['text'].str.upper())\n"
        "print(etl.write_parquet(etl.read('a.jsonl').map_partitions(shout), 'out').rows.kept)\n"
    )
    result = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert result.stdout.split() == ["started", "10"], result.stderr
