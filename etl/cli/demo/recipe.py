"""From the demo's corpus and its cleaned crawl to one mix of packed rows."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import click

ORDER = 20
_RECIPE = """\
sources:
  notes: {inputs: corpus/, weight: 0.75, clean: {min_chars: 200}}
  web:   {inputs: web/, weight: 0.25, max_repeats: 2}
clean: {dedup: exact}
tokens: 200k
tokenize: {tokenizer: ./tokenizer, layout: best-fit, max_length: 512, shuffle: true, validation: 0.05}
"""


def steps(folder: Path) -> Iterator[tuple[str, list[str]]]:
    if not (folder / "recipe.yaml").exists():
        lines = [line for line in _RECIPE.splitlines(True) if "web/" not in line or (folder / "web").exists()]
        (folder / "recipe.yaml").write_text("".join(lines), encoding="utf-8")
    click.secho("\n$ cat recipe.yaml", bold=True)
    click.echo((folder / "recipe.yaml").read_text(encoding="utf-8"), nl=False)
    yield "Clean, mix, shuffle and pack from that recipe", ["run", "recipe.yaml", "-o", "mix"]
    yield "Read a packed row", ["show", "mix/tokens", "--limit", "1"]
