"""`etl clean` beside datatrove, the accuracy of its rules and matching, and how deduplication and shuffling scale.

ETL_BENCH_PAGES may name a JSON Lines file of English web pages, for a second measure of agreement with datatrove.
"""

import json
import os
import random
import re
import string
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.corpus import corpus, repeated
from benchmarks.harness import ETL, PEERS, made, measure, report, scratch
from benchmarks.tokenize import datatrove_python

WORKERS = 2
# datatrove would need many minutes for the whole corpus, so it reads this many eighths of it.
PEER_FILES = 1
COPIES = int(os.environ.get("ETL_BENCH_COPIES", "1000000"))
PLANTED = 2000
SHUFFLE = ["--tokenizer", "openai-community/gpt2", "--layout", "best-fit", "--max-length", "2048", "--shuffle"]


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


def etl(command, source, *flags):
    """Time a command. Gives its measure, its summary and its output."""
    out = scratch("clean")
    run = measure([*ETL, command, source, "-o", out, "--workers", WORKERS, "--json", *flags], out=out)
    return run, json.loads(run.stdout), out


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
        run, summary, out = etl("clean", source, *flags)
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


def quality():
    agreement("the English corpus", *beside_datatrove("quality", repeated(10), "--quality"))
    if path := os.environ.get("ETL_BENCH_PAGES"):
        with Path(path).open(encoding="utf-8") as lines:
            pages = [json.loads(line)["text"] for line in lines]
        source = write_files(scratch("clean-pages"), pages)
        ours = set(texts_in(etl("clean", source, "--quality")[2]))
        agreement("web pages", pages, ours, datatrove("quality", source)[1])
    rows = etl("clean", corpus() / "zh", "--quality")[1]["rows"]
    share = rows["kept"] / rows["read"]
    report("quality on Chinese", documents=rows["read"], kept_percent=100 * share, target="90% kept", met=share >= 0.9)


def planted(language):
    """Copies with words (for Chinese, characters) replaced, judged by the plain Jaccard similarity of their 5-grams."""
    rng, glue = random.Random(0), " " if language == "en" else ""

    def units(text):
        return text.split() if glue else re.sub(r"\s", "", text)

    def grams(text):
        parts = units(text)
        return {tuple(parts[at : at + 5]) for at in range(len(parts) - 4)}

    originals, similarity = [text for text in texts_in(corpus() / language) if len(text) > 300][:PLANTED], {}
    for text in originals:
        parts, share = units(text), rng.choice([rng.uniform(0.002, 0.012), rng.uniform(0.065, 0.1)])
        edited = [rng.choice(parts) if rng.random() < share else part for part in parts]
        following = iter(edited)
        copy = re.sub(r"\S+" if glue else r"\S", lambda _, following=following: next(following), text)
        if copy != text:
            similarity[copy] = len(grams(text) & grams(copy)) / len(grams(text) | grams(copy))
    source = write_files(scratch("clean-planted"), [*originals, *similarity])
    kept = set(texts_in(etl("clean", source, "--dedup", "near")[2]))
    close = [copy not in kept for copy, value in similarity.items() if value >= 0.9]
    distant = [copy not in kept for copy, value in similarity.items() if value <= 0.5]
    found, lost = sum(close) / len(close), sum(distant) / len(distant)
    report(
        f"planted copies ({language})",
        close=len(close),
        close_removed_percent=100 * found,
        distant=len(distant),
        distant_removed_percent=100 * lost,
        target="95% of close, under 1% of distant",
        met=found >= 0.95 and lost < 0.01,
    )


def ten_alphabets(out):
    """The English corpus under ten shifts of the alphabet, so that ten times the text has ten times the signatures."""
    english, letters = texts_in(corpus() / "en"), string.ascii_lowercase
    for shift in range(10):
        shifted = letters[shift:] + letters[:shift]
        table = bytes.maketrans((letters + letters.upper()).encode(), (shifted + shifted.upper()).encode())
        write_files(out / str(shift), [text.encode().translate(table).decode() for text in english], 8)


def scaling(name, command, tenfold, *flags):
    (small, once, _), (large, summary, _) = (
        etl(command, source, "--memory-limit", "1GB", *flags) for source in (corpus() / "en", tenfold)
    )
    assert summary["rows"]["read"] == 10 * once["rows"]["read"]
    report(
        f"{name} at ten times the input under 1GB",
        seconds_once=small.seconds,
        seconds_tenfold=large.seconds,
        ratio=large.seconds / small.seconds,
        peak_mb=large.peak / 1e6,
        driver_mb_once=small.driver_peak / 1e6,
        driver_mb_tenfold=large.driver_peak / 1e6,
        target="about ten times the time",
        met=large.seconds <= 11 * small.seconds,
    )
    return once, summary


def shuffling():
    once, tenfold = scaling("shuffle and best-fit (repeated text)", "tokenize", repeated(10), *SHUFFLE)
    assert tenfold["tokens"] == 10 * once["tokens"]
    share = once["counts"]["padding"] / (once["counts"]["padding"] + once["tokens"])
    report("best-fit at 2048", padding_percent=f"{100 * share:.3f}", target="under 1% padding", met=share < 0.01)


def one_document():
    text = max(texts_in(corpus() / "en")[:50], key=len)[:500]
    source = made(f"clean-copies-{COPIES}", lambda path: write_files(path, [text] * COPIES))
    run, summary, _ = etl("clean", source, "--dedup", "near", "--memory-limit", "1GB")
    assert summary["rows"] == {"read": COPIES, "kept": 1, "rejected": {"near_duplicate": COPIES - 1}}
    report(f"{COPIES:,} copies of one document", seconds=run.seconds, peak_mb=run.peak / 1e6)


def main():
    quality()
    distinct = made("en-ten-alphabets", ten_alphabets)
    beside_datatrove("near", distinct, "--dedup", "near")
    planted("en")
    planted("zh")
    scaling("near deduplication", "clean", distinct, "--dedup", "near")
    shuffling()
    one_document()
