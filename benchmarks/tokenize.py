"""`etl tokenize` beside the usual peers and a bare loop, as whole commands on two cores."""

import json
import re
import subprocess
import sys
from datetime import datetime
from functools import cache, partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.corpus import corpus, repeated
from benchmarks.harness import ETL, FOLDER, PEERS, made, measure, paired, peer, report, scratch

GPT2, SMOL, BERT = "openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct", "google-bert/bert-base-uncased"
MISTRAL = "mistral-common/mistral-7b"
CACHE = FOLDER / "cache"
PADDED = ("--layout", "padded")
START_A_CLUSTER = """
import dask.dataframe, distributed
addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **addresses) as cluster:
    distributed.Client(cluster).close()
"""


def datasets_python():
    return peer("datasets", "datasets==5.2.0", "transformers==5.27.1", "jinja2")


def fastokens_python():
    return peer("datasets-fastokens", "datasets==5.2.0", "transformers==5.27.1", "fastokens==0.3.5")


def datatrove_python():
    return peer("datatrove", "datatrove[processing]==0.10.1", "tokenizers<0.24", "spacy", "orjson", "pyarrow")


def tokenizer_folder(name):
    """A local copy, so that no run waits for the Hub."""

    def save(path):
        if name == MISTRAL:
            python = peer("mistral", "mistral-common==1.13.1", "transformers==5.27.1", "sentencepiece", "protobuf")
            subprocess.run([python, PEERS / "mistral_tokenizer.py", path], check=True)
        else:
            from transformers import AutoTokenizer

            AutoTokenizer.from_pretrained(name).save_pretrained(path)

    return made(f"tokenizers/{name.partition('/')[2]}", save)


def ten_rows():
    return made("ten-rows.txt", lambda path: path.write_text("a short document\n" * 10))


def run_etl(source, name, *flags, cache_folder=CACHE):
    """The run, with `working`: the seconds from the cluster's being up to the manifest's being written."""
    out, log = scratch("-".join(["tokens", *flags])), scratch("tokens.log")
    command = [*ETL, "tokenize", source, "-o", out, "--tokenizer", tokenizer_folder(name), "--workers", 2, *flags]
    run = measure([*command, "--log-file", log, "--json"], env={"ETL_CACHE_DIR": str(cache_folder)}, repeats=1)
    up, *_, done = (datetime.fromisoformat(stamp) for stamp in re.findall(r"(?m)^\d{4}\S+ \S+", log.read_text()))
    run.working, run.out, run.summary = (done - up).total_seconds(), out, json.loads(run.stdout)
    return run


@cache
def use_once(name):
    run_etl(ten_rows(), name)


def ours(source, name, *flags):
    """As on any use of a tokenizer but the first."""
    use_once(name)
    return run_etl(source, name, *flags)


def run_script(python, script, source, name, *more):
    """A peer, which prints its seconds after start-up."""
    out = scratch(script.removesuffix(".py"))
    run = measure([python, PEERS / script, source, out, tokenizer_folder(name), *more], repeats=1)
    run.working, run.out = float(run.stdout.split()[-1]), out
    return run


def datasets_map(source, name, patched=False):
    python, more = (fastokens_python(), ["fastokens"]) if patched else (datasets_python(), [])
    return run_script(python, "datasets_map.py", source, name, scratch("cache"), *more)


def check_equal(one, other):
    for column in ("input_ids", "attention_mask"):
        values = [
            pc.list_flatten(pq.read_table(out, columns=[column])[column]).cast(pa.int32()) for out in (one, other)
        ]
        if not values[0].equals(values[1]):
            raise SystemExit(f"{column} differs between {one} and {other}")


def goal(value, least=None, most=None, of="whole command"):
    """The arguments that make `report` judge a ratio."""
    if least is not None:
        return {"target": f"{least} times faster, {of}", "met": value >= least}
    return {} if most is None else {"target": f"at most {most} times the time, {of}", "met": value <= most}


