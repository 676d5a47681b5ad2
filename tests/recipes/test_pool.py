"""A slow stage runs once for a document, and what is rebuilt from its results equals a fresh build."""

import shutil
from collections import Counter
from dataclasses import replace

import pandas as pd
import pytest

import etl
from etl.cli.demo.crawl import write_crawl
from etl.own.identity import identify
from etl.own.reuse import reuse_of
from etl.own.running import FileFunction
from etl.run.graph import Reuse
from etl.run.output import Folder, audit
from tests.support import digests, documents, manifest, write_jsonl

STEPS = """\
def note(name, rows):
    with open(LOG, "a") as log:
        log.writelines(f"{name} {key}\\n" for key in rows["id"])

def score(rows):
    note("score", rows)
    return rows.assign(score=rows["text"].map(lambda text: sum(text.encode()) % 100 / 100)), {"calls": 1}

def shout(rows):
    note("shout", rows)
    return rows[rows["text"].str.len().astype(int) % 7 > 0].assign(text=rows["text"].str.upper())

def above_the_mean(rows):
    return rows[rows["n"] > rows["n"].mean()]
"""

HELPERS = """\
def best(frame):
    return frame[frame["n"] > frame["n"].median()]

def longer_half(frame):
    return frame[frame["n"] >= sorted(frame["n"])[len(frame) // 2]]

def again(frame, times=2):
    return again(frame, times - 1) if times else frame

class Scorer:
    def ranks(self, values):
        return values.rank()
"""


@pytest.fixture
def calls(tmp_path):
    """Gives how often each step has seen each id since it was last asked."""
    log = tmp_path / "log"
    (tmp_path / "steps.py").write_text(f"LOG = {str(log)!r}\n{STEPS}")

    def calls():
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return Counter(lines)

    return calls


def month(folder, name, texts):
    write_jsonl(
        folder / f"{name}.jsonl", [{"text": text, "id": f"{name}{n}", "n": n, "day": n} for n, text in enumerate(texts)]
    )


def step(name, **keys):
    """With `per_row`, no row is computed again for a trial, so that the calls can be counted."""
    return {"function": f"steps.py:{name}", "untracked": "log", "per_row": True, **keys}


def rejects(out):
    folders = audit.outputs_at(Folder.at(out).root)
    return [[(line["position"], line["reason"]) for line in audit.rejects(folder)] for folder in folders]


def test_steps_run_once_for_a_document_whatever_else_changes(run, calls, tmp_path):
    texts = documents(260, words=(10, 30))
    month(tmp_path / "web", "may", texts[:150])
    month(tmp_path / "books", "all", texts[140:200])
    web = {"inputs": "web", "split_size": "8kB", "clean": {"where": "n >= 20"}, "select": {"by": "score", "top": 0.8}}
    web |= {"step": step("score", adds={"score": "float32"})}
    mix = {"tokens": 2000, "weights": {"web": 3, "books": 1}}
    recipe = {"sources": {"web": web, "books": {"inputs": "books"}}, "clean": {"dedup": "near"}, "step": step("shout")}
    recipe["mixes"] = {"main": mix}

    def rebuilt():
        summary, seen = run(recipe, rebuild=True), calls()
        shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
        run(recipe, "fresh")
        assert digests(tmp_path / "out") == digests(tmp_path / "fresh")
        assert rejects(tmp_path / "out") == rejects(tmp_path / "fresh")
        calls()
        return summary, seen

    run(recipe)
    assert set(calls().values()) == {1}
    web["clean"]["where"], web["select"]["top"], mix["weights"]["books"] = "n >= 30", 0.7, 2
    summary, seen = rebuilt()
    assert not seen
    assert any(
        "score did not run again on 120 known rows, and its counters leave out" in note for note in summary.notes
    )

    # The new month comes first, and takes the place of some known documents.
    web["clean"]["where"] = "n >= 15"
    month(tmp_path / "web", "april", [*texts[200:], *texts[50:60]])
    _, seen = rebuilt()
    new = [*(f"april{n}" for n in range(15, 70)), *(f"may{n}" for n in range(15, 20))]
    assert seen == Counter(f"{name} {key}" for name in ("score", "shout") for key in new)

    (tmp_path / "steps.py").write_text((tmp_path / "steps.py").read_text().replace("% 100 /", "% 50 /"))
    assert run(recipe, rebuild=True) and len(calls()) > 300


