"""One local file, grown unit by unit. Receipts hold its offsets, and it gets its name last."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from etl.base.errors import OutputError
from etl.base.retry import explained
from etl.base.uploads import sync_folder
from etl.run.output.protocol import Run
from etl.run.output.records import DataFile


class GrowingFile:
    def __init__(self, run: Run) -> None:
        assert run.folder.single
        self._run = run
        self._final = Path(run.folder.root.url, run.folder.single)
        self._path = Path(run.folder.staging.url, "data.partial")
        self._size = 0
        if self._final.exists() and not run.is_finished:
            self._refuse_if_edited()

    def rewind(self) -> None:
        """Go back to the end of the last unit that has all its bytes and all its predecessors."""
        with explained(f"write {self._path}"):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if self._final.exists():
                self._final.replace(self._path)
            self._path.touch()
            present, self._size = self._path.stat().st_size, 0
            units = sorted(self._run.receipts)
            for number, unit in enumerate(units):
                start, stop = self._run.receipts[unit].state["bytes"]
                if int(unit.rpartition("-")[2]) != number or start != self._size or stop > present:
                    self._run.withdraw(units[number:])
                    break
                self._size = stop
            os.truncate(self._path, self._size)

    def _refuse_if_edited(self) -> None:
        """Cutting a file that the user has changed since would tear its lines and lose their work."""
        end = max((receipt.state["bytes"][1] for receipt in self._run.receipts.values()), default=None)
        edited = OutputError(f"{self._final} has changed since etl wrote it. Move it away, and run this again.")
        if end is not None and self._final.stat().st_size != end:
            raise edited
        with self._final.open("rb") as file:
            for receipt in self._run.receipts.values():
                start, stop = receipt.state["bytes"]
                file.seek(start)
                if hashlib.sha256(file.read(stop - start)).hexdigest() != receipt.state["sha256"]:
                    raise edited

    def append(self, unit: str, data: bytes, rows: int, details: Mapping[str, Any]) -> None:
        """Add a unit's bytes, and then commit it with these `details`."""
        self._run.check_lease()
        with explained(f"write {self._path}"), self._path.open("ab") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        state = {**details["state"], "bytes": [self._size, self._size + len(data)], "rows": rows}
        state["sha256"] = hashlib.sha256(data).hexdigest()
        self._size += len(data)
        self._run.record(self._run.folder.commit(unit, **{**details, "state": state}))

    def close(self) -> list[DataFile]:
        if not self._size:
            return []
        with explained(f"write {self._final}"):
            with self._path.open("rb") as file:
                sha256 = hashlib.file_digest(file, "sha256").hexdigest()
            self._path.replace(self._final)
            sync_folder(self._final.parent)
        rows = sum(receipt.state["rows"] for receipt in self._run.receipts.values())
        return [DataFile(self._final.name, self._size, sha256, rows)]
