import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.stats.column_figures import figures_of_columns
from etl.stats.columns import MOST_COLUMNS, MOST_LABELS, MOST_RANGES, ColumnTally
from tests.cli.in_process import invoke, printed
from tests.support import write_jsonl
from tests.tars import entry, save

ROWS = [
    {"text": "word " * (n + 1), "id": f"d{n}", "score": n / 10, "topic": "ab"[n >= 15], "meta": {"grade": n % 3}}
    for n in range(20)
]


def tally_of(values, sizes, parts=7):
    total = ColumnTally()
    for some in np.array_split(np.arange(len(values)), parts):
        tally = ColumnTally()
        tally.count(pa.table({"x": values[some]}), sizes[some])
        total.add(tally)
    return total


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.normal(size=30_000),
        lambda rng: 1 - rng.random(30_000) ** 8,
        lambda rng: 1_700_000_000 + rng.integers(0, 10**5, 30_000),
        lambda rng: rng.choice([-np.inf, -0.0, 0.0, 0.1, np.nan, np.inf, 1e308, -1e308], 30_000),
    ],
    ids=["normal", "saturated", "times", "odd"],
)
def test_a_threshold_keeps_exactly_the_shares_that_are_shown_in_bounded_memory(draw):
    rng = np.random.default_rng(0)
    values, sizes = draw(rng), rng.integers(0, 1000, 30_000)
    tally = tally_of(values, sizes)
    assert len(tally.columns["x"].numbers.lows) <= MOST_RANGES and len(tally.columns["x"].labels.found) <= MOST_LABELS
    figures = figures_of_columns(tally)["x"]
    assert len(figures.thresholds) >= 4
    for each in figures.thresholds:
        kept = values >= each.at_least
        assert (each.rows, each.size) == (kept.mean(), sizes[kept].sum() / sizes.sum())
    finite, quantiles = values[np.isfinite(values)], figures.distribution.quantiles
    assert (quantiles["min"], quantiles["max"]) == (finite.min(), finite.max())
    assert (finite < quantiles["median"]).mean() <= 0.5 <= (finite <= quantiles["median"]).mean() + 0.01
    assert figures.thresholds == figures_of_columns(tally_of(values[::-1], sizes[::-1], 2))["x"].thresholds


def test_a_common_label_is_found_among_very_many_rare_ones():
    values = np.array([f"rare {n}" if n % 50 or n < 10_000 else "late" for n in range(30_000)])
    figures = figures_of_columns(tally_of(values, np.ones(30_000, np.int64)))["x"]
    assert (figures.kind, figures.distinct, figures.commonest[0].value) == ("label", None, "late")
    assert 400 / 30_000 - 1 / MOST_LABELS <= figures.commonest[0].rows <= 400 / 30_000


def test_a_threshold_on_narrow_floats_means_what_it_does_in_a_condition(tmp_path):
    scores = np.random.default_rng(0).choice(np.array([0.1, 0.3, 0.7], np.float32), 100)
    pq.write_table(pa.table({"text": ["some text"] * 100, "score": scores}), tmp_path / "a.parquet")
    (stats,) = printed("stats", tmp_path / "a.parquet", "--json")
    *_, last = stats["columns"]["score"]["thresholds"]
    kept = etl.filter_rows(etl.read(tmp_path / "a.parquet"), f"score >= {last['at_least']}").compute(scheduler="sync")
    assert (last["at_least"], last["rows"]) == (0.7, len(kept) / 100)


