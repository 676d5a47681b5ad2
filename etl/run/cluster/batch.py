"""Workers in the jobs of a batch scheduler, through dask-jobqueue: submitting, replacing and cancelling them."""

from __future__ import annotations

import getpass
import logging
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import dask
from distributed import Adaptive, Client, Status
from distributed.utils import format_dashboard_link

from etl.base.errors import EtlError, UsageError
from etl.base.secrets import redact
from etl.base.sizes import plural
from etl.run.cluster import machine
from etl.run.cluster.cluster_file import CLASSES, ClusterFile
from etl.run.cluster.worker_setup import Settings
from etl.run.cluster.workers import Cluster

# Each prints a line for every job of this user that is queued or running, starting with its number.
_LISTINGS = {"slurm": "squeue --all -h -o '%i %r' -u", "pbs": "qstat -u", "lsf": "bjobs -w -u", "sge": "qstat -u"}
_FORWARDED = re.compile(
    r"(?i)(https?|all|no)_proxy|AWS_\w+|FSSPEC_\w+|HF_(TOKEN|ENDPOINT|HUB_\w+_TIMEOUT)"
    r"|OPENAI_API_KEY|ETL_OUTAGE_SECONDS"
)
_NODE_SCRATCH = '"${SLURM_TMPDIR:-${TMPDIR:-/tmp}}"'
_JOB_SCRIPT = re.compile(r"[^\s'\"]*/tmp\w{8}\.sh")
"""The temporary file that dask-jobqueue submits."""
_POLL_INTERVAL, _MAX_QUEUE_INTERVAL = 1.0, 30.0
# A job whose workers have been gone this long is replaced, even if the scheduler still lists it.
_GRACE = 60.0
_MAX_FAILED_STARTS = 3
# A job is given up after Dask has found it spare this many times in a row, once a second.
_IDLE_CHECKS = 60

log = logging.getLogger("etl")


def cluster_class(file: ClusterFile) -> Any:
    # Importing dask-jobqueue makes Ctrl-C exit the interpreter, even a notebook's.
    handler = signal.getsignal(signal.SIGINT)
    import dask_jobqueue

    if signal.getsignal(signal.SIGINT) is not handler:
        signal.signal(signal.SIGINT, handler)
    return getattr(dask_jobqueue, CLASSES[file.type])


def arguments_for(file: ClusterFile, private: Path, spill_dir: str | None) -> dict[str, Any]:
    """The file's keys, over defaults that give way to them and to the site's own Dask configuration."""
    arguments = file.arguments

    def configured(name: str) -> Any:
        return arguments.get(name, dask.config.get(f"jobqueue.{arguments.get('config_name', file.type)}.{name}", None))

    if not (configured("cores") and configured("memory")):
        raise UsageError(f"{file.name} needs the cores and memory of each job, as in `cores: 16` and `memory: 32GB`.")
    defaults = {
        "processes": configured("cores"),
        "python": f"{shlex.quote(sys.executable)} -P",  # or an `etl.py` in the job's folder would hide the package
        "local_directory": _NODE_SCRATCH,
        "log_directory": str(private),
        "shared_temp_directory": str(private),
        "worker_extra_args": ["--no-dashboard"],
    }
    chosen = {name: configured(name) or value for name, value in defaults.items()}
    scheduler = {"dashboard_address": "127.0.0.1:8787", **(configured("scheduler_options") or {})}
    spill = {"local_directory": shlex.quote(spill_dir)} if spill_dir else {}
    security = arguments.get("security", True) or None
    merged = {**chosen, **arguments, "scheduler_options": scheduler, "security": security, **spill}
    if "name" in merged:
        merged["name"] = str(merged["name"]).replace("-", "_")  # `_job_of` takes names apart at hyphens
    if file.resources:
        amounts = ",".join(f"{name}={amount}" for name, amount in file.resources.items())
        merged["worker_extra_args"] = [*merged["worker_extra_args"], "--resources", amounts]
    directives = configured("job_extra_directives") or []
    if file.type == "sge" and not any(line.startswith("-S") for line in directives):
        # SGE ignores the script's first line and runs the queue's shell, which is often csh.
        merged["job_extra_directives"] = ["-S /bin/bash", *directives]
    return merged


def forwarded(environment: Mapping[str, str], encrypted: bool) -> dict[str, str]:
    """The settings of proxies, the Hub, S3 and model servers. Secrets go only over an encrypted connection."""
    found = {name: value for name, value in environment.items() if _FORWARDED.fullmatch(name)}
    return {name: value for name, value in found.items() if encrypted or redact(value) == value}


