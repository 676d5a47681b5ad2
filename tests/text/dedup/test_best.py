import datetime
import random
from decimal import Decimal

import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.jobs.clean import clean_stages
from etl.matching import copies, stage
from etl.text.dedup.stage import deduplicate
from tests.outputs import column, rejects
from tests.prose import WORDS, english
from tests.support import write_jsonl
from tests.text.marks import frame_of, marked


@pytest.fixture
def small_groups(monkeypatch):
    monkeypatch.setattr(stage, "GROUP_DOCUMENTS", 13)
    monkeypatch.setattr(copies, "GROUPS_PER_LINK_PARTITION", 2)


def read(path, **columns):
    pq.write_table(pa.table(columns), path, row_group_size=8)
    return etl.read(path, split_size="8KiB")


@pytest.mark.parametrize("method", ["exact", "near"])
def test_the_best_copy_stays_with_the_size_of_its_cluster(client, tmp_path, small_groups, method):
    rng = random.Random(0)
    clusters = [rng.choice([0, 0, rng.randrange(20)]) for _ in range(48)]
    texts = [english(n, 200) + (f" {row}" if method == "near" else "") for row, n in enumerate(clusters)]
    years = [rng.choice([None, 2021, 2022, 2023]) for _ in texts]
    members = {n: [row for row, other in enumerate(clusters) if other == n] for n in clusters}
    best = {n: max(rows, key=lambda row: (years[row] or 0, -row)) for n, rows in members.items()}
    expected = sorted((best[n], len(rows)) for n, rows in members.items())

    docs = read(tmp_path / "in.parquet", text=texts, year=years, row=range(48))
    docs, out = deduplicate(docs, method, dedup_keep="year", count_copies=True), tmp_path / "out"
    summary = etl.write_parquet(docs, out)
    assert docs.npartitions > 3
    assert list(zip(column(out, "row"), column(out, "copies"), strict=True)) == expected
    named = {line["position"]: int(line["detail"].rpartition(":")[2]) for line in rejects(out)}
    assert named == {row: best[n] for row, n in enumerate(clusters) if row != best[n]}
    assert summary.notes == [f"{years.count(None)} of the rows had no value in 'year' to be chosen by"]
    if method == "exact":
        assert list(etl.kept(docs).compute()[["row", "copies"]].itertuples(index=False, name=None)) == expected


def test_a_chain_of_near_copies_is_one_cluster(client, tmp_path, small_groups):
    texts = [english(n, 200) for n in range(40)]
    texts[::8] = [" ".join(WORDS[start : start + 200]) for start in range(0, 50, 10)]
    docs = read(tmp_path / "in.parquet", text=texts, row=range(40))
    etl.write_parquet(deduplicate(docs, "near", dedup_keep="row", count_copies=True), tmp_path / "out")
    found = dict(zip(column(tmp_path / "out", "row"), column(tmp_path / "out", "copies"), strict=True))
    assert found == {row: 1 for row in range(40) if row % 8} | {32: 5}


def test_an_earlier_output_wins_and_the_kept_signatures_are_of_the_rows_that_stay(client, tmp_path):
    def clean(name, rows, **options):
        docs = etl.read(write_jsonl(tmp_path / f"{name}.jsonl", [{"text": text, "n": n} for text, n in rows]))
        return etl.write_parquet(deduplicate(docs, dedup_keep="n", **options), tmp_path / name)

    clean("may", [("one", 1), ("two", 1), ("one", 2)], keep_signatures=True)
    summary = clean("june", [("one", 9), ("three", 1), ("three", 2)], against=tmp_path / "may")
    assert (column(tmp_path / "june", "text"), column(tmp_path / "june", "n")) == (["three"], [2])
    named = [line["detail"].rpartition("/")[2] for line in rejects(tmp_path / "june")]
    places = [line["position"] for line in rejects(tmp_path / "may")]
    assert named[0].startswith("may.jsonl:")
    assert int(named[0].partition(":")[2]) > places[0]
    assert summary.notes == []
    assert "copies" not in pq.read_schema(tmp_path / "june/part-00000.parquet").names


