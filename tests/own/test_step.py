"""`etl.step`."""

import functools
import os
import subprocess
import sys
import threading

import pandas as pd
import pyarrow as pa
import pytest

import etl
from tests.outputs import column, rejects
from tests.support import digests, documents, manifest, write_jsonl

pytestmark = pytest.mark.usefixtures("client")
TEXTS = documents(60)


@pytest.fixture
def docs(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"id": n, "text": text} for n, text in enumerate(TEXTS)])
    path.write_text("{broken\n" + path.read_text())
    return etl.read(path, split_size=5000)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def defined(source, name):
    """A function with no file, as a notebook or `python -c` makes it."""
    exec(source, scope := {"__name__": "__main__"})
    return scope[name]


def test_a_step_adds_columns_gives_reasons_and_counts(docs, out):
    def score(rows, model, *, limit):
        rows = rows.assign(score=model(rows["id"]))
        rows = rows.assign(_reason=rows["_reason"].mask(rows["score"] > limit, "toxic"))
        return rows[rows["id"] != 3], {"scored": len(rows)}

    scored = etl.step(docs, score, adds={"score": "float32"}, setup=lambda: lambda ids: ids / 64, limit=0.5)
    summary = etl.write_parquet(scored, out)
    assert summary.rows.rejected == {"bad_json": 1, "score": 1, "toxic": 27}
    assert summary.counts["score.scored"] == 60 and "score.scored 60" in repr(summary)
    assert column(out, "score") == [n / 64 for n in range(33) if n != 3]
    assert pd.read_parquet(out)["score"].dtype.itemsize == 4
    assert len({row["position"] for row in rejects(out)}) == 29


def test_a_step_may_reorder_rewrite_and_select(docs, out):
    def shout(rows):
        rows = rows.sort_values("id", ascending=False).reset_index(drop=True)
        return rows.assign(text=rows["text"].str.upper(), words=rows["text"].str.split())[rows["id"] % 2 == 0]

    etl.write_parquet(etl.step(docs, shout, adds={"words": pa.list_(pa.string())}), out)
    assert column(out, "text") == [text.upper() for text in TEXTS[::2]]
    assert column(out, "words") == [text.split() for text in TEXTS[::2]]


def test_setup_runs_once_in_each_worker(docs, tmp_path, out):
    def load():
        with (tmp_path / "loads").open("a") as loads:
            print(os.getpid(), file=loads)

    etl.write_parquet(etl.step(docs, lambda rows, model: rows, setup=load), out)
    loads = (tmp_path / "loads").read_text().split()
    assert docs.npartitions > 2 >= len(loads) == len(set(loads)) and str(os.getpid()) not in loads


def test_a_step_resumes_without_a_job_id(docs, out):
    def even(rows):
        return rows[rows["id"] % 2 == 0]

    etl.write_parquet(etl.step(docs, even), out)
    before = digests(out)
    (out / "part-00001.parquet").unlink()
    assert etl.write_parquet(etl.step(docs, even), out).about["resumed"] and digests(out) == before
    assert etl.write_parquet(etl.step(docs, even), out).status == "already complete"


FIRST = """
MOST = 50
def below(n): return n < MOST
def pick(rows, least=0): return rows[below(rows["id"]) & (rows["id"] > 5)]
"""


@pytest.mark.parametrize(
    ("source", "options", "named"),
    [
        (FIRST.replace("> 5", "> 6"), {}, "pick.source"),
        (FIRST.replace("50", "40"), {}, "pick.source"),
        (FIRST.replace("n < MOST", "n <= MOST"), {}, "pick.source"),
        (FIRST.replace("least=0", "least=1"), {}, "pick.source"),
        (FIRST, {"least": 2}, "pick.least"),
        (FIRST, {"version": 2}, "pick.version"),
    ],
    ids=["threshold", "constant", "helper", "default", "option", "version"],
)
def test_an_edited_step_is_never_served_stale(docs, out, source, options, named):
    etl.write_parquet(etl.step(docs, defined(FIRST, "pick")), out)
    assert etl.write_parquet(etl.step(docs, defined(FIRST, "pick")), out).status == "already complete"
    with pytest.raises(etl.OutputError, match=rf"{named}.*overwrite=True"):
        etl.write_parquet(etl.step(docs, defined(source, "pick"), **options), out)


def test_what_a_closure_or_a_partial_holds_is_part_of_the_identity(docs, tmp_path):
    def below(most):
        return lambda rows: rows[rows["id"] < most]

    def under(most, rows):
        return rows[rows["id"] < most]

    for name, make in {"closure": below, "partial": lambda most: functools.partial(under, most)}.items():
        etl.write_parquet(etl.step(docs, make(10)), tmp_path / name)
        with pytest.raises(etl.OutputError, match="source"):
            etl.write_parquet(etl.step(docs, make(11)), tmp_path / name)


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda rows: rows.assign(new=1), {}, "Declare it and its type in `adds`"),
        (lambda rows: rows, {"adds": {"new": "int8"}}, "did not return the column 'new'"),
        (lambda rows: rows.assign(new="x"), {"adds": {"new": "int8"}}, "not int8"),
        (lambda rows: pd.concat([rows, rows]), {}, "each at most once"),
        (lambda rows: None, {}, "must return its rows"),
        (lambda rows: rows, {"limit": 1}, "cannot be called"),
        (lambda rows: rows, {"adds": {"_reason": "string"}}, "etl uses for its own"),
        (lambda rows: rows, {"adds": {"new": "flaot"}}, "is no type"),
        (lambda rows, lock: rows, {"lock": threading.Lock()}, "lock"),
        (lambda rows: rows, {"resources": {"GPU": 1}}, "no worker has"),
    ],
)
def test_a_mistake_in_a_step_is_named(docs, out, function, options, message):
    with pytest.raises(etl.EtlError, match=message):
        etl.write_parquet(etl.step(docs, function, **options), out)


SCRIPT = """
import os, sys, distributed, etl

def load():
    return distributed.get_worker().state.total_resources

def where(rows, resources):
    return rows.assign(gpus=resources["GPU"])

with etl.cluster(workers=1, resources={"GPU": 2}):
    docs = etl.step(etl.read("a.jsonl"), where, adds={"gpus": int}, setup=load, resources={"GPU": 1})
    print(etl.write_parquet(docs, "out", progress=False).status)
"""


def test_a_step_in_a_script_gets_its_resources_and_is_known_to_the_next_process(docs, tmp_path, out):
    (tmp_path / "script.py").write_text(SCRIPT)
    for status in ("complete", "already complete"):
        ran = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
        assert ran.stdout.strip() == status, ran.stderr
    assert set(column(out, "gpus")) == {2} and manifest(out)["options"]["stages"] == ["step"]
