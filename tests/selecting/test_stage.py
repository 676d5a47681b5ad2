import datetime
import random

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.base import rows
from etl.selecting import stage
from tests.selecting.reference import selected
from tests.support import digests, write_jsonl


def random_case(seed):
    """Rows with many ties and missing values, and options for them."""
    rng = random.Random(seed)
    count = rng.randint(30, 120)
    scores = [
        None,
        np.nan,
        -np.inf,
        np.inf,
        -0.0,
        0.0,
        -1.5,
        2.0,
        *(rng.gauss(0, 1) for _ in range(rng.choice([0, 40]))),
    ]
    topics = [None, "", *map(str, range(rng.choice([1, 3, 50])))]
    tokens = [rng.choice([1, 2, 5, 40]) for _ in range(count)]
    columns = {
        "id": range(count),
        "text": ["word" * each for each in tokens],  # which is estimated at one token for each word
        "tokens": tokens,
        "score": pa.array(rng.choices(scores, k=count), pa.float64()),
        "topic": pa.array(rng.choices(topics, k=count), pa.string()),
        "times": pa.array(rng.choices([None, 0, 0.5, 1, 2.25, 3], k=count), pa.float64()),
    }
    ranked = {"by": "score", "weigh": rng.choice(["rows", "tokens"]), "top": rng.choice([0.07, 1 / 3, 0.5, 1])}
    options = [
        ranked,
        {**ranked, "max_rows": rng.randint(1, 20), "repeats": [1, 2, 4]},
        {**ranked, "repeat_by": "times"},
        {**ranked, "top": None, "repeats": [0, 0.5, 1, 2.5]},
        {"by": rng.choice([None, "score"]), "max_rows": rng.randint(1, 20), "repeats": [1.5]},
    ][seed % 5]
    return pa.table(columns), {**options, "per": rng.choice([None, "topic", "topic"]), "seed": rng.randrange(2**32)}


