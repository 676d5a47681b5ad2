import os
import random
import shutil
from collections import Counter
from itertools import pairwise

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

import etl
from etl.recipes.steps.tokens import DrawTokensStep
from etl.run.output import Folder, audit
from etl.text.shuffle import shuffle
from tests.cli.in_process import printed
from tests.recipes.reference import mixed
from tests.recipes.test_build import megatron_tokens, packed_documents, times
from tests.recipes.test_mixes import SELECTS
from tests.support import digests, documents, manifest, write_jsonl

LAYOUTS = [
    {"layout": "best-fit", "max_length": 256},
    {"layout": "packed", "max_length": 64},
    {"layout": "ragged"},
    {"layout": "padded", "max_length": 24},
]


@pytest.fixture(scope="module")
def reference(small_tokenizer):
    return AutoTokenizer.from_pretrained(small_tokenizer)


def scored(path, count, seed):
    rng = random.Random(seed)
    texts = documents(count, seed, words=(3, 30))
    rows = [{"text": text, "score": rng.randrange(20) / 8, "topic": rng.choice("xyz")} for text in texts]
    write_jsonl(path, rows)
    return pd.DataFrame(rows)


def ids_of(text, tokenizer, layout):
    ids = tokenizer(text)["input_ids"]
    is_packed = layout["layout"] in ("packed", "best-fit")
    return (*ids, tokenizer.eos_token_id) if is_packed else tuple(ids[: layout.get("max_length")])


def documents_in(folder, tokenizer, layout):
    """The ids of each document, in the order of the rows."""
    found = []
    for subset in [each for each in (folder / "train", folder / "validation") if each.exists()] or [folder]:
        rows = pd.read_parquet(subset)
        masks = rows["attention_mask"] if "attention_mask" in rows else rows["input_ids"].map(np.ones_like)
        real = [ids[mask > 0].tolist() for ids, mask in zip(rows["input_ids"], masks, strict=True)]
        if "document_lengths" not in rows:
            found += map(tuple, real)
            continue
        ids = [id for row in real for id in row]
        ends = [place + 1 for place, id in enumerate(ids) if id == tokenizer.eos_token_id]
        found += [tuple(ids[start:stop]) for start, stop in pairwise([0, *ends])]
    return found


@pytest.mark.parametrize("seed", range(48 if os.environ.get("ETL_FAULTS") == "all" else 4))
def test_the_tokens_of_mixes_equal_the_reference(run, tmp_path, small_tokenizer, reference, seed):
    rng, layout = random.Random(seed), LAYOUTS[seed % 4]
    names = "a" if seed % 5 == 3 else "ab"
    frames = {name: scored(tmp_path / f"{name}.jsonl", rng.randrange(60, 150), ord(name)) for name in names}
    for frame in frames.values():
        frame["tokens"] = [len(ids_of(text, reference, layout)) for text in frame["text"]]
    repeats = {name: rng.choice((1, 3)) for name in frames}
    selects = {name: rng.choice(SELECTS[:2]) for name in frames if rng.random() < 0.5}
    sources = {name: {"inputs": f"{name}.jsonl", "max_repeats": repeats[name]} for name in frames}
    for name, source in sources.items():
        source |= {"select": selects.get(name), "clean": rng.choice((None, {"min_chars": 1}))}
    main, anneal = (
        {"tokens": rng.randrange(300, most), "weights": {name: rng.randrange(1, 4) for name in frames}}
        for most in (2500, 900)
    )
    order = rng.choice(("shuffled", "shuffled", "source"))
    tokenize = {"tokenizer": str(small_tokenizer), **layout, "shuffle": rng.random() < 0.6}
    recipe = {
        "sources": sources,
        "clean": rng.choice((None, None, {"dedup": "exact"})),
        "mixes": {"main": main, "anneal": {**anneal, "select": {name: {} for name in frames}, "not_in": "main"}},
        "tokenize": tokenize | rng.choice(({}, {"validation": 0.2})),
        "seed": seed,
        "order": order,
        "allow_short": True,
        "keep_text": True,
    }
    shared = {"max_repeats": repeats, "order": order, "seed": seed}
    first = mixed(frames, **main, selects=selects, **shared)
    second = mixed(frames, **anneal, selects={}, others=[first], **shared)
    if second.empty:
        with pytest.raises(etl.IncompleteError, match="in_another_mix"):
            run(recipe)
        return
    summary = run(recipe)
    for name, expected in (("main", first), ("anneal", second)):
        found = documents_in(tmp_path / "out" / name / "tokens", reference, layout)
        assert Counter(found) == Counter(ids_of(text, reference, layout) for text in expected["text"])
        assert Counter(pd.read_parquet(tmp_path / "out" / name / "mix")["text"]) == Counter(expected["text"])
        told = {funnel["source"]: funnel["tokens"] for funnel in summary.about["mixes"][name] if funnel["tokens"]}
        assert told == expected.groupby("source")["tokens"].sum().to_dict()
    assert run(recipe).status == "already complete"


