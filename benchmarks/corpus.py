"""Text for the benchmarks: real prose from Debian's documentation packages, and seeded synthetic Chinese.

The prose does not repeat, and its documents have log-normal lengths like a web crawl's. It needs apt-get and dpkg.
"""

import gzip
import hashlib
import html
import json
import random
import re
import shutil
import string
import tarfile
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import made, unpack_debian

PACKAGES = [
    "dict-gcide", "dict-wn", "linux-doc-6.1", "python3.11-doc",
    "manpages-zh", "fortunes-zh", "libreoffice-help-zh-cn",
]  # fmt: skip
SOURCES = {
    "en": ["dictd/*.dict.dz", "doc/*/html/_sources/**/*.txt"],
    "zh": [
        "games/fortunes/chinese",
        "man/zh_CN/*/*.gz",
        "libreoffice/help/zh-CN/text/**/*.html",
        "doc/linux-doc-6.1/html/_sources/translations/zh_*/**/*.txt",
    ],
}
FILES_PER_LANGUAGE = 8
CHINESE = re.compile("[\u4e00-\u9fff]")


def lines_of(path: Path) -> Iterator[str]:
    data = path.read_bytes()
    text = (gzip.decompress(data) if path.suffix in {".gz", ".dz"} else data).decode(errors="replace")
    if path.suffix == ".html":
        text = html.unescape(re.sub(r"<[^>]+>", "", text))
    for line in re.sub(r"\x1b\[[0-9;]*m", "", text).splitlines():
        if words := line.split():
            yield " ".join(words)


def documents(share: Path, language: str, rng: random.Random) -> Iterator[str]:
    paths = sorted(p for pattern in SOURCES[language] for p in share.glob(pattern) if p.is_file())
    lines = (line for path in paths for line in lines_of(path))
    if language == "zh":
        lines = iter(dict.fromkeys(line for line in lines if CHINESE.search(line)))
    else:
        lines = (line for line in lines if not CHINESE.search(line))
    document: list[str] = []
    room = rng.lognormvariate(7.7, 1.0)
    for line in lines:
        document.append(line)
        room -= len(line.encode())
        if room <= 0:
            yield "\n".join(document)
            document, room = [], rng.lognormvariate(7.7, 1.0)


def _build(out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        unpack_debian(scratch, *PACKAGES)
        for language in SOURCES:
            rng = random.Random(0)
            texts = list(documents(Path(scratch, "usr/share"), language, rng))
            rng.shuffle(texts)
            (out / language).mkdir(parents=True, exist_ok=True)
            step = -(-len(texts) // FILES_PER_LANGUAGE)
            for n in range(FILES_PER_LANGUAGE):
                table = pa.table({"text": texts[n * step : (n + 1) * step]})
                pq.write_table(table, out / language / f"train-{n:05d}.parquet", row_group_size=1000)
            with (out / f"{language}.jsonl").open("w", encoding="utf-8") as jsonl:
                jsonl.writelines(json.dumps({"text": t}, ensure_ascii=False) + "\n" for t in texts)
            print(f"{language}: {len(texts):,} documents, {sum(len(t.encode()) for t in texts) / 1e6:.1f} MB")


def corpus() -> Path:
    """A folder with en/*.parquet (103 MB of text), zh/*.parquet (8 MB), and the same rows as en.jsonl and zh.jsonl."""
    return made("corpus", _build)


def repeated(times: int) -> Path:
    """The English files, `times` over. Fast tokenizers cache words, so label any run on this as repeated text."""

    def link(out: Path) -> None:
        out.mkdir()
        for copy in range(times):
            for file in sorted((corpus() / "en").iterdir()):
                (out / f"{copy:03d}-{file.name}").hardlink_to(file)

    return made(f"en-x{times}", link)


def _linux_files() -> Iterator[tuple[str, str]]:
    """The path and text of each distinct text file in Linux's source."""
    seen = set()
    with tempfile.TemporaryDirectory() as scratch:
        unpack_debian(scratch, "linux-source-6.1")
        with tarfile.open(Path(scratch, "usr/src/linux-source-6.1.tar.xz"), "r|xz") as tar:
            for member in (member for member in tar if member.isfile()):
                data = tar.extractfile(member).read()
                if b"\0" not in data and (digest := hashlib.sha256(data).digest()) not in seen:
                    seen.add(digest)
                    yield member.name, data.decode(errors="replace")


def kernel_source(megabytes: int) -> Path:
    """Real text that does not repeat: Linux's source, a document for each distinct file or 64 kB of one."""

    def write(out: Path) -> None:
        out.mkdir()
        source = (text[start : start + 65536] for _, text in _linux_files() for start in range(0, len(text), 65536))
        for number in range(megabytes // 10):
            rows, size = [], 0
            while size < 10**7:
                rows.append(next(source))
                size += len(rows[-1].encode())
            pq.write_table(pa.table({"text": rows}), out / f"{number:03d}.parquet", row_group_size=250)

    return made(f"kernel-{megabytes}", write)


def shifted(texts: list[str], places: int) -> list[str]:
    """The texts with each ASCII letter moved so many places along the alphabet."""
    letters = string.ascii_lowercase
    moved = letters[places:] + letters[:places]
    table = bytes.maketrans((letters + letters.upper()).encode(), (moved + moved.upper()).encode())
    return [text.encode().translate(table).decode() for text in texts]


def unrepeated_3gb() -> Path:
    """1 GB of kernel source, and the English files under 20 shifts of the alphabet. No document comes twice.

    Each shift is a new language to a tokenizer, so this is harder on an engine's cache of words than real text is.
    """

    def write(out: Path) -> None:
        out.mkdir()
        for file in sorted(kernel_source(1000).iterdir()):
            shutil.copy(file, out / f"{file.stem}-kernel.parquet")
        for number, file in enumerate(sorted((corpus() / "en").iterdir())):
            texts = pq.read_table(file)["text"].to_pylist()
            for places in range(20):
                # The names spread the shifts evenly among the kernel's files.
                name = f"{5 * places + number * 5 // FILES_PER_LANGUAGE:03d}-shift-{places}-{number}.parquet"
                pq.write_table(pa.table({"text": shifted(texts, places)}), out / name, row_group_size=1000)

    return made("unrepeated-3GB", write)


def kernel_files() -> Path:
    """Every tenth file of Linux's source, whole and with its path."""

    def write(out: Path) -> None:
        paths, texts = zip(*islice(_linux_files(), 0, None, 10), strict=True)
        pq.write_table(pa.table({"text": texts, "path": paths}), out, row_group_size=250)

    return made("kernel-files.parquet", write)


def synthetic_chinese(megabytes: int) -> Path:
    """Characters drawn by Zipf's law. No phrase comes twice, which is the worst case for an engine's cache."""

    def write(out: Path) -> None:
        out.mkdir()
        rng = np.random.default_rng(0)
        odds = 1 / np.arange(10, 5010)
        for number in range(megabytes // 30):
            points = (0x4E00 + rng.choice(len(odds), 10_000_000, p=odds / odds.sum())).astype("<u4")
            points[rng.random(len(points)) < 0.08] = ord("，")
            text = points.tobytes().decode("utf-32-le")
            texts = [text[start : start + 1000] for start in range(0, len(text), 1000)]
            pq.write_table(pa.table({"text": texts}), out / f"{number:03d}.parquet", row_group_size=1000)

    return made(f"zh-synthetic-{megabytes}", write)
