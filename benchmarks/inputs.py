"""Reading: a JSON array and an .xz stream of 1 GB in little memory, many small files, and plain JSON Lines."""

import lzma
import shutil

from benchmarks.clean import texts_in
from benchmarks.corpus import corpus
from benchmarks.harness import made, report, run_job
from benchmarks.memory import one_jsonl


def one_array(path):
    with made("1GB.jsonl", one_jsonl).open("rb") as lines, path.open("wb") as file:
        file.write(b"[" + next(lines).rstrip())
        file.writelines(b", " + line.rstrip() for line in lines)
        file.write(b"]")


def one_xz(path):
    """One stream with one block, as `xz -0 -T1` writes."""
    with made("1GB.jsonl", one_jsonl).open("rb") as source, lzma.open(path, "wb", preset=0) as file:
        shutil.copyfileobj(source, file)


def small_files(count):
    def write(out):
        out.mkdir()
        texts = texts_in(corpus() / "en")
        for number in range(count):
            (out / f"{number:05d}.txt").write_text(texts[number % len(texts)][:2000], encoding="utf-8")

    return made(f"files-{count}", write)


def main():
    rows = 10 * len(texts_in(corpus() / "en"))
    for name, write in (("1GB.jsonl", one_jsonl), ("1GB.json", one_array), ("1GB.jsonl.xz", one_xz)):
        run, summary, _ = run_job("clean", made(name, write), "--memory-limit", "1GB")
        assert summary["rows"]["kept"] == rows
        figures = {"seconds": run.seconds, "peak_MB": run.peak // 10**6}
        report(f"{name} to Parquet", **figures, target="under 1 GB", met=run.peak < 10**9)
    (few, _, _), (many, summary, _) = (run_job("clean", small_files(n), "--document", "file") for n in (5000, 50_000))
    assert summary["rows"]["kept"] == 50_000
    ratio, figures = many.seconds / few.seconds, {"few_s": few.seconds, "many_s": many.seconds}
    report("5,000 and 50,000 files of one document", **figures, ratio=ratio, target="12 times", met=ratio <= 12)
