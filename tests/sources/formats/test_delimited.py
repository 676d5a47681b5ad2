import csv
import gzip
import io
import random

import pytest

import etl
from etl.base import rows
from etl.sources.formats import delimited, records

CLEAN = 'id,text,score\n1,"a, ""b""\nc",0.5\n2,猫,\n'
ROWS = [{"id": 1, "text": 'a, "b"\nc', "score": 0.5}, {"id": 2, "text": "猫", "score": None}]


def table(tmp_path, content, name="a.csv", **options):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return rows.to_table(etl.read(tmp_path / name, **options).compute(scheduler="sync"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        'id, text, score\n1, "a, ""b""\nc", 0.5\n2, 猫, \n',
        "\n" + CLEAN + "\n,,\n",
        'id;text;score\n1;"a, ""b""\nc";0.5\n2;猫;\n',
        '"id"\t"text"\t"score"\n1\t"a, ""b""\nc"\t0.5\n2\t猫\t\n',
        ',id, text ,score,\n0,1,"a, ""b""\nc", 0.5,\n1,2,猫,,\n',
    ],
)
def test_a_file_gives_the_same_rows_however_it_was_saved(tmp_path, content):
    assert rows.data_of(table(tmp_path, content)).to_pylist() == ROWS


def test_values_that_only_look_like_numbers_stay_text(tmp_path):
    found = table(tmp_path, "a,b,c,text\n007,9007199254740993,99999999999999999999,12\n")
    assert rows.data_of(found).to_pylist() == [{"a": "007", "b": 9007199254740993, "c": "9" * 20, "text": "12"}]


def test_stray_quotes_in_an_unquoted_tsv_swallow_no_row(tmp_path):
    texts = ['"Home" at last', '"never closed', "plain", 'a pizza of 12"']
    content = "id\ttext\n" + "".join(f"{n}\t{text}\n" for n, text in enumerate(texts))
    with pytest.raises(etl.InputError, match=r"stray quote in the row at byte 8.*quoting='none'.*quoting='csv'"):
        table(tmp_path, content, "a.tsv")
    assert table(tmp_path, content, "a.tsv", quoting="none")["text"].to_pylist() == texts
    assert table(tmp_path, content, "a.tsv", quoting="csv").num_rows == 2


def test_a_bad_row_is_rejected_at_its_offset(tmp_path):
    found = table(tmp_path, b"id,text\n1,ok\n2,a,b\n3\n4,\xff\n5,ok\n")
    assert found["_reason"].to_pylist() == [None, "bad_csv", "bad_csv", "bad_utf8", None]
    assert found["_position"].to_pylist() == [8, 13, 19, 21, 25]


@pytest.mark.parametrize("name", ["a.csv", "a.csv.gz"])
def test_splits_agree_with_the_csv_module(tmp_path, monkeypatch, name):
    monkeypatch.setattr(records, "STRIDE", 97)
    rng, file = random.Random(0), io.StringIO()
    texts = ["".join(rng.choices('ab,"\n é', k=rng.randint(1, 60))) for _ in range(300)]
    csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    data = file.getvalue().encode()
    found = table(tmp_path, gzip.compress(data) if name.endswith("gz") else data, name, split_size=2500)
    assert found["text"].to_pylist() == texts
    assert len(set(found["_position"].to_pylist())) == 300


def test_a_quote_that_never_closes_is_refused_past_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "ROW_LIMIT", 500)
    with pytest.raises(etl.InputError, match="quote in the row at byte 8"):
        table(tmp_path, 'id,text\n1,"open\n' + "2,more\n" * 400, split_size=20_000)
