"""The report of a recipe, in a real browser."""

import pyarrow.parquet as pq
import yaml

import etl
from tests.report.test_page import HOSTILE, opened
from tests.support import documents, write_jsonl

FOOTER = " We use cookies to remember your choices, and you can change them in the settings." * 3


def built(tmp_path, recipe):
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
    return etl.run_recipe(tmp_path / "r.yaml", tmp_path / "out")


def test_the_funnel_tells_documents_from_repeats_and_links_to_each_step(page, tmp_path, small_tokenizer, client):
    pages = [{"text": text + FOOTER, "url": HOSTILE, "score": n} for n, text in enumerate(documents(100))]
    write_jsonl(tmp_path / "web.jsonl", pages)
    write_jsonl(tmp_path / "books.jsonl", [*documents(10, 1), {"text": 7}])
    select = {"by": "score", "top": 0.5, "repeats": [3]}
    sources = {
        "web": {"inputs": "web.jsonl", "weight": 2, "clean": {"dedup_passages": 200}, "select": select},
        "books": {"inputs": "books.jsonl", "weight": 1, "max_repeats": 9},
    }
    summary = built(tmp_path, {"sources": sources, "tokens": 6000, "tokenize": {"tokenizer": str(small_tokenizer)}})
    result = pq.read_table(tmp_path / "out/tokens").to_pylist()
    assert f"result   {len(result)} documents, counting each repeat" in str(summary)

    text = opened(page, etl.write_report(tmp_path / "out"))
    rows = [row.inner_text().split("\t") for row in page.locator(".funnel tr").all()]
    best = -(-summary.about["sources"][0]["cleaned"] // 2)
    assert next(row[1:4] for row in rows if row[0] == "selected") == [f"{best}", f"{best}.0%", f"{3 * best}"]
    for name, row in zip(sources, (row for row in rows if row[0] == "in the mix"), strict=True):
        own = [tuple(each["input_ids"]) for each in result if each["source"] == name]
        assert (int(row[1]), int(row[3])) == (len(set(own)), len(own))
    assert "Rejected: text_not_string 1" in text and "We use cookies" in text.partition("cut most often")[2]
    assert text.count(".jsonl at position ") == 4
    assert "Options" not in text
    page.click("a:text-is('sources/web')")
    assert page.locator("h1:visible").all_inner_texts() == ["sources/web complete"]
    assert f"From web: {tmp_path}/web.jsonl at position 0, url {HOSTILE}" in page.inner_text("main")
    page.click("a:visible:has-text('The recipe')")
    assert page.inner_text("main") == text


def test_the_summary_counts_the_documents_of_a_result_that_no_mix_has_drawn(tmp_path, small_tokenizer, client):
    write_jsonl(tmp_path / "a.jsonl", [*documents(30), ""])
    tokenize = {"tokenizer": str(small_tokenizer), "layout": "packed", "format": ["megatron", "parquet"]}
    summary = built(tmp_path, {"sources": {"a": {"inputs": "a.jsonl"}}, "tokenize": tokenize})
    assert summary.about["documents"] == 30 and "result   30 documents\n" in str(summary)
