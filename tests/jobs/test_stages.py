"""A cleaning stage is declared once, and is then a flag, a recipe's key, a stored option and a step in Python."""

import copy
import importlib
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pytest

import etl
from etl.base.options import option
from etl.cli.commands import clean
from etl.jobs import stages
from etl.jobs.clean import clean_stages
from etl.run.graph import Pipeline, Result, Stage
from tests.cli.in_process import invoke
from tests.outputs import column
from tests.support import write_jsonl
from tests.text.marks import frame_of, marked

PLUGIN = """
from __future__ import annotations
from dataclasses import dataclass
import pyarrow as pa
from etl.base.options import option
from etl.run.graph import Result
from etl.text.pinned import PinnedFile
from etl.text.stage import TextStage

@dataclass(frozen=True)
class Banned(TextStage):
    words: PinnedFile = option(help="Reject texts with these words.", name="banned")
    most: int = option(0, "How many are allowed.", name="most_banned")
    batch: int = option(8, "How many texts are judged at once.", name="banned_batch", stored=False)

    name = "banned"
    clean_order = 550
    takes_conversations = True

    def setup(self):
        with self.words.open() as file:
            return set(file.read().decode().split())

    def apply(self, kept, words):
        hits = [len(words.intersection(text.split())) for text in kept[self.text_column].to_pylist()]
        return Result({"hits": pa.array(hits, pa.int32())}).reject([n > self.most for n in hits], "banned")
"""
TEXTS = ["all is well", "one bad word", "bad and worse", ""]


@pytest.fixture
def install(monkeypatch):
    """Stands in for entry points. The flags and keys are made once in a process, so they are made anew here."""

    def install(*plugins):
        monkeypatch.setattr(stages, "plugins_of", lambda kind: {plugin.__name__: plugin for plugin in plugins})
        stages.cleaning_stages.cache_clear()
        command = copy.copy(clean.command)
        command.params = [param for param in command.params if param.name not in ("preset", *built_in)]
        monkeypatch.setattr(clean, "command", command)
        for name in ("known", "load"):
            monkeypatch.delitem(sys.modules, f"etl.cli.commands.run.{name}")
            monkeypatch.delattr(sys.modules["etl.cli.commands.run"], name)

    importlib.import_module("etl.cli.commands.run.load")
    built_in = list(importlib.import_module("etl.jobs.clean_options").stage_options())
    yield install
    stages.cleaning_stages.cache_clear()


@pytest.fixture
def plugin(tmp_path, monkeypatch, client):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/banned_words.py").write_text(PLUGIN)
    (tmp_path / "words.txt").write_text("bad worse")
    write_jsonl(tmp_path / "a.jsonl", TEXTS)
    monkeypatch.syspath_prepend(tmp_path / "code")
    client.run(lambda folder: sys.path.append(folder), str(tmp_path / "code"))
    yield importlib.import_module("banned_words")
    del sys.modules["banned_words"]


def test_the_built_in_stages_are_found_in_their_order():
    names = "urls extract filter language quality score where decontaminate redact dedup"
    assert [stage.name for stage in stages.cleaning_stages()] == names.split()


def test_a_stage_is_a_flag_and_its_fields_are_its_identity(plugin, install, tmp_path):
    install(plugin.Banned)
    assert "How many are allowed.  [default: 0]" in invoke("clean", "--help").stdout
    command = ["clean", tmp_path / "a.jsonl", "-o", tmp_path / "out", "--banned", tmp_path / "words.txt"]
    invoke(*command, "--most-banned", 1)
    assert column(tmp_path / "out", "hits") == [0, 1]
    assert "already complete" in invoke(*command, "--most-banned", 1, "--banned-batch", 2).stdout
    assert "most-banned 1, and this run has most-banned 0" in invoke(*command, status=1).stderr
    (tmp_path / "words.txt").write_text("well")
    assert "written with banned words.txt" in invoke(*command, "--most-banned", 1, status=1).stderr
    assert "--most-banned has no effect without --banned" in invoke(*command[:4], "--most-banned", 0, status=2).stderr


def test_a_stage_is_a_recipes_key_whose_path_starts_at_the_recipe(plugin, install, tmp_path):
    install(plugin.Banned)
    (tmp_path / "recipe.yaml").write_text("sources: {web: {inputs: a.jsonl, clean: {banned: words.txt}}}")
    etl.run_recipe(tmp_path / "recipe.yaml", tmp_path / "out")
    assert column(tmp_path / "out/sources/web", "text") == TEXTS[:1]


def test_a_condition_waits_for_a_stage_that_may_write_its_column(plugin, install, tmp_path):
    install(plugin.Banned)
    frame = frame_of(text=TEXTS[:2], hits=[5, 5])
    docs = clean_stages(frame, banned=tmp_path / "words.txt", most_banned=9, where="hits = 1")
    assert marked(docs)["_reason"] == ["excluded_by_where", None]
    assert Pipeline.of(clean_stages(frame, quality=True, where="hits = 1")).stages[0].name == "where"


