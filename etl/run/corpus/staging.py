"""The bytes of staged blocks, which are encrypted where they may hold what the job redacts later."""

from __future__ import annotations

import hashlib
import hmac
from dataclasses import dataclass, field

from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

from etl.base.storage import Location
from etl.run.output import Folder
from etl.run.output.states import Block

_AES_BYTES = 16


@dataclass(frozen=True)
class Staging:
    place: Location
    secret: bytes | None = field(repr=False)

    @classmethod
    def of(cls, folder: Folder) -> Staging:
        return cls(folder.staging, folder.secret)

    @property
    def is_local(self) -> bool:
        return self.place.is_local

    @property
    def secret_id(self) -> str:
        """Tells one secret from another, and is empty without one."""
        return hmac.digest(self.secret, b"id", hashlib.sha256)[:8].hex() if self.secret is not None else ""

    def read(self, block: Block, start: int, stop: int) -> bytes:
        data = (self.place / block.name).read(block.offset + start, block.offset + stop)
        return self.crypted(data, block.sha256, start) if block.secret_id else data

    def crypted(self, data: bytes | memoryview, sha256: str, start: int = 0) -> bytes:
        """Encrypts or decrypts the bytes from `start` of the block with this hash.

        The counter mode lets a reader take any range. The key depends on the block's contents, so no two blocks share a
        key stream, and a task that runs twice writes the same file.
        """
        assert self.secret is not None
        key = hmac.digest(self.secret, f"block {sha256}".encode(), hashlib.sha256)
        counter, skipped = divmod(start, _AES_BYTES)
        cipher = Cipher(algorithms.AES(key), modes.CTR(counter.to_bytes(_AES_BYTES))).encryptor()
        cipher.update(bytes(skipped))
        return cipher.update(data)