def save(folder, table, files):
    folder.mkdir()
    step = -(-table.num_rows // files)
    for start in range(0, table.num_rows, step):
        pq.write_table(table.slice(start, step), folder / f"{start:04d}.parquet")
    return folder


def ids(table, partitions=1, **options):
    frame = dd.from_pandas(rows.to_frame(table), npartitions=partitions)
    return computed(etl.select(frame, **options))["id"].tolist()


def computed(frame):
    """In this thread, also while other tests have a cluster."""
    with dask.config.set({"dataframe.shuffle.method": "tasks"}):
        return frame.compute(scheduler="sync")


@pytest.fixture
def small_ranges(monkeypatch):
    monkeypatch.setattr(stage, "RANGE_ROWS", 25)


@pytest.mark.parametrize("seed", range(10))
def test_plain_dask_gives_the_rows_of_the_reference(seed, small_ranges):
    table, options = random_case(seed)
    assert ids(table, 1 + seed % 4, **options) == selected(table.to_pandas(), **options)["id"].tolist()


@pytest.mark.parametrize("seed", [22, 23])
def test_a_sink_writes_the_rows_of_the_reference_and_counts_the_others(seed, small_ranges, client, tmp_path):
    table, options = random_case(seed)
    docs = etl.read(save(tmp_path / "in", table, 3), split_size=1000).pipe(etl.filter_rows, "id % 10 != 0")
    summary = etl.write_parquet(etl.select(docs, **options), tmp_path / "out", progress=False)
    cleaned = table.to_pandas().query("id % 10 != 0")
    expected = selected(cleaned, **options)["id"]
    assert pd.read_parquet(tmp_path / "out")["id"].tolist() == expected.tolist()
    valued = cleaned.dropna(subset=["score", options.get("repeat_by", "score")])
    assert summary.rows.kept == len(expected)
    assert summary.counts.get("select.repeats", 0) == len(expected) - expected.nunique()
    assert summary.rows.rejected == {
        "excluded_by_where": table.num_rows - len(cleaned),
        "missing_value": len(cleaned) - len(valued),
        "not_selected": len(valued) - expected.nunique(),
    }


def test_a_share_is_rounded_up_exactly_and_the_seed_breaks_ties():
    table = pa.table({"id": range(100), "score": [1] * 100})
    first, second = (ids(table, by="score", top=0.07, seed=seed) for seed in (0, 1))
    assert len(first) == len(second) == 7 and first != second
    assert len(ids(table, by="score", top=0.071)) == 8


@pytest.mark.parametrize(
    ("values", "by"),
    [
        (["9", "10", "n/a"], "my score"),
        ([datetime.date(1960, 1, 1), datetime.date(2024, 1, 1), None], "my score"),
        (["2022-12-31T23:59:59", "2023", None], "my score"),
        (["2023", "2023-01-01T00:00:01", None], "my score"),
        (pa.array(['{"day": "2019-05-01"}', '{"day": "2021-01-01"}', "{}"], pa.json_()), "`my score`.day"),
        ([False, True, None], "my score"),
        ([5, 3, None], "-`my score`"),
        ([1, 3, None], "least(`my score`, 5)"),
        ([-3.0, -1.0, np.nan], "2 * greatest(`my score`, -2) - least(0, 1)"),
        (["1", "3", "n/a"], "least(greatest(`my score`, 2), 5)"),
        ([{"edu": 1}, {"edu": 2}, None], "`my score`.edu"),
    ],
)
def test_other_values_than_floats_rank_by_what_they_mean(values, by):
    assert ids(pa.table({"id": range(3), "my score": values}), by=by, top=0.5) == [1]


@pytest.mark.parametrize("dates", [["31/05/2024", "01/06/2024"], ["Fri, 31 May 2024", "Sat, 01 Jun 2024"]])
def test_dates_in_another_form_than_iso_are_refused_by_name(dates):
    with pytest.raises(etl.InputError, match=f"'date' has dates such as '{dates[0]}'"):
        ids(pa.table({"id": range(4), "date": ["2024-05-30", None, *dates]}), by="date", top=0.5)


def test_a_row_without_a_value_does_not_get_the_limit_as_its_repeats():
    table = pa.table({"id": range(3), "copies": [9, None, None], "other": [None, None, 1]})
    assert ids(table, repeat_by="least(copies, 2)") == [0, 0]
    assert ids(table, repeat_by="least(copies, other, 2)") == [0, 0, 2]


def test_repeats_stay_on_one_side_of_a_split_before_or_after_them():
    docs = dd.from_pandas(pd.DataFrame({"text": [f"text {n}" for n in range(40)], "n": range(40)}), npartitions=1)
    options = {"by": "n", "repeats": [2, 3]}
    before = computed(etl.select(etl.split_validation(docs, 0.5), **options))
    after = computed(etl.split_validation(etl.select(docs, **options), 0.5))
    assert before["_split"].tolist() == after["_split"].tolist()
    assert len(before) == 100 and before["_split"].nunique() == 2
    assert before.groupby("n")["_split"].nunique().max() == 1


def test_other_inputs_or_options_are_refused_and_leave_the_output_alone(client, tmp_path):
    def run(top=0.5):
        docs = etl.read(tmp_path / "in").pipe(etl.select, by="score", top=top)
        return etl.write_parquet(docs, tmp_path / "out", progress=False)

    def write(name, *scores):
        return write_jsonl(tmp_path / f"in/{name}.jsonl", [{"text": name, "score": score} for score in scores])

    write("a", 1, 2)
    last = write("b", 3, 4)
    assert run().rows.kept == 2 and run().status == "already complete"
    written = digests(tmp_path / "out")
    with pytest.raises(etl.OutputError, match="top"):
        run(top=0.25)
    added = write("c", 5, 6, 7, 8)
    with pytest.raises(etl.OutputError, match=r"c\.jsonl is new"):
        run()
    added.unlink()
    write("b", 0, -1)
    with pytest.raises(etl.OutputError, match=r"b\.jsonl has changed"):
        run()
    last.unlink()
    with pytest.raises(etl.OutputError, match=r"b\.jsonl"):
        run()
    assert digests(tmp_path / "out") == written


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "id"}, "Say what to select"),
        ({"top": 0.5}, "top needs a ranking"),
        ({"repeats": [1, 2]}, "repeats needs a ranking"),
        ({"by": "id", "top": 20}, "share above 0"),
        ({"max_rows": 0}, "whole number above 0"),
        ({"repeats": [0]}, "one must be above 0"),
        ({"repeats": 2, "repeat_by": "id"}, "Use one"),
        ({"repeats": 2, "per": "id"}, "per has no effect"),
        ({"max_rows": 1, "weigh": "tokens"}, "has no effect"),
        ({"max_rows": 1, "tokenizer": "gpt2"}, "tokenizer has no effect"),
        ({"max_rows": 1, "by": "scroe"}, "no column 'scroe'.*Check by"),
        ({"max_rows": 1, "by": "'id'"}, "names no column"),
        ({"max_rows": 1, "by": "tags"}, "cannot get a number"),
        ({"max_rows": 1, "per": "tags"}, "cannot get one plain value"),
        ({"max_rows": 1, "by": "day"}, "No row has a number in day"),
        ({"repeat_by": "id - 1"}, "is -1 for a row"),
        ({"repeat_by": "id + 100"}, "is 101 for a row"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(etl.EtlError, match=message):
        ids(pa.table({"id": [0, 1], "tags": [["a"], []], "day": ["Monday", None]}), **options)


@pytest.mark.parametrize(
    "values",
    [
        pa.array(range(2**62 - 6, 2**62 + 6)),
        pa.array(range(-(2**62), -(2**62) + 12)),
        pa.array(range(2**64 - 12, 2**64), pa.uint64()),
        pa.array(range(17 * 10**17, 17 * 10**17 + 12), pa.timestamp("ns")),
        pa.array(range(10**20, 10**20 + 12), pa.decimal128(30)),
        pa.array([str(2**62 + number) for number in range(12)], pa.json_()),
        pa.array([f"2024-12-31T23:59:59.{999_988 + number}" for number in range(12)]),
    ],
    ids=lambda values: str(values.type),
)
def test_values_that_are_equal_as_floats_rank_exactly(values):
    assert ids(pa.table({"id": range(12), "value": values}), by="value", max_rows=3) == [9, 10, 11]


def test_dates_and_epoch_times_are_refused_also_in_partitions_of_their_own():
    docs = dd.from_pandas(pd.DataFrame({"date": ["2024-05-31", "2024-06-01", "1500000000", "1500000001"]}), 2)
    with pytest.raises(etl.InputError, match="'date' has both ISO dates and numbers that are not years"):
        computed(etl.select(docs, by="date", top=0.5))
