"""What every job command does around its job: the shared flags, the cluster, the log and the summary."""

from __future__ import annotations

import functools
import json
import logging
import multiprocessing
import re
import signal
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from etl.base.errors import EtlError, IncompleteError, UsageError
from etl.base.own_output import reading_outside
from etl.base.secrets import printable
from etl.base.storage import Location
from etl.cli import options
from etl.run.cluster import ClusterOptions, use_cluster, warm_up
from etl.run.output import Controls, Summary

_job_flags = options.together(
    options.flags_of(ClusterOptions),
    options.endpoint,
    click.option("--log-file", type=click.Path(dir_okay=False), help="Append progress, retries and the summary here."),
    options.flags_of(Controls),
    options.as_json,
)

log = logging.getLogger("etl")


def job(function: Callable[..., Summary | Iterable[Summary]]) -> Callable[..., None]:
    """Make a job of a command. It gets its own flags and `controls`, the keyword arguments for its sink.

    Put it directly above the function, so that the help lists the command's own flags first.
    """

    @_job_flags
    @functools.wraps(function)
    def run(*, as_json: bool, log_file: str | None, endpoint_url: str | None, **flags: Any) -> None:
        cluster = ClusterOptions(**options.take(flags, *options.names_of(ClusterOptions)))
        controls = options.take(flags, *options.names_of(Controls))
        controls["storage_options"] = storage_options(endpoint_url)
        start_logging(log_file)
        try:
            # With --overwrite, a file that a glob finds in the output may be meant as input. The driver refuses it.
            out = None if controls["overwrite"] else Location.of(flags["out"])
            with use_cluster(cluster), reading_outside(out):
                result = function(controls=controls, **flags)
                for summary in result if isinstance(result, Iterable) else [result]:
                    log.info("%s", summary)
                    show(summary, as_json)
        except EtlError as error:
            if as_json:
                done = error.summary.to_dict() if isinstance(error, IncompleteError) and error.summary else {}
                click.echo(to_json({**done, "complete": False, "error": str(error)}))
            raise

    return run


def show(summary: Summary, as_json: bool) -> None:
    click.echo(to_json(summary.to_dict()) if as_json else str(summary))


def to_json(value: Any) -> str:
    """Readable JSON. The control codes that JSON allows are escaped too, since a terminal obeys them."""
    return re.sub("[\x7f-\x9f]", lambda code: f"\\u{ord(code[0]):04x}", json.dumps(value, ensure_ascii=False))


def storage_options(endpoint_url: str | None) -> dict[str, Any]:
    if endpoint_url and not endpoint_url.startswith(("http://", "https://")):
        raise UsageError("--endpoint-url must start with http:// or https://.")
    return {"endpoint_url": endpoint_url} if endpoint_url else {}


def reading(flags: dict[str, Any], controls: Mapping[str, Any]) -> dict[str, Any]:
    """Move the arguments for `etl.read` out of a command's flags."""
    return {
        **options.take(flags, *options.READING),
        "skip": controls["skip"],
        "storage_options": controls["storage_options"],
    }


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def start_logging(log_file: str | None) -> None:
    log.setLevel(logging.INFO)
    log.propagate = False
    terminal = logging.StreamHandler()
    terminal.addFilter(lambda record: record.levelno >= logging.WARNING or hasattr(record, "announce"))
    terminal.setFormatter(_Printable())
    log.handlers = [terminal]
    # Dask reports what it recovers from, and what it does not recover from reaches the user as an error.
    logging.captureWarnings(True)
    logging.getLogger().addHandler(logging.NullHandler())  # or else Dask adds its own when it is imported
    for logger in map(logging.getLogger, ("distributed", "tornado", "asyncio", "bokeh", "py.warnings")):
        logger.handlers, logger.propagate = [logging.NullHandler()], False
    if log_file:
        try:
            handler = logging.FileHandler(log_file, encoding="utf-8", errors="backslashreplace")
        except OSError as error:
            raise UsageError(f"Cannot write the log file {log_file}: {error.strerror}.") from None
        handler.setFormatter(_Printable("%(asctime)s %(message)s"))
        log.addHandler(handler)


@contextmanager
def loading_tokenizer(flags: dict[str, Any], worker_modules: Sequence[str]) -> Iterator[Callable[[], Any]]:
    """Load the tokenizer in another process, since importing transformers takes as long as importing Dask."""
    name, *rest = options.take(flags, *options.TOKENIZER).values()
    with ExitStack() as stack:
        # Nothing has started a thread yet, so a fork is safe, and it needs no imports of its own.
        context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
        receiver, sender = context.Pipe(duplex=False)
        if name is not None:
            process = context.Process(target=_send_tokenizer, args=(sender, name, *rest), daemon=True)  # type: ignore[attr-defined]
            process.start()
            stack.callback(process.kill)
        sender.close()
        warm_up(worker_modules)

        def wait() -> Any:
            try:
                result = None if name is None else receiver.recv()
            except EOFError:
                raise EtlError(f"The process that loaded the tokenizer {name} died. Try --engine reference.") from None
            if isinstance(result, EtlError):
                raise result
            return result

        yield wait


def _send_tokenizer(sender: Any, *arguments: Any) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    from etl.text.tokens.tokenizer import load_tokenizer

    try:
        sender.send(load_tokenizer(*arguments))
    except EtlError as error:
        sender.send(error)


def modules_for_languages(request: str) -> list[str]:
    """What workers should preload if these flags, or this recipe, seem to use the built-in language model.

    A wrong guess costs half a second, and changes no result.
    """
    asks = re.search(r"""--(preset|language)[ =]|\b(preset|language)["']?:""", request)
    declines = re.search(r"""language[-_]model|language["']?[ =:]+["']?none""", request)
    return ["etl.cli.language_preload"] if asks and not declines else []
