"""INPUT_FOLDER OUT.parquet: MinHash of 5-word shingles in one process, with the index in memory. Prints rows kept."""

import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from rensa import RMinHash, RMinHashLSH

if __name__ == "__main__":
    source, out = sys.argv[1:]
    index, kept = RMinHashLSH(threshold=0.8, num_perm=128, num_bands=16), []

    def is_new(text):
        words, signature = text.lower().split(), RMinHash(num_perm=128, seed=0)
        signature.update(list(map(" ".join, zip(*(words[n:] for n in range(5)), strict=False))) or [text])
        if any(signature.jaccard(kept[other]) >= 0.8 for other in index.query(signature)):
            return False
        index.insert(len(kept), signature)
        kept.append(signature)
        return True

    with pq.ParquetWriter(out, pa.schema([("text", pa.string())]), compression="zstd") as writer:
        for path in sorted(Path(source).rglob("*.parquet")):
            table = pq.read_table(path)
            writer.write_table(table.filter(list(map(is_new, table["text"].to_pylist()))))
    print(len(kept))
