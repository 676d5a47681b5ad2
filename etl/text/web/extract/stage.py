"""`etl.extract_text`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from itertools import accumulate
from typing import Any

import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl.base import rows
from etl.base.activity import track
from etl.base.errors import InputError, UsageError
from etl.base.options import OFF, option
from etl.base.sizes import MIB
from etl.base.spelling import spell
from etl.run.graph import Result, Stage, empty_table
from etl.text.columns import refuse_template, require, usual_text_column
from etl.text.web.extra import require_web

_METHODS = ("fast", "trafilatura")
MAX_BYTES, MAX_TAGS = 8 * MIB, 200_000
MAX_DEPTH = 250
"""For trafilatura, whose parser drops in silence what lies deeper."""
# trafilatura copies a text once for each `pre` or `div` around it. This many characters take it about 400 MB.
_MOST_COPIED = 128 * MIB
# The fast extractor judges pages together until they have this many nodes, since each batch compiles its patterns anew.
_BATCH_NODES = 120_000


def extract_text(
    frame: dd.DataFrame, method: str = "fast", *, html_column: str = "html", text_column: str = "text"
) -> dd.DataFrame:
    """Replace the column `html` by `text`, the page's main text with a line for each paragraph.

    `method` is "fast" or "trafilatura". A page is rejected if it has no main text, or is past a limit on its size.

    >>> pages = etl.read("corpus/").rename(columns={"text": "html"})
    >>> list(etl.kept(pages.pipe(etl.extract_text)).columns)
    ['url', 'text']
    """
    return ExtractText(method, html_column, text_column).add_to(frame)


@dataclass(frozen=True)
class ExtractText(Stage):
    extract: str = option(help="Replace each page's HTML by its main text.", kind=(*_METHODS, OFF))
    html_column: str = option("html", "The column for --extract.", metavar="NAME")
    text_column: str = ""
    """By default it is the one that `etl.read` was given."""

    name = "extract"
    clean_order = 200
    writes = ()
    is_slow = True
    thresholds = ()

    @property
    def reads(self) -> tuple[str]:
        return (self.html_column,)

    def add_to(self, frame: dd.DataFrame) -> dd.DataFrame:
        if self.extract not in _METHODS:
            raise UsageError(f"{spell('extract')} takes {' or '.join(_METHODS)}, not {self.extract!r}.")
        for module in ("turbohtml", *(["trafilatura"] if self.extract == "trafilatura" else [])):
            require_web(module, "Extracting text")
        column = self.html_column
        require(frame, [column], "html_column")
        kind = empty_table(frame).schema.field(column).type
        if not (rows.is_text(kind) or _is_bytes(kind) or pa.types.is_null(kind) or pa.types.is_dictionary(kind)):
            raise InputError(f"Column {column!r} holds {kind}, not HTML. Name another with {spell('html_column')}.")
        text = self.text_column or usual_text_column(frame)
        if text == usual_text_column(frame) != column:
            refuse_template(frame, "extracting the pages' text would replace it")
        return self.with_fields(text_column=text).lift(frame)

    def options(self) -> dict[str, Any]:
        from etl.text.web.extract.model import edition

        extractor = edition() if self.extract == "fast" else version("trafilatura")
        return {**super().options(), "extractor_version": extractor}

    def screen(self, table: pa.Table) -> pa.Table:
        html = table[self.html_column]
        html = html if rows.is_text(html.type) or _is_bytes(html.type) else html.cast(pa.large_string())
        return _reject_unfit(rows.with_column(table, self.html_column, html), html)

    def apply(self, kept: pa.Table, prepared: None) -> Result:
        html = kept[self.html_column]
        if not len(html):  # so that the driver imports no extractor
            found = pa.array([], pa.string())
        elif self.extract == "fast":
            # The parser reads UTF-8 faster than Python makes a string of it.
            pages = (page.as_buffer().to_pybytes() for page in track(html))
            found = fast(pages, None if _is_bytes(html.type) else "utf-8")
        else:
            found = with_trafilatura(page.as_py() for page in track(html))
        return Result({self.text_column: found.cast(pa.string())})

    def judge(self, kept: pa.Table, measured: Result) -> Result:
        html, texts = kept[self.html_column], measured.columns[self.text_column]
        counts = {"html_bytes": _total_bytes(html), "text_bytes": _total_bytes(texts)}
        result = Result({self.text_column: texts}, counts=counts, drop=[self.html_column])
        result = result.reject(texts.is_null(), "page_too_deep", "its elements lie too deep for trafilatura")
        return result.reject(pc.equal(pc.binary_length(texts), 0), "no_main_text")


def _total_bytes(values: pa.ChunkedArray) -> int:
    return int(pc.sum(pc.binary_length(values), min_count=0).as_py())


def _is_bytes(kind: pa.DataType) -> bool:
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _reject_unfit(table: pa.Table, html: pa.ChunkedArray) -> pa.Table:
    sizes = np.asarray(pc.binary_length(html).fill_null(0))
    table = rows.reject(table, html.is_null(), "missing_html")
    table = rows.reject(table, sizes > MAX_BYTES, "page_too_large", f"over {MAX_BYTES // MIB} MiB")
    crowded = np.zeros(len(sizes), bool)
    for row in np.flatnonzero(sizes > 3 * MAX_TAGS).tolist():  # a tag takes three bytes at least
        crowded[row] = np.count_nonzero(np.frombuffer(html[row].as_buffer(), np.uint8) == ord("<")) > MAX_TAGS
    return rows.reject(table, crowded, "page_too_large", f"over {MAX_TAGS:,} tags")


def fast(pages: Iterable[str | bytes], encoding: str | None = None) -> pa.ChunkedArray:
    from etl.text.web.extract.model import main_texts
    from etl.text.web.extract.nodes import Nodes, parse
    from etl.text.web.extract.outline import Outline

    texts, nodes = [], Nodes()
    for page in pages:
        nodes.add(parse(page, encoding))
        if len(nodes.types) >= _BATCH_NODES:
            texts.append(main_texts(Outline(nodes)))
            nodes = Nodes()
    if nodes.titles:
        texts.append(main_texts(Outline(nodes)))
    return pa.chunked_array(texts, pa.large_string())


def with_trafilatura(pages: Iterable[str | bytes]) -> pa.ChunkedArray:
    """Null for a page that is too deep. Its `deduplicate` stays off, since that looks at earlier pages."""
    import trafilatura

    from etl.text.web.extract.nodes import parse

    def extract(page: str | bytes) -> str | None:
        document = parse(page)
        if document.xpath("/*" * (MAX_DEPTH + 1)):
            return None
        if len(page) * MAX_DEPTH > _MOST_COPIED:
            copied = accumulate(len(element.text) for element in document.select("pre,div"))
            if any(size > _MOST_COPIED for size in copied):
                return None
        return trafilatura.extract(page, include_comments=False, deduplicate=False) or ""

    return pa.chunked_array([list(map(extract, pages))], pa.large_string())
