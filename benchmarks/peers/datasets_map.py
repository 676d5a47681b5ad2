"""INPUT_FOLDER OUT.parquet TOKENIZER CACHE [fastokens]: `datasets.map` in two processes.

It prints the seconds after start-up.
"""

import sys
import time
from pathlib import Path

import datasets
from transformers import AutoTokenizer

if __name__ == "__main__":
    source, out, name, cache, *patched = sys.argv[1:]
    if patched:
        import fastokens

        fastokens.patch_transformers()
    datasets.disable_progress_bars()
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    began = time.perf_counter()

    def encode(batch):
        options = {"truncation": True, "padding": "max_length", "max_length": 1024, "return_token_type_ids": False}
        return tokenizer(batch["text"], **options)

    data = datasets.Dataset.from_parquet(sorted(map(str, Path(source).glob("*.parquet"))), cache_dir=cache)
    data.map(encode, batched=True, num_proc=2, remove_columns=["text"]).to_parquet(out)
    print(time.perf_counter() - began)
