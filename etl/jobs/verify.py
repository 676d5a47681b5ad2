"""`etl verify`."""

from __future__ import annotations

from etl.base.inputs import InputFile
from etl.base.storage import Location
from etl.run.output import DataFile, Folder
from etl.run.output.audit import Verdict, verify
from etl.sources.archives import SUFFIXES, count_samples


def verify_output(folder: Folder, repair: bool) -> Verdict:
    options = folder.job().options

    def inspect(location: Location, file: DataFile) -> str | None:
        if not file.name.endswith(SUFFIXES):
            return None
        samples = count_samples(InputFile(location, file.bytes, ""), options)
        return None if samples == file.rows else f"has {samples:,} samples, not {file.rows:,}"

    return verify(folder, repair, inspect)
