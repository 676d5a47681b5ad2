"""A process that has imported everything once, and forks a driver for each line of its input."""

import json
import os
import pkgutil
import signal
import sys
from importlib import import_module
from pathlib import Path

from etl import jobs
from etl.cli.main import main
from tests.faults import inject


def serve():
    for module in pkgutil.iter_modules(jobs.__path__):
        import_module(f"etl.jobs.{module.name}")
    from transformers import AutoTokenizer, PreTrainedTokenizerFast  # noqa: F401

    import_module("tests.faults.matrix")
    inject.install()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for line in sys.stdin:
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            watch(**json.loads(line))


def watch(arguments, log, pid_file, function):
    """Run the command, or else the function, in a child, and leave its exit status beside its log."""
    if (pid := os.fork()) == 0:
        Path(pid_file).write_text(str(os.getpid()))
        file = os.open(log, os.O_WRONLY | os.O_CREAT)
        for stream in (1, 2):
            os.dup2(file, stream)
        if function:
            pkgutil.resolve_name(function)(*arguments)
            os._exit(0)
        sys.argv = ["etl", *arguments]
        main()
    Path(f"{log}.new").write_text(str(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])))
    Path(f"{log}.new").rename(f"{log}.status")
    os._exit(0)


if __name__ == "__main__":
    serve()
