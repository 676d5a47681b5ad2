"""INPUT_FOLDER OUT.jsonl TOKENIZER BUDGET: a streaming loop that counts exactly, with batched calls on all cores."""

import json
import sys
from pathlib import Path

import datasets
from transformers import AutoTokenizer


def main(source, out, name, budget):
    tokenizer, total = AutoTokenizer.from_pretrained(name), 0
    files = sorted(map(str, Path(source).glob("*.parquet")))
    stream = datasets.IterableDataset.from_parquet(files)
    with Path(out).open("w", encoding="utf-8") as file:
        for batch in stream.iter(1000):
            texts = [text for text in batch["text"] if len(text) >= 200]
            found = tokenizer(texts, add_special_tokens=False, return_attention_mask=False, verbose=False)
            for text, ids in zip(texts, found["input_ids"], strict=True):
                file.write(json.dumps({"text": text}, ensure_ascii=False, separators=(",", ":")) + "\n")
                total += len(ids)
                if total >= int(budget):
                    return total
    return total


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
