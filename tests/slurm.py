"""A real one-node Slurm on loopback."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support import ROOT, free_port, needs, wait_until

LOOPBACK = {"interface": "lo", "worker_extra_args": ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]}
SETTINGS = {"type": "slurm", "jobs": 2, "cores": 1, "memory": "2GB", "death_timeout": 10, **LOOPBACK}


@contextmanager
def running_slurm():
    """The environment that reaches a real one-node Slurm."""
    needs(shutil.which("slurmctld") and os.geteuid() == 0, "Slurm needs root and Debian's slurmctld and slurmd")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        env = {"SLURM_CONF": f"{folder}/slurm.conf", "HOME": folder, "HF_HUB_OFFLINE": "1"}
        with Path(folder, "log").open("w") as log:
            daemons = subprocess.Popen([ROOT / "scripts/slurm.sh", folder, str(free_port())], stdout=log, stderr=log)

        def is_ready():
            assert daemons.poll() is None, Path(folder, "log").read_text()
            return Path(env["SLURM_CONF"]).exists() and ask(env, "sinfo", "-h", "-o", "%T") == ["idle"]

        try:
            wait_until(is_ready)
            yield env
            ask(env, "scancel", "--partition=debug")
            wait_until(lambda: not queue(env))
        finally:
            daemons.terminate()
            daemons.wait()


def ask(env, *command):
    return subprocess.run(
        command, env={**os.environ, **env}, capture_output=True, text=True, check=False
    ).stdout.split()


def queue(env):
    return ask(env, "squeue", "-h", "-o", "%i")


def cluster_flag(tmp_path, **changes):
    (tmp_path / "cluster.yaml").write_text(json.dumps({**SETTINGS, **changes}))
    return ["--cluster", tmp_path / "cluster.yaml"]
