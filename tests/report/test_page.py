"""The report and the dashboard, in a real browser."""

import io
import threading

import dask.dataframe as dd
import pandas as pd
import pytest
from PIL import Image

import etl
from etl.report import samples
from tests.support import documents, write_jsonl

HOSTILE = '<img src=x onerror="document.title=1"><script>document.title=1</script>&amp;'


def opened(page, path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"file://{path}")
    assert [url for url in requests if not url.startswith("data:")] == [f"file://{path}"]
    assert page.title().startswith("etl ") and page.locator("script").count() == 0
    return page.inner_text("main")


@pytest.fixture
def tokens(tmp_path, small, client):
    rows = [HOSTILE + " and long enough" * 20, *documents(200, words=(40, 80)), HOSTILE, {"text": 7}]
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", rows), split_size=10_000).pipe(etl.filter_text, min_chars=100)
    etl.write_parquet(etl.tokenize(docs, small, max_length=90), tmp_path / "out")
    return tmp_path / "out"


def test_a_token_report_shows_rejects_lengths_and_decoded_rows_as_text(page, tokens):
    path = etl.write_report(tokens)
    assert path == str(tokens / ".etl/report.html")
    text = opened(page, path)
    assert text.count(HOSTILE) == 2, "once as a rejected example, and once decoded"
    for part in (
        "too_short",
        "text_not_string",
        "of rows cut",
        "padding",
        "File sizes",
        "Throughput",
    ):
        assert part in text
    assert len(pd.read_parquet(tokens)) == 201


def test_an_unfinished_job_without_its_tokenizer_still_gets_a_report(page, tokens, tmp_path):
    for name in ("manifest.json", "receipts/part-00001.json"):
        (tokens / ".etl" / name).unlink()
    text = opened(page, etl.write_report(tokens, tmp_path / "page.html", tokenizer="./moved"))
    assert "unfinished" in text and "Token rows are not decoded" in text
    with pytest.raises(etl.EtlError, match="among the data"):
        etl.write_report(tokens, tokens / "page.html")


def test_megatron_output_is_decoded_too(tmp_path, small, client):
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", ["the river of stone", "a small boat"]))
    etl.write_megatron(etl.tokenize(docs, small, layout="ragged", add_end_token=True), tmp_path / "out")
    etl.write_report(tmp_path / "out", tmp_path / "page.html")
    assert "the river of stone&lt;|end|&gt;" in (tmp_path / "page.html").read_text()


def test_only_a_bounded_sample_is_read(tmp_path, client, monkeypatch):
    etl.write_jsonl(etl.read(write_jsonl(tmp_path / "a.jsonl", documents(600)), split_size=10_000), tmp_path / "out")
    opened_files, add = [], samples.Sample.add
    monkeypatch.setattr(samples.Sample, "add", lambda *parts: opened_files.append(parts[1]) or add(*parts))
    etl.write_report(tmp_path / "out")
    assert len(opened_files) == samples.FILES < len(list((tmp_path / "out").glob("part-*"))) / 2


def test_a_shard_report_has_a_contact_sheet_with_captions_as_text(page, tmp_path, client):
    picture = io.BytesIO()
    Image.new("RGB", (640, 480), "teal").save(picture, "JPEG")
    jpegs = pd.array([picture.getvalue(), b"<svg onload=alert(1)>"], "binary[pyarrow]")
    frame = dd.from_pandas(pd.DataFrame({"key": ["a", "b"], "jpg": jpegs, "txt": [HOSTILE, "中文"]}), npartitions=1)
    etl.write_shards(frame, tmp_path / "out")
    text = opened(page, etl.write_report(tmp_path / "out"))
    assert all(part in text for part in (HOSTILE, "中文", "640 x 480", "not a readable picture"))
    assert page.eval_on_selector_all("img", "all => all.map(img => img.naturalWidth)") == [200]


def test_the_dashboard_draws_named_tasks_during_a_run(page, tmp_path, small, client):
    tokens = etl.tokenize(etl.read(write_jsonl(tmp_path / "a.jsonl", documents(1000)), split_size=10_000), small)
    page.goto(client.dashboard_link)
    page.wait_for_function("() => window.Bokeh && Bokeh.documents.length")
    job = threading.Thread(target=etl.write_parquet, args=(tokens, tmp_path / "out"))
    job.start()
    try:
        # The cluster is shared, so the page also has the tasks of earlier tests.
        shown = page.wait_for_function(
            """() => [...Bokeh.documents[0].all_models].flatMap(model => [...(model.data?.name ?? [])])
                .find(name => name.startsWith("read-tokenize-w"))"""
        )
    finally:
        job.join()
    assert shown.json_value() == "read-tokenize-write"
