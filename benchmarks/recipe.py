"""A recipe beside `etl tokenize` and beside separate commands, and `etl stats` on a small corpus and a large one."""

import json
import shlex

from benchmarks.corpus import corpus, kernel_source, repeated
from benchmarks.harness import ETL, measure, paired, report, scratch
from benchmarks.tokenize import CACHE, GPT2, goal, run_etl, tokenizer_folder, use_once


def against_one_command(case, source, count):
    """The recipe has the files of `source` as `count` sources of equal weight."""
    files = sorted(map(str, source.glob("*.parquet")))
    sources = {f"part{n}": {"inputs": files[n::count], "weight": 1} for n in range(count)}
    layout = {"layout": "best-fit", "max_length": 2048, "shuffle": True}
    settings = {"sources": sources, "tokens": "250M", "tokenize": {"tokenizer": str(tokenizer_folder(GPT2)), **layout}}
    file, built = scratch("recipe.yaml"), scratch("recipe")
    file.write_text(json.dumps(settings))
    run = [*ETL, "run", file, "-o", built, "--workers", 2, "--json"]
    command, ours, ratio = paired(
        lambda: run_etl(source, GPT2, "--tokens", "250M", "--layout", "best-fit", "--max-length", "2048", "--shuffle"),
        lambda: measure(run, env={"ETL_CACHE_DIR": str(CACHE)}, out=built, repeats=1),
    )
    tokens, over = json.loads(ours.stdout)["tokens"], ratio("seconds")
    if abs(tokens - command.summary["tokens"]) > 100_000:
        raise SystemExit(f"{case}: the recipe wrote {tokens:,} tokens, and the command {command.summary['tokens']:,}")
    figures = {"recipe_s": ours.seconds, "command_s": command.seconds, "peak_MB": ours.peak // 10**6}
    report(case, **figures, times_the_time=over, **goal(over, most=1.1))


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
    against_one_command("A recipe of 250M tokens from 1 GB of repeated text", repeated(10), 1)
    against_one_command("A recipe of 250M tokens from 1 GB of kernel source", kernel_source(1000), 1)
    against_one_command("The same from three sources", kernel_source(1000), 3)
    recipe()
    stats()
