import shutil

import pytest

import etl
from etl.base import rows
from etl.matching import stage
from etl.text.dedup.stage import deduplicate
from tests.outputs import column, rejects
from tests.prose import english
from tests.support import digests, write_jsonl
from tests.text.marks import frame_of

pytestmark = pytest.mark.usefixtures("client")


def clean(folder, name, texts, method="exact", sink=(), **options):
    if texts:
        write_jsonl(folder / f"{name}.jsonl", texts)
    docs = deduplicate(etl.read(folder / f"{name}.jsonl", split_size="8KiB"), method, **options)
    return etl.write_parquet(docs, folder / name, **dict(sink))


def named(out):
    """The file of what each reject copies."""
    return [line["detail"].rpartition("/")[2].partition(":")[0] for line in rejects(out)]


@pytest.fixture(scope="module")
def may(client, tmp_path_factory):
    folder = tmp_path_factory.mktemp("may")
    clean(folder, "may", ["one", "two", "one"], keep_signatures=True)
    return folder / "may"


def test_kept_signatures_stand_for_outputs_whose_text_is_never_read(tmp_path, monkeypatch):
    monkeypatch.setattr(stage, "GROUP_DOCUMENTS", 13)
    clean(tmp_path, "may", [english(n % 15) for n in range(20)], "near", keep_signatures=True)
    june = [f"{english(n)} again" for n in range(10, 20)]
    clean(tmp_path, "june", june, "near", against=tmp_path / "may", keep_signatures=True)
    assert column(tmp_path / "june", "text") == june[5:]
    for part in tmp_path.glob("*/*.parquet"):
        part.unlink()
    july = list(map(english, [0, 14, 30, 15, 30, 31]))
    summary = clean(tmp_path, "july", july, "near", against=[tmp_path / "june", tmp_path / "may"])
    assert column(tmp_path / "july", "text") == [english(30), english(31)]
    assert named(tmp_path / "july") == ["may.jsonl", "may.jsonl", "june.jsonl", "july.jsonl"]
    assert (summary.rows.read, summary.notes) == (6, [])


def test_an_output_without_fitting_signatures_is_read_and_left_as_it_is(tmp_path, may):
    before = digests(may)
    summary = clean(tmp_path, "june", ["two", "three", "two"], "near", against=may)
    assert (column(tmp_path / "june", "text"), summary.rows.read) == (["three"], 3)
    assert named(tmp_path / "june") == ["part-00000.parquet"] * 2
    assert "all text of" in summary.notes[0]
    assert digests(may) == before


def test_the_earlier_output_is_part_of_the_job_wherever_it_lies(tmp_path, may):
    clean(tmp_path, "june", ["two", "three"], against=may)
    moved = shutil.copytree(may, tmp_path / "may")
    assert clean(tmp_path, "june", None, against=moved).status == "already complete"
    clean(tmp_path, "may", ["three"], sink={"overwrite": True}, keep_signatures=True)
    with pytest.raises(etl.OutputError, match="was written with against"):
        clean(tmp_path, "june", None, against=moved)


def test_it_computes_without_a_sink_and_against_any_input(tmp_path, may):
    plain = write_jsonl(tmp_path / "plain.jsonl", [{"text": None}, "four"])
    docs = deduplicate(frame_of(body=["two", "three", "four"]), text_column="body", against=[may, plain])
    assert rows.to_table(docs.compute())[rows.REASON].to_pylist() == ["duplicate", None, "duplicate"]


def test_an_output_is_never_overwritten_by_a_job_that_is_against_it(tmp_path, may):
    copy = shutil.copytree(may, tmp_path / "may")
    with pytest.raises(etl.OutputError, match="This job reads"):
        clean(tmp_path, "may", ["three"], sink={"overwrite": True}, against=copy)
    assert digests(copy) == digests(may)


def test_damaged_signatures_fail_the_job_even_where_losses_are_accepted(tmp_path, may):
    copy = shutil.copytree(may, tmp_path / "may")
    next(copy.glob(".etl/signatures/*.arrow")).write_bytes(b"cut")
    with pytest.raises(etl.IncompleteError, match="is missing or has changed"):
        clean(tmp_path, "june", ["two", "three"], sink={"skip": True}, against=copy)


def test_what_cannot_serve_is_refused(tmp_path, may):
    def refused(place, message):
        with pytest.raises(etl.InputError, match=message):
            deduplicate(frame_of(text=["a"]), against=place)

    refused(tmp_path / "nothing", "There is no file or folder")
    refused(write_jsonl(tmp_path / "ids.jsonl", [{"id": 1}]), "has no column 'text'")
    copy = shutil.copytree(may, tmp_path / "may")
    (copy / ".etl/manifest.json").unlink()
    refused(copy, "unfinished job")


def test_signatures_are_not_kept_of_rows_that_a_budget_leaves_out(tmp_path):
    docs = deduplicate(frame_of(text=["a"], input_ids=[[1]]), keep_signatures=True)
    with pytest.raises(etl.UsageError, match="token budget"):
        etl.write_parquet(docs, tmp_path / "out", tokens=1)
