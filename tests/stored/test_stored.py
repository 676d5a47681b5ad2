"""What a release stored opens in this version, and its killed runs resume. The archives here never change."""

import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import pyarrow.parquet as pq
import pytest
import zstandard

import etl
from etl.base.storage import Location
from etl.jobs.verify import verify_output
from etl.run.output import audit
from etl.run.output.folder import Folder
from etl.run.output.records import FORMAT
from tests import commands
from tests.recipes.sources import edit
from tests.stored.jobs import JOBS
from tests.stored.make import HERE
from tests.support import digests, manifest, needs, run_etl

ARCHIVES = sorted(Path(__file__).parent.glob("format-*/*.tar.xz"))
# The same command now means something else for these, so they have tests of their own.
PADDED_BY_DEFAULT = [path for path in ARCHIVES if "default-layout" in path.name]
[WITH_RAW_SOURCES] = [path for path in ARCHIVES if path.name == "recipe-redact.tar.xz"]
[WITH_A_STEP] = [path for path in ARCHIVES if path.name == "recipe-step.tar.xz"]
UNCHANGED = [path for path in ARCHIVES if path not in (*PADDED_BY_DEFAULT, WITH_RAW_SOURCES, WITH_A_STEP)]
RECIPES = [path for path in UNCHANGED if path.name.startswith("recipe")]
SINGLE_JOBS = [path for path in UNCHANGED if path not in RECIPES]


def name_of(archive):
    return f"{archive.parent.name}/{archive.name}"


def unpack(archive, folder, state):
    """Gives the output in that `state`, and a function that runs its job again."""
    needs(HERE.exists(), f"the stored jobs read from {HERE}, which only Linux has")
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="data")
    if (folder / "times.json").exists():
        for name, time in json.loads((folder / "times.json").read_text()).items():
            os.utime(folder / name, ns=(time, time))
    out = Path(state, commands.output_name(archive.name.removesuffix(".tar.xz")))
    command = json.loads((folder / "command.json").read_text())
    if state == "finished" and "--retry-failed" in command:  # which would begin one more retry
        command = command[: command.index("--retry-failed")]

    def run(*flags, status=0):
        arguments = [*command, *flags, "-o", HERE / out, "--workers", 1, "--json"]
        return json.loads(run_etl(*arguments, cwd=folder, status=status).stdout)

    return folder / out, run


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
    # A recipe's rejects name the files of its earlier steps.
    rejects = [json.dumps(reject).replace(f"{HERE}/killed/", f"{HERE}/finished/") for reject in audit.rejects(folder)]
    return found["rows"], found["tokens"], files, rejects


def outputs(out):
    """The folders of a recipe's steps, by name. Any other job has one output."""
    return {Path(str(folder)).relative_to(out): folder for folder in audit.outputs_at(Location.of(out))}


def committed(folder):
    receipts = folder.receipts(folder.state.listing())
    return [receipt for receipt in receipts if receipt.files or receipt.state.get("pieces") or folder.single]


def assert_resumed(out, done):
    """The receipts that were `done` in each folder are still there, and each result is the finished run's."""
    for folder, receipts in done.items():
        assert all(receipt in folder.receipts(folder.state.listing()) for receipt in receipts)
    finished = out.parent.with_name("finished") / out.name
    for step in outputs(finished):
        assert result(out / step) == result(finished / step)


def test_every_job_is_stored_in_the_current_format():
    stored = {path.name for path in ARCHIVES if path.parent.name == f"format-{FORMAT}"}
    assert stored >= {f"{job}.tar.xz" for job in JOBS}


@pytest.mark.parametrize("archive", SINGLE_JOBS, ids=name_of)
def test_a_finished_output_opens(archive, tmp_path):
    out, run = unpack(archive, tmp_path, "finished")
    rows, *_, rejects = result(out)
    assert verify_output(Folder.existing(out), repair=False).ok
    assert len(rejects) == rows["read"] - rows["kept"] > 0
    assert f"{rows['kept']:,}" in Path(etl.write_report(out, tmp_path / "report.html")).read_text()
    before = digests(out)
    summary = run()
    assert (summary["status"], summary["rows"], digests(out)) == ("already complete", rows, before)


@pytest.mark.parametrize("archive", SINGLE_JOBS, ids=name_of)
def test_a_killed_run_resumes_and_keeps_its_work(archive, tmp_path):
    out, run = unpack(archive, tmp_path, "killed")
    folder = Folder.existing(out)
    assert audit.status(folder).status == "unfinished"
    done = committed(folder)
    assert run()["status"] == "complete"
    assert done and all(receipt in folder.receipts(folder.state.listing()) for receipt in done)
    assert result(out) == result(tmp_path / "finished" / out.name)


