"""Parts of a chosen size, each streamed from several splits."""

import pytest

import etl
from etl.run.graph import plan
from tests.outputs import column, receipts, rejects
from tests.support import digests, documents, manifest, write_jsonl

pytestmark = pytest.mark.usefixtures("client")
TEXTS = documents(900)


@pytest.fixture
def docs(tmp_path):
    rows = [row for start in range(0, 900, 100) for row in (*TEXTS[start : start + 100], {"text": None})]
    return etl.filter_text(etl.read(write_jsonl(tmp_path / "in/a.jsonl", rows), split_size="10kB"), min_chars=0)


def lines(out):
    return [line for path in sorted(out.glob("*.jsonl")) for line in path.read_text().splitlines()]


def assert_parts_are_about(size, out):
    sizes = [file["bytes"] for file in manifest(out)["files"]]
    assert len(sizes) > 2 and all(0.7 * size < each < 1.3 * size for each in sizes[:-1]), sizes


@pytest.mark.parametrize(
    ("stage", "options"),
    [
        (lambda docs: docs, {}),
        (etl.deduplicate, {}),
        (etl.count_tokens, {"tokens": 60_000}),
    ],
    ids=["plain", "deduplicated", "budget"],
)
def test_parts_have_about_the_size_and_hold_the_same_rows(docs, tmp_path, stage, options):
    small = etl.write_jsonl(stage(docs), tmp_path / "small", **options)
    large = etl.write_jsonl(stage(docs), tmp_path / "large", part_size="60kB", **options)
    assert lines(tmp_path / "large") == lines(tmp_path / "small") and large.rows == small.rows
    assert rejects(tmp_path / "large") == rejects(tmp_path / "small")
    assert len(receipts(tmp_path / "large", "part-*")) == large.files
    assert_parts_are_about(60_000, tmp_path / "large")


def test_megatron_files_have_about_the_size(docs, tmp_path, small):
    etl.write_megatron(etl.tokenize(docs, small, layout="ragged"), tmp_path / "out", part_size="30kB")
    sizes = [path.stat().st_size for path in (tmp_path / "out").glob("*.bin")]
    assert len(sizes) > 2 and all(20_000 < size < 36_000 for size in sizes), sizes


def test_a_stored_plan_wins_and_a_new_input_is_appended_in_parts_of_its_size(docs, tmp_path):
    out = tmp_path / "out"
    etl.write_parquet(docs, out, part_size="20kB")
    before = digests(out)
    (out / "part-00001.parquet").unlink()
    assert "left aside" in etl.write_parquet(docs, out, part_size="1MB").notes[0] and digests(out) == before
    write_jsonl(tmp_path / "in/b.jsonl", more := documents(900, 1))
    etl.write_parquet(etl.filter_text(etl.read(tmp_path / "in", split_size="10kB"), min_chars=0), out)
    assert column(out, "text") == TEXTS + more
    assert before.items() <= digests(out).items() and abs(len(digests(out)) - 2 * len(before)) <= 1


@pytest.mark.parametrize("stage", [lambda docs: docs, etl.deduplicate], ids=["plain", "deduplicated"])
def test_without_a_size_parts_grow_with_the_input(docs, tmp_path, monkeypatch, stage):
    monkeypatch.setattr(plan, "MOST_UNITS", 4)
    summary = etl.write_parquet(stage(docs), tmp_path / "out")
    assert docs.npartitions > 25 and summary.files in (4, 5) and column(tmp_path / "out", "text") == TEXTS


def test_skipping_gives_up_only_the_bad_split_of_a_part(docs, tmp_path):
    def fragile(rows):
        if (rows["text"] == TEXTS[300]).any():
            raise ArithmeticError
        return rows

    summary = etl.write_parquet(etl.step(docs, fragile), tmp_path / "out", part_size="1MB", skip=True)
    lost = set(TEXTS) - set(column(tmp_path / "out", "text"))
    assert (summary.files, len(summary.skipped)) == (1, 1) and TEXTS[300] in lost and len(lost) < 45
