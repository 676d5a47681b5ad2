"""The libraries that only the `web` extra installs."""

from __future__ import annotations

from importlib.util import find_spec

from etl.base.errors import UsageError


def require_web(module: str, purpose: str) -> None:
    """Refuse, with the command that installs it, if `module` is missing. It is not imported."""
    if find_spec(module) is None:
        raise UsageError(f"{purpose} needs {module}. Install it with `pip install 'pretrain-etl[web]'`.")
