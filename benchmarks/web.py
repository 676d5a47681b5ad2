"""`etl clean --preset fineweb` beside datatrove, and the accuracy of extraction, the rules and languages.

ETL_BENCH_LABELLED names labelled pages, as benchmarks/pages.py describes. Without them extraction is not scored, and
the crawl is all documentation. ETL_BENCH_SENTENCES names a JSON Lines file of `language` and `text`.
ETL_BENCH_CRAWL is the number of pages in the crawl.
"""

import json
import os
import random
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.harness import ETL, FOLDER, PEERS, made, measure, peer, report, scratch
from benchmarks.pages import LABELLED, boilerplate, f1, fold_of, labelled_pages, read_rows, real_pages
from etl.cli.demo.crawl import warc_record
from etl.text.quality import c4, fineweb
from etl.text.quality.stage import resolve_limits
from etl.text.web.extract.stage import fast, with_trafilatura
from etl.text.web.language import identify

WORKERS = 2
PAGES = int(os.environ.get("ETL_BENCH_CRAWL", "5000"))
# datatrove would need minutes for the whole crawl, so it reads one page in this many.
PEER_STEP = int(os.environ.get("ETL_BENCH_PEER_STEP", "8"))
SAMPLED = len(range(0, PAGES, PEER_STEP))
BLOCKED = 1000 * PAGES
MAJOR = "ar bn cs de el en es fa fr he hi hu id it ja ko nl pl pt ru sv th tr vi zh".split()  # noqa: SIM905


def datatrove(*arguments):
    others = ("tokenizers<0.24", "warcio", "faust-cchardet", "python-magic", "lxml_html_clean")
    python = peer("datatrove-web", "datatrove[processing]==0.10.1", "spacy", "orjson", "pyarrow", *others)
    env = {"OPENBLAS_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HOME": str(FOLDER / "cache/datatrove")}
    return measure([python, PEERS / "datatrove_web.py", *arguments], env=env, repeats=1)


def ask_datatrove(job, **columns):
    path = scratch("web-peer.parquet")
    pq.write_table(pa.table(columns), path)
    return json.loads(datatrove(job, path).stdout)


def timed(extract, html):
    extract(html[:1])
    began = time.thread_time()
    return extract(html).to_pylist(), time.thread_time() - began


def extraction(pages):
    """Gives the texts of the fast extractor."""
    html = [page["html"] for page in pages]
    peer_result = ask_datatrove("extract", html=html)
    results = {
        "fast": timed(fast, html),
        "trafilatura": timed(with_trafilatura, html),
        "datatrove": (peer_result["texts"], peer_result["seconds"]),
    }
    times = {name: 1000 * seconds / len(pages) for name, (_, seconds) in results.items()}
    is_met = 10 * times["fast"] <= times["datatrove"]
    report(f"extraction of {len(pages)} pages, CPU ms a page", **times, target="a tenth of datatrove's", met=is_met)
    accuracy(pages, {name: texts for name, (texts, _) in results.items()})
    return results["fast"][0]


def accuracy(pages, texts):
    def means(measure, kind):
        chosen = [place for place, page in enumerate(pages) if kind in ("all kinds", page["kind"])]
        scores = {
            name: statistics.mean(measure(own[place], pages[place]["main_text"]) for place in chosen)
            for name, own in texts.items()
        }
        return scores, {"pages": len(chosen), **{name: f"{score:.3f}" for name, score in scores.items()}}

    for kind in ("all kinds", *sorted({page["kind"] for page in pages})):
        scores, figures = means(f1, kind)
        goal = {"target": "the best", "met": scores["fast"] == max(scores.values())}
        report(f"F1 on held-out sites, {kind}", **figures, **goal)
    scores, figures = means(boilerplate, "article")
    report("boilerplate in articles", **figures, target="trafilatura's", met=scores["fast"] <= scores["trafilatura"])


def agreement(texts):
    column = pa.array([text for text in texts if text])
    theirs = ask_datatrove("rules", text=column)
    cleaned = c4.clean(column, resolve_limits(["c4"], {"allow_formulas": None}))
    reasons, _ = fineweb.judge(column, resolve_limits(["fineweb"], {}))
    for name, (left, why) in {"c4": (cleaned.texts, cleaned.reasons), "fineweb": (column, reasons)}.items():
        ours = [None if reason else text for text, reason in zip(left.to_pylist(), why.to_pylist(), strict=True)]
        share = statistics.mean(mine == other for mine, other in zip(ours, theirs[name], strict=True))
        figures = {"pages": len(ours), "kept": len(ours) - ours.count(None), "agree_percent": 100.0 * share}
        report(f"{name}: verdict and text beside datatrove's", **figures, target="98% agree", met=share >= 0.98)


