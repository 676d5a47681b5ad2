"""`python -m tests.stored.make` stores what this version writes, for later versions to open. It never replaces a file.

Each archive holds a job's inputs, its command, its finished output, and the output of a run that was killed.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from etl.run.cluster.connect import local_client
from etl.run.output.records import FORMAT
from tests import commands
from tests.faults import inject
from tests.support import ROOT, train_tokenizer

# An input is known by its path and its time. This path is the same wherever the archive is unpacked.
HERE = Path("/proc/self/cwd")
TIME = 1_700_000_000
_DRIVER = "from etl.cli.main import main; from tests.faults import inject; inject.install(); main()"


def run(command, state, name, client):
    Path(state).mkdir(exist_ok=True)
    arguments = [*command, "-o", HERE / state / name, "--scheduler", client.scheduler.address]
    driver = subprocess.Popen([sys.executable, "-c", _DRIVER, *arguments], env={**os.environ, "PYTHONPATH": str(ROOT)})
    Path(state, "driver").write_text(str(driver.pid))
    return driver.wait()


def make(job, archive):
    """Run `job` in the current folder, once to its end and once until it has written a file or two."""
    name = commands.output_name(job)
    command = list(map(str, commands.prepare(job, HERE, HERE / "tokenizer")))
    if "--tokenizer" in command:
        train_tokenizer(HERE / "tokenizer")
    for path in Path().rglob("*"):
        os.utime(path, (TIME, TIME))
    Path("killed").mkdir()
    step = "receipt" if job == "sample-file" else "data"
    Path("killed/fault.json").write_text(
        json.dumps({"kind": "kill_all", "moment": "after", "step": step, "spare": job != "pack"})
    )
    with local_client(1, 2 * 2**30) as client:
        client.run(os.chdir, Path.cwd())
        client.register_plugin(inject.Install())
        assert run(command, "finished", name, client) == 0
        assert run(command, "killed", name, client) < 0
    for path in (*Path().glob("*/driver"), Path("killed/suffered.json"), Path("killed/spared"), Path("killed/struck")):
        path.unlink(missing_ok=True)
    for lease in Path("killed").rglob("leases/*"):
        lease.write_text(json.dumps(json.loads(lease.read_text()) | {"host": "node", "namespace": "", "expires": TIME}))
    Path("command.json").write_text(json.dumps(command))
    with tarfile.open(archive, "x:xz") as tar:
        for path in sorted(Path().iterdir()):
            tar.add(path, filter=lambda member: member.replace(uname="", gname="", mtime=TIME, deep=False))


if __name__ == "__main__":
    folder = Path(__file__).resolve().with_name(f"format-{FORMAT}")
    folder.mkdir(exist_ok=True)
    for job in (*commands.JOBS, "megatron"):
        if not (archive := folder / f"{job}.tar.xz").exists():
            os.chdir(scratch := tempfile.mkdtemp())
            make(job, archive)
            os.chdir(ROOT)
            shutil.rmtree(scratch)