class BatchCluster(Cluster):
    def __init__(self, file: ClusterFile, client: Client, refusals: list[str], logs: Path) -> None:
        super().__init__(client, file.resources)
        self._file, self._jobs, self._refusals, self._logs = file, client.cluster, refusals, logs
        self.wanted_threads = file.max_jobs * self._jobs._dummy_job.worker_cores
        self._last_seen: dict[str, float] = {}
        self._queue: dict[str, str] = {}
        self._failed_starts, self._interval = 0, _POLL_INTERVAL
        self._failure: Exception | None = None
        self.closing = threading.Event()

    def tend(self) -> dict[str, int]:
        if self._failure:
            raise self._failure
        return super().tend()

    def waiting_for(self) -> str:
        reasons = sorted(set(self._queue.values()) - {"", "None"}) if self._file.type == "slurm" else []
        why = f" ({', '.join(reasons)})" if reasons else ""
        return f"waiting for {plural(len(self._jobs.worker_spec), 'job')} in the {self._file.type} queue{why}"

    @cached_property
    def _dask_link(self) -> str:
        """Dask would name the address that the workers connect to, where the dashboard does not listen."""
        server = self._jobs.scheduler.http_server
        return str(format_dashboard_link(server.address, server.port))

    def replace_ended_jobs(self) -> None:
        """Replace jobs as they end, until the cluster closes. dask-jobqueue does not."""
        asked = 0.0
        try:
            while not self.closing.wait(_POLL_INTERVAL):
                present = {_job_of(worker) for worker in list(self._jobs.scheduler.workers.values())}
                absent = {}
                for name, job in list(self._jobs.workers.items()):
                    if name in present:
                        self._last_seen[job.job_id], self._failed_starts = time.monotonic(), 0
                    else:
                        absent[name] = job.job_id
                if not absent:
                    self._interval = _POLL_INTERVAL
                elif time.monotonic() - asked > self._interval:
                    # The scheduler is shared, so ask it less often the longer a wait lasts.
                    asked = time.monotonic()
                    self._interval = min(_MAX_QUEUE_INTERVAL, self._interval * 1.2)
                    self._replace(absent)
                self._jobs.loop.add_callback(self._top_up)
        except Exception as error:  # noqa: BLE001 - the job's own thread raises it, in `tend`
            self._failure = error

    def _top_up(self) -> None:
        """Runs on Dask's event loop. From another thread, a stale count could undo a scale-up and cancel any job."""
        self._jobs.scale(jobs=max(self._file.min_jobs, len(self._jobs.worker_spec)))

    def _replace(self, absent: Mapping[str, str | None]) -> None:
        listed, ended = self._list_queue(), []
        self._queue = {id: listed[id] for id in absent.values() if listed and id in listed}
        for name, id in absent.items():
            silent = time.monotonic() - self._last_seen.get(id or "", time.monotonic())
            if id is None or (listed is not None and id not in listed) or silent > _GRACE:
                ended.append(name)
                self._failed_starts += id is not None and id not in self._last_seen
                log.info("Replacing job %s: %s", id or name, "it ended" if id else self._refusals[-1])
        if self._refusals and not self._last_seen and all(job.job_id is None for job in self._jobs.workers.values()):
            raise EtlError(f"{self._file.type} refused the job: {self._refusals[-1]}\nCheck {self._file.name}.")
        if self._failed_starts >= _MAX_FAILED_STARTS * max(1, self._file.min_jobs):
            raise EtlError(
                f"{plural(self._failed_starts, 'job')} ended before any worker connected. {self._last_log()}"
            )
        if ended:
            self._jobs.sync(self._jobs.scale_down, ended)

    def _list_queue(self) -> dict[str, str] | None:
        command = [*shlex.split(_LISTINGS[self._file.type]), getpass.getuser()]
        if clusters := {job.slurm_cluster for job in list(self._jobs.workers.values())} - {""}:
            command.append(f"--clusters={','.join(sorted(clusters))}")
        # Variables such as SQUEUE_STATES and SQUEUE_PARTITION would hide jobs.
        env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
        try:
            lines = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, check=True).stdout
        except (OSError, subprocess.SubprocessError) as error:
            log.info("Cannot list the queue: %s", error)
            return None
        return {number: rest.strip() for number, rest in re.findall(r"(?m)^ *(\d+)(.*)", lines)}

    def _last_log(self) -> str:
        logs = sorted(
            (path for path in self._logs.glob("[!.]*") if path.stat().st_size), key=lambda p: p.stat().st_mtime
        )
        if not logs:
            return f"Check `interface`, `python` and `job_script_prologue` in {self._file.name}."
        return f"{logs[-1]} ends:\n" + "\n".join(logs[-1].read_text(errors="replace").splitlines()[-8:])


