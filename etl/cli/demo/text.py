"""A small corpus with a few bad rows and a tokenizer trained on it, so that the demo needs no network."""

from __future__ import annotations

import json
import random
from collections.abc import Iterator
from pathlib import Path

import click

ORDER = 10
END = "<|endoftext|>"
_WHO = ("The harbour pilot", "A beekeeper", "Our night train", "The old mill", "Each surveyor", "The town library")
_DOES = ("keeps track of", "depends on", "has little use for", "writes to the council about", "makes room for")
_WHAT = ("the spring tides", "a crate of pears", "forty metres of rope", "the morning fog", "two borrowed maps")
_WHEN = ("before dawn", "with great care", "in most years", "when the river is low", "to be ready for winter")
_CHINESE = ("清晨的码头很安静", "河水慢慢上涨", "养蜂人搬动木箱", "夜车准时进站", "图书馆换了新地图", "测量员记下潮位")


def steps(folder: Path) -> Iterator[tuple[str, list[str]]]:
    if not (folder / "tokenizer" / "tokenizer_config.json").exists():
        _train_tokenizer(folder / "tokenizer", _write_corpus(folder / "corpus"))
    tokenizer = ["--tokenizer", "./tokenizer"]
    yield "Tokenize a corpus", ["tokenize", "corpus", "-o", "tokens", *tokenizer, "--max-length", "256"]
    _show_first_row(folder)
    yield "See which rows were rejected, and why", ["rejects", "tokens"]
    yield "Check every file against the manifest", ["verify", "tokens"]
    yield "Sample it to a token budget", ["sample", "corpus", "-o", "sample.jsonl", "--tokens", "100k", *tokenizer]


def _write_corpus(folder: Path) -> list[str]:
    rng = random.Random(0)

    def document() -> str:
        count = rng.randint(2, 24)
        if rng.random() < 0.1:
            return "".join(f"第{rng.randint(1, 365)}天，{'，'.join(rng.sample(_CHINESE, 2))}。" for _ in range(count))
        return " ".join(" ".join(map(rng.choice, (_WHO, _DOES, _WHAT, _WHEN))) + "." for _ in range(count))

    texts = [document() for _ in range(3000)]
    lines = [json.dumps({"id": number, "text": text}, ensure_ascii=False) for number, text in enumerate(texts)]
    lines[7], lines[1500], lines[2900] = '{"id": 7, "text": "cut off', '{"id": 1500}', '{"id": 2900, "text": 42}'
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(3):
        part = lines[number * 1000 : (number + 1) * 1000]
        (folder / f"pages-{number}.jsonl").write_text("\n".join(part) + "\n", encoding="utf-8")
    return texts


def _train_tokenizer(folder: Path, texts: list[str]) -> None:
    from tokenizers import ByteLevelBPETokenizer

    tokenizer = ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts[:500], vocab_size=700, special_tokens=[END], show_progress=False)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": END}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _show_first_row(folder: Path) -> None:
    import pyarrow.parquet as pq
    from tokenizers import Tokenizer

    ids = pq.read_table(folder / "tokens" / "part-00000.parquet")["input_ids"][0].as_py()[:12]
    text = Tokenizer.from_file(str(folder / "tokenizer" / "tokenizer.json")).decode(ids)
    click.echo(f"The first row starts {ids}, which reads {text!r}.")
