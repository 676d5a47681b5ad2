"""Megatron pairs and shuffled best-fit rows beside the fastest peer, a gigatoken script, as whole commands.

The script holds all ids in memory, and needs about 19 GB for the largest input.
"""

import sys
from functools import partial
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from benchmarks.corpus import kernel_source, repeated, unrepeated_3gb
from benchmarks.harness import paired, remove, report
from benchmarks.tokenize import GPT2, goal, ours, run_script

END, WIDTH = 50256, 2048
MEGATRON = ("--format", "megatron", "--memory-limit", "1GB")
BEST_FIT = ("--layout", "best-fit", "--max-length", str(WIDTH), "--shuffle", "--memory-limit", "1GB")


def pairs_in(folder):
    """The ids of each pair, and where each of its documents ends."""
    for index in sorted(folder.glob("*.idx")):
        count = int(np.fromfile(index, "<u8", 1, offset=18)[0])
        ends = np.cumsum(np.fromfile(index, "<i4", count, offset=34), dtype=np.int64)
        yield np.fromfile(index.with_suffix(".bin"), "<u2"), ends


def check_pairs(folder, bare):
    """The pairs in `folder` have the ids of the file `bare`, and an end token after each document."""
    with bare.open("rb") as file:
        for ids, ends in pairs_in(folder):
            expected = np.fromfile(file, "<u2", len(ids) - len(ends))
            if (ids[ends - 1] != END).any() or not np.array_equal(np.delete(ids, ends - 1), expected):
                raise SystemExit(f"the ids differ between {folder} and {bare}")
        if file.read(1):
            raise SystemExit(f"{folder} lacks ids that {bare} has")


def check_rows(source, folder, bare):
    """The rows hold each document once, cut at multiples of their width. Pairs tell where the bare documents end."""
    pairs, expected, found = ours(source, GPT2, *MEGATRON).out, [], []
    check_pairs(pairs, bare)
    for ids, ends in pairs_in(pairs):
        for start, stop in pairwise([0, *ends.tolist()]):
            expected += [xxh3_64_intdigest(ids[at : min(stop, at + WIDTH)]) for at in range(start, stop, WIDTH)]
    for path in sorted(folder.glob("*.parquet")):
        table = pq.read_table(path)
        ids, mask, lengths = (np.asarray(pc.list_flatten(column)) for column in table.columns)
        real = ids[mask == 1].astype("<u2")
        found += [xxh3_64_intdigest(real[start:stop]) for start, stop in pairwise([0, *np.cumsum(lengths).tolist()])]
    if sorted(found) != sorted(expected):
        raise SystemExit(f"the documents differ between {folder} and {bare}")
    remove(pairs)


def against_gigatoken(case, source, flags, most):
    us, them, ratio = paired(
        partial(ours, source, GPT2, *flags), partial(run_script, sys.executable, "gigatoken_files.py", source, GPT2)
    )
    check = check_pairs if flags == MEGATRON else partial(check_rows, source)
    check(us.out, them.out)
    for run in (us, them):
        remove(run.out)
    over, peaks = 1 / ratio("seconds"), {"etl_peak_MB": us.peak // 10**6, "gigatoken_peak_MB": them.peak // 10**6}
    report(case, etl_s=us.seconds, gigatoken_s=them.seconds, times_the_time=over, **peaks, **goal(over, most=most))


def main():
    against_gigatoken("Shuffled best-fit, 1 GB of repeated text", repeated(10), BEST_FIT, 3.5)
    against_gigatoken("Shuffled best-fit, 1 GB of kernel source", kernel_source(1000), BEST_FIT, 3.5)
    against_gigatoken("Megatron, 3 GB of repeated text", repeated(30), MEGATRON, 1.8)
    against_gigatoken("Megatron, 3 GB that does not repeat", unrepeated_3gb(), MEGATRON, 1.8)
