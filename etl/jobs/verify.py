"""`etl verify`."""

from __future__ import annotations

from etl.run.audit import Verdict, verify
from etl.run.folder import Folder


def verify_output(folder: Folder, repair: bool) -> Verdict:
    return verify(folder, repair)