@pytest.fixture
def two_sources(tmp_path, small_tokenizer):
    """Each is read in several partitions. One has a line that is no JSON and a row without a text."""
    write_jsonl(tmp_path / "a.jsonl", [*documents(150, 1, words=(3, 30)), "", *documents(150, 2, words=(3, 30))])
    with (tmp_path / "a.jsonl").open("a") as file:
        file.write("{broken\n")
    pq.write_table(pa.table({"content": documents(300, 3, words=(3, 30))}), tmp_path / "b.parquet")
    a = {"inputs": "a.jsonl", "weight": 1, "split_size": "8kB"}
    b = {"inputs": "b.parquet", "text_column": "content", "weight": 1, "split_size": "8kB"}
    tokenize = {"tokenizer": str(small_tokenizer), **LAYOUTS[0], "shuffle": True}
    return {"sources": {"a": a, "b": b}, "tokens": 6000, "tokenize": tokenize}


def test_plain_sources_are_read_in_place_and_only_the_tokens_are_written(run, tmp_path, two_sources, reference):
    summary, out = run(two_sources), tmp_path / "out"
    assert sorted(path.name for path in out.iterdir()) == [".etl", "README.md", "tokens"]
    assert manifest(out / "tokens")["options"]["stages"].count("tokenize") == 1
    assert summary.rows.rejected == {"bad_json": 1, "empty_text": 1} and "rejected" not in str(summary.notes)
    assert [(each["read"], each["cleaned"]) for each in summary.about["sources"]] == [(302, 300), (300, 300)]
    is_of_b = [reference.decode(ids).startswith("3-") for ids in packed_documents(out / "tokens")]
    assert sum(one != other for one, other in pairwise(is_of_b)) > len(is_of_b) / 3


def test_asking_for_the_text_later_leaves_the_tokens_and_tokenizes_nothing(run, tmp_path, two_sources, reference):
    run(two_sources)
    out, before = tmp_path / "out", times(tmp_path / "out")
    with pytest.raises(etl.InputError, match="keep_text: true"):
        len(etl.deduplicate(etl.read(tmp_path / "a.jsonl"), "exact", against=out))
    run({**two_sources, "keep_text": True})
    assert before.items() <= times(out).items()
    assert not {"tokenize", "count"} & set(manifest(out / "mix")["options"]["stages"])
    text = pd.read_parquet(out / "mix")
    assert sorted(text["text"]) == sorted(reference.decode(ids[:-1]) for ids in packed_documents(out / "tokens"))
    left = etl.deduplicate(etl.read(tmp_path / "a.jsonl"), "exact", against=out)
    assert len(left) == 300 - (text["source"] == "a").sum()


def test_a_changed_input_that_is_read_in_place_makes_the_tokens_stale(run, tmp_path, two_sources):
    run(two_sources)
    write_jsonl(tmp_path / "a.jsonl", documents(300, 4, words=(3, 30)))
    with pytest.raises(etl.OutputError, match=r"tokens: .*a.jsonl has changed"):
        run(two_sources)
    run(two_sources, rebuild=True)
    run(two_sources, "fresh")
    assert digests(tmp_path / "out") == digests(tmp_path / "fresh")


