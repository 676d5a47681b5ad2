"""`etl tokenize`, padded to 1024, beside `datasets.map`, datatrove and a bare loop, as whole commands on two cores."""

import json
import re
import sys
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.corpus import corpus, repeated
from benchmarks.harness import ETL, PEERS, made, measure, paired, peer, report, scratch

GPT2, SMOL, BERT = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-bert/bert-base-uncased"
START_A_CLUSTER = """
import dask.dataframe, distributed
addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster:
    distributed.Client(cluster).close()
"""


def datasets_python():
    return peer("datasets", "datasets==5.2.0", "transformers==5.27.1")


def datatrove_python():
    return peer("datatrove", "datatrove[processing]==0.10.1", "tokenizers<0.24", "spacy", "orjson", "pyarrow")


def tokenizer_folder(name):
    """A local copy, so that no run waits for the Hub."""
    from transformers import AutoTokenizer

    return made(f"tokenizers/{name.partition('/')[2]}", AutoTokenizer.from_pretrained(name).save_pretrained)


def ours(source, name):
    """The run, with `working`: the seconds from the cluster's being up to the manifest's being written."""
    out, log = scratch("tokens"), scratch("tokens.log")
    command = [*ETL, "tokenize", source, "-o", out, "--tokenizer", tokenizer_folder(name), "--workers", 2]
    run = measure([*command, "--log-file", log, "--json"], repeats=1)
    up, *_, done = (datetime.fromisoformat(stamp) for stamp in re.findall(r"(?m)^\d{4}\S+ \S+", log.read_text()))
    run.working, run.out = (done - up).total_seconds(), out
    return run


def datasets_map(source, name):
    out = scratch("datasets.parquet")
    command = [datasets_python(), PEERS / "datasets_map.py", source, out, tokenizer_folder(name), scratch("cache")]
    run = measure(command, repeats=1)
    run.working, run.out = float(run.stdout), out
    return run


def check_equal(one, other):
    for column in ("input_ids", "attention_mask"):
        values = [
            pc.list_flatten(pq.read_table(out, columns=[column])[column]).cast(pa.int32()) for out in (one, other)
        ]
        if not values[0].equals(values[1]):
            raise SystemExit(f"{column} differs between {one} and {other}")


def against_datasets(case, source, name, target, whole):
    us, them, ratio = paired(lambda: ours(source, name), lambda: datasets_map(source, name))
    check_equal(us.out, them.out)
    ratios = {"whole": ratio("seconds"), "working": ratio("working")}
    report(
        case,
        etl_s=us.seconds,
        etl_working_s=us.working,
        datasets_s=them.seconds,
        datasets_working_s=them.working,
        times_whole=ratios["whole"],
        times_working=ratios["working"],
        target=f"{target} times, {'whole command' if whole else 'without start-up'}",
        met=ratios["whole" if whole else "working"] >= target,
    )
    return us, them


def main():
    english, tenfold = corpus() / "en", repeated(10)
    us, them = against_datasets("GPT-2, 103 MB", english, GPT2, 8, whole=True)

    def bare():
        run = measure(
            [sys.executable, PEERS / "bare_loop.py", tenfold, scratch("bare"), tokenizer_folder(GPT2)], repeats=1
        )
        run.working = float(run.stdout)
        return run

    large, floor, ratio = paired(lambda: ours(tenfold, GPT2), bare)
    if json.loads(large.stdout)["tokens"] != 10 * json.loads(us.stdout)["tokens"]:
        raise SystemExit("ten copies did not give ten times the tokens")
    times = 10 * them.seconds / large.seconds
    target = "35 times the throughput that datasets has at 103 MB"
    report("GPT-2, 1 GB of repeated text", etl_s=large.seconds, times=times, target=target, met=times >= 35)
    over = 1 / ratio("working")
    figures = {"etl_working_s": large.working, "bare_loop_s": floor.working, "times_the_time": over}
    report("The same, without start-up", **figures, target="at most 1.4 times", met=over <= 1.4)

    python = datatrove_python()
    definition = tokenizer_folder(GPT2) / "tokenizer.json"
    trove = measure([python, PEERS / "datatrove_tokenize.py", english, scratch("datatrove"), definition], repeats=1)
    report("GPT-2, 103 MB, datatrove (unpadded)", datatrove_s=trove.seconds, times=trove.seconds / us.seconds)

    against_datasets("GPT-2, 8 MB of Chinese", corpus() / "zh", GPT2, 10, whole=False)
    against_datasets("SmolLM2, 103 MB", english, SMOL, 15, whole=False)
    against_datasets("BERT, 103 MB", english, BERT, 5, whole=False)

    ten_rows = made("ten-rows.txt", lambda path: path.write_text("a short document\n" * 10))
    us, floor, ratio = paired(
        lambda: ours(ten_rows, GPT2), lambda: measure([sys.executable, "-c", START_A_CLUSTER], repeats=1)
    )
    over = 1 / ratio("seconds")
    report(
        "Ten rows",
        etl_s=us.seconds,
        bare_cluster_s=floor.seconds,
        times_the_time=over,
        target="at most 1.5 times",
        met=over <= 1.5,
    )
    seconds = measure([*ETL, "--help"], repeats=5).seconds
    report("etl --help", seconds=seconds, target="under 0.5 s", met=seconds < 0.5)
