import os
import signal

from distributed import Client

import etl
from etl.run.output import Run
from tests.faults.conftest import drivers, environment  # noqa: F401
from tests.recipes.sources import STEPS
from tests.support import digests


def run_until(address, recipe, out, step):
    """In a driver of its own, which is killed when the first unit of `step` has committed."""
    record = Run.record

    def record_and_die(run, receipt):
        if str(run.folder) == f"{out}/{step}":
            os.kill(os.getpid(), signal.SIGKILL)
        record(run, receipt)

    Run.record = record_and_die
    with Client(address):
        etl.run_recipe(recipe, out)


def test_a_kill_in_each_step_resumes_to_the_same_bytes(built, drivers, tmp_path):  # noqa: F811
    recipe, out = built / "recipe.yaml", tmp_path / "out"
    for number, step in enumerate(STEPS):
        status, log = drivers.call(run_until, [recipe, out, step], tmp_path).wait()
        assert status == -signal.SIGKILL, log
        assert [name for name in STEPS if (out / name / ".etl/manifest.json").exists()] == STEPS[:number]
        assert not (out / "README.md").exists()
    status, log = drivers.command(["run", recipe, "-o", out], tmp_path).wait()
    assert status == 0, log
    assert digests(out) == digests(built / "out")
