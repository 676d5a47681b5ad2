"""What a release stored opens in this version, and its killed runs resume. The archives here never change."""

import json
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import zstandard

import etl
from etl.jobs.verify import verify_output
from etl.run.output import audit
from etl.run.output.folder import Folder
from etl.run.output.records import FORMAT
from tests import commands
from tests.stored.make import HERE
from tests.support import manifest, needs, run_etl

ARCHIVES = sorted(Path(__file__).parent.glob("format-*/*.tar.xz"))
every_archive = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: f"{path.parent.name}/{path.name}")


def unpack(archive, folder, state):
    """Gives the output in that `state`, and a function that runs its job again."""
    needs(HERE.exists(), f"the stored jobs read from {HERE}, which only Linux has")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    out = Path(state, commands.output_name(archive.name.removesuffix(".tar.xz")))
    command = [*json.loads((folder / "command.json").read_text()), "-o", HERE / out, "--workers", 1, "--json"]
    return folder / out, lambda: json.loads(run_etl(*command, cwd=folder).stdout)


def content(path):
    """What a reader finds in a file. Its bytes may change with Arrow, zstd or the JPEG encoder."""
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pylist()
    if path.name.endswith(".tar.zst"):
        with zstandard.open(path) as raw, tarfile.open(fileobj=raw, mode="r|") as tar:
            return [(m.name, not m.name.endswith((".jpg", ".json")) and tar.extractfile(m).read()) for m in tar]
    return path.read_bytes()


def result(out):
    folder, found = Folder.existing(out), manifest(out)
    files = {file["name"]: content(Path(folder.root.url, file["name"])) for file in found["files"]}
    return found["rows"], found["tokens"], files, list(audit.rejects(folder))


def test_every_job_is_stored_in_the_current_format():
    stored = {path.name for path in ARCHIVES if path.parent.name == f"format-{FORMAT}"}
    assert stored >= {f"{job}.tar.xz" for job in commands.JOBS}


@every_archive
def test_a_finished_output_opens(archive, tmp_path):
    out, run = unpack(archive, tmp_path, "finished")
    rows, *_, rejects = result(out)
    assert verify_output(Folder.existing(out), repair=False).ok
    assert len(rejects) == rows["read"] - rows["kept"] > 0
    assert f"{rows['kept']:,}" in Path(etl.write_report(out, tmp_path / "report.html")).read_text()
    summary = run()
    assert (summary["status"], summary["rows"]) == ("already complete", rows)


@every_archive
def test_a_killed_run_resumes_and_keeps_its_work(archive, tmp_path):
    out, run = unpack(archive, tmp_path, "killed")
    folder = Folder.existing(out)
    assert audit.status(folder).status == "unfinished"
    done = [r for r in folder.receipts(folder.state.listing()) if r.files or r.state.get("pieces") or folder.single]
    assert run()["status"] == "complete"
    assert done and all(receipt in folder.receipts(folder.state.listing()) for receipt in done)
    assert result(out) == result(tmp_path / "finished" / out.name)
