import errno
import json
import tempfile

import pytest

import etl
from etl.base.retry import explained
from etl.base.temporary import temporary_file, without_temporary_paths
from tests.support import write_jsonl


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Cannot read /my out/.etl/staging/pass.1.a-0.arrow: gone.", "Cannot read /my out (scratch data): gone."),
        ("Cannot write s3://b/a.jsonl.etl/tmp/.4f.tmp.", "Cannot write s3://b/a.jsonl (scratch data)."),
        ("Cannot list /fast/etl-0123456789abcdef: denied", "Cannot list /fast (scratch data): denied"),
        ("No file '/tmp/dask-scratch-space-0/worker-x1_z/words.txt'", "No file 'words.txt'"),
        ("Cannot read /out/.etl/job.json or /etl/tmp/a", "Cannot read /out/.etl/job.json or /etl/tmp/a"),
    ],
)
def test_staged_files_and_the_folders_of_workers_are_not_named(message, expected):
    assert without_temporary_paths(message) == expected


def test_a_full_disk_names_the_output(tmp_path):
    with pytest.raises(etl.StorageError) as caught, explained(f"write {tmp_path}/.etl/staging/pass.1.end"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert str(caught.value).startswith(f"Cannot write {tmp_path} (scratch data): No space")


@pytest.mark.parametrize("fail", [lambda path: path.read_bytes(), lambda path: etl.read(path)])
def test_an_error_about_a_copy_names_the_original(fail):
    with pytest.raises((OSError, etl.InputError)) as caught, temporary_file("a.csv", "s3://bucket/b.csv") as path:
        fail(path)
    assert "s3://bucket/b.csv" in str(caught.value) and str(path.parent) not in str(caught.value)


@pytest.mark.parametrize(
    "keys", [{"clean": {"where": "absent > 1"}}, {"clean": {"dedup": "exact", "dedup_keep": "no"}}]
)
def test_a_mistake_in_a_later_step_of_a_recipe_names_no_stand_in(tmp_path, monkeypatch, keys):
    monkeypatch.setattr(tempfile, "tempdir", tempfile.mkdtemp(prefix="stand-ins", dir=tmp_path))
    write_jsonl(tmp_path / "a.jsonl", ["one"])
    sources = {name: {"inputs": "a.jsonl", "clean": {"min_chars": 1}} for name in ("web", "books")}
    (tmp_path / "r.yaml").write_text(json.dumps({"sources": sources, **keys}))
    with pytest.raises(etl.EtlError, match="line 1") as caught:
        etl.run_recipe(tmp_path / "r.yaml", tmp_path / "out")
    assert "stand-ins" not in str(caught.value) and ".parquet" not in str(caught.value)