def against_datasets(case, source, name, target=None, *, whole=True, patched=False):
    us, them, ratio = paired(partial(ours, source, name, *PADDED), partial(datasets_map, source, name, patched))
    check_equal(us.out, them.out)
    report(
        case,
        etl_s=us.seconds,
        etl_working_s=us.working,
        datasets_s=them.seconds,
        datasets_working_s=them.working,
        times_whole=ratio("seconds"),
        times_working=ratio("working"),
        **(goal(ratio("seconds"), target) if whole else goal(ratio("working"), target, of="without start-up")),
    )
    return us, them


def against_scaled_datasets(case, tenfold, once):
    """An estimate, since `datasets.map` would take many minutes: its start-up, and ten times the rest of `once`."""
    us, scaled = ours(tenfold, GPT2, *PADDED), once.seconds + 9 * once.working
    times = scaled / us.seconds
    report(case, etl_s=us.seconds, datasets_s_scaled=scaled, times_whole=times, **goal(times, 30))


def against_floor(case, source):
    us, floor, ratio = paired(
        partial(ours, source, GPT2, *PADDED), partial(run_script, sys.executable, "bare_loop.py", source, GPT2)
    )
    report(case, etl_working_s=us.working, bare_loop_s=floor.working, times_the_time=1 / ratio("working"))


def byte_fallback(source):
    fast, slow, ratio = paired(
        partial(ours, source, MISTRAL, "--layout", "ragged"),
        partial(ours, source, MISTRAL, "--layout", "ragged", "--engine", "reference"),
    )
    if not pq.read_table(fast.out).equals(pq.read_table(slow.out)):
        raise SystemExit("Mistral's ids differ between the engines")
    times, figures = ratio("working"), {"etl_working_s": fast.working, "reference_working_s": slow.working}
    report("Mistral, 103 MB, ragged", **figures, times=times, **goal(times, 5, of="without start-up"))


def start_up():
    first, second, ratio = paired(
        lambda: run_etl(ten_rows(), GPT2, *PADDED, cache_folder=scratch("empty-cache")),
        partial(ours, ten_rows(), GPT2, *PADDED),
    )
    report(
        "Ten rows",
        first_use_s=first.seconds,
        second_use_s=second.seconds,
        share_of_first=ratio("seconds"),
        bare_cluster_s=measure([sys.executable, "-c", START_A_CLUSTER]).seconds,
        target="2.2 s on a second use",
        met=second.seconds <= 2.2,
    )
    seconds = measure([*ETL, "--help"], repeats=5).seconds
    report("etl --help", seconds=seconds, target="under 0.5 s", met=seconds < 0.5)


def main():
    english, tenfold = corpus() / "en", repeated(10)
    us, usual = against_datasets("GPT-2, 103 MB", english, GPT2, 8)
    against_scaled_datasets("GPT-2, 1 GB of repeated text", tenfold, usual)
    against_datasets("GPT-2, 103 MB, fastokens patched in", english, GPT2, patched=True)
    command = [datatrove_python(), PEERS / "datatrove_tokenize.py", english, scratch("datatrove")]
    trove = measure([*command, tokenizer_folder(GPT2) / "tokenizer.json"], repeats=1)
    report("GPT-2, 103 MB, datatrove (unpadded)", datatrove_s=trove.seconds, times=trove.seconds / us.seconds)
    against_datasets("GPT-2, 8 MB of Chinese", corpus() / "zh", GPT2, 10, whole=False)
    against_datasets("SmolLM2, 103 MB", english, SMOL, 15, whole=False)
    against_datasets("BERT, 103 MB", english, BERT, 5, whole=False)
    byte_fallback(english)

    against_datasets("GPT-2, 1 GB of repeated text, fastokens patched in", tenfold, GPT2, 4, patched=True)
    against_floor("Padded, 1 GB of repeated text, against a bare loop", tenfold)
    start_up()