def test_piping_a_stage_hides_the_rejected_rows(plugin, tmp_path):
    docs = etl.read(tmp_path / "a.jsonl").pipe(plugin.Banned(tmp_path / "words.txt"))
    assert docs.compute(scheduler="sync")["text"].tolist() == TEXTS[:1]
    assert etl.rejected(docs).compute(scheduler="sync")["_reason"].tolist() == ["banned", "banned", "empty_text"]
    with pytest.raises(etl.InputError, match=r"There is no file .*absent"):
        docs.pipe(plugin.Banned(tmp_path / "absent"))


def test_a_text_stage_can_judge_conversations(plugin, tmp_path):
    chats = frame_of(prompt=["Say it."] * 2, completion=["fine", "bad"]).pipe(plugin.Banned(tmp_path / "words.txt"))
    assert etl.kept(chats).compute(scheduler="sync").to_dict("list") == {
        "prompt": ["Say it."],
        "completion": ["fine"],
        "hits": [0],
    }


def test_an_edit_to_a_stages_code_makes_its_output_stale(plugin, tmp_path):
    def write(**options):
        docs = etl.read(tmp_path / "a.jsonl").pipe(plugin.Banned(tmp_path / "words.txt"))
        return etl.write_parquet(docs, tmp_path / "out", **options)

    assert write().rows == write().rows
    (tmp_path / "code/banned_words.py").write_text(PLUGIN.replace("n > self.most", "n >= self.most + 2"))
    importlib.reload(plugin)
    with pytest.raises(etl.OutputError, match=r"Banned\.source"):
        write()
    with pytest.raises(etl.IncompleteError, match="banned_words as it was before an edit"):
        write(overwrite=True)


def test_each_type_of_field_gives_its_kind_of_flag(install, tmp_path):
    seen = []

    @dataclass(frozen=True)
    class Typed(Stage):
        mode: Literal["a", "b"] = option(help="")
        share: float | None = option(None, "")
        tags: Sequence[str] = option((), "")
        careful: bool = option(True, "")
        seed: int = 0

        name = "typed"
        clean_order = 1

        def add_to(self, frame):
            seen.append((self.mode, self.share, self.tags, self.careful, self.seed))
            raise etl.UsageError("Far enough.")

    install(Typed)
    command = ["clean", write_jsonl(tmp_path / "a.jsonl", TEXTS), "-o", tmp_path / "out", "--mode"]
    invoke(*command, "a", status=2)
    invoke(*command, "b", "--share", "0", "--tags", "x,y", "--no-careful", "--seed", 3, status=2)
    assert seen == [("a", None, (), True, 0), ("b", 0.0, ("x", "y"), False, 3)]
    assert "'c' is not one of 'a', 'b'" in invoke(*command, "c", status=2).stderr


def faulty(members, **fields):
    namespace = {"name": "faulty", "clean_order": 1, **members, "__annotations__": fields}
    return dataclass(frozen=True)(type("Faulty", (Stage,), {**namespace, "apply": lambda *_: Result()}))


@pytest.mark.parametrize(
    ("stage", "message"),
    [
        (faulty({"min_score": option(1)}, min_score=int), "Two options have the flag --min-score, in .*Faulty and"),
        (faulty({"workers": option(1)}, workers=int), "the flag --workers, which etl clean has too"),
        (faulty({"n": option(1, name="out")}, n=int), "the flag --out, which etl clean has too"),
        (faulty({"n": option(1), "name": "dedup"}, n=int), "Two stages are named dedup"),
        (faulty({"n": option(1), "clean_order": None}, n=int), "have a `name` and a `clean_order`"),
        (faulty({"n": 1}, n=int), "has no option"),
        (faulty({"n": option(1)}, plain=int, n=int), "The field plain of .*Faulty needs a default"),
        (faulty({"n": option(None)}, n=dict), "No flag can give a .*dict.* for Faulty.n"),
    ],
)
def test_a_plugin_that_cannot_have_its_flags_is_refused(install, stage, message):
    install(stage)
    with pytest.raises(etl.UsageError, match=message):
        clean.command.get_params(clean.click.Context(clean.command))


def test_the_workers_start_their_imports_before_the_driver_imports_dask():
    code = (
        "import sys; from etl.run.cluster import machine; from etl.cli.main import cli\n"
        "machine.warm_up = lambda modules: sys.exit(f\"{modules} {'dask' in sys.modules}\")\n"
        "cli(['clean', 'a.jsonl', '-o', 'out', '--quality'])"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == (
        "['etl.jobs.clean'] False\n"
    )


def test_a_job_without_a_condition_does_not_import_the_sql_parser():
    code = "import sys, etl.jobs.clean, etl.jobs.images; assert 'sqlglot' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