def test_a_new_input_never_leaves_old_counts_in_place(client, tmp_path):
    def run():
        return etl.write_parquet(deduplicate(etl.read(tmp_path / "in"), count_copies=True), tmp_path / "out")

    write_jsonl(tmp_path / "in/a.jsonl", ["one", "two", "one"])
    run()
    assert column(tmp_path / "out", "copies") == [2, 1]
    write_jsonl(tmp_path / "in/b.jsonl", ["two"])
    with pytest.raises(etl.OutputError, match="overwrite"):
        run()


def staying(values, name="value"):
    found = marked(deduplicate(frame_of(text=["a"] * len(values), value=values), dedup_keep=name))
    [row] = [row for row, reason in enumerate(found["_reason"]) if reason is None]
    return row


@pytest.mark.parametrize(
    "values",
    [
        [2**62, 2**62 + 1, None],
        [float("nan"), -1.5, -2.0],
        [False, True, True],
        [Decimal("1.10"), Decimal("1.20")],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [None, datetime.datetime(1960, 1, 1)],
        ["9", "10", "n/a"],
        [str(2**62 - 1), str(2**62), "0.5"],
        [str(10**25 + 1), str(10**25 + 2), "1e24", ""],
        [str(-(2**62) - 2), str(-(2**62) - 1)],
        ["2024-05-01T04:00:00.000001Z", "2024-05-01T04:00:00.000002Z", "2024"],
        ["2024-05-01T12:00:00+09:00", "2024-05-01T04:00:00Z", "2024-05-01", "now", "0000-00-00"],
        ["2019-05-01", "2023", "2022-12"],
        ["CC-MAIN-2023-50", "CC-MAIN-2024-10", ""],
        pa.array(["a", "b", "a"]).dictionary_encode(),
        pa.array(["9", '"10"', "null", "[11]"], pa.json_()),
    ],
    ids=lambda values: str(values[1]),
)
def test_the_greatest_value_of_any_type_wins(values):
    assert staying(values) == 1


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize("epoch", ["1500000000", "1500000000000000000"])
def test_a_date_is_not_compared_with_an_epoch_time(partitions, epoch):
    docs = dd.from_pandas(pd.DataFrame({"text": ["a", "a"], "date": ["2024-05-31", epoch]}), partitions)
    with pytest.raises(etl.InputError, match="both ISO dates and numbers that are not years"):
        deduplicate(docs, dedup_keep="date").compute()


def test_the_value_can_be_a_field_and_without_any_the_first_stays():
    assert staying([{"year": 1}, {"year": 2}, None], "value.year") == 1
    assert staying(pa.array(['{"year": 1}', '{"year": 2}', "3"], pa.json_()), "value.year") == 1
    assert staying([None, None]) == 0


def test_counts_of_an_earlier_job_add_up():
    found = marked(deduplicate(frame_of(text=["a", "b", "a", "a"], copies=[3, 2, 4, None]), count_copies=True))
    assert found["copies"][:2] == [8, 2]


def test_conversations_are_chosen_and_counted_too():
    chats = [[{"role": "user", "content": "Hi"}]] * 2
    found = marked(clean_stages(frame_of(messages=chats, n=[1, 2]), dedup="exact", dedup_keep="n", count_copies=True))
    assert (found["_reason"], found["copies"][1]) == (["duplicate", None], 2)


@pytest.mark.parametrize(
    ("columns", "flags", "message"),
    [
        ({}, {"dedup": "none", "dedup_keep": "date"}, "no effect without --dedup"),
        ({}, {"dedup": "none", "count_copies": True}, "no effect without --dedup"),
        ({}, {"dedup_keep": "date"}, "no column 'date'.*dedup-keep"),
        ({"tags": [["a"], []]}, {"dedup_keep": "tags"}, "has no order"),
        ({"meta": [{"year": 1}] * 2}, {"dedup_keep": "meta.date"}, "has no field 'date'"),
        ({"date": ["31/05/2024", "01/06/2024"]}, {"dedup_keep": "date"}, "Convert them"),
        ({"date": ["Fri, 31 May 2024", "Sat, 01 Jun 2024"]}, {"dedup_keep": "date"}, "Convert them"),
        ({"copies": ["few", "many"]}, {"count_copies": True}, "Rename it"),
    ],
)
def test_what_cannot_work_is_refused(columns, flags, message):
    with pytest.raises(etl.EtlError, match=message):
        marked(clean_stages(frame_of(text=["a", "a"], **columns), **{"dedup": "exact", **flags}))
