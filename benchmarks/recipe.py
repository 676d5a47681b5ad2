"""A recipe beside its steps as separate commands, and `etl stats` on a small corpus and a large one."""

import json
import shlex

from benchmarks.corpus import corpus, repeated
from benchmarks.harness import ETL, measure, paired, report, scratch
from benchmarks.tokenize import GPT2, tokenizer_folder, use_once


def recipe():
    english, chinese, tokenizer = corpus() / "en", corpus() / "zh", tokenizer_folder(GPT2)
    settings = {
        "sources": {
            "en": {"inputs": str(english), "weight": 0.8, "clean": {"dedup": "near"}},
            "zh": {"inputs": str(chinese), "weight": 0.2, "clean": {"quality": True}},
        },
        "tokens": "20M",
        "tokenize": {"tokenizer": str(tokenizer), "layout": "best-fit", "max_length": 2048, "shuffle": True},
    }
    file, built, out = scratch("recipe.yaml"), scratch("recipe"), scratch("by-hand")
    file.write_text(json.dumps(settings))
    mixing = ["--weights", "0.8,0.2", "--tokens", "20M", "--min-chars", 0, "--max-repeated", 1, "--format", "parquet"]
    packing = ["--layout", "best-fit", "--max-length", 2048, "--shuffle"]
    steps = [
        ["clean", english, "-o", out / "en", "--dedup", "near"],
        ["clean", chinese, "-o", out / "zh", "--quality"],
        ["sample", out / "en", out / "zh", "-o", out / "mix", "--tokenizer", tokenizer, *mixing],
        ["tokenize", out / "mix", "-o", out / "tokens", "--tokenizer", tokenizer, *packing],
    ]
    line = " && ".join(shlex.join(map(str, [*ETL, *step, "--workers", 2])) for step in steps)
    ours, by_hand, ratio = paired(
        lambda: measure([*ETL, "run", file, "-o", built, "--workers", 2], out=built, repeats=1),
        lambda: measure(line, out=out, repeats=1),
    )
    figures = {"recipe_s": ours.seconds, "commands_s": by_hand.seconds, "times": ratio("seconds")}
    report("A recipe of four steps", **figures, target="no slower", met=ratio("seconds") >= 1)


def stats():
    small, large, ratio = paired(
        *(
            lambda source=source: measure([*ETL, "stats", source, "--tokenizer", tokenizer_folder(GPT2)], repeats=1)
            for source in (corpus() / "en", repeated(100))
        )
    )
    figures = {"small_s": small.seconds, "large_s": large.seconds, "ratio": ratio("seconds")}
    report("etl stats on 103 MB and on 10 GB", **figures, target="at most 3 times", met=ratio("seconds") <= 3)


def main():
    use_once(GPT2)
    recipe()
    stats()
