"""`etl tokenize --chat` beside `datasets.map` with `apply_chat_template` and its masks, on two cores."""

import json
import os
import random
import re
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.corpus import corpus
from benchmarks.harness import ETL, PEERS, made, measure, report, scratch
from benchmarks.tokenize import SMOL, datasets_python, tokenizer_folder

COUNT = int(os.environ.get("ETL_BENCH_CHATS", "200000"))
FILES, COPIES = 8, 4
# SmolLM2's template has no generation markers, without which transformers gives no mask. This renders the same text.
MARKED_TEMPLATE = """
{%- if messages[0].role != 'system' %}
    {{- '<|im_start|>system\\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\\n' }}
{%- endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\\n' }}
    {%- if message.role == 'assistant' %}
        {%- generation %}{{ message.content + '<|im_end|>' }}{% endgeneration %}
    {%- else %}
        {{- message.content + '<|im_end|>' }}
    {%- endif %}
    {{- '\\n' }}
{%- endfor %}"""


def conversations():
    """Of one to three exchanges and about 500 bytes, so that 200,000 take the corpus once and no text repeats."""
    rng = random.Random(0)
    texts = (text for file in sorted((corpus() / "en").iterdir()) for text in pq.read_table(file)["text"].to_pylist())
    # Some of SmolLM2's control tokens, such as <filename>, occur in the corpus, and etl would reject those rows.
    words = (word for text in texts for word in re.sub(r"<(\w+)>", r"\1", text).split(" "))

    def turn(role, most):
        return {"role": role, "content": " ".join(islice(words, rng.randint(3, most)))}

    while True:
        messages = [turn("system", 12)] if rng.random() < 0.2 else []
        for _ in range(rng.choice([1, 1, 2, 3])):
            messages += [turn("user", 16), turn("assistant", 46)]
        if not messages[-1]["content"]:
            raise SystemExit("The corpus has too little text for this many conversations.")
        yield messages


def write_chats(out):
    out.mkdir()
    source = conversations()
    for number in range(FILES):
        table = pa.table({"messages": list(islice(source, COUNT // FILES))})
        pq.write_table(table, out / f"train-{number:05d}.parquet", row_group_size=1000)


def copies_of(source):
    def link(out):
        out.mkdir()
        for copy in range(COPIES):
            for file in source.iterdir():
                (out / f"{copy}-{file.name}").hardlink_to(file)

    return made(f"{source.name}-x{COPIES}", link)


def ours(source, layout, **options):
    out = scratch(f"chats-{layout}")
    command = [*ETL, "tokenize", source, "-o", out, "--tokenizer", tokenizer_folder(SMOL), "--workers", 2, "--json"]
    longest = 4096 if layout == "best-fit" else 65_536  # the peer keeps every conversation, and one is longer
    run = measure([*command, "--chat", "--layout", layout, "--max-length", longest], out=out, **options)
    run.out, run.summary = out, json.loads(run.stdout)
    return run


def check_equal(one, other):
    for name in ("input_ids", "labels"):
        first, second = (pq.read_table(out, columns=[name])[name].cast(pa.list_(pa.int32())) for out in (one, other))
        if not first.equals(second):
            raise SystemExit(f"{name} differs between {one} and {other}")


def main():
    source, out = made(f"chats-{COUNT}", write_chats), scratch("chats.parquet")
    template = made("marked-chatml.jinja", lambda path: path.write_text(MARKED_TEMPLATE))
    arguments = [source, out, tokenizer_folder(SMOL), template, scratch("cache")]
    them = measure([datasets_python(), PEERS / "datasets_chat.py", *arguments], repeats=1)
    packed, us = ours(source, "best-fit"), ours(source, "ragged")
    check_equal(us.out, out)
    times = them.seconds / us.seconds
    report(
        f"{COUNT:,} conversations",
        tokens=us.summary["tokens"],
        etl_s=us.seconds,
        datasets_s=them.seconds,
        times=times,
        target="6 times, whole command",
        met=times >= 6,
    )
    report("The same, best-fit", etl_s=packed.seconds, times=them.seconds / packed.seconds)
    more = ours(copies_of(source), "ragged", repeats=1)
    report(
        f"Largest process, for those and for {COPIES} times as many",
        etl_mb=us.peak // 10**6,
        etl_more_mb=more.peak // 10**6,
        datasets_mb=them.peak // 10**6,
        target="at most 1.2 times the memory",
        met=more.peak <= 1.2 * us.peak,
    )
