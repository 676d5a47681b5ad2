import shutil
from collections import Counter
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd
import pytest
import yaml
from transformers import AutoTokenizer

import etl
from etl.sinks.megatron_files import read_first_lengths
from tests.cli.in_process import invoke, printed
from tests.recipes.sources import BUDGET, CODE, QUESTION, SMALL, STEPS, WEB, edit
from tests.support import digests, documents, manifest, write_jsonl

SOURCE_OF = {text: name for name, texts in (("web", WEB), ("code", CODE), ("small", SMALL)) for text in texts}


def packed_documents(folder):
    for ids, lengths in pd.read_parquet(folder)[["input_ids", "document_lengths"]].itertuples(index=False):
        yield from (ids[start:stop].tolist() for start, stop in pairwise(accumulate(lengths, initial=0)))


def megatron_tokens(folder):
    for index in sorted(folder.glob("*.idx")):
        with index.open("rb") as file:
            _, dtype = read_first_lengths(file, 0)
        yield from np.fromfile(index.with_suffix(".bin"), dtype).tolist()


def times(out):
    return {str(path.relative_to(out)): path.stat().st_mtime_ns for path in out.rglob("part-*")}


def stale(project):
    return etl.run_recipe(project / "recipe.yaml", project / "out", dry_run=True).about.get("stale", {})


def test_a_recount_with_transformers_gives_each_share_to_within_one_document(built):
    tokenizer, sides = AutoTokenizer.from_pretrained(built / "model"), {}
    for side in ("train", "validation"):
        found = list(packed_documents(built / "out/tokens" / side))
        assert list(megatron_tokens(built / "out/tokens-megatron" / side)) == [id for ids in found for id in ids]
        sides[side] = Counter(tokenizer.decode(ids[:-1]) for ids in found)
    assert sides["validation"] and not sides["train"].keys() & sides["validation"].keys()
    texts, shares = sides["train"] + sides["validation"], {"web": 0.6, "code": 0.25, "small": 0.15}
    told = etl.run_recipe(built / "recipe.yaml", built / "out").about["sources"]
    for (name, share), funnel in zip(shares.items(), told, strict=True):
        lengths = [len(tokenizer(text)["input_ids"]) + 1 for text in texts.elements() if SOURCE_OF[text] == name]
        assert abs(sum(lengths) - share * BUDGET) < max(lengths)
        assert (funnel["source"], funnel["tokens"], funnel["drawn"]) == (name, sum(lengths), len(lengths))
        assert funnel["trained"] == sum(count for text, count in sides["train"].items() if SOURCE_OF[text] == name)
    assert {texts[text] for text in SMALL} == {2, 3}
    assert max(count for text, count in texts.items() if text not in SMALL) == 1


def test_each_step_of_text_names_its_rows_source_and_an_earlier_sources_copy_stays(built):
    for step in ("clean", "mix"):
        rows = etl.read(built / "out" / step).compute()
        assert list(rows.columns)[:3] == ["text", "source", "id"]
        assert rows["source"].tolist() == [SOURCE_OF[text] for text in rows["text"]]


def test_status_verify_and_rejects_see_every_step(built):
    out = built / "out"
    assert [line["output"] for line in printed("status", out, "--json")] == [str(out / step) for step in STEPS]
    assert [line["ok"] for line in printed("verify", out, "--json")] == [True] * len(STEPS)
    found = printed("rejects", out, "--reason", "duplicate,contaminated", "--text", "--json")
    assert sorted(row["text"] for row in found) == [max(WEB, key=len), f"Homework. {QUESTION} Thanks."]


def test_the_same_recipe_and_inputs_in_another_folder_give_the_same_bytes(built, project):
    shutil.rmtree(project / "out")
    etl.run_recipe(project / "recipe.yaml", project / "elsewhere")
    assert digests(project / "elsewhere") == digests(built / "out") and "README.md" in digests(built / "out")


def test_a_changed_last_step_is_redone_only_on_request_and_leaves_earlier_files_untouched(project):
    recipe, out = project / "recipe.yaml", project / "out"
    before = times(out)
    assert etl.run_recipe(recipe, out).status == "already complete"
    edit(recipe, "max_length: 256", "max_length: 128")
    reason = "it was written with max_length 256, and the recipe has max_length 128"
    assert list(stale(project)) == STEPS[4:] and stale(project)["tokens"] == [reason]
    assert reason in invoke("status", out, status=1).stdout
    with pytest.raises(etl.OutputError, match=r"(?s)3 steps of the recipe are stale.*rebuild=True"):
        etl.run_recipe(recipe, out)
    assert times(out) == before
    assert etl.run_recipe(recipe, out, rebuild=True).status == "complete"
    assert {name: time for name, time in times(out).items() if not name.startswith(("tokens", "mix"))} == {
        name: time for name, time in before.items() if not name.startswith(("tokens", "mix"))
    }
    assert manifest(out / "tokens")["options"]["max_length"] == 128 and "128" in (out / "README.md").read_text()


