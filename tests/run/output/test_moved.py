"""An output, alone or with its inputs, can be moved or copied."""

import json
import shutil

import pytest

import etl
from tests.outputs import column
from tests.support import digests, documents, run_etl, write_jsonl

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def old(tmp_path):
    for number in range(3):
        write_jsonl(tmp_path / f"old/in/{number}.jsonl", [*documents(40, number), {"text": None}])
    return tmp_path / "old"


def clean(place, **options):
    return etl.write_parquet(etl.deduplicate(etl.read(place / "in", split_size=8000)), place / "out", **options)


def copy(old, new):
    """As `cp -r` does, with new modification times."""
    shutil.copytree(old, new, copy_function=shutil.copyfile)
    shutil.rmtree(old)


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_moved_output_names_its_present_path(old, tmp_path, small):
    tokens = etl.tokenize(etl.read(old / "in"), small, layout="ragged")
    etl.write_megatron(tokens, old / "out")
    new = (old / "out").rename(tmp_path / "new")
    again = etl.write_megatron(tokens, new)
    assert again.status == "already complete" and again.about["data_path"] == [f"{new}/part-00000"]
    shown = run_etl("status", new).stdout
    assert f"--data-path {new}/part-00000" in shown and str(old) not in shown


@pytest.mark.parametrize("move", [shutil.move, copy], ids=["moved", "copied"])
@pytest.mark.parametrize("is_finished", [True, False])
def test_inputs_and_output_that_move_together_are_complete_or_resume(old, tmp_path, move, is_finished):
    rows, before, new = clean(old).rows, digests(old / "out"), tmp_path / "new"
    if not is_finished:
        (old / "out/part-00001.parquet").unlink()
    move(old, new)
    untouched = (new / "out/part-00000.parquet").stat().st_mtime_ns
    summary = clean(new)
    assert (summary.status, summary.rows) == ("already complete" if is_finished else "complete", rows)
    assert digests(new / "out") == before and (new / "out/part-00000.parquet").stat().st_mtime_ns == untouched


def test_other_data_under_the_same_names_and_sizes_is_not_taken_for_a_copy(old, tmp_path):
    clean(old)
    copy(old, new := tmp_path / "new")
    path = new / "in/1.jsonl"
    path.write_text(path.read_text().replace("river", "rover"))
    with pytest.raises(etl.OutputError, match="that this run lacks"):
        clean(new)


def test_a_finished_output_is_only_read_so_that_its_disk_may_be_read_only(old):
    clean(old)
    before = stamps(old)
    assert clean(old).status == "already complete" and stamps(old) == before


def test_escape_codes_from_the_data_are_shown_as_text_and_no_temporary_file_is_left(tmp_path):
    path = write_jsonl(tmp_path / "a\x1b[2J.jsonl", [{"text": "kept", "\x1b[31m": 1}])
    path.write_text(path.read_text() + "\x1b]0;title\x07\x9b\n")
    (temporary := tmp_path / "tmp").mkdir()
    job = ["clean", path, "--workers", 1, "-o"]
    ran = [
        run_etl(*job, tmp_path / "o\x1b[1m", env={"TMPDIR": str(temporary)}),
        run_etl(*job, tmp_path / "other", "--text-column", "body", "--min-chars", 1, status=1),
        run_etl("rejects", tmp_path / "o\x1b[1m"),
    ]
    assert not {"\x1b", "\x07", "\x9b"} & set("".join(each.stdout + each.stderr for each in ran))
    assert json.loads(ran[2].stdout)["source"] == str(path) and column(tmp_path / "o\x1b[1m", "text") == ["kept"]
    assert not list(temporary.glob("pymp-*"))
