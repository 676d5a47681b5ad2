"""From the demo's corpus, with some copies added, to packed rows for a trainer."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path

import click

ORDER = 15


def steps(folder: Path) -> Iterator[tuple[str, list[str]]]:
    if not (folder / "reposts.jsonl").exists():
        _write_reposts(folder / "corpus" / "pages-1.jsonl", folder / "reposts.jsonl")
    # The corpus is made of a few stock phrases, so the rules on repeated phrases would leave none of it.
    lenient = [f"--rule=max_repeated_{n}grams=off" for n in range(5, 11)]
    yield (
        "Remove poor documents and near copies",
        ["clean", "corpus", "reposts.jsonl", "-o", "clean", "--quality", *lenient, "--dedup", "near"],
    )
    packing = ["--layout", "best-fit", "--max-length", "512", "--shuffle", "--validation", "0.05"]
    yield "Shuffle and pack the rest", ["tokenize", "clean", "-o", "packed", "--tokenizer", "./tokenizer", *packing]
    _show_fullest_row(folder / "packed" / "train")


def _write_reposts(original: Path, reposts: Path) -> None:
    pages = [json.loads(line) for line in original.read_text(encoding="utf-8").splitlines()[:200]]
    lines = (json.dumps({"id": 3000 + n, "text": f"Reposted: {page['text']}"}) + "\n" for n, page in enumerate(pages))
    reposts.write_text("".join(lines), encoding="utf-8")


def _show_fullest_row(folder: Path) -> None:
    import pyarrow.parquet as pq

    lengths = max(pq.read_table(folder, columns=["document_lengths"])[0].to_pylist(), key=len)
    click.echo(f"One row holds {len(lengths)} whole documents, of {' + '.join(map(str, lengths))} tokens.")