@pytest.mark.parametrize("inputs", [["a.jsonl"], ["a.jsonl", "c.jsonl"]])
def test_a_file_that_goes_to_another_source_makes_the_tokens_stale(run, tmp_path, two_sources, inputs):
    for name in "cd":
        write_jsonl(tmp_path / f"{name}.jsonl", documents(300, ord(name)))
    sources = two_sources["sources"]
    sources["a"]["inputs"], sources["b"] = ["a.jsonl", "c.jsonl"], {"inputs": "d.jsonl", "weight": 1}
    run(two_sources)
    sources["a"]["inputs"], sources["b"]["inputs"] = inputs, ["c.jsonl", "d.jsonl"]
    assert "c.jsonl as a part of other inputs" in run(two_sources, dry_run=True).about["stale"]["tokens"][0]


def test_text_that_is_not_that_of_the_tokens_is_refused(run, tmp_path, two_sources, monkeypatch):
    run(two_sources)
    with monkeypatch.context() as patch:
        patch.setattr(DrawTokensStep, "in_drawing_order", lambda step, docs: shuffle(docs, seed=5))
        patch.setattr(DrawTokensStep, "write", lambda step, inputs, out, controls: audit.status(Folder.at(out)))
        with pytest.raises(etl.OutputError, match="holds other documents than tokens"):
            run({**two_sources, "keep_text": True})


def test_a_source_that_is_read_in_part_or_repeatedly_has_no_count_of_all_its_rows(run, two_sources):
    summary = run({**two_sources, "order": "source"})
    assert [each["read"] for each in summary.about["sources"]] == [None, None]
    assert summary.rows.kept == sum(each["drawn"] for each in summary.about["sources"])


def test_datasets_loads_nothing_in_place_of_megatron_files(run, tmp_path, two_sources):
    run({**two_sources, "clean": {"dedup": "exact"}, "tokenize": {**two_sources["tokenize"], "format": "megatron"}})
    with pytest.raises(FileNotFoundError):
        datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))


def test_pointers_to_text_are_followed_on_s3(built, minio, bucket):
    minio.fs.put(str(built / "out"), f"{bucket}/out", recursive=True)
    texts = etl.read(f"{bucket}/out/clean", storage_options=minio.options)["text"].compute()
    assert texts.tolist() == etl.read(built / "out/clean")["text"].compute().tolist() != []


def test_rejects_show_the_text_in_each_source_s_own_column(run, tmp_path, two_sources):
    two_sources["sources"]["b"]["select"] = {"where": "text not like '3-7 %'"}
    run({**two_sources, "keep_text": True})
    [found] = printed("rejects", tmp_path / "out", "--reason", "excluded_by_where", "--text", "--json")
    assert found["text"] == documents(300, 3, words=(3, 30))[7]


@pytest.mark.parametrize("formats", [["parquet", "megatron"], ["megatron", "parquet"]])
@pytest.mark.parametrize("layout", [{}, LAYOUTS[1]], ids=["ragged", "packed"])
def test_formats_share_one_tokenizing_and_equal_what_each_gives_alone(run, tmp_path, two_sources, layout, formats):
    tokenize = {"tokenizer": two_sources["tokenize"]["tokenizer"], **layout, "shuffle": True, "validation": 0.1}
    summary = run({**two_sources, "tokenize": {**tokenize, "format": formats}})
    out, names = tmp_path / "out", dict(zip(formats, ["tokens", f"tokens-{formats[1]}"], strict=True))
    alone = run({**two_sources, "tokenize": {**tokenize, "format": formats[0]}}, "alone")
    assert digests(out / "tokens") == digests(tmp_path / "alone/tokens")
    assert (summary.tokens, summary.about["sources"]) == (alone.tokens, alone.about["sources"])
    read = {file["path"] for file in manifest(out / names["megatron"])["inputs"]}
    assert read == set(map(str, (out / names["parquet"]).glob("*/*.parquet")))
    for subset in ("train", "validation"):
        rows = pd.read_parquet(out / names["parquet"] / subset)
        lengths = rows["document_lengths"].map(sum) if layout else rows["input_ids"].map(len)
        expected = [[*ids[:n], *([] if layout else [0])] for ids, n in zip(rows["input_ids"], lengths, strict=True)]
        assert list(megatron_tokens(out / names["megatron"] / subset)) == [id for ids in expected for id in ids]
    assert run({**two_sources, "tokenize": {**tokenize, "format": formats}}).status == "already complete"


