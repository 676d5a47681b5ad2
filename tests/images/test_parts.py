import pytest

from etl.base.errors import UsageError
from etl.images.parts import ChosenParts, label_of, labels_for, number_in


@pytest.mark.parametrize(
    ("path", "number"),
    [
        ("s3://b/2024/part-00007-5b54c5d5-1234-c000.snappy.parquet", "00007"),
        ("laion-400-part_12.csv", "12"),
        ("cc3m-train-0003-of-0128.parquet", "0003"),
        ("meta3.tsv", "3"),
        ("7/urls.parquet", None),
    ],
)
def test_the_part_is_the_number_in_the_name(path, number):
    assert number_in(path) == number


@pytest.mark.parametrize(("text", "chosen"), [("0:3", [0, 1, 2]), ("8:", [8, 9]), (":1, 7", [0, 7]), ("4", [4])])
def test_parts_are_chosen_like_slices(text, chosen):
    assert [n for n in range(10) if f"{n:05d}" in ChosenParts(text)] == chosen


@pytest.mark.parametrize(
    ("text", "absent"),
    [("3,5", "5"), ("2:6", "2, 5"), ("0:", ""), ("5:99999999999", "5, 6, 7, 8, 9, 10, 11, 12, 13, 14, ...")],
)
def test_chosen_parts_that_do_not_exist_are_named(text, absent):
    assert ChosenParts(text).absent({3, 4}) == absent


def test_a_dash_is_not_a_range():
    with pytest.raises(UsageError, match="0:8"):
        ChosenParts("0-8")


@pytest.mark.parametrize(
    "paths", [["p-1.csv", "p-2.csv"], ["part-1-a.csv", "part-1-b.csv"], ["a/u.v.csv", "b/u.v.csv"]]
)
def test_labels_differ_and_hold_no_user_text(paths):
    labels = {label_of(path, labels_for(paths)) for path in paths}
    assert len(labels) == 2
    assert set("".join(labels)) <= set("0123456789abcdef-")
