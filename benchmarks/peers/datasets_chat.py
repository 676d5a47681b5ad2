"""INPUT_FOLDER OUT.parquet TOKENIZER TEMPLATE CACHE: chats with masks through `datasets.map`, in two processes.

It calls `apply_chat_template` on whole batches, which is faster than TRL's call for each row.
"""

import sys
from pathlib import Path

import datasets
from transformers import AutoTokenizer

if __name__ == "__main__":
    source, out, name, template, cache = sys.argv[1:]
    datasets.disable_progress_bars()
    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.chat_template = Path(template).read_text()

    def encode(batch):
        found = tokenizer.apply_chat_template(batch["messages"], return_assistant_tokens_mask=True)
        labels = [
            [id if is_trained else -100 for id, is_trained in zip(ids, mask, strict=True)]
            for ids, mask in zip(found["input_ids"], found["assistant_masks"], strict=True)
        ]
        return {"input_ids": found["input_ids"], "labels": labels}

    data = datasets.Dataset.from_parquet(sorted(map(str, Path(source).glob("*.parquet"))), cache_dir=cache)
    data.map(encode, batched=True, num_proc=2, remove_columns=["messages"]).to_parquet(out)
