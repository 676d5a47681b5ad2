"""Where a recipe keeps the results of its slow stages, and the secret that protects them if it redacts."""

from __future__ import annotations

from contextlib import AbstractContextManager

from etl.base.own_secret import own_secret
from etl.base.storage import Location, concurrently
from etl.run.graph import pooling_in

_POOL = ".etl/pool"
_OPEN, _KEYED = "open", "keyed"


def pool_of(out: Location, redacts: bool) -> AbstractContextManager[None]:
    """The pool has a hash of each text as it was before redaction, and the output has all but a few characters of it.

    Anyone could then try every phone number against that hash. So the hashes of a recipe that redacts are made with a
    secret that lies outside the output, and any that were made without it are deleted.
    """
    if not redacts:
        return pooling_in(out / _POOL / _OPEN)
    _clear(out / _POOL / _OPEN)
    return pooling_in(out / _POOL / _KEYED, own_secret())


def clear_pool(out: Location) -> None:
    _clear(out / _POOL)


def _clear(folder: Location) -> None:
    concurrently(lambda name: (folder / name).delete(), folder.listing(), local=folder.is_local)
