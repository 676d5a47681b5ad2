"""`etl grep` beside `etl verify`, on about 1 GB of tokens in each format."""

import os

from benchmarks.corpus import corpus, repeated
from benchmarks.harness import ETL, made, measure, paired, report
from benchmarks.tokenize import GPT2, tokenizer_folder

COPIES = int(os.environ.get("ETL_BENCH_GREP_COPIES", "16"))
"""Of the English corpus, which has 32 million tokens. Sixteen are 1 GB at two bytes for each."""
LAYOUTS = {
    "megatron": ["--format", "megatron"],
    "best-fit": ["--layout", "best-fit", "--max-length", 2048],
}
PHRASE = "the terms of the GNU General Public License as published"


def tokens(name):
    def write(out):
        source = repeated(COPIES) if COPIES > 1 else corpus() / "en"
        flags = ["--tokenizer", tokenizer_folder(GPT2), "--workers", 2, *LAYOUTS[name]]
        measure([*ETL, "tokenize", source, "-o", out, *flags], repeats=1)

    return made(f"tokens-{name}-x{COPIES}", write)


def compare(name, *flags):
    out = tokens(name)
    verify, grep, ratio = paired(
        lambda: measure([*ETL, "verify", out], repeats=1),
        lambda: measure([*ETL, "grep", out, PHRASE, "--json", *flags], repeats=1),
    )
    size = sum(file.stat().st_size for file in out.glob("part-*")) // 10**6
    figures = {"MB": size, "matches": len(grep.stdout.splitlines()), "verify_s": verify.seconds, "grep_s": grep.seconds}
    case = f"etl grep on {name}{' with a cluster' if flags else ''}"
    report(case, **figures, times=ratio("seconds"), target="at most twice", met=ratio("seconds") <= 2)


def main():
    for name in LAYOUTS:
        compare(name)
        compare(name, "--workers", 2)
