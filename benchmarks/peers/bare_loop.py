"""INPUT_FOLDER OUT TOKENIZER padded|megatron: the floor. Our engine and writer in two processes and nothing else.

It prints the seconds after start-up.
"""

import hashlib
import multiprocessing
import os
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etl.sinks.megatron_files import write_index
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
    with Path(out, path.name).open("wb") as file, ParquetParts().open(file, table.schema) as append:
        append(table)


def megatron(path, out, definition, name, framing):
    batches = [engine(definition, name).encode(chunk) for chunk in texts_in(path).chunks]
    ended = [np.insert(ids.astype(np.uint16), offsets[1:], framing.end) for ids, offsets in batches]
    return np.concatenate(ended), np.concatenate([batch.lengths + 1 for batch in batches])


def write_pair(out, results):
    """As the workers go on. Nothing is staged, so a kill loses all."""
    digest, lengths = hashlib.sha256(), []
    with Path(out, "part.bin").open("wb") as data, Path(out, "part.idx").open("wb") as index:
        for tokens, sizes in results:
            data.write(tokens)
            digest.update(tokens)
            lengths.append(sizes)
        write_index(index, np.concatenate(lengths), "uint16")
        data.flush()
        os.fsync(data.fileno())


def call(work):
    return work[0](*work[1:])


def ready(_):
    time.sleep(0.5)


if __name__ == "__main__":
    source, out, name, layout = sys.argv[1:]
    Path(out).mkdir()
    loaded, one_file = load_tokenizer(name), {"padded": padded, "megatron": megatron}[layout]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(ready, range(4), 1)
        began = time.perf_counter()
        files = sorted(Path(source).glob("*.parquet"))
        work = [(one_file, path, out, loaded.definition, loaded.engine, loaded.framing) for path in files]
        if layout == "megatron":
            write_pair(out, pool.imap(call, work))
        else:
            pool.map(call, work, 1)
        print(time.perf_counter() - began)
