"""Each release, installed in an environment of its own, is killed midway, and this version finishes its job.

`make faults` runs this. It needs the repository's history.
"""

import json
import os
import signal
import subprocess
import sys

import pytest

from etl.run.output.folder import Folder
from tests import commands
from tests.stored.test_stored import result
from tests.support import ROOT, run_etl, wait_until

RELEASES = ["43ddca3", "05f9be1"]


@pytest.fixture(scope="module", params=RELEASES)
def release(request, tmp_path_factory):
    """A function that starts that release's command."""
    folder = tmp_path_factory.mktemp("release")
    subprocess.run(["git", "archive", "-o", folder / "source.tar", request.param], cwd=ROOT, check=True)
    subprocess.run(["tar", "xf", "source.tar"], cwd=folder, check=True)
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run([sys.executable, "-m", "venv", folder / "env"], check=True)
    install = [folder / "env/bin/pip", "install", "-q", "-c", "constraints.txt", "."]
    subprocess.run(install, cwd=folder, env=environment, check=True, capture_output=True)

    def start(*arguments):
        command = [folder / "env/bin/etl", *map(str, arguments), "--workers", "1"]
        # A release's workers import from the current folder first, so that must not be this checkout.
        return subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, start_new_session=True)

    return start


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("job", [*commands.JOBS, "megatron"])
def test_a_job_that_a_release_began_is_finished(release, tmp_path, small_tokenizer, job):
    command = commands.prepare(job, tmp_path / "data", small_tokenizer, scale=20)
    whole, out = (tmp_path / state / commands.output_name(job) for state in ("whole", "killed"))
    assert release(*command, "-o", whole).wait() == 0
    half = len(list(whole.parent.rglob("receipts/*"))) // 2
    driver = release(*command, "-o", out)
    wait_until(lambda: len(list(out.parent.glob("**/receipts/*.json"))) >= half)
    os.killpg(driver.pid, signal.SIGKILL)
    driver.wait()
    assert not Folder.existing(out).has_manifest()
    summary = json.loads(run_etl(*command, "-o", out, "--json").stdout)
    assert summary["status"] == "complete" and result(out) == result(whole)
