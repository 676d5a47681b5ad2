"""INPUT_FOLDER OUT exact|near: the floor. Our signatures and writer in two processes, with the matching in memory.

It reads the text twice, as any job must that cannot hold it.
"""

import multiprocessing
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from etl.matching import Signatures, match_rows
from etl.sinks.parquet import ParquetParts
from etl.text.dedup.signatures import Exact, Near


def read(path):
    return pq.ParquetFile(path).read(use_threads=False)


def sign(path, matcher):
    return matcher.sign(read(path))


def write(path, out, stays):
    table = read(path).filter(stays)
    with out.open("wb") as file, ParquetParts().open(lambda _: file, table.schema) as append:
        append(table)


if __name__ == "__main__":
    source, out, method = sys.argv[1:]
    Path(out).mkdir()
    files, matcher = sorted(Path(source).rglob("*.parquet")), Exact("text") if method == "exact" else Near("text", 0.8)
    with multiprocessing.get_context("fork").Pool(2) as pool:
        signed = pool.starmap(sign, [(path, matcher) for path in files], 1)
        every = Signatures(np.vstack([each.keys for each in signed]), np.vstack([each.sketches for each in signed]))
        stays = np.ones(len(every.keys), bool)
        stays[match_rows(every, matcher).copies] = False
        masks = np.split(stays, np.cumsum([len(each.keys) for each in signed])[:-1])
        pool.starmap(write, [(path, Path(out, f"{n}.parquet"), masks[n]) for n, path in enumerate(files)], 1)
