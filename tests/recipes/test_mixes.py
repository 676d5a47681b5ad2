import os
import random
from collections import Counter

import datasets
import pandas as pd
import pytest

import etl
from tests.recipes.reference import mixed
from tests.selecting.reference import selected
from tests.support import digests, documents, run_etl, write_jsonl

SELECTS = [
    {"by": "score", "top": 0.6, "repeats": [1, 2, 4]},
    {"by": "score", "top": 0.3, "per": "topic"},
    {"by": "score", "top": 0.5, "weigh": "tokens"},
    {"per": "topic", "max_rows": 9},
    {"repeat_by": "score"},
]


def scored(path, name, count, rng):
    """Each text is estimated at a quarter of its length."""
    lengths = [4 * rng.randrange(4, 30) for _ in range(count)]
    rows = [
        {"text": f"{name} {n} ".ljust(length, "x"), "score": rng.randrange(20) / 8, "topic": rng.choice("xyz")}
        for n, length in enumerate(lengths)
    ]
    write_jsonl(path, rows)
    return pd.DataFrame(rows).assign(tokens=[length // 4 for length in lengths])


@pytest.mark.parametrize("seed", range(60 if os.environ.get("ETL_FAULTS") == "all" else 2))
def test_mixes_equal_the_reference(run, tmp_path, seed):
    rng = random.Random(seed)
    frames = {name: scored(tmp_path / f"{name}.jsonl", name, rng.randrange(40, 200), rng) for name in "ab"}
    repeats = {name: rng.choice((1, 3)) for name in frames}
    selects = {name: rng.choice(SELECTS) for name in frames if rng.random() < 0.7}
    sources = {
        name: {"inputs": f"{name}.jsonl", "max_repeats": repeats[name], "select": selects.get(name)} for name in frames
    }
    main, anneal = (
        {"tokens": rng.randrange(200, most), "weights": {name: rng.randrange(1, 5) for name in frames}}
        for most in (2500, 900)
    )
    replaced, order, is_apart = {"a": rng.choice(SELECTS)}, rng.choice(("shuffled", "shuffled", "source")), seed % 4 < 3
    mixes = {"anneal": {**anneal, "select": replaced, "not_in": ["main"] if is_apart else None}, "main": main}
    clean = {"dedup": "exact"} if seed % 2 else None
    recipe = {"sources": sources, "clean": clean, "mixes": mixes, "seed": seed, "order": order, "allow_short": True}
    shared = {"max_repeats": repeats, "order": order, "seed": seed}
    first = mixed(frames, **main, selects=selects, **shared)
    second = mixed(frames, **anneal, selects=selects | replaced, others=[first] if is_apart else [], **shared)
    if second.empty:
        with pytest.raises(etl.IncompleteError, match="in_another_mix"):
            run(recipe)
        return
    run(recipe)
    for name, expected in (("main", first), ("anneal", second)):
        written = etl.read(tmp_path / "out" / name).compute()
        for source in frames:
            assert list(written["text"][written["source"] == source]) == list(
                expected["text"][expected["source"] == source]
            )


def test_a_selection_needs_no_budget_and_is_counted_apart_from_cleaning(run, tmp_path):
    frames = {name: scored(tmp_path / f"{name}.jsonl", name, 100, random.Random(1)) for name in "ab"}
    select = {"by": "score", "top": 0.2, "repeats": [1, 3]}
    summary = run({"sources": {"a": {"inputs": "a.jsonl", "select": select}, "b": {"inputs": "b.jsonl"}}})
    expected = [*selected(frames["a"], **select)["text"], *frames["b"]["text"]]
    assert list(etl.read(tmp_path / "out")["text"].compute()) == expected
    assert not summary.rows.rejected and "mix: 80 rows not selected" in summary.notes
    assert [each["selected"] for each in summary.about["sources"]] == [40, 100]


def test_phases_stay_apart_and_none_trains_on_what_another_holds_out(run, tmp_path, small_tokenizer, small):
    texts = documents(300, words=(8, 20))
    write_jsonl(tmp_path / "web.jsonl", [{"text": text, "score": n} for n, text in enumerate(texts)])
    write_jsonl(tmp_path / "twin.jsonl", texts)
    web = {"inputs": "web.jsonl", "clean": {"min_chars": 1}, "select": {"by": "score", "top": 0.6, "repeats": [1, 4]}}
    recipe = {
        "sources": {"web": web, "twin": {"inputs": "twin.jsonl"}},
        "mixes": {
            "main": {"tokens": 4000, "weights": {"web": 1}},
            "again": {"tokens": 4000, "weights": {"twin": 1}},
            "anneal": {"tokens": 1000, "weights": {"web": 1, "twin": 1}, "select": {"web": {}}, "not_in": "main"},
        },
        "tokenize": {"tokenizer": str(small_tokenizer), "validation": 0.2},
    }
    summary, out = run(recipe), tmp_path / "out"

    def rows(mix, subset):
        return Counter(map(tuple, pd.read_parquet(out / mix / "tokens" / subset)["input_ids"]))

    train, held_out = ({mix: rows(mix, subset) for mix in recipe["mixes"]} for subset in ("train", "validation"))
    assert max(train["main"].values()) > 1 and all(held_out.values())
    assert not any(one & other for one in train.values() for other in held_out.values())
    assert not (train["main"] + held_out["main"]) & (train["anneal"] + held_out["anneal"])
    assert train["main"] & train["again"]
    assert summary.tokens == sum(
        len(ids) * n for each in (*train.values(), *held_out.values()) for ids, n in each.items()
    )

    assert len(etl.read(out / "anneal")) == train["anneal"].total() + held_out["anneal"].total()
    with pytest.raises(etl.InputError, match=r"several mixes.*out/main"):
        etl.read(out)
    loaded = datasets.load_dataset(str(out), "anneal-tokens", cache_dir=str(tmp_path / "cache"))
    assert len(loaded["train"]) == train["anneal"].total()
    run_etl("report", out, "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "The mix anneal, asked and achieved" in page and "Columns of web" in page and "Columns of twin" not in page
    assert run(recipe).status == "already complete"

    recipe["mixes"]["main"]["tokens"] = 3000
    stale = ["main/tokens", "main/hashes", "anneal/tokens"]
    assert list(run(recipe, dry_run=True).about["stale"]) == stale
    run(recipe, rebuild=True)
    run(recipe, "fresh")
    assert digests(out) == digests(tmp_path / "fresh")


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"tokens": 5}, "each of the mixes has its own tokens"),
        ({"mixes": {"m": {"weights": {"a": 1}}}}, "mixes.m: a mix needs a budget"),
        ({"mixes": {"m": {"tokens": 5}}}, "a mix needs weights"),
        ({"mixes": {"m": {"tokens": 5, "weights": {"c": 1}}}}, "c is not a source"),
        ({"mixes": {"m": {"tokens": 5, "weights": {"a": 1}, "select": {"b": {}}}}}, "b has no weight in this mix"),
        ({"mixes": {"m": {"tokens": 5, "weights": {"a": 1}, "not_in": "m"}}}, "not one of the other mixes"),
        ({"mixes": {n: {"tokens": 5, "weights": {"a": 1}, "not_in": o} for n, o in ("mn", "nm")}}, "in a circle"),
        ({"mixes": {"clean": {"tokens": 5, "weights": {"a": 1}}}}, "two steps would write the folder clean"),
        ({"mixes": {"m": {"tokens": 5, "weights": {"a": 1}, "select": {"a": {"top": 0.5}}}}}, "Add by: score"),
        (
            {"mixes": {"m": {"tokens": 5, "weights": {"a": 1}, "select": {"a": {"by": "scor", "top": 0.5}}}}},
            "no column 'scor'",
        ),
        (
            {
                "mixes": {
                    "m": {
                        "tokens": 5,
                        "weights": {"a": 1, "b": 1},
                        "select": {n: {"per": "topic", "max_rows": 1} for n in "ab"},
                    }
                }
            },
            "b has no column topic",
        ),
    ],
)
def test_a_mistake_is_refused_before_any_work(run, tmp_path, change, told):
    scored(tmp_path / "a.jsonl", "a", 5, random.Random(0))
    write_jsonl(tmp_path / "b.jsonl", documents(5))
    sources = {name: {"inputs": f"{name}.jsonl"} for name in "ab"}
    with pytest.raises(etl.EtlError, match=told):
        run({"sources": sources, "mixes": {"m": {"tokens": 5, "weights": {"a": 1}}}, **change})
    assert not (tmp_path / "out").exists()


def test_a_selection_ranks_dates_and_follows_the_seed_of_its_mix(run, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": f"day {n}", "date": f"2026-01-{n:02d}"} for n in range(1, 31)])
    mixes = {f"seed{n}": {"tokens": 999, "seed": n, "select": {"a": {"max_rows": 5}}} for n in (1, 2)}
    run(
        {
            "sources": {"a": {"inputs": "a.jsonl", "select": {"by": "date", "top": 0.1}}},
            "mixes": {**mixes, "new": {"tokens": 999}},
        }
    )
    first, second, newest = (set(pd.read_parquet(tmp_path / "out" / name / "mix")["text"]) for name in (*mixes, "new"))
    assert first != second and newest == {"day 28", "day 29", "day 30"}
