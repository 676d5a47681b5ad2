"""INPUT_FOLDER OUT TOKENIZER: the floor for padded rows. Our engine and writer in two processes and nothing else.

It prints the seconds after start-up.
"""

import multiprocessing
import sys
import time
from functools import cache
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from etl.sinks.parquet import ParquetParts
from etl.text.tokens.encoder import Encoder
from etl.text.tokens.layout import lay_out
from etl.text.tokens.tokenizer import load_tokenizer


@cache
def engine(definition, name):
    pa.set_cpu_count(1)
    return Encoder(definition, name)


def texts_in(path):
    return pq.ParquetFile(path).read(["text"], use_threads=False)["text"]


def padded(path, out, definition, name, framing):
    batches = engine(definition, name).starts(texts_in(path), 1025)
    made = [lay_out(ids, framing, 1024, True, "int32") for ids, _ in batches]
    table = pa.table(
        {column: pa.chunked_array(getattr(m, column) for m in made) for column in ("input_ids", "attention_mask")}
    )
    with Path(out, path.name).open("wb") as file, ParquetParts().open(lambda _: file, table.schema) as append:
        append(table)


def ready(_):
    time.sleep(0.5)


if __name__ == "__main__":
    source, out, name = sys.argv[1:]
    Path(out).mkdir()
    loaded = load_tokenizer(name)
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(ready, range(4), 1)
        began = time.perf_counter()
        files = sorted(Path(source).glob("*.parquet"))
        pool.starmap(padded, [(path, out, loaded.definition, loaded.engine, loaded.framing) for path in files], 1)
        print(time.perf_counter() - began)
