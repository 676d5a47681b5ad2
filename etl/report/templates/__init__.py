"""The pages' templates, which share `base.html`."""

from __future__ import annotations

from typing import Any

import jinja2

from etl.base.errors import EtlError
from etl.base.storage import Location


def fill(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader("etl.report")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.get_template(template).render(**values)


def require_page_name(target: Location) -> None:
    if not target.name.lower().endswith((".html", ".htm")):
        raise EtlError(f"The report is a web page, so its name must end in .html, unlike {target}.")