def test_pages_are_extracted_once_and_the_pool_shows_nothing_that_is_redacted(run, tmp_path):
    (tmp_path / "crawl").mkdir()
    write_crawl(tmp_path / "crawl/b.warc.gz", 40)
    prose = "Write to hidden@example.com about the garden, and we will send you the seeds that you asked for. "
    write_jsonl(tmp_path / "pages.jsonl", [{"html": f"<article><p>{prose * 3}</p></article>"}])
    clean = {"preset": "fineweb", "min_language_score": 0.1}
    pages = {"inputs": "pages.jsonl", "clean": {"extract": "fast", "redact": "email"}}
    recipe = {"sources": {"web": {"inputs": "crawl", "clean": clean}, "pages": pages}}
    run(recipe)
    before = manifest(tmp_path / "out/sources/web")["counts"]
    stored = {path: path.read_bytes() for path in (tmp_path / "out/.etl/pool").rglob("*.rows")}
    assert not any(b"hidden@" in data or b"\x28\xb5\x2f\xfd" in data for data in stored.values())  # zstd's mark

    clean["min_language_score"] = 0.2
    run(recipe, rebuild=True)
    counts = manifest(tmp_path / "out/sources/web")["counts"]
    assert counts["_pool.extract"] >= counts["_pool.language"] > 0
    assert {name: counts[name] for name in before} == before
    assert {path: path.read_bytes() for path in (tmp_path / "out/.etl/pool").rglob("*.rows")} == stored
    run(recipe, "fresh")
    assert digests(tmp_path / "out") == digests(tmp_path / "fresh")


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data[:-1] + b"?", lambda data: b""])
def test_a_damaged_file_of_the_pool_is_computed_again(run, calls, tmp_path, damage):
    month(tmp_path, "a", documents(20))
    source = {"inputs": "a.jsonl", "clean": {"min_chars": 1}, "step": step("shout")}
    run({"sources": {"a": source}})
    before, _ = pd.read_parquet(tmp_path / "out/sources/a"), calls()
    [file] = (tmp_path / "out/.etl/pool").rglob("*.rows")
    file.write_bytes(damage(file.read_bytes()))
    source["clean"]["min_chars"] = 2
    run({"sources": {"a": source}}, rebuild=True)
    assert len(calls()) == 20 and pd.read_parquet(tmp_path / "out/sources/a").equals(before)


def test_a_step_that_compares_rows_is_reused_only_for_the_same_partition(run, calls, tmp_path):
    month(tmp_path, "a", documents(20))
    source = {
        "inputs": "a.jsonl",
        "keep": ["n"],
        "clean": {"where": "n >= 0"},
        "step": {"function": "steps.py:above_the_mean"},
    }
    assert any("above_the_mean compares rows with mean" in note for note in run({"sources": {"a": source}}).notes)
    source["clean"]["where"] = "n >= 10"
    run({"sources": {"a": source}}, rebuild=True)
    assert list(pd.read_parquet(tmp_path / "out/sources/a")["n"]) == [15, 16, 17, 18, 19]


def test_a_condition_on_the_column_of_a_later_step_points_to_select(run, calls, tmp_path):
    month(tmp_path, "a", documents(50))
    source = {"inputs": "a.jsonl", "step": step("score", adds={"score": "float32"})}
    with pytest.raises(etl.UsageError, match=r'select: \{where: "score > 0.5"\}'):
        run({"sources": {"a": {**source, "clean": {"where": "score > 0.5"}}}})
    run({"sources": {"a": {**source, "select": {"where": "score > 0.5"}}}})
    everything, kept = (pd.read_parquet(tmp_path / "out" / name)["score"] for name in ("sources/a", "mix"))
    assert 0 < len(kept) < 50 and list(kept) == list(everything[everything > 0.5])


@pytest.mark.parametrize(
    ("body", "reuse"),
    [
        ('return rows.assign(s=rows["text"].map(lambda text: np.mean(list(map(len, text.split())))))', Reuse()),
        ('return rows.assign(s=rows[["a", "b"]].mean(axis=1), t=random.sample(words, 2))', Reuse()),
        ('return rows, {"long": (rows["n"] > 5).sum()}', Reuse()),
        ('return rows.assign(month=rows["_source"].str[-8:])', Reuse(origin="path")),
        ("return rows[rows.n > np.median(rows.n)]", Reuse(neighbours=True)),
        ("s = model(rows.text.tolist()); return rows[s > np.percentile(s, 80)]", Reuse(neighbours=True)),
        ("s = model(rows.text.tolist()); return rows.assign(s=s.max(1), t=np.mean(s, axis=-1))", Reuse()),
        ("return rows.assign(r=lambda frame: frame.n.rank())", Reuse(neighbours=True)),
        ("return rows.assign(share=rows.n / rows.n.sum())", Reuse(neighbours=True)),
        ("return best(1, rows)\ndef best(n, frame):\n    return frame.nlargest(n, 's')", Reuse(neighbours=True)),
        ("return rows.assign(s=[one(t) for t in rows.text])\ndef one(text):\n    return np.mean(f(text))", Reuse()),
        ('return rows.drop_duplicates("url")', Reuse(neighbours=True)),
        ("sizes = rows.text.str.len() / 2; return rows[sizes > sizes.quantile(0.5)]", Reuse(neighbours=True)),
        ("return helpers.best(rows)", Reuse(neighbours=True)),
        ("return rows.pipe(helpers.best)", Reuse(neighbours=True)),
        ("from helpers import best as top; return top(frame=rows)", Reuse(neighbours=True)),
        ("return rows.assign(r=helpers.Scorer().ranks(rows.n))", Reuse(neighbours=True)),
        ("from scipy.stats import rankdata; return rows.assign(r=rankdata(rows.n))", Reuse(neighbours=True)),
        ("return rows.assign(s=[helpers.best(table_in(text)) for text in rows.text])", Reuse()),
        ("return helpers.again(rows)", Reuse()),
        ("from months import month; return month(rows)", Reuse(origin="path")),
    ],
)
def test_the_source_of_a_step_tells_what_its_result_depends_on(tmp_path, body, reuse):
    (tmp_path / "own.py").write_text(f"import helpers\ndef own(rows):\n    {body}\n")
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "months.py").write_text("def month(rows):\n    return rows.assign(month=rows._source.str[-8:])")
    function = FileFunction(tmp_path / "own.py", "own")
    modules = identify(function, None, {})[1].modules.values()
    assert reuse_of(function, modules) == replace(reuse, needs_trial=not reuse.neighbours)


