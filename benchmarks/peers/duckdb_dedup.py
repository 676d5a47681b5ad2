"""INPUT_FOLDER OUT.parquet: one row of each text, on two threads, in memory and in no order. Prints how many."""

import sys

import duckdb

if __name__ == "__main__":
    source, out = sys.argv[1:]
    duckdb.execute("set threads = 2; set preserve_insertion_order = false; set enable_progress_bar = false")
    query = "copy (select distinct on (md5_number(text)) * from read_parquet($source)) to $out (compression zstd)"
    print(duckdb.execute(query, {"source": f"{source}/**/*.parquet", "out": out}).fetchone()[0])
