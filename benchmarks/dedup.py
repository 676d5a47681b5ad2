"""Deduplication beside DuckDB, rensa and datatrove, its accuracy, and how it and shuffling scale."""

import os
import random
import re
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.clean import beside_datatrove, texts_in, write_files
from benchmarks.corpus import corpus, repeated, shifted
from benchmarks.harness import PEERS, made, measure, paired, peer, report, run_job, scratch

COPIES = int(os.environ.get("ETL_BENCH_COPIES", "1000000"))
PLANTED = 2000
SHUFFLE = ["--tokenizer", "openai-community/gpt2", "--layout", "best-fit", "--max-length", "2048", "--shuffle"]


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
    kept = set(texts_in(run_job("clean", source, "--dedup", "near")[2]))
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
    english = texts_in(corpus() / "en")
    for places in range(10):
        write_files(out / str(places), shifted(english, places), 8)


def scaling(name, command, tenfold, *flags):
    (small, once, _), (large, summary, _) = (
        run_job(command, source, "--memory-limit", "1GB", *flags) for source in (corpus() / "en", tenfold)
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
    run, summary, _ = run_job("clean", source, "--dedup", "near", "--memory-limit", "1GB")
    assert summary["rows"] == {"read": COPIES, "kept": 1, "rejected": {"near_duplicate": COPIES - 1}}
    report(f"{COPIES:,} copies of one document", seconds=run.seconds, peak_mb=run.peak / 1e6)


def beside_peer(case, source, method, name, python):
    """Gives the ratio of the peer's time to ours, and the figures. The peer prints how many rows it kept."""
    summaries = []

    def ours():
        run, summary, _ = run_job("clean", source, "--dedup", method)
        summaries.append(summary)
        return run

    us, them, ratio = paired(
        ours, lambda: measure([python, PEERS / f"{name}_dedup.py", source, scratch("peer.parquet")])
    )
    kept = summaries[-1]["rows"]["kept"], int(them.stdout)
    if method == "exact" and kept[0] != kept[1]:
        raise SystemExit(f"{case}: etl kept {kept[0]} rows, and {name} {kept[1]}")
    floor = measure([sys.executable, PEERS / "bare_dedup.py", source, scratch("bare"), method], repeats=1).seconds
    peaks = {"etl_peak_MB": us.peak // 10**6, "peer_peak_MB": them.peak // 10**6}
    return ratio("seconds"), {"etl_s": us.seconds, "peer_s": them.seconds, "floor_s": floor, "kept": kept, **peaks}


def fastest_peers(distinct):
    duckdb, rensa = peer("duckdb", "duckdb==2.0.1"), peer("rensa", "rensa==0.5.0", "pyarrow")
    for text, source in (("repeated text", repeated(10)), ("ten alphabets", distinct)):
        case = f"Exact dedup of 1 GB of {text}, against DuckDB"
        times, figures = beside_peer(case, source, "exact", "duckdb", duckdb)
        report(case, **figures, times_the_time=1 / times, target="at most twice the time", met=times >= 0.5)
    case = "Near dedup of 1 GB of ten alphabets, against a rensa loop"
    times, figures = beside_peer(case, distinct, "near", "rensa", rensa)
    report(case, **figures, times=times, target="4 times faster", met=times >= 4)


def short_rows(count):
    """Twelve random words each. Every tenth row repeats the one before."""

    def write(out):
        out.mkdir()
        rng = np.random.default_rng(0)
        words = pa.array(sorted({word for text in texts_in(corpus() / "en")[:500] for word in text.split()}))
        for number in range(count // 100_000):
            chosen = rng.integers(len(words), size=(100_000, 12))
            chosen[9::10] = chosen[8::10]
            texts = pc.binary_join_element_wise(*(words.take(column) for column in chosen.T), " ")
            pq.write_table(pa.table({"text": texts}), out / f"{number:03d}.parquet")

    return made(f"short-rows-{count}", write)


def many_rows():
    flags = ["--dedup", "near", "--memory-limit", "1GB"]
    (small, _, _), (large, summary, _) = (run_job("clean", short_rows(n), *flags) for n in (500_000, 5_000_000))
    ratio, removed = large.seconds / small.seconds, summary["rows"]["rejected"]["near_duplicate"]
    figures = {"seconds_once": small.seconds, "seconds_tenfold": large.seconds, "ratio": ratio, "removed": removed}
    case = "Near dedup of 500,000 and of 5 million short rows"
    report(case, **figures, peak_mb=large.peak / 1e6, target="at most 12 times", met=ratio <= 12)


def main():
    distinct = made("en-ten-alphabets", ten_alphabets)
    fastest_peers(distinct)
    beside_datatrove("near", distinct, "--dedup", "near")
    planted("en")
    planted("zh")
    scaling("near deduplication", "clean", distinct, "--dedup", "near")
    many_rows()
    shuffling()
    one_document()