def test_a_second_layout_gets_the_same_documents(run, tmp_path, two_sources, reference):
    first = two_sources["tokenize"]
    run({**two_sources, "tokenize": [first, {"name": "whole", "layout": "ragged"}]})
    whole = [[*ids, 0] for ids in pd.read_parquet(tmp_path / "out/whole")["input_ids"]]
    assert sorted(whole) == sorted(packed_documents(tmp_path / "out/tokens"))


def test_without_a_budget_all_of_each_source_is_tokenized_in_order(run, tmp_path, two_sources, reference):
    sources = {name: {**source, "weight": None} for name, source in two_sources["sources"].items()}
    summary = run({"sources": sources, "tokenize": {"tokenizer": two_sources["tokenize"]["tokenizer"]}})
    rows = pd.read_parquet(tmp_path / "out/tokens")
    texts = [*documents(150, 1, words=(3, 30)), *documents(150, 2, words=(3, 30))]
    assert [reference.decode(ids) for ids in rows["input_ids"][rows["source"] == "a"]] == texts
    assert [each["trained"] for each in summary.about["sources"]] == [300, 300]


def test_rows_that_an_input_holds_out_stay_held_out_in_a_shuffled_mix(run, tmp_path, two_sources, reference):
    split = etl.split_validation(etl.read(tmp_path / "b.parquet", text_column="content"), 0.3)
    etl.write_parquet(split, tmp_path / "split")
    held_out = set(pd.read_parquet(tmp_path / "split/validation")["content"])
    two_sources["sources"]["b"]["inputs"] = "split"
    for out, clean in (("out", None), ("joined", {"dedup": "exact"})):
        run({**two_sources, "clean": clean}, out)
        train, validation = (
            {reference.decode(ids[:-1]) for ids in packed_documents(tmp_path / out / "tokens" / subset)}
            for subset in ("train", "validation")
        )
        assert validation and validation <= held_out and not train & held_out


def test_a_column_that_only_one_source_has_is_null_for_the_other_also_after_it_widens(run, tmp_path, two_sources):
    rows = [{"text": text, "n": n} for n, text in enumerate(documents(400) * 100)]
    rows[20_123]["n"] = 0.5
    write_jsonl(tmp_path / "c.jsonl", rows)
    sources = {"b": {"inputs": "b.parquet", "text_column": "content"}, "c": {"inputs": "c.jsonl", "keep": ["n"]}}
    sources["b"]["select"] = {"max_rows": 5}
    run({"sources": sources})
    written = pd.read_parquet(tmp_path / "out/mix")
    assert written["n"].isna().sum() == 5 and written["n"].sum() == sum(row["n"] for row in rows)
    assert run({"sources": sources}).status == "already complete"


SHOUT = "def shout(rows):\n    return rows.assign(text=rows['text'].str.replace('^1-7 ', 'LOUD ', regex=True), n=1)"


def test_cleaning_across_sources_stores_only_the_texts_that_it_changes(run, tmp_path, two_sources):
    (tmp_path / "own.py").write_text(SHOUT)
    cleaning = {"clean": {"dedup": "exact"}, "step": {"function": "own.py:shout", "adds": {"n": "int64"}}}
    run({**two_sources, **cleaning})
    run({"sources": {k: {**v, "weight": None} for k, v in two_sources["sources"].items()}, **cleaning}, "whole")
    clean, whole = tmp_path / "out/clean", pd.read_parquet(tmp_path / "whole/clean")
    stored = pd.read_parquet(clean)
    assert "text" not in stored and [text[:5] for text in stored["_text_changed"].dropna()] == ["LOUD "]
    assert etl.read(clean).compute()[list(whole)].values.tolist() == whole.values.tolist()
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    (tmp_path / "link").symlink_to(moved / "clean")
    assert etl.read(tmp_path / "link", columns=["text"])["text"].compute().tolist() == whole["text"].tolist()
    [part] = (moved / "sources/b").glob("part-00000.parquet")
    pq.write_table(pq.read_table(part)[::-1], part)
    with pytest.raises(etl.InputError, match="is missing or has changed"):
        etl.read(moved / "clean").compute()
