import json

import pytest

import etl
from tests.cli.in_process import printed
from tests.support import documents, write_jsonl

pytestmark = pytest.mark.usefixtures("client")


def test_describe_gives_the_figures_of_etl_stats_and_displays_as_its_page(tmp_path):
    records = [{"text": text, "topic": f"<b>{number % 2}"} for number, text in enumerate(documents(50))]
    corpus = write_jsonl(tmp_path / "a.jsonl", records)
    found = etl.describe(corpus, limits={"min_words": 20})
    [command] = printed("stats", corpus, "--rule", "min_words=20", "--json")
    assert found.to_dict() == {**command, "notes": ["pass tokenizer to count tokens"]}
    assert found.documents == 50 and "read in full" in repr(found)
    page = found._repr_html_()
    assert page.strip() in found.to_html().replace("</head>\n<body>\n", "") and "&lt;b&gt;1" in page
    assert "<head" not in page and "<meta" not in page
    with pytest.raises(etl.UsageError, match="Write the dataframe first"):
        etl.describe(etl.read(corpus))


def test_rejected_gives_what_etl_rejects_prints_of_a_folder(tmp_path):
    texts = [*documents(100), "short, of ada@example.org", "tiny"]
    docs, out = etl.read(write_jsonl(tmp_path / "a.jsonl", texts), split_size="8KiB"), tmp_path / "out"
    etl.write_parquet(docs.pipe(etl.filter_text, min_chars=300).pipe(etl.redact), out)
    found = etl.rejected(out, text=True).compute()
    names = ["source", "position", "reason", "detail", "text"]
    rows = json.loads(found.rename(columns=lambda name: name.lstrip("_"))[names].to_json(orient="values"))
    assert rows == [[line[name] for name in names] for line in printed("rejects", out, "--text", "--json")]
    assert found["text"].tolist()[-2:] == ["short, of <EMAIL>", "tiny"] and set(found["_output"]) == {str(out)}
    with pytest.raises(etl.UsageError, match="pass over rejected rows"):
        etl.write_parquet(etl.rejected(out), tmp_path / "again")


def test_a_folder_without_rejects_gives_no_rows(tmp_path):
    etl.write_parquet(etl.read(write_jsonl(tmp_path / "a.jsonl", documents(3))), tmp_path / "out")
    assert etl.rejected(tmp_path / "out")["_reason"].compute().tolist() == []