@pytest.mark.parametrize("kind", ["jsonl", "parquet", "csv", "tar"])
def test_every_format_gives_the_same_figures(tmp_path, kind):
    path = tmp_path / f"a.{kind}"
    if kind == "jsonl":
        write_jsonl(path, ROWS)
    elif kind == "parquet":
        pq.write_table(pa.Table.from_pylist(ROWS), path)
    elif kind == "csv":
        pd.json_normalize(ROWS).to_csv(path, index=False)
    else:
        members = [(f"{row['id']}.txt", row["text"], f"{row['id']}.json", json.dumps(row)) for row in ROWS]
        save(path, [entry(each[n], each[n + 1].encode()) for each in members for n in (0, 2)])
    columns = printed("stats", path, "--json")[0]["columns"]
    kinds = {name: column["kind"] for name, column in columns.items() if name != "text"}
    assert kinds == {"id": "other", "score": "number", "topic": "label", "meta.grade": "number"}
    assert {"at_least": 1.0, "rows": 0.5, "size": 155 / 210} in columns["score"]["thresholds"]
    assert columns["topic"]["commonest"][0] == {"value": "a", "rows": 0.75, "size": 120 / 210}
    assert [label["value"] for label in columns["meta.grade"]["commonest"]] == ["0", "1", "2"]


def test_shards_without_captions_still_show_their_fields(tmp_path):
    members = [entry(f"{n}.json", b'{"score": %s}' % text) for n, text in enumerate([b"1", b"2", b"NaN", b"[3]"])]
    (stats,) = printed("stats", save(tmp_path / "a.tar", members), "--json")
    score = stats["columns"]["score"]
    assert (stats["documents"], score["missing"]) == (4, 0.5)
    assert score["thresholds"][-1] == {"at_least": 2, "rows": 0.25, "size": None}


def test_late_fields_join_their_columns_and_rows_without_text_count(tmp_path):
    late = pa.array([None, '{"score": 2.5}', '{"topic": 7, "new": 1}'], pa.json_())
    table = pa.table({"text": ["a", "b", None], "score": [1, None, 3], "topic": ["7", "7", "7"], "_late_fields": late})
    pq.write_table(table, tmp_path / "a.parquet")
    columns = printed("stats", tmp_path / "a.parquet", "--json")[0]["columns"]
    assert {name: round(3 * column["missing"]) for name, column in columns.items()} == {
        "new": 2,
        "score": 0,
        "topic": 0,
    }


def test_a_label_that_is_not_utf8_makes_its_row_unreadable(tmp_path):
    labels = pa.array([b"caf\xe9"] * 3, pa.binary()).view(pa.string())
    pq.write_table(pa.table({"text": ["a", "b", "c"], "topic": labels}), tmp_path / "a.parquet")
    assert printed("stats", tmp_path / "a.parquet", "--json")[0]["unreadable"] == {"bad_utf8": 3}


def test_more_fields_than_are_shown_are_noted(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": "a", "meta": {f"k{n}": n}} for n in range(2 * MOST_COLUMNS)])
    (stats,) = printed("stats", path, "--json")
    assert len(stats["columns"]) == MOST_COLUMNS and any("more columns" in note for note in stats["notes"])


def test_the_table_the_page_and_the_report_show_them(tmp_path, client):
    path = write_jsonl(tmp_path / "a.jsonl", [{**row, "topic": f"<b>{row['topic']}"} for row in ROWS])
    lines = [line.split() for line in invoke("stats", path).stdout.splitlines()]
    assert ["at", "least", "0.2", "0.5", "1", "1.5", "1.8", "1.9"] in lines and ["rows", "75.0%", "25.0%"] in lines
    invoke("stats", path, "-o", tmp_path / "stats.html")
    pages = [tmp_path / "stats.html"]
    for write in (etl.write_parquet, etl.write_jsonl):
        write(etl.read(path), tmp_path / write.__name__)
        pages.append(Path(etl.write_report(tmp_path / write.__name__)))
    for page in map(Path.read_text, pages):
        assert "min 0, p10 0.1, median 0.9, p90 1.7, max 1.9" in page and "meta.grade" in page
        assert '"&lt;b&gt;a">&lt;b&gt;a</td><td class="count">75.0%</td><td class="count">57.1%</td>' in page
