"""Jobs on a real Slurm whose workers each live for a fraction of the job. `make faults` runs this."""

import re
import time

import pytest

from tests import commands
from tests.faults.results import result
from tests.slurm import LOOPBACK, cluster_flag
from tests.support import run_etl


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("job", ["pack", "clean"])
def test_workers_that_live_a_third_of_the_job_give_the_undisturbed_bytes(slurm, tmp_path, small_tokenizer, job):
    command, log = commands.prepare(job, tmp_path, small_tokenizer, scale=600), tmp_path / "log"
    began = time.monotonic()
    run_etl(*command, "-o", tmp_path / "undisturbed", *cluster_flag(tmp_path), env=slurm)
    lifetime = (time.monotonic() - began) / 3
    leaving = [*LOOPBACK["worker_extra_args"], "--lifetime", f"{lifetime:.0f}s", "--lifetime-stagger", "2s"]
    flag = cluster_flag(tmp_path, worker_extra_args=leaving)
    run_etl(*command, "-o", tmp_path / "out", *flag, "--log-file", log, env=slurm)
    gone = len(re.findall(r"The worker \S+ is gone", log.read_text()))
    print(f"{job}: {gone} workers left after {lifetime:.0f} s each")
    assert gone >= 4 and result(tmp_path / "out") == result(tmp_path / "undisturbed")
