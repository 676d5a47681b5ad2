"""Labelled web pages, and how well a text matches a page's label.

ETL_BENCH_LABELLED names a JSON Lines file, plain or zstd, whose rows have `url`, `kind`, `html` and `main_text`.
"""

import json
import re
import zlib
from collections import Counter
from urllib.parse import urlsplit

import fsspec


def read_rows(path):
    with fsspec.open(str(path), "rt", compression="infer", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def fold_of(page):
    """One of five, the same for all pages of a site. Fold 0 is held out of training and tuning."""
    site = (urlsplit(page["url"] or "").hostname or page["html"][:2000]).removeprefix("www.")
    return zlib.crc32(site.encode(errors="replace")) % 5


def words(text):
    return re.findall(r"\w+", (text or "").lower())


def shingles(items, size):
    return [tuple(items[at : at + size]) for at in range(max(len(items) - size + 1, bool(items)))]


def f1(text, label, size=1):
    """The F1 of a text's words, or of its runs of `size` words, against those of the label."""
    found, wanted = (Counter(shingles(words(each), size)) for each in (text, label))
    total = found.total() + wanted.total()
    return 2 * (found & wanted).total() / total if total else 1.0
