"""Deciding what a second run may do with what it finds. Nothing here touches storage."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from etl.base.errors import OutputError, StaleError
from etl.base.sizes import plural
from etl.base.spelling import spell_stored, this_run
from etl.base.storage import Entry
from etl.run.output.records import DataFile, Job, Receipt
from etl.run.output.upgrade import compared_options

_INDEX = re.compile(r"((train|validation)/)?(index\.json|\.nv-meta/.+)")


def refuse_other_job(previous: Job, job: Job, out: str, growing: Collection[str] = ()) -> None:
    """Raise unless `job` continues `previous`. The options in `growing` are numbers that may rise."""
    if previous.command != job.command:
        raise StaleError(f"holds the output of {previous.command}, not of {job.command}", out)
    if previous.own_code or job.own_code:
        if job.job_id is None or previous.job_id is None:
            raise OutputError(
                f"{out} holds an earlier run, and with your own code or dataframe in the graph etl cannot tell whether "
                "it is the same job. Pass overwrite=True to start again, and give a job_id= to be able to resume."
            )
        if previous.job_id != job.job_id:
            raise StaleError(f"has job_id {previous.job_id!r}, and {this_run()} has {job.job_id!r}", out)
    # An option that is listed again for a later step says least about what has changed.
    for name in sorted(compared_options(previous, job), key=lambda name: "#" in name):
        old, new = previous.options.get(name), job.options.get(name)
        grew = name in growing and old is not None and new is not None and new > old
        if _essence(old) != _essence(new) and not grew:
            if name == "columns" and isinstance(old, dict) and isinstance(new, dict):
                old, new = (
                    {k: v for k, v in one.items() if other.get(k) != v} for one, other in ((old, new), (new, old))
                )
            raise _other_option(out, name, old, new)
    for step in (step for step in job.steps if step in previous.steps):
        before, now = previous.steps[step], job.steps[step]
        for name in (name for name in {**before, **now} if _essence(before.get(name)) != _essence(now.get(name))):
            raise _other_option(out, name, before.get(name), now.get(name), f" for {step}")
    given = {file.path for file in job.inputs}
    if gone := [file.path for file in previous.inputs if file.path not in given]:
        raise StaleError(
            f"holds data from {plural(len(gone), 'input')} that {this_run()} lacks, such as {gone[0]}", out
        )
    earlier = [file.path for file in previous.inputs]
    known = set(earlier)
    if [file.path for file in job.inputs if file.path in known] != earlier:
        raise StaleError("was written from the same inputs in another order", out)


def agrees(job: Job, options: Mapping[str, Any]) -> bool:
    """Whether the stored `job` has each of these options."""
    return all(_essence(job.options.get(name)) == _essence(value) for name, value in options.items())


def foreign_files(
    data: Collection[str], previous: Job | None, complete: Collection[str] | None, single: str | None = None
) -> list[str]:
    """The files that no earlier job wrote. `complete` holds the names in the manifest, if there is one.

    Hidden files, such as those of a file browser or git, disturb no reader and are left alone. So are the neighbours
    of a single file, for which `single` is the regular expression of what the job writes.
    """
    if single:
        visible = [name for name in data if re.fullmatch(single, name)]
    else:
        visible = [name for name in data if not any(part.startswith(".") for part in name.split("/"))]
    if previous is None:
        return visible
    # Only numbered files are in a manifest. A job may write others, such as a data set card.
    unlisted = {name for name in visible if complete is not None and name not in complete and re.search(r"\d", name)}
    foreign = [name for name in visible if name in unlisted or not re.fullmatch(previous.names, name)]
    indexes = set(index_files(data, previous))
    return [name for name in foreign if name not in indexes]


def index_files(data: Collection[str], job: Job | None) -> list[str]:
    """What loaders write beside the job's files: Energon's `.idx` files and `.nv-meta/`, and litdata's `index.json`."""

    def is_index(name: str) -> bool:
        indexes_a_file = name.endswith((".tar.idx", ".jsonl.idx")) and name.removesuffix(".idx") in data
        return indexes_a_file or bool(_INDEX.fullmatch(name))

    return [name for name in data if is_index(name) and not re.fullmatch(job.names, name)] if job else []


def is_present(file: DataFile, listing: Mapping[str, Entry]) -> bool:
    return file.name in listing and listing[file.name].size == file.bytes


def is_whole(receipt: Receipt, data: Mapping[str, Entry], state: Mapping[str, Entry]) -> bool:
    is_state_whole = all(is_present(file, state) for file in receipt.state_files)
    return is_state_whole and all(is_present(file, data) for file in receipt.files)


def _other_option(out: str, name: str, old: Any, new: Any, where: str = "") -> StaleError:
    option = name if "." in name else spell_stored(name)
    before, now = f"{option} {_shown(old)}", f"{option} {_shown(new)}"
    return StaleError(f"was written with {before}{where}, and {this_run()} has {now}", out)


def _essence(value: Any) -> Any:
    return value["sha256"] if isinstance(value, dict) and "sha256" in value else value


def _shown(value: Any) -> str:
    if isinstance(value, dict) and "sha256" in value:
        return f"{value.get('name')} (sha256 {value['sha256'][:12]})"
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, list) and value and all(isinstance(item, str) for item in value):
        return ",".join(value)
    return "unset" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
