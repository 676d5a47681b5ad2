"""Putting the report together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from etl.base.errors import EtlError
from etl.base.storage import Location, Where
from etl.recipes.record import Record
from etl.report.job import job_view
from etl.report.recipe import render_recipe
from etl.report.redaction import Scrubber
from etl.report.templates import fill, require_page_name
from etl.run.output import Folder

NAME = "report.html"


def write_report(
    out: Where, page: Where | None = None, *, tokenizer: Any = None, storage_options: Mapping[str, Any] | None = None
) -> str:
    """Write a self-contained HTML page about the job or recipe in `out`, finished or not, and give the page's path.

    It goes to `page`, or else to `.etl/report.html`. Pass `tokenizer` if the job's own has moved.

    >>> _ = etl.write_parquet(etl.read("corpus/"), "copy/")
    >>> etl.write_report("copy/")
    '.../copy/.etl/report.html'
    """
    place = Location.of(out, storage_options)
    record = Record.at(place)
    folder = Folder.at(place) if record else Folder.existing(place)
    target = folder.state / NAME if page is None else Location.of(page, storage_options)
    require_page_name(target)
    if folder.holds(str(target)) and target.parent != folder.state:
        raise EtlError(f"{target} would lie among the data and disturb its readers. Choose a place outside {folder}.")
    if record:
        html = render_recipe(record, place, tokenizer)
    else:
        scrub = Scrubber.of_job(folder)
        html = fill("page.html", scrub, **job_view(folder, scrub, tokenizer))
    target.write(html.encode(errors="replace"))
    return str(target)