@pytest.mark.parametrize("name", ["best", "longer_half"])
def test_a_step_that_compares_rows_in_another_module_is_rebuilt_as_a_fresh_build(run, tmp_path, name):
    """The source shows that `best` does. Only a trial shows it of `longer_half`."""
    month(tmp_path, "a", documents(20))
    (tmp_path / "helpers.py").write_text(HELPERS)
    (tmp_path / "own.py").write_text(f"import helpers\ndef own(rows):\n    return helpers.{name}(rows)\n")
    source = {"inputs": "a.jsonl", "keep": ["n"], "clean": {"where": "n >= 0"}, "step": {"function": "own.py:own"}}
    assert any("runs again on each partition that changes" in note for note in run({"sources": {"a": source}}).notes)
    source["clean"]["where"] = "n >= 10"
    run({"sources": {"a": source}}, rebuild=True)
    assert list(pd.read_parquet(tmp_path / "out/sources/a")["n"]) == [15, 16, 17, 18, 19]


def test_a_step_that_passes_its_trial_runs_on_no_known_document(run, calls, tmp_path):
    month(tmp_path, "a", documents(20))
    source = {"inputs": "a.jsonl", "keep": ["n"], "clean": {"where": "n >= 0"}}
    source["step"] = {"function": "steps.py:score", "untracked": "log", "adds": {"score": "float32"}}
    run({"sources": {"a": source}})
    assert calls().total() == 20 + 2 * 3
    assert manifest(tmp_path / "out/sources/a")["counts"]["score.calls"] == 1
    source["clean"]["where"] = "n >= 10"
    run({"sources": {"a": source}}, rebuild=True)
    assert not calls()


def test_selecting_by_another_column_or_adding_a_source_with_one_runs_no_step_on_known_documents(run, calls, tmp_path):
    texts = documents(50)
    month(tmp_path, "a", texts[:20])
    month(tmp_path, "b", texts[20:40])
    write_jsonl(tmp_path / "c.jsonl", [{"text": text, "id": "c", "url": "x"} for text in texts[40:]])
    recipe = {"sources": {name: {"inputs": f"{name}.jsonl"} for name in "ab"}, "step": step("shout")}
    run(recipe)
    calls()
    recipe["sources"]["a"]["select"] = {"where": "day < 9"}
    recipe["sources"]["c"] = {"inputs": "c.jsonl"}
    run(recipe, rebuild=True)
    assert calls() == {"shout c": 10}
    run(recipe, "fresh")
    assert digests(tmp_path / "out") == digests(tmp_path / "fresh")


def test_the_pool_of_a_recipe_that_redacts_is_of_no_use_without_the_secret(run, calls, tmp_path, monkeypatch):
    monkeypatch.delenv("ETL_POOL_KEY")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    month(tmp_path, "a", documents(20))
    source = {"inputs": "a.jsonl", "clean": {"min_chars": 1}, "step": step("shout")}
    run({"sources": {"a": source}})
    [unkeyed] = (tmp_path / "out/.etl/pool").rglob("*.rows")
    seen = []
    for least, key in ((2, None), (3, None), (4, "another"), (5, "the file's")):
        if key:
            secret = (tmp_path / "config/pretrain-etl/pool.key").read_text()
            monkeypatch.setenv("ETL_POOL_KEY", key if key == "another" else secret)
        calls()
        source["clean"] = {"min_chars": least, "redact": "phone"}
        run({"sources": {"a": source}}, rebuild=True)
        seen.append(len(calls()))
    assert seen == [20, 0, 20, 0] and not unkeyed.exists()
    assert (tmp_path / "config/pretrain-etl/pool.key").stat().st_mode & 0o777 == 0o600


def test_a_recipe_that_redacts_runs_where_no_secret_can_be_kept(run, tmp_path, monkeypatch):
    warnings = []
    monkeypatch.setattr("etl.base.own_secret.log.warning", lambda text, *values: warnings.append(text % values))
    month(tmp_path, "a", documents(5))
    monkeypatch.delenv("ETL_POOL_KEY")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "a.jsonl"))
    assert run({"sources": {"a": {"inputs": "a.jsonl", "clean": {"redact": "email"}}}}).rows.kept == 5
    assert any("set ETL_POOL_KEY" in text for text in warnings)
