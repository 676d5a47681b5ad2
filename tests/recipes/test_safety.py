"""A recipe's output is one thing: it leaks no earlier step, reads nothing of itself, and has one driver."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.run.output import Folder, Lease
from tests.cli.in_process import invoke, printed
from tests.support import digests, write_jsonl

pytestmark = pytest.mark.usefixtures("client")
QUESTION = "A ferry took 36 lambs over the sound on Monday and then a third as many on Tuesday so how many crossed"
PAGES = [f"page {n} by writer{n}@post.example" for n in range(20)]
REDACTED = [f"page {n} by <EMAIL>" for n in range(20)]
PRIVATE = "sources: {web: {inputs: web.jsonl}}\nclean: {redact: email, dedup: exact, decontaminate: [test.jsonl]}\n"


@pytest.fixture
def run(tmp_path):
    write_jsonl(tmp_path / "web.jsonl", [*PAGES, f"see {QUESTION}"])
    write_jsonl(tmp_path / "test.jsonl", [{"question": QUESTION}])

    def run(text, **options):
        (tmp_path / "recipe.yaml").write_text(text)
        return etl.run_recipe(tmp_path / "recipe.yaml", tmp_path / "out", progress=False, **options)

    return run


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def texts(inputs):
    return etl.read(inputs)["text"].compute(scheduler="sync").tolist()


def test_every_way_to_a_recipes_folder_gives_its_result_alone(run, out, tmp_path):
    run(PRIVATE + "step: []")
    (tmp_path / "all").mkdir()
    (tmp_path / "all/link").symlink_to(out)
    for inputs in (
        out,
        f"{out}/**/*.parquet",
        f"{out}/*",
        tmp_path / "all",
        f"{tmp_path}/o*",
        f"{tmp_path}/*/*/*.parquet",
    ):
        assert texts(inputs) == REDACTED
    assert printed("stats", out, "--json")[0]["documents"] == 20
    assert invoke("show", out, "--row", 3).stdout.count("page ") == 1
    assert texts(f"{out}/sources/*/*.parquet") == REDACTED


def test_the_result_of_a_recipe_that_tokenizes_is_its_first_tokens(run, out, tmp_path, small_tokenizer):
    run(PRIVATE + f"tokenize: {{tokenizer: {small_tokenizer}, format: [parquet, megatron]}}")
    assert len(etl.read(out)) == 20 and "input_ids" in etl.read(out).columns
    with pytest.raises(etl.InputError, match="It holds tokens"):
        etl.filter_text(etl.read(out))
    later = etl.read(write_jsonl(tmp_path / "later.jsonl", [REDACTED[0], f"see {QUESTION}"]))
    assert etl.deduplicate(later, "exact", against=out)["text"].compute().tolist() == [f"see {QUESTION}"]


def test_a_recipe_that_is_being_rebuilt_is_no_input(run, out, tmp_path):
    run(PRIVATE)
    (tmp_path / "own.py").write_text("def fail(rows):\n    raise KeyError")
    with pytest.raises(etl.IncompleteError):
        run(PRIVATE.replace("web.jsonl", "web.jsonl, step: own.py:fail"), rebuild=True)
    for inputs in (out, f"{out}/**/*.parquet"):
        with pytest.raises(etl.InputError, match="unfinished"):
            etl.read(inputs)


def test_only_rows_that_were_written_count_for_against(run, out, tmp_path):
    (tmp_path / "own.py").write_text("def first(rows):\n    return rows.head(5)")
    run("sources: {web: {inputs: web.jsonl}}\nclean: {dedup: exact, keep_signatures: true}\nstep: own.py:first")
    for against in (out, out / "clean"):
        assert len(etl.deduplicate(etl.read(tmp_path / "web.jsonl"), "exact", against=against)) == 16


def test_no_step_of_a_recipe_that_redacts_holds_raw_text(run, out, tmp_path):
    with (tmp_path / "web.jsonl").open("a") as file:
        file.write(json.dumps({"text": f"{QUESTION} asks pupil@school.example"}) + "\n")
    summary = run(PRIVATE + "tokens: 1k")
    assert summary.rows.rejected == {"contaminated": 2}
    for step in ("sources/web", "clean", "mix"):
        assert sorted(etl.read(out / step)["text"].compute()) == sorted(REDACTED)


def test_what_a_source_stages_before_the_redaction_is_unreadable(run, out, monkeypatch):
    monkeypatch.setattr("etl.run.output.run.Run._clear", lambda *_: None)  # as if it were killed at its very end
    run("sources: {web: {inputs: web.jsonl, clean: {dedup_passages: 50}}}\nclean: {redact: email}")
    staged = [file.read_bytes() for file in (out / "sources/web/.etl/staging").iterdir()]
    assert staged and not any(b"post.example" in data for data in staged)
    assert texts(out / "sources/web")[:20] == REDACTED


def test_redaction_for_all_sources_finds_a_text_column_of_another_name(run, out, tmp_path):
    write_jsonl(tmp_path / "code.jsonl", [{"content": text, "text": "another column"} for text in PAGES])
    run("sources: {code: {inputs: code.jsonl, text_column: content}}\nclean: {redact: email, min_chars: 20}")
    assert texts(out / "sources/code") == REDACTED


def test_redaction_is_not_added_while_a_step_with_raw_text_is_left_over(run, out):
    run("sources: {old: {inputs: web.jsonl}}")
    etl.write_report(out)
    with pytest.raises(etl.OutputError, match=r"before it redacted.*sources/old"):
        run(PRIVATE, rebuild=True)
    (out / "sources/old").rename(out.parent / "old")
    assert run(PRIVATE, rebuild=True).complete and not (out / ".etl/report.html").exists()


@pytest.mark.parametrize("redact", ["none", "email"])
def test_a_block_list_for_all_sources_applies_to_one_that_does_not_keep_its_url(run, out, tmp_path, redact):
    for name, column, id in (("a", "url", 7), ("b", "URL", "seven")):
        hosts = ("optout.example", "open.example")
        write_jsonl(tmp_path / f"{name}.jsonl", [{"text": name + h, column: f"http://{h}/", "id": id} for h in hosts])
    (tmp_path / "list.txt").write_text("optout.example\n")
    sources = "sources: {a: {inputs: a.jsonl, keep: [url]}, b: {inputs: b.jsonl}, web: {inputs: web.jsonl}}"
    summary = run(f"{sources}\nclean: {{block_urls: [list.txt], redact: {redact}}}")
    assert summary.rows.rejected == {"blocked_domain": 2}
    assert "sources/web has no column url" in str(summary)
    written = pq.read_table(out / "clean").slice(0, 2).select(["url", "id"]).to_pydict()
    assert written == {"url": ["http://open.example/"] * 2, "id": ["7", "seven"]}


@pytest.mark.parametrize(
    "text",
    [
        "sources: {web: {inputs: out/clean}}",
        "sources: {web: {inputs: link}}",
        "sources: {web: {inputs: 'out/c*/*.parquet'}}",
        "sources: {web: {inputs: 'links/*.parquet'}}",
        "sources: {web: {inputs: web.jsonl, clean: {dedup: exact, against: [out/clean]}}}",
        "sources: {web: {inputs: web.jsonl, clean: {decontaminate: [out/clean]}}}",
    ],
)
@pytest.mark.parametrize("flag", ["rebuild", "overwrite"])
def test_an_input_inside_the_output_is_refused_before_anything_is_deleted(run, out, tmp_path, text, flag):
    run("sources: {web: {inputs: web.jsonl}}\nclean: {dedup: exact, keep_signatures: true}")
    (tmp_path / "link").symlink_to(out / "clean")
    (tmp_path / "links").mkdir()
    (tmp_path / "links/a.parquet").symlink_to(out / "clean/part-00000.parquet")
    before = digests(out)
    with pytest.raises(etl.OutputError, match="lies inside the output"):
        run(text + "\nclean: {min_chars: 5}", **{flag: True})
    assert digests(out) == before


def test_a_glob_does_not_enter_the_output(run, out, tmp_path):
    (tmp_path / "code").mkdir()
    pq.write_table(pa.table({"text": ["pass"]}), tmp_path / "code/a.parquet")
    text = "sources: {web: {inputs: web.jsonl}, code: {inputs: '**/*.parquet'}}"
    assert [run(text).status, run(text).status] == ["complete", "already complete"]
    assert texts(out / "sources/code") == ["pass"]


def test_a_moved_input_is_compared_once(run, out, tmp_path):
    run("sources: {web: {inputs: web.jsonl}}")
    (tmp_path / "new").mkdir()
    (tmp_path / "web.jsonl").rename(tmp_path / "new/web.jsonl")
    assert run("sources: {web: {inputs: new/web.jsonl}}").status == "already complete"
    assert Folder.at(out / "sources/web").job().inputs[0].path == str(tmp_path / "new/web.jsonl")


def test_a_second_driver_is_refused_between_the_steps_too(run, out, tmp_path):
    run("sources: {web: {inputs: web.jsonl}}")
    before = digests(out)
    with Lease(Folder.at(out)), pytest.raises(etl.OutputError, match="Another etl"):
        run("sources: {web: {inputs: web.jsonl, clean: {min_chars: 33}}}", rebuild=True)
    assert digests(out) == before


def test_a_recipe_holds_its_lease_while_a_step_runs(run, out, tmp_path):
    code = "import os\ndef look(rows):\n    return rows.assign(leases=len(os.listdir(os.sep.join({}))))"
    (tmp_path / "own.py").write_text(code.format([*str(out / ".etl/leases").split("/")]))
    run("sources: {web: {inputs: web.jsonl, step: {function: own.py:look, adds: {leases: int8}}}}")
    assert set(pd.read_parquet(out / "sources/web")["leases"]) == {1}
    assert not list((out / ".etl/leases").iterdir())


@pytest.mark.parametrize("name", ["0.txt", "metadata.jsonl"])
def test_a_folder_of_pictures_is_not_taken_for_its_captions(run, tmp_path, name):
    write_jsonl(tmp_path / "album" / name, ["a caption"])
    (tmp_path / "album/0.jpg").write_bytes(bytes(5 if name == "0.txt" else 500))
    with pytest.raises(etl.InputError, match="`etl images` takes pictures"):
        run("sources: {album: {inputs: album}}")


def test_datasets_loads_sources_that_keep_different_columns(run, out, tmp_path):
    import datasets

    pq.write_table(pa.table({"text": ["x"], "tags": [["a"]], "meta": [{"n": 1.5}]}), tmp_path / "a.parquet")
    write_jsonl(tmp_path / "b.jsonl", [{"text": "y", "stars": 3, "more": {"a": 1}}])
    run("sources: {b: {inputs: b.jsonl, keep: [stars, more]}, a: {inputs: a.parquet, keep: [tags, meta]}}")
    loaded = datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")["train"].to_list()
    assert [{name: value for name, value in row.items() if value is not None} for row in loaded] == [
        {"text": "y", "stars": 3, "more": {"a": 1}, "source": "b"},
        {"text": "x", "tags": ["a"], "meta": {"n": 1.5}, "source": "a"},
    ]


def test_what_a_source_has_held_out_stays_out_of_training(run, out, tmp_path, small_tokenizer):
    etl.write_parquet(etl.split_validation(etl.read(tmp_path / "web.jsonl"), 0.4), tmp_path / "split")
    write_jsonl(tmp_path / "other.jsonl", ["another text"])
    sources = "sources: {a: {inputs: split, weight: 9}, b: {inputs: other.jsonl, weight: 1}}\nallow_short: true"
    run(f"{sources}\nclean: {{dedup: exact}}\ntokens: 9k\ntokenize: {{tokenizer: {small_tokenizer}, keep: [text]}}")
    held_out = texts(tmp_path / "split/validation")
    assert sorted(texts(out / "tokens/validation")) == sorted(held_out)
    assert sorted(texts(out / "tokens/train")) == sorted([*texts(tmp_path / "split/train"), "another text"])
