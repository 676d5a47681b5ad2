"""INPUT_FOLDER OUT.bin TOKENIZER: gigatoken on two threads, to bare ids. Prints the seconds after start-up.

It holds all ids in memory, and writes no end tokens, index or checksum.
"""

import os
import sys
import time
from pathlib import Path

import awkward
import gigatoken

if __name__ == "__main__":
    source, out, name = sys.argv[1:]
    os.environ["RAYON_NUM_THREADS"] = "2"
    tokenizer = gigatoken.Tokenizer(name)
    began = time.perf_counter()
    files = gigatoken.ParquetFileSource(sorted(map(str, Path(source).glob("*.parquet"))), column="text")
    awkward.to_numpy(awkward.flatten(tokenizer.encode_files(files))).astype("uint16").tofile(out)
    print(time.perf_counter() - began)