@pytest.mark.parametrize(
    ("old", "new", "first", "reason"),
    [
        ("min_chars: 40", "min_chars: 50", "sources/web", "min_chars 40, and the recipe has min_chars 50"),
        ("dedup: exact", "dedup: near", "clean", "dedup exact"),
        ("tokens: 2e4", "tokens: 21k", "tokens", "tokens 20000, and the recipe has tokens 21000"),
        ("tokens: 2e4", "tokens: 19k", "tokens", "tokens 20000, and the recipe has tokens 19000"),
        ("weight: 0.6", "weight: 0.5", "tokens", "weights"),
        ("max_repeats: 4", "max_repeats: 2", "tokens", "max_repeats"),
        ("content, weight", "content, clean: {quality: true}, weight", "sources/code", "quality"),
    ],
)
def test_a_change_makes_its_step_stale_and_all_that_are_made_from_it(project, old, new, first, reason):
    edit(project / "recipe.yaml", old, new)
    found = stale(project)
    assert list(found) == [first, *STEPS[max(3, STEPS.index(first) + 1) :]] and reason in found[first][0]


def test_a_new_input_is_named_and_only_its_source_and_what_follows_are_redone(project):
    write_jsonl(project / "crawl/b.jsonl", documents(5, 9))
    assert stale(project)["sources/web"] == [f"the input {project}/crawl/b.jsonl is new"]
    before = times(project / "out")
    summary = etl.run_recipe(project / "recipe.yaml", project / "out", rebuild=True)
    same = {name.split("/part-")[0] for name, time in times(project / "out").items() if before.get(name) == time}
    assert {step for step in same if ".etl" not in step} == {"sources/code", "sources/small"}
    assert summary.about["sources"][0]["read"] == len(WEB) + 6


def test_datasets_loads_what_the_card_declares(built, tmp_path):
    import datasets
    from huggingface_hub import DatasetCard

    card = DatasetCard.load(built / "out/README.md")
    assert [config["config_name"] for config in card.data.configs] == ["tokens", "text"]
    assert yaml.safe_load(card.text.split("## Recipe")[1].split("## Versions")[0])["tokenize"]["max_length"] == 256
    loaded = datasets.load_dataset(str(built / "out"), cache_dir=tmp_path)
    assert loaded.num_rows == {side: len(pd.read_parquet(built / "out/tokens" / side)) for side in loaded} != {}
    assert list(loaded) == ["train", "validation"]


def test_a_source_that_runs_dry_is_named_with_the_share_that_it_reached(project):
    recipe = project / "recipe.yaml"
    edit(recipe, "max_repeats: 4", "max_repeats: 1")
    recipe.write_text(recipe.read_text().split("tokenize:")[0] + "tokenizer: ./model\nallow_short: yes\n")
    summary = etl.run_recipe(recipe, project / "out", rebuild=True)
    small = summary.about["sources"][2]
    assert small["ran_dry"] and f"{small['share']:.1%} of the mix, not 15.0%" in str(summary)
    assert "tokens is no longer a step of the recipe" in str(summary)
    assert "`small` ran out of data" in (project / "out/README.md").read_text()


def test_a_mistake_in_a_late_step_is_refused_before_any_work(project):
    edit(project / "recipe.yaml", "validation: 0.1", "validation: 7")
    with pytest.raises(etl.UsageError, match=r"recipe.yaml, line 8, in tokenize: .*validation"):
        etl.run_recipe(project / "recipe.yaml", project / "new")
    assert not (project / "new").exists()


def test_a_folder_with_other_files_is_refused(project):
    with pytest.raises(etl.OutputError, match="files that no recipe wrote"):
        etl.run_recipe(project / "recipe.yaml", project / "code")


OWN_CODE = """\
def load():
    return len

def measure(rows, length, *, most):
    rows = rows.assign(length=rows["text"].map(length))
    return rows[rows["length"] <= most]
"""


def test_a_step_may_be_the_users_own_function_whose_change_makes_it_stale(tmp_path, client):
    write_jsonl(tmp_path / "a.jsonl", WEB)
    (tmp_path / "own.py").write_text(OWN_CODE)
    step = "{function: own.py:measure, setup: own.py:load, adds: {length: int32}, most: 1e2}"
    (recipe := tmp_path / "recipe.yaml").write_text(f"sources:\n  a:\n    inputs: a.jsonl\n    step: {step}")
    summary = etl.run_recipe(recipe, tmp_path / "out")
    short = [len(text) for text in WEB if len(text) <= 100]
    assert pd.read_parquet(tmp_path / "out/sources/a")["length"].tolist() == short
    assert summary.rows.rejected == {"measure": len(WEB) - len(short)} and not stale(tmp_path)
    edit(tmp_path / "own.py", "<=", "<")
    assert "measure.source" in stale(tmp_path)["sources/a"][0]
    edit(recipe, "most", "moost")
    with pytest.raises(etl.UsageError, match=r"line 4, in sources.a.step: measure cannot be called"):
        etl.run_recipe(recipe, tmp_path / "out", rebuild=True)


def test_a_recipe_builds_on_s3(built, minio, bucket, tmp_path):
    run = lambda: etl.run_recipe(built / "recipe.yaml", f"{bucket}/out", storage_options=minio.options)  # noqa: E731
    assert [run().status, run().status] == ["complete", "already complete"]
    minio.fs.get(f"{bucket}/out", str(tmp_path / "out"), recursive=True)
    assert digests(tmp_path / "out") == digests(built / "out")
