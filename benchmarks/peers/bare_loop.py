"""INPUT_FOLDER OUT TOKENIZER LAYOUT: the floor. Our engine and writer in two processes and nothing else.

LAYOUT is padded, ragged, packed, shuffled (best-fit) or megatron. It prints the seconds after start-up.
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

from etl.base.rows import data_of, with_status
from etl.run.graph.tables import streams_by
from etl.sinks.megatron_files import write_index
from etl.sinks.parquet import ParquetParts
from etl.text.tokens.encoder import Encoder
from etl.text.tokens.engines import Ragged
from etl.text.tokens.layout import as_lists, lay_out
from etl.text.tokens.pack import _PackRows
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
    write(table, Path(out, path.name))


def write(table, path):
    with path.open("wb") as file, ParquetParts().open(file, table.schema) as append:
        append(table)


def encoded(texts, definition, name):
    return Ragged.join([engine(definition, name).encode(chunk) for chunk in texts.chunks])


def ragged(path, out, definition, name, framing):
    ids, offsets = encoded(texts_in(path), definition, name)
    write(pa.table({"input_ids": as_lists(offsets, ids)}), Path(out, path.name))


def packed(path, out, definition, name, framing, layout="packed", texts=None):
    """Each file on its own, so nothing is staged and each has padding at its end."""
    ids, offsets = encoded(texts_in(path) if texts is None else texts, definition, name)
    ended = as_lists(offsets + np.arange(len(offsets)), np.insert(ids, offsets[1:], framing.end))
    rows = _PackRows(layout, 2048, framing.end, (), pa.int32()).transform(
        with_status(pa.table({"input_ids": ended})), None
    )
    write(data_of(rows), Path(out, path.name))


def scatter(path, out, count):
    table = pa.table({"text": texts_in(path)})
    offsets, data = streams_by(table, np.random.default_rng(0).integers(count, size=len(table)), count, "lz4")
    Path(out, f"{path.name}.slots").write_bytes(data)
    return Path(out, f"{path.name}.slots"), offsets


def shuffled(path, out, definition, name, framing, slot, pieces):
    streams = [pa.memory_map(str(file)).read_at(edges[slot + 1] - edges[slot], edges[slot]) for file, edges in pieces]
    texts = pa.concat_tables(pa.ipc.open_stream(stream).read_all() for stream in streams)["text"]
    packed(path, out, definition, name, framing, "best-fit", texts.take(np.random.permutation(len(texts))))


def megatron(path, out, definition, name, framing):
    ids, offsets = encoded(texts_in(path), definition, name)
    return np.insert(ids.astype(np.uint16), offsets[1:], framing.end), np.diff(offsets) + 1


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
    loaded, one_file = load_tokenizer(name), globals()[layout]
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        pool.map(ready, range(4), 1)
        began = time.perf_counter()
        files = sorted(Path(source).glob("*.parquet"))
        work = [(one_file, path, out, loaded.definition, loaded.engine, loaded.framing) for path in files]
        if layout == "shuffled":
            pieces = pool.starmap(scatter, [(path, out, len(files)) for path in files], 1)
            work = [(*each, slot, pieces) for slot, each in enumerate(work)]
        if layout == "megatron":
            write_pair(out, pool.imap(call, work))
        else:
            pool.map(call, work, 1)
        print(time.perf_counter() - began)
