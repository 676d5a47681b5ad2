"""Recipes, budgets and figures on conversations."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

import etl
from tests.cli.in_process import invoke, printed
from tests.support import documents, write_jsonl

TEMPLATE = "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}<|end|>{% endfor %}{{ '[assistant]\n' if add_generation_prompt }}"  # fmt: skip # noqa: E501
RECIPE = """\
sources:
  plain:    {inputs: plain.parquet, weight: 2}
  sharegpt: {inputs: sharegpt.jsonl, weight: 1, text_column: dialog}
  alpaca:   {inputs: alpaca.jsonl, weight: 1}
  shots:    {inputs: shots.jsonl, weight: 1}
clean: {dedup: exact}
tokens: 5000
tokenize: {tokenizer: TOKENIZER, chat: true, chat_template: chat.jinja, layout: ragged, max_length: 100}
"""


def pairs(seed):
    return list(zip(documents(60, seed, words=(3, 40)), documents(60, seed + 10, words=(3, 40)), strict=True))


def turns(*said):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(said)]


@pytest.fixture
def folder(tmp_path, small_tokenizer):
    pq.write_table(pa.table({"messages": [turns(*pair) for pair in pairs(0)]}), tmp_path / "plain.parquet")
    dialogs = [[{"from": "human", "value": q}, {"from": "gpt", "value": a}] for q, a in [pairs(0)[0], *pairs(1)]]
    write_jsonl(tmp_path / "sharegpt.jsonl", [{"dialog": each} for each in [*dialogs, [{"from": "x", "value": "y"}]]])
    write_jsonl(tmp_path / "alpaca.jsonl", [{"instruction": q, "input": "", "output": a} for q, a in pairs(2)])
    shots = [{"prompt": turns("hi", "shot", q), "completion": turns("", a)[1:]} for q, a in pairs(3)]
    write_jsonl(tmp_path / "shots.jsonl", shots)
    (tmp_path / "chat.jinja").write_text(TEMPLATE)
    (tmp_path / "recipe.yaml").write_text(RECIPE.replace("TOKENIZER", small_tokenizer))
    return tmp_path


def test_four_forms_are_deduplicated_and_mixed_by_the_tokens_that_the_template_gives(folder, small_tokenizer, client):
    summary = etl.run_recipe(folder / "recipe.yaml", folder / "out")
    assert summary.rows.rejected == {"duplicate": 1, "unknown_role": 1}
    tokenizer, rows = AutoTokenizer.from_pretrained(small_tokenizer), pd.read_parquet(folder / "out/tokens")
    for seed, funnel in enumerate(summary.about["sources"]):
        own = rows[rows["source"] == funnel["source"]]
        assert funnel["tokens"] == own["input_ids"].map(len).sum() == pytest.approx(5000 * funnel["weight"], abs=100)
        before = ("hi", "shot") if funnel["source"] == "shots" else ()
        expected = {
            tuple(tokenizer.apply_chat_template(turns(*before, q, a), chat_template=TEMPLATE)["input_ids"]): a
            for q, a in pairs(seed)
        }
        for ids, labels in zip(own["input_ids"], own["labels"], strict=True):
            assert tokenizer.decode(labels[labels >= 0]) == expected[tuple(ids)] + "<|end|>"
    assert "too_long" in str(summary) and "as they are written" in (folder / "out/README.md").read_text()
    with (folder / "recipe.yaml").open("a") as file:
        file.write("keep_text: true\n")
    etl.run_recipe(folder / "recipe.yaml", folder / "out")
    again = etl.tokenize_chats(etl.read(folder / "out/mix"), small_tokenizer, chat_template=TEMPLATE).compute()
    assert sorted(map(tuple, again["input_ids"])) == sorted(map(tuple, rows["input_ids"]))
    shown = printed("rejects", folder / "out/clean", "--text", "--json")
    assert [row["text"] for row in shown] == ["\n\n".join(pairs(0)[0])]


def test_sample_draws_whole_conversations_by_the_tokens_of_their_text(folder, small_tokenizer, client):
    flags = ["--tokens", 1000, "--tokenizer", small_tokenizer, "--min-chars", 0, "--order", "source", "--json"]
    [summary] = printed("sample", folder / "alpaca.jsonl", "-o", folder / "drawn.jsonl", *flags)
    drawn = list(map(json.loads, (folder / "drawn.jsonl").read_text().splitlines()))
    assert drawn == [{"instruction": q, "output": a, "input": ""} for q, a in pairs(2)[: len(drawn)]]
    ids = AutoTokenizer.from_pretrained(small_tokenizer)([f"{q}\n\n{a}" for q, a in pairs(2)[: len(drawn)]]).input_ids
    assert sum(map(len, ids[:-1])) < 1000 <= sum(map(len, ids)) == summary["tokens"]


def test_stats_measure_what_is_said(folder):
    [stats] = printed("stats", folder / "plain.parquet", "--json")
    assert (stats["documents"], stats["text_bytes"]) == (60, sum(len(q) + 2 + len(a) for q, a in pairs(0)))
    assert "conversations' text" in invoke("stats", folder / "shots.jsonl").stdout


def test_preference_rows_of_two_forms_are_cleaned_together_or_give_their_chosen_answers(
    folder, small_tokenizer, client
):
    said = [(question, f"{good} ada@example.org", "No.") for question, good in pairs(0)[:6]]
    write_jsonl(folder / "a.jsonl", [{"question": q, "chosen": good, "rejected": bad} for q, good, bad in said[:4]])
    whole = [{"chosen": turns(q, good), "rejected": turns(q, bad)} for q, good, bad in said[3:]]
    write_jsonl(folder / "b.jsonl", [{**each, "chat_template_kwargs": {"tone": "dry"}} for each in whole])
    recipe = folder / "recipe.yaml"
    recipe.write_text("sources: {a: {inputs: a.jsonl}, b: {inputs: b.jsonl}}\nclean: {dedup: exact, redact: email}\n")
    assert etl.run_recipe(recipe, folder / "pairs").rows.rejected == {"duplicate": 1}
    found = [
        {name: json.loads(row[name]) for name in ("prompt", "chosen", "rejected", "chat_template_kwargs")}
        for row in pq.read_table(folder / "pairs/clean").to_pylist()
    ]
    assert [row["prompt"] + row["chosen"] for row in found] == [turns(q, f"{a} <EMAIL>") for q, a in pairs(0)[:6]]
    assert all(row["rejected"] == turns("", "No.")[1:] for row in found)
    assert [row["chat_template_kwargs"] for row in found] == [{}] * 4 + [{"tone": "dry"}] * 2

    tokenize = f"tokenize: {{tokenizer: {small_tokenizer}, chat: true, chat_template: chat.jinja}}\n"
    recipe.write_text("sources: {a: {inputs: a.jsonl, text_column: chosen}}\n" + tokenize)
    etl.run_recipe(recipe, folder / "sft")
    tokenizer, labels = AutoTokenizer.from_pretrained(small_tokenizer), pd.read_parquet(folder / "sft/tokens")["labels"]
    assert [tokenizer.decode(each[each >= 0]) for each in labels] == [f"{good}<|end|>" for _, good, _ in said[:4]]
