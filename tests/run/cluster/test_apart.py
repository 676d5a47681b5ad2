"""Workers that have nothing but an object store in common with the driver."""

import os
import subprocess
import sys
from pathlib import Path

from tests import commands
from tests.faults.results import result
from tests.support import needs, run_etl


def test_a_job_needs_no_shared_disk_and_no_shared_loopback(start_minio, tmp_path_factory, small_tokenizer):
    isolated = ["unshare", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
    needs(os.geteuid() == 0 and subprocess.run([*isolated, "ip", "link"]).returncode == 0, "Namespaces need root")
    store, data = start_minio(), tmp_path_factory.mktemp("data")
    command = commands.prepare("pack", data, small_tokenizer, scale=3)
    store.fs.mkdir("apart")
    store.fs.put(str(command[1]), "apart/a.jsonl")
    command[1] = "s3://apart/a.jsonl"
    store.stop()

    # All temporary folders are hidden from the workers, the tokenizer's too.
    private = tmp_path_factory.getbasetemp()
    script = [Path(__file__).with_name("apart.sh"), sys.executable, store.program, store.folder / "data", private]
    job = [*isolated, *script, *map(str, command), "-o", "s3://apart/out"]
    ran = subprocess.run(job, env={**os.environ, **store.env}, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr

    store.start()
    run_etl(*command, "-o", "s3://apart/together", "--workers", 1, env=store.env)
    assert result("s3://apart/out", store.options) == result("s3://apart/together", store.options)
