"""`etl clean --quality` beside datatrove, and how well the two agree.

ETL_BENCH_PAGES may name a JSON Lines file of English web pages, for a second measure of agreement with datatrove.
"""

import json
import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.corpus import corpus, repeated
from benchmarks.harness import PEERS, made, measure, report, run_job, scratch
from benchmarks.tokenize import datatrove_python

WORKERS = 2
# datatrove would need many minutes for the whole corpus, so it reads this many eighths of it.
PEER_FILES = 1


def texts_in(folder):
    return [text for path in sorted(folder.glob("*.parquet")) for text in pq.read_table(path)["text"].to_pylist()]


def megabytes(texts):
    return sum(len(text.encode()) for text in texts) / 1e6


def write_files(folder, texts, files=WORKERS):
    folder.mkdir(parents=True, exist_ok=True)
    step = -(-len(texts) // files)
    for number in range(files):
        table = pa.table({"text": texts[number * step : (number + 1) * step]})
        pq.write_table(table, folder / f"{number:03d}.parquet", row_group_size=1000)
    return folder


def datatrove(job, source):
    """Time datatrove. Gives the seconds and the texts that it kept."""
    python = datatrove_python()
    out, script = scratch("clean-datatrove"), PEERS / "datatrove_clean.py"
    run = measure([python, script, job, source, out, WORKERS], out=out, env={"OPENBLAS_NUM_THREADS": "1"})
    return run.seconds, set(texts_in(out / "kept"))


def beside_datatrove(job, tenfold, *flags):
    english = texts_in(corpus() / "en")
    sample = english[: len(english) * PEER_FILES // 8]
    idle, _ = datatrove(job, made("clean-few", lambda path: write_files(path, english[:8])))
    seconds, theirs = datatrove(job, made("clean-sample", lambda path: write_files(path, sample)))
    for times, source in ((10, tenfold), (1, corpus() / "en")):
        size = times * megabytes(english)
        # Its time to start is counted once, and only the rest is scaled up.
        scaled = idle + (seconds - idle) * size / megabytes(sample)
        run, summary, out = run_job("clean", source, *flags)
        assert summary["rows"]["read"] == times * len(english)
        report(
            f"clean {' '.join(flags)}, {size:,.0f} MB",
            seconds=run.seconds,
            mb_per_s=size / run.seconds,
            datatrove_seconds_scaled=scaled,
            datatrove_mb_per_s=size / scaled,
            times_faster=scaled / run.seconds,
            target="20 times datatrove",
            met=scaled >= 20 * run.seconds,
        )
    return sample, set(texts_in(out)), theirs


def agreement(name, texts, ours, theirs):
    share = sum((text in ours) == (text in theirs) for text in texts) / len(texts)
    kept = {"kept": sum(text in ours for text in texts), "datatrove_kept": sum(text in theirs for text in texts)}
    figures = {"documents": len(texts), **kept, "agree_percent": 100 * share}
    report(f"quality verdicts on {name}", **figures, target="95% agree", met=share >= 0.95)


def main():
    agreement("the English corpus", *beside_datatrove("quality", repeated(10), "--quality"))
    if path := os.environ.get("ETL_BENCH_PAGES"):
        with Path(path).open(encoding="utf-8") as lines:
            pages = [json.loads(line)["text"] for line in lines]
        source = write_files(scratch("clean-pages"), pages)
        ours = set(texts_in(run_job("clean", source, "--quality")[2]))
        agreement("web pages", pages, ours, datatrove("quality", source)[1])
    rows = run_job("clean", corpus() / "zh", "--quality")[1]["rows"]
    share = rows["kept"] / rows["read"]
    report("quality on Chinese", documents=rows["read"], kept_percent=100 * share, target="90% kept", met=share >= 0.9)
