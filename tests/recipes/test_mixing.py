from collections import Counter

import numpy as np
import pandas as pd
import pytest

import etl
from etl.own.conditions import never_holds_without
from tests.support import documents, write_jsonl


def numbered(path, numbers):
    """Each text is estimated at four tokens."""
    write_jsonl(path, [{"text": f"document {n:07d}", "n": n} for n in numbers])


def test_a_draw_and_the_last_partial_epoch_are_uniform_over_documents(run, tmp_path):
    for file in range(2):
        numbered(tmp_path / f"a/{file}.jsonl", range(2000 * file, 2000 * (file + 1)))
    source = {"inputs": "a", "keep": ["n"], "max_repeats": 2}
    drawn = []
    for seed, tokens, times in ((1, 4000, 1), (2, 20_000, 2)):
        run({"sources": {"a": source}, "tokens": tokens, "seed": seed}, f"out{seed}")
        counts = Counter(pd.read_parquet(tmp_path / f"out{seed}/mix")["n"])
        drawn.append({n for n, count in counts.items() if count == times})
        assert len(drawn[-1]) == 1000 and max(counts.values()) == times
        for bins in (np.array(list(drawn[-1])) // 200, np.array(list(drawn[-1])) % 20):
            # With 19 degrees of freedom, a uniform draw passes 44 once in a thousand times.
            assert ((np.bincount(bins, minlength=20) - 50) ** 2 / 50).sum() < 44
    assert 200 < len(drawn[0] & drawn[1]) < 300  # two independent quarters share a sixteenth


@pytest.mark.parametrize("layout", ["packed", "best-fit"])
def test_the_budget_includes_the_end_tokens_that_packing_adds(run, tmp_path, small_tokenizer, layout):
    write_jsonl(tmp_path / "a.jsonl", documents(400, words=(2, 4)))
    tokenize = {"tokenizer": str(small_tokenizer), "layout": layout, "max_length": 64}
    summary = run({"sources": {"a": {"inputs": "a.jsonl"}}, "tokens": 1000, "tokenize": tokenize})
    assert 1000 <= summary.tokens == summary.about["sources"][0]["tokens"] < 1020


@pytest.mark.parametrize("layout", [{"max_length": 32}, {"max_length": 32, "layout": "ragged"}])
def test_shares_are_of_the_tokens_that_the_layout_keeps(run, tmp_path, small_tokenizer, layout):
    write_jsonl(tmp_path / "books.jsonl", documents(100, words=(400, 500)))
    write_jsonl(tmp_path / "web.jsonl", documents(400, 1, words=(5, 10)))
    sources = {name: {"inputs": f"{name}.jsonl", "weight": 1} for name in ("books", "web")}
    recipe = {"sources": sources, "tokens": 4000, "tokenize": {"tokenizer": str(small_tokenizer), **layout}}
    summary = run(recipe)
    rows = pd.read_parquet(tmp_path / "out/tokens")
    lengths = rows["attention_mask"].map(lambda mask: int(mask.sum())) if "attention_mask" in rows else None
    written = (rows["input_ids"].map(len) if lengths is None else lengths).groupby(rows["source"]).sum()
    assert written.to_dict() == {each["source"]: each["tokens"] for each in summary.about["sources"]}
    assert (abs(written - 2000) < 32).all()
    recipe["tokenize"]["max_length"] = 24
    assert list(run(recipe, dry_run=True).about["stale"]) == ["tokens"]


def test_a_source_that_deduplication_empties_fails_the_run_and_says_where_its_rows_went(run, tmp_path):
    numbered(tmp_path / "all.jsonl", range(500))
    numbered(tmp_path / "best.jsonl", range(100))
    sources = {name: {"inputs": f"{name}.jsonl", "weight": 1} for name in ("all", "best")}
    recipe = {"sources": sources, "clean": {"dedup": "exact"}, "tokens": 400}
    told = r"(?s)best ran out of data at 0 of its 200 tokens.*allow_short: true.*best: 100 read.* 0 left after the"
    for _ in range(2):
        with pytest.raises(etl.InputError, match=told):
            run(recipe)
    assert not list((tmp_path / "out/mix").glob("*.parquet"))
    with pytest.raises(etl.InputError):
        etl.read(tmp_path / "out")
    assert run({**recipe, "allow_short": True}).tokens == 200


def test_a_source_that_is_too_small_fails_the_run_before_a_larger_one_is_cleaned(run, tmp_path):
    numbered(tmp_path / "web.jsonl", range(500))
    numbered(tmp_path / "math.jsonl", range(20))
    web = {"inputs": "web.jsonl", "weight": 1, "clean": {"dedup": "exact"}}
    math = {"inputs": "math.jsonl", "weight": 1, "max_repeats": 2, "clean": {"where": "n < 10"}}
    told = r"(?s)math can give at most 80 of its 200 tokens.*math: 20 read, 10 left .*excluded_by_where 10"
    with pytest.raises(etl.InputError, match=told):
        run({"sources": {"web": web, "math": math}, "tokens": 400})
    assert not (tmp_path / "out/sources/web").exists()


def test_a_dry_run_estimates_tokens_epochs_disk_and_shortfall_and_writes_nothing(run, tmp_path):
    write_jsonl(tmp_path / "web.jsonl", [{"text": text, "n": n} for n, text in enumerate(documents(1000) * 30)])
    numbered(tmp_path / "math.jsonl", range(100))
    assert (tmp_path / "web.jsonl").stat().st_size > 8 << 20  # so that only a sample is read
    web = {"inputs": "web.jsonl", "weight": 9, "clean": {"min_chars": 300}, "select": {"by": "n", "top": 0.5}}
    recipe = {
        "sources": {"web": web, "math": {"inputs": "math.jsonl", "weight": 1, "max_repeats": 2}},
        "tokens": 20_000,
    }
    planned = run(recipe, dry_run=True)
    of_web, of_math = planned.about["estimates"]
    kept = [text for text in documents(1000) * 30 if len(text) >= 300]
    assert of_web["documents"] == pytest.approx(len(kept), rel=0.1)
    assert of_web["tokens"] == pytest.approx(sum(map(len, kept)) / 4 / 2, rel=0.1)
    assert (of_web["share"], of_web["short_by"], of_web["fails"]) == (18_000, 0, False)
    assert [of_math[key] for key in ("tokens", "epochs", "short_by", "fails")] == [400, 5, 1200, True]
    assert "so the run is likely to fail" in str(planned) and planned.about["disk"] > of_web["bytes"] > 0
    assert not (tmp_path / "out").exists()


def test_a_condition_for_all_sources_on_a_column_of_one_is_refused_before_any_work(run, tmp_path):
    numbered(tmp_path / "a.jsonl", range(10))
    sources = {"a": {"inputs": "a.jsonl", "keep": ["n"]}, "b": {"inputs": "a.jsonl"}}
    with pytest.raises(etl.UsageError, match="sources/b has no column n"):
        run({"sources": sources, "clean": {"where": "n > 4"}})
    assert not (tmp_path / "out").exists()
    assert run({"sources": sources, "clean": {"where": "n > 4 or n is null"}}).rows.kept == 15


@pytest.mark.parametrize(
    ("condition", "is_never_true"),
    [
        ("m > 1 and abs(n) + 1 > 2", True),
        ("not (n in (1, 2) or n between 4 and 5)", True),
        ("(m > 1 and n > 1) or n < 0", True),
        ("n.year > 1 or source = 'b'", False),
        ("not (n > 1 and m > 1)", False),
        ("n is null", False),
        ("greatest(n, m) > 1", False),
    ],
)
def test_a_condition_that_a_missing_column_makes_false_is_recognized(condition, is_never_true):
    assert never_holds_without(condition, {"n"}) == ("n" if is_never_true else None)