@pytest.mark.parametrize("archive", RECIPES, ids=name_of)
def test_a_finished_recipe_opens(archive, tmp_path):
    out, run = unpack(archive, tmp_path, "finished")
    before = {step: digests(out / step) for step in outputs(out)}
    run_etl("verify", HERE / "finished/out", cwd=tmp_path)
    run_etl("status", HERE / "finished/out", cwd=tmp_path)
    page = Path(etl.write_report(out, tmp_path / "report.html")).read_text()
    assert f"documents in {'main' if (out / 'main').exists() else 'the result'}" in page
    summary = run()
    assert summary["status"] == "already complete"
    assert summary["about"]["steps"] == {str(step): "complete" for step in before}
    assert {step: digests(out / step) for step in before} == before


@pytest.mark.parametrize("archive", RECIPES, ids=name_of)
def test_a_killed_recipe_resumes_and_keeps_its_work(archive, tmp_path):
    finished, run_finished = unpack(archive, tmp_path, "finished")
    out, run = unpack(archive, tmp_path, "killed")
    if (finished / "mix").exists() and not (out / "mix").exists():
        # A mix that had not begun is drawn as this version draws, from the steps that the release finished.
        shutil.rmtree(finished / "mix")
        run_finished("--rebuild")
    done = {folder: committed(folder) for folder in outputs(out).values()}
    [unfinished] = (folder for folder in done if not folder.has_manifest())
    assert done[unfinished] and run()["status"] == "complete"
    assert_resumed(out, done)


@pytest.mark.parametrize("archive", [path for path in ARCHIVES if path.name == "against.tar.xz"], ids=name_of)
def test_kept_signatures_serve_a_new_job(archive, tmp_path):
    out, run = unpack(archive, tmp_path, "new")
    assert run()["notes"] == manifest(tmp_path / "finished/out")["notes"]  # a note would say that it read the text
    assert result(out) == result(tmp_path / "finished/out")


@pytest.mark.parametrize("archive", [path for path in ARCHIVES if path.name == "recipe-phases.tar.xz"], ids=name_of)
def test_stored_origins_lead_to_the_inputs_and_stored_scores_serve_a_rebuild(archive, tmp_path):
    out, run = unpack(archive, tmp_path, "finished")
    line = json.loads(run_etl("grep", out / "main", "e", "--limit", 1, "--json").stdout)
    with (tmp_path / Path(line["origin"]["file"]).name).open("rb") as file:
        file.seek(line["origin"]["position"])
        assert line["excerpt"] in file.readline().decode()
    pool, texts = set(out.glob(".etl/pool/**/*.rows")), etl.read(out / "clean")["text"].compute().tolist()
    edit(tmp_path / "recipe.yaml", "min_score: 0.01", "min_score: 0.001")
    assert run("--rebuild")["status"] == "complete"
    assert pool and set(out.glob(".etl/pool/**/*.rows")) == pool
    assert etl.read(out / "clean")["text"].compute().tolist() == texts


def refused(archive, folder, state):
    """The output, its committed receipts, the function that runs its job, and why that is refused as it stands."""
    out, run = unpack(archive, folder, state)
    before, done = digests(out), {each: committed(each) for each in outputs(out).values()}
    assert all(verify_output(each, repair=False).ok for each in done if each.has_manifest())
    error = run(status=1)["error"]
    assert digests(out) == before
    return out, done, run, error


@pytest.mark.parametrize("state", ["finished", "killed"])
@pytest.mark.parametrize("archive", PADDED_BY_DEFAULT, ids=name_of)
def test_a_run_that_padded_by_default_goes_on_with_the_layout_that_the_message_names(archive, tmp_path, state):
    out, done, run, error = refused(archive, tmp_path, state)
    is_recipe = archive.name.startswith("recipe")
    assert ("layout: padded" if is_recipe else "--layout padded") in error
    if is_recipe:
        edit(tmp_path / "recipe.yaml", "tokenize: {", "tokenize: {layout: padded, ")
    status = run(*([] if is_recipe else ["--layout", "padded"]))["status"]
    assert status == ("complete" if state == "killed" else "already complete")
    assert_resumed(out, done)


@pytest.mark.parametrize("state", ["finished", "killed"])
def test_a_recipe_with_a_step_goes_on_once_its_user_says_that_the_step_is_unchanged(tmp_path, state):
    out, done, run, error = refused(WITH_A_STEP, tmp_path, state)
    edit(tmp_path / "recipe.yaml", "{function:", f"{{unchanged: {re.search(r'as-[0-9a-f]+', error)[0]}, function:")
    assert run()["status"] == ("complete" if state == "killed" else "already complete")
    assert_resumed(out, done)


@pytest.mark.parametrize("state", ["finished", "killed"])
def test_a_recipe_that_kept_raw_sources_beside_its_redacted_result_is_rebuilt_without_them(tmp_path, state):
    out, _, run, error = refused(WITH_RAW_SOURCES, tmp_path, state)
    texts = pq.read_table(tmp_path / "finished/out/clean")["text"].to_pylist()
    assert "redact" in error and "--rebuild" in error
    assert "ada@" in str(content(out / "sources/web/part-00000.parquet"))
    assert run("--rebuild")["status"] == "complete"
    assert etl.read(out / "clean")["text"].compute().tolist() == texts
    assert not any("@" in str(content(path)) for path in out.rglob("*.parquet"))