def _job_of(worker: Any) -> str:
    """The job of a worker, or of a worker's name. Job `etl-3` has the worker `etl-3`, or `etl-3-0`, `etl-3-1`..."""
    return "-".join(str(getattr(worker, "name", worker)).split("-")[:2])


class _SparingBusyJobs(Adaptive):  # type: ignore[misc]
    """Retiring one worker cancels its whole job, and even with a `worker_key` Dask may pick a job that is busy."""

    async def scale_down(self, workers: list[str]) -> None:
        busy = {_job_of(worker) for worker in self.cluster.scheduler.workers.values() if worker.processing}
        await super().scale_down([name for name in workers if _job_of(name) not in busy])


def _job_class(base: Any, refusals: list[str]) -> Any:
    """dask-jobqueue's class for one job, changed to add each refused submission's message to `refusals`."""

    class Job(base):  # type: ignore[misc]
        slurm_cluster = ""

        async def start(self) -> None:
            # dask-jobqueue would only log this, and the job would wait for ever.
            try:
                await super().start()
            except (RuntimeError, OSError, ValueError) as error:
                said = str(error).rpartition("stderr:\n")[2].strip() or " ".join(str(error).split())
                refusals.append(_JOB_SCRIPT.sub("the job script", said))

        async def _submit_job(self, script: str) -> Any:
            if getattr(self, "use_stdin", False):  # for LSF, dask-jobqueue would send the reason to /dev/null
                return await self._call([f"{self.submit_command} < {shlex.quote(script)}"], shell=True)
            answer = await super()._submit_job(script)
            if elsewhere := re.search(r"Submitted batch job \d+ on cluster (\S+)", answer):
                self.slurm_cluster = elsewhere[1]
                self.cancel_command = f"{base.cancel_command} --clusters={elsewhere[1]}"
            return answer

        async def close(self) -> None:
            await super().close()
            self.status = Status.closed  # Dask asserts this of every job that is still referred to when it closes

    return Job


@contextmanager
def batch_cluster(file: ClusterFile, spill_dir: str | None = None) -> Iterator[BatchCluster]:
    """Submit the file's jobs, and cancel them however the block ends."""
    kind, refusals = cluster_class(file), list[str]()
    # The home folder is on every node, and this one is private, which the temporary TLS key needs.
    home = Path.home() / ".cache" / "pretrain-etl"
    home.mkdir(parents=True, exist_ok=True)
    private = Path(tempfile.mkdtemp(prefix="cluster-", dir=home))
    with ExitStack() as stack:
        stack.callback(_remove_if_empty, private)
        arguments = arguments_for(file, private, spill_dir)
        stack.enter_context(_terminating_cleanly())
        try:
            with machine.any_dashboard_port():
                ours = {"job_cls": _job_class(kind.job_cls, refusals), "silence_logs": logging.CRITICAL}
                jobs = stack.enter_context(kind(**{**ours, **arguments}))
        except (ValueError, TypeError, RuntimeError) as error:
            raise UsageError(f"{file.name}: {str(error).partition('. Very likely')[0]}") from None
        stack.callback(_remove_keys, jobs)
        client = stack.enter_context(closing(Client(jobs)))
        client.register_plugin(
            Settings({**forwarded(os.environ, bool(arguments["security"])), **machine.WORKER_ENVIRONMENT})
        )
        cluster = BatchCluster(file, client, refusals, Path(arguments["log_directory"]))
        jobs.scale(jobs=file.min_jobs)
        if file.min_jobs < file.max_jobs:
            jobs.adapt(
                _SparingBusyJobs,
                minimum_jobs=file.min_jobs,
                maximum_jobs=file.max_jobs,
                # The driver keeps only a small window of tasks in flight, so any backlog has to count as demand.
                target_duration="50ms",
                wait_count=_IDLE_CHECKS,
                worker_key=_job_of,
            )
        keeper = threading.Thread(target=cluster.replace_ended_jobs, name="etl-batch-jobs", daemon=True)
        keeper.start()
        stack.callback(keeper.join)
        stack.callback(cluster.closing.set)
        yield cluster
    # After an error the workers' logs stay.
    shutil.rmtree(private, ignore_errors=True)


def _remove_if_empty(folder: Path) -> None:
    if not any(folder.iterdir()):
        folder.rmdir()


def _remove_keys(jobs: Any) -> None:
    """dask-jobqueue leaves the workers' TLS files to the garbage collector."""
    for part in ("ca_file", "cert", "key"):
        if file := getattr(jobs, f"_job_{part}", None):
            file.close()


@contextmanager
def _terminating_cleanly() -> Iterator[None]:
    """Make SIGTERM unwind the stack, unless the program handles it already."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
