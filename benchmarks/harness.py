"""What the benchmarks share: a folder for data and peers, timing of whole commands, and the table of results.

A benchmark is a module with `main()`, run as `python -m benchmarks NAME`.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benchmarks/peers"
FOLDER = Path(os.environ.get("ETL_BENCH_DIR", ROOT / ".bench")).resolve()
REPEATS = int(os.environ.get("ETL_BENCH_REPEATS", "1"))
ETL = [sys.executable, "-m", "etl"]
ENVIRONMENT = {"AWS_EC2_METADATA_DISABLED": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass
class Measured:
    seconds: float
    peak: int
    """The most resident bytes of any one process."""
    driver_peak: int
    stdout: str
    stderr: str


def made(name, make):
    """`FOLDER/name`, built by `make(path)` unless an earlier run finished it."""
    path, marker = FOLDER / name, FOLDER / f"{name}.done"
    if not marker.exists():
        print(f"making {name}", file=sys.stderr)
        remove(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
        marker.touch()
    return path


def peer(name, *requirements):
    """The Python of an environment of its own with these packages."""

    def install(path):
        subprocess.run([sys.executable, "-m", "venv", path], check=True)
        subprocess.run([path / "bin/python", "-m", "pip", "install", "-q", *requirements], check=True)

    return made(f"peers/{name}", install) / "bin/python"


def unpack_debian(folder, *packages):
    """Download these packages of Debian's, and put their files under `folder` without installing them."""
    Path(folder).mkdir(exist_ok=True)
    subprocess.run(["apt-get", "download", "-qq", *packages], cwd=folder, check=True)
    for deb in list(Path(folder).glob("*.deb")):
        subprocess.run(["dpkg", "-x", deb, folder], check=True)
        deb.unlink()


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def scratch(name):
    """A path for an output, with nothing at it."""
    path = FOLDER / "out" / name
    remove(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def measure(command, *, env=None, out=None, repeats=REPEATS):
    """Time a whole command, a list or a shell line, and give the median run. `out` is removed before each."""
    runs = []
    for _ in range(repeats):
        if out:
            remove(out)
        runs.append(_once(command, env or {}))
    middle = statistics.median_low(run.seconds for run in runs)
    return next(run for run in runs if run.seconds == middle)


def paired(ours, theirs):
    """Run two functions that each measure a command, in turn, `REPEATS` times.

    Gives the median run of each, and a function from a field's name to the median ratio of theirs to ours.
    """
    pairs = [(ours(), theirs()) for _ in range(REPEATS)]
    medians = [sorted(runs, key=lambda run: run.seconds)[(len(runs) - 1) // 2] for runs in zip(*pairs, strict=True)]
    return *medians, lambda name: statistics.median(getattr(b, name) / getattr(a, name) for a, b in pairs)


def _once(command, env):
    is_line = isinstance(command, str)
    os.sync()
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        began = time.perf_counter()
        process = psutil.Popen(
            command if is_line else list(map(str, command)),
            shell=is_line,
            env={**os.environ, **ENVIRONMENT, **env},
            stdout=stdout,
            stderr=stderr,
        )
        peaks, family, looks = {process.pid: 0}, [process], 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)] if looks % 25 == 0 else family
            for member in family if looks % 5 == 0 else ():
                with suppress(psutil.NoSuchProcess):
                    peaks[member.pid] = max(peaks.get(member.pid, 0), member.memory_info().rss)
            looks += 1
            time.sleep(0.02)
        seconds = time.perf_counter() - began
        stdout.seek(0)
        stderr.seek(0)
        result = Measured(seconds, max(peaks.values()), peaks[process.pid], stdout.read(), stderr.read())
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{result.stderr[-3000:]}")
    return result


def run_job(command, source, *flags):
    """Time one of etl's commands on two workers. Gives its measure, its summary and its output."""
    out = scratch(command)
    run = measure([*ETL, command, source, "-o", out, "--workers", 2, "--json", *flags], out=out)
    return run, json.loads(run.stdout), out


def report(case, *, target=None, met=None, **figures):
    """Print one result, and add it to `FOLDER/results.jsonl`. A missed target is shown, and fails nothing."""
    shown = {name: round(value, 2) if isinstance(value, float) else value for name, value in figures.items()}
    verdict = f"  [{target}: {'met' if met else 'MISSED'}]" if target else ""
    print(f"{case}: {', '.join(f'{name} {value}' for name, value in shown.items())}{verdict}", flush=True)
    with (FOLDER / "results.jsonl").open("a") as results:
        results.write(json.dumps({"case": case, **shown, "target": target, "met": met}) + "\n")
