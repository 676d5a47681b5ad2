"""Three sources in three formats, a benchmark, and the recipe that mixes them."""

import gzip
import json
import shutil

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support import documents, write_jsonl

WEB, CODE, SMALL = documents(300), documents(150, 1), documents(20, 2)
QUESTION = "A farmer sells twelve pears each morning and nine plums each evening, so how many fruits go in one week?"
STEPS = ["sources/web", "sources/code", "sources/small", "clean", "tokens", "mix", "tokens-megatron"]
BUDGET = 20_000
RECIPE = """\
sources:
  web:   {inputs: crawl/, weight: 0.6, split_size: 40kB, clean: {min_chars: 40}}
  code:  {inputs: "code/*.parquet", text_column: content, weight: 0.25}
  small: {inputs: small.csv, weight: 0.15, max_repeats: 4}
clean: {dedup: exact, decontaminate: [evals/test.jsonl]}
tokens: 2e4
keep_text: true
tokenize:
  tokenizer: ./model
  layout: best-fit
  max_length: 256
  shuffle: yes
  validation: 0.1
  format: [parquet, megatron]
"""


def make_project(folder, tokenizer):
    """Gives the recipe's path. The first code file repeats a page, and one page quotes the benchmark."""
    shutil.copytree(tokenizer, folder / "model")
    for name in ("crawl", "code"):
        (folder / name).mkdir()
    lines = (json.dumps({"text": text}) + "\n" for text in [*WEB, f"Homework. {QUESTION} Thanks."])
    (folder / "crawl/a.jsonl.gz").write_bytes(gzip.compress("".join(lines).encode(), mtime=0))
    pq.write_table(pa.table({"content": [max(WEB, key=len), *CODE]}), folder / "code/a.parquet")
    (folder / "small.csv").write_text("id,text\n" + "".join(f"{n},{text}\n" for n, text in enumerate(SMALL)))
    write_jsonl(folder / "evals/test.jsonl", [{"question": QUESTION}])
    (folder / "recipe.yaml").write_text(RECIPE)
    return folder / "recipe.yaml"


def edit(recipe, old, new):
    assert old in recipe.read_text()
    recipe.write_text(recipe.read_text().replace(old, new))
