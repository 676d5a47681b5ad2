import datetime

import dask.dataframe as dd
import pyarrow as pa
import pytest

import etl
from etl.base import rows
from etl.own.conditions import columns_in
from etl.own.where import filter_rows

TABLE = pa.table(
    {
        "score": pa.array([0.7, 0.2, float("nan"), None], pa.float32()),
        "WIDTH": pa.array([200, 100, 50, 250], pa.uint8()),
        "language": pa.array(["en", "de", "中文", None]).dictionary_encode(),
        "from csv": ["10", " 9 ", "n/a", "1e2"],
        "flag": ["True", "false", "", None],
        "meta": [{"year": 2020, "tags": ["a"]}, {"year": 1999, "tags": []}, None, {"year": 2024, "tags": ["a", "b"]}],
        "seen": pa.array([datetime.datetime(year, 1, 1) for year in range(2020, 2024)], pa.timestamp("s", "UTC")),
        "hash": pa.array([2**64 - 1, 2**60, 5, 0], pa.uint64()),
    }
)


def marked(where):
    frame = dd.from_pandas(rows.to_frame(TABLE), npartitions=1)
    return filter_rows(frame, where).compute(scheduler="sync")


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("score >= 0.7", [0]),
        ("score != 0.7", [1]),
        ("score is null", [2, 3]),
        ("score is not None and not WIDTH > 100", [1]),
        ('language == "en" or language = "中文"', [0, 2]),
        ("language in ['en', 'de']", [0, 1]),
        ("language not in ('en', 'de')", [2]),
        ("upper(language) not like 'E%'", [1, 2]),
        ("language rlike '^(en|de)$' AND language ilike 'D_'", [1]),
        ("WIDTH * WIDTH >= 40000", [0, 3]),
        ("WIDTH / 80 between 1.2 and 2.5", [0, 1]),
        ("least(WIDTH, 120) > 100 and -WIDTH > -250", [0]),
        ("`from csv` > 9", [0, 3]),
        ("flag = true", [0]),
        ("meta.year >= 2020 and length(meta.tags) = 1", [0]),
        ("seen >= '2022-01-01'", [2, 3]),
        ("hash > 5", [0, 1]),
        ("hash > 4.5", [0, 1, 2]),
        ("true", [0, 1, 2, 3]),
    ],
)
def test_a_condition_keeps_the_rows_of_which_it_is_true(where, kept):
    result = marked(where)
    assert result.index[result["_reason"].isna()].tolist() == kept


def test_a_reject_names_the_part_of_the_condition_that_failed():
    result = marked("WIDTH > 50 and score > 0.5")
    assert set(result["_reason"][1:]) == {"excluded_by_where"}
    assert result["_detail"].tolist()[1:] == [
        "not true: score > 0.5",
        "not true: WIDTH > 50",
        "no value for score > 0.5",
    ]
    assert sorted(columns_in("meta.year > 1 and `from csv` is not None")) == ["from csv", "meta"]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("", "cannot read"),
        ("score >", "cannot read"),
        ("score > 0; WIDTH > 0", "cannot"),
        ("(" * 2000 + "score", "cannot read"),
        ("width > 1", "no column 'width'"),
        ("language = en", "text goes in quotes"),
        ("meta.month = 1", "cannot work out"),
        ("WIDTH", "needs a condition"),
        ("WIDTH > 'wide'", "cannot work out"),
        ("0 < WIDTH < 100", "one comparison at a time"),
        ("score = null", "is null"),
        ("language rlike '('", "cannot work out"),
        ("open('notes.txt')", "It knows"),
    ],
    ids=lambda value: value[:24],
)
def test_a_condition_that_cannot_work_is_refused_at_once(where, message):
    with pytest.raises(etl.EtlError, match=message):
        filter_rows(dd.from_pandas(rows.to_frame(TABLE), npartitions=1), where)
