"""Real web pages, and how well a text matches a page's label.

ETL_BENCH_LABELLED names a JSON Lines file, plain or zstd, whose rows have `url`, `kind`, `html` and `main_text`.
"""

import json
import os
import random
import re
import zlib
from collections import Counter
from itertools import islice
from urllib.parse import urlsplit

import fsspec

from benchmarks.harness import made, unpack_debian

LABELLED = os.environ.get("ETL_BENCH_LABELLED")
DOCUMENTATION = ("python3.11-doc", "linux-doc-6.1", "postgresql-doc-15", "git-doc")


def read_rows(path):
    with fsspec.open(str(path), "rt", compression="infer", encoding="utf-8") as lines:
        yield from map(json.loads, lines)


def real_pages(count):
    """The URL and HTML of `count` different pages: the labelled ones, and then pages of Debian's documentation."""
    for page in islice(read_rows(LABELLED) if LABELLED else (), count):
        count -= 1
        yield page["url"] or "https://unknown.example/", page["html"]
    if count:
        folder = made("web-documentation", _unpack_documentation)
        for path in random.Random(0).sample(sorted(folder.rglob("*.html")), count):
            yield f"https://docs.example/{path.relative_to(folder)}", path.read_text("utf-8", "replace")


def _unpack_documentation(folder):
    unpack_debian(folder, *DOCUMENTATION)
    for path in list(folder.rglob("*")):
        if path.is_symlink() or (path.is_file() and path.suffix != ".html"):
            path.unlink()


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
