"""The answers that a partition has got so far. They are saved as they come, so that a kill wastes few.

They are encrypted with a key that is made from their prompts, as a recipe's pool is. So an unfinished output shows
nothing that a later stage redacts or rejects to a reader who lacks the input.
"""

from __future__ import annotations

import hashlib
import os
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from etl.base.errors import OutputError
from etl.base.storage import Location, concurrently
from etl.models.generating.replies import SERVER_ERROR, Answer
from etl.run.output import ANSWERS, Folder

_decode = msgspec.json.Decoder(dict[int, Answer]).decode
_SUFFIX = ".answers"
_NAME_BYTES, _NONCE_BYTES = 16, 12


class Journal:
    """Its files lie in the output's staging folder, which is emptied when the job completes."""

    def __init__(self, folder: Folder | None, identity: Sequence[object]) -> None:
        """`identity` is all that decides the answers. Without a `folder`, nothing is saved."""
        self._folder = folder
        digest = hashlib.sha256(msgspec.json.encode(identity)).digest()
        self._name, self._cipher = ANSWERS + digest[:_NAME_BYTES].hex(), AESGCM(digest[_NAME_BYTES:])
        self._files: list[Location] = []
        self.answers: dict[int, Answer] = {}
        """By the number of the prompt."""
        if folder:
            place = folder.staging / self._name
            self._files = [place / name for name in place.listing()]
            joined = [file for file in [folder.staging / f"{self._name}{_SUFFIX}"] if file.stat()]
            for answers in concurrently(self._read, [*joined, *self._files], local=place.is_local):
                self.answers |= {number: each for number, each in answers.items() if each.reason != SERVER_ERROR}

    def add(self, answers: Mapping[int, Answer]) -> None:
        self.answers |= answers
        if self._folder:
            self._folder.check_lease()  # Dask cannot stop a task, so this is what ends one whose job has ended.
        if self._folder and answers:
            name = f"{self._name}/{uuid.uuid4().hex}{_SUFFIX}"
            self._folder.stage(name, self._encrypted(answers))
            self._files.append(self._folder.staging / name)

    def close(self, answers: Mapping[int, Answer]) -> None:
        """Add the last `answers`, and join all in one file, since a long job would otherwise leave millions."""
        self.answers |= answers
        if self._folder and (answers or self._files):
            self._folder.check_lease()
            self._folder.stage(f"{self._name}{_SUFFIX}", self._encrypted(self.answers))
            place = self._folder.staging / self._name
            concurrently(Location.delete, self._files, local=place.is_local)
            if self._files and place.is_local:
                with suppress(OSError):  # Another attempt at this partition may be writing there.
                    Path(place.url).rmdir()

    def _encrypted(self, answers: Mapping[int, Answer]) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, msgspec.json.encode(answers), None)

    def _read(self, file: Location) -> dict[int, Answer]:
        data = file.read()
        try:
            return _decode(self._cipher.decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None))
        except (InvalidTag, ValueError):
            raise OutputError(f"{file} is damaged. Delete it, and its answers are asked for again.") from None