def languages(path):
    sentences = defaultdict(list)
    for row in read_rows(path):
        sentences[{"nb": "no"}.get(row["language"], row["language"])].append(row["text"])
    right = {}
    for language, own in sentences.items():
        documents = [" ".join(own[start : start + 10]) for start in range(0, len(own), 10)]
        right[language] = [found == language for found in identify(pa.array(documents))[0].to_pylist()]
    for chosen in (MAJOR, list(right)):
        results = [result for language in chosen for result in right[language]]
        share = statistics.mean(results)
        goal = {"target": "99% right", "met": share >= 0.99} if chosen is MAJOR else {}
        figures = {"documents": len(results), "right_percent": 100.0 * share}
        report(f"ten-sentence documents in {len(chosen)} languages", **figures, **goal)


def write_crawl(folder):
    """`all/` is one file. `sample/` and `few/` have one for each worker, since datatrove cannot split a file."""
    for name in ("all", "sample", "few", "tenfold"):
        (folder / name).mkdir(parents=True)
    with ExitStack() as stack:
        whole, *parts = (
            stack.enter_context((folder / name / f"{number}.warc.gz").open("wb"))
            for name, files in (("all", 1), ("sample", WORKERS), ("few", WORKERS))
            for number in range(files)
        )
        for number, (url, html) in enumerate(real_pages(PAGES)):
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/html; charset=utf-8\r\n\r\n"
            record = warc_record(number, url, head + html.encode(errors="replace"))
            whole.write(record)
            turn, skipped = divmod(number, PEER_STEP)
            if not skipped:
                parts[turn % WORKERS].write(record)
            if number < 4 * WORKERS:
                parts[WORKERS + number % WORKERS].write(record)
    for copy in range(10):
        (folder / f"tenfold/{copy}.warc.gz").hardlink_to(folder / "all/0.warc.gz")


def crawl_folder():
    return made(f"web-crawl-{PAGES}-{PEER_STEP}{'-labelled' if LABELLED else ''}", write_crawl)


def for_all_pages(sample_seconds, few_seconds):
    """From the times for `sample/` and for `few/`. The time to start is counted once, and only the rest is scaled."""
    return sample_seconds + (sample_seconds - few_seconds) * (PAGES - SAMPLED) / (SAMPLED - 4 * WORKERS)


def write_domains(path):
    rng = random.Random(0)
    with path.open("w") as file:
        file.writelines(f"site-{rng.getrandbits(48):x}.example\n" for _ in range(BLOCKED))


def preset(source, *flags):
    out = scratch("web")
    command = [*ETL, "clean", source, "-o", out, "--preset", "fineweb", "--workers", WORKERS, "--json", *flags]
    run = measure(command, out=out)
    return run, json.loads(run.stdout)["rows"]


def speed(crawl):
    idle = datatrove("pipeline", crawl / "few", scratch("web-datatrove"), WORKERS).seconds
    out = scratch("web-datatrove")
    seconds = datatrove("pipeline", crawl / "sample", out, WORKERS).seconds
    scaled = for_all_pages(seconds, idle)
    run, rows = preset(crawl / "all", "--language", "none")
    assert rows["read"] == PAGES
    report(
        f"the preset without languages, {PAGES:,} pages in {(crawl / 'all/0.warc.gz').stat().st_size / 1e6:.0f} MB",
        seconds=run.seconds,
        kept_percent=100 * rows["kept"] / PAGES,
        datatrove_seconds_scaled=scaled,
        datatrove_kept_percent=100 * pq.read_table(out / "kept", columns=["id"]).num_rows / SAMPLED,
        times_faster=scaled / run.seconds,
        target="20 times datatrove",
        met=scaled >= 20 * run.seconds,
    )


def memory(crawl):
    flags = ["--memory-limit", "1GB", "--block-urls", made(f"web-domains-{BLOCKED}.txt", write_domains)]
    (once, _), (tenfold, rows) = (preset(crawl / name, *flags) for name in ("all", "tenfold"))
    assert rows["read"] == 10 * PAGES
    report(
        f"the whole preset and {BLOCKED:,} blocked domains, at ten times the pages (repeated)",
        seconds_once=once.seconds,
        seconds_tenfold=tenfold.seconds,
        peak_mb_once=once.peak / 1e6,
        peak_mb_tenfold=tenfold.peak / 1e6,
        target="flat under 1 GB",
        met=tenfold.peak < min(1e9, 1.25 * once.peak),
    )


def main():
    if LABELLED:
        held_out = (page for page in labelled_pages(LABELLED) if not fold_of(page))
        agreement(extraction(list(islice(held_out, PAGES))))
    else:
        agreement(fast(html for _, html in real_pages(min(PAGES, 500))).to_pylist())
    if path := os.environ.get("ETL_BENCH_SENTENCES"):
        languages(path)
    crawl = crawl_folder()
    speed(crawl)
    memory(crawl)
