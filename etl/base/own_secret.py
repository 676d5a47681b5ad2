"""The user's secret, which lies outside every output. It protects what a job that redacts stores of the raw text."""

from __future__ import annotations

import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path

_VARIABLE = "ETL_POOL_KEY"

log = logging.getLogger("etl")


def own_secret() -> bytes:
    """It is made on first use."""
    if given := os.environ.get(_VARIABLE):
        return os.fsencode(given)
    home = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")  # noqa: PTH111
    file = Path(home, "pretrain-etl", "pool.key")
    try:
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            draft = file.with_name(f"{file.name}.{secrets.token_hex(8)}")
            draft.touch(0o600)
            draft.write_text(secrets.token_hex(32))
            with suppress(FileExistsError):  # another process was quicker, and its secret holds
                os.link(draft, file)
            draft.unlink()
        return file.read_bytes().strip()
    except OSError as error:
        log.warning(
            "Cannot keep a secret in %s (%s), so a later run will repeat work that this one stores. To avoid that, "
            "set %s to a long random text.",
            file,
            error.strerror,
            _VARIABLE,
        )
        return secrets.token_bytes(32)
