import re

import numpy as np
import pytest

import etl
from etl.base import rows
from etl.run.corpus import front, passes, scatter
from etl.run.write import parts
from etl.sinks.measure import Tokens
from etl.text.dedup.stage import deduplicate
from etl.text.shuffle import shuffle
from etl.text.validation import split_validation
from tests.outputs import column, receipts, rejects
from tests.support import digests, write_jsonl

pytestmark = pytest.mark.usefixtures("client")
COUNT = 2000


@pytest.fixture(autouse=True)
def small_partitions(monkeypatch):
    monkeypatch.setattr(passes, "PARTITION_BYTES", 80_000)


@pytest.fixture
def docs(tmp_path):
    lines = [{"n": n, "text": f"text {n % 1500}", "tags": [n]} for n in range(COUNT)]
    path = write_jsonl(tmp_path / "in/a.jsonl", lines)
    path.write_text("{broken\n" + path.read_text())
    return etl.read(path.parent, split_size="32KiB")


def test_every_row_comes_once_and_from_anywhere_in_the_corpus(tmp_path, docs):
    summary = etl.write_parquet(shuffle(docs), tmp_path / "out")
    order = column(tmp_path / "out", "n")
    assert min(docs.npartitions, summary.files) > 2
    assert sorted(order) == list(range(COUNT))
    assert column(tmp_path / "out", "tags") == [[n] for n in order]
    assert abs(np.corrcoef(order, range(COUNT))[0, 1]) < 0.08
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.08
    assert (summary.rows.read, summary.rows.rejected) == (COUNT + 1, {"bad_json": 1})


def test_the_seed_alone_decides_the_order(tmp_path, docs):
    def lazily(seed):
        return rows.kept(rows.to_table(shuffle(docs, seed=seed).compute()))["n"].to_pylist()

    etl.write_parquet(shuffle(docs, seed=3), tmp_path / "out")
    assert column(tmp_path / "out", "n") == lazily(3) != lazily(4)


def test_stages_and_own_code_before_and_after_are_accounted_for(tmp_path, docs):
    mixed = shuffle(deduplicate(docs[docs["n"] >= 10].repartition(npartitions=2)))
    mixed = etl.filter_text(mixed[mixed["n"] != 700].repartition(npartitions=2), min_chars=7)
    summary = etl.write_parquet(mixed, tmp_path / "out")
    assert summary.rows.rejected == {"bad_json": 1, "dropped_by_user": 11, "duplicate": 490, "too_short": 10}
    assert (summary.rows.read, summary.rows.kept) == (COUNT + 1, len(column(tmp_path / "out", "n")))


def test_a_lost_part_is_made_again_and_the_others_are_left_alone(tmp_path, docs):
    out = tmp_path / "out"
    first, whole = etl.write_parquet(shuffle(docs), out), digests(out)
    untouched = receipts(out, "part-00000*")
    (out / "part-00001.parquet").unlink()
    assert etl.write_parquet(shuffle(docs), out).rows == first.rows
    assert (digests(out), receipts(out, "part-00000*")) == (whole, untouched)


def test_a_shuffle_that_stopped_halfway_redoes_only_what_it_lacks(tmp_path, docs, monkeypatch):
    def stop(*arguments):
        raise KeyboardInterrupt

    out = tmp_path / "out"
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(parts.PartsJob, "write_files", stop)
        etl.write_parquet(shuffle(docs), out)
    (out / ".etl/receipts/pass.1.scatter-0000001.json").unlink()
    next((out / ".etl/staging").glob("pass.1.scatter-0000002*")).write_bytes(b"cut")
    done = receipts(out, "pass.1.scatter-000000[!12]*")
    assert etl.write_parquet(shuffle(docs), out).rows == etl.write_parquet(shuffle(docs), tmp_path / "whole").rows
    assert digests(out) == digests(tmp_path / "whole")
    assert done and done.items() <= receipts(out, "pass.*").items()


def test_more_input_or_another_seed_is_refused(tmp_path, docs):
    etl.write_parquet(shuffle(docs), tmp_path / "out")
    with pytest.raises(etl.OutputError, match="seed 0, and this run has seed 1"):
        etl.write_parquet(shuffle(docs, seed=1), tmp_path / "out")
    write_jsonl(tmp_path / "in/b.jsonl", [{"n": 1, "text": "more", "tags": [1]}])
    with pytest.raises(etl.OutputError, match=r"b\.jsonl is new"):
        etl.write_parquet(shuffle(etl.read(tmp_path / "in", split_size="32KiB")), tmp_path / "out")


def test_a_budget_takes_the_start_of_the_shuffled_order(tmp_path, docs, small):
    tokens = etl.tokenize(shuffle(docs), small, layout="ragged", keep=["n"])
    summary = etl.write_parquet(tokens, tmp_path / "some", tokens=1001)
    etl.write_parquet(tokens, tmp_path / "all")
    assert summary.tokens == sum(map(len, column(tmp_path / "some", "input_ids"))) == 1001
    assert column(tmp_path / "some", "n") == column(tmp_path / "all", "n")[: summary.rows.kept]


def test_no_text_is_on_both_sides_of_a_validation_split(tmp_path, docs):
    def held_out(name, seed):
        etl.write_parquet(split_validation(docs, 0.1, seed=seed), tmp_path / name)
        train, validation = (column(tmp_path / name / side, "text") for side in ("train", "validation"))
        assert len(train) + len(validation) == COUNT
        assert not set(train) & set(validation)
        return validation

    assert 150 < len(held_out("a", 0)) < 250
    assert held_out("b", 0) != held_out("c", 1)
    assert digests(tmp_path / "a") == digests(tmp_path / "b")


def test_datasets_finds_both_sides(tmp_path, docs):
    import datasets

    etl.write_parquet(split_validation(docs, 0.1), tmp_path / "out")
    loaded = datasets.load_dataset(str(tmp_path / "out"), cache_dir=str(tmp_path / "cache"))
    assert {side: loaded[side].column_names for side in loaded} == {
        key: ["n", "text", "tags"] for key in ("train", "validation")
    }


@pytest.mark.parametrize("share", [0, 1, 5, float("nan")])
def test_a_share_outside_zero_to_one_is_refused(docs, share):
    with pytest.raises(etl.UsageError, match="between 0 and 1"):
        split_validation(docs, share)


@pytest.mark.parametrize(
    ("most_bytes", "slot_bits", "options", "staged"),
    [
        (30, 7, {}, "front"),
        (30, 1, {"layout": "best-fit", "max_length": 32}, "front"),
        (0.01, 7, {}, "scatter"),
    ],
)
def test_a_small_budget_stages_only_the_front_of_the_shuffle_and_gives_the_same_output(
    tmp_path, docs, small, monkeypatch, most_bytes, slot_bits, options, staged
):
    """With too low a guess of the bytes for a token, the front is too short, and all rows are staged after all."""
    monkeypatch.setattr(passes, "PARTITION_BYTES", 8000)
    monkeypatch.setattr(scatter, "SLOT_BITS", slot_bits)
    monkeypatch.setattr(Tokens, "most_bytes", most_bytes)
    tokens, out, plain = etl.tokenize(shuffle(docs), small, **options), tmp_path / "out", tmp_path / "plain"
    budget = {"tokens": 700 if staged == "front" else 4000, "max_repeats": 2}
    summary = etl.write_parquet(tokens, out, **budget)
    assert {re.match(r"pass\.1\.([a-z]+)", name)[1] for name in receipts(out, "pass.1.*")} >= {staged, "end"}
    assert not receipts(out, "pass.1.scatter*" if staged == "front" else "pass.1.front*")
    monkeypatch.setattr(front, "steps_to_stage", lambda *_: None)
    expected = etl.write_parquet(tokens, plain, **budget)
    assert (summary.rows, summary.tokens, summary.about) == (expected.rows, budget["tokens"], expected.about)
    assert (digests(out), rejects(out)) == (digests(plain), rejects(plain))


def test_a_front_is_staged_only_for_a_small_share():
    assert front.steps_to_stage(48, 1000, 1) == front.STEPS // 20 + 1
    assert front.steps_to_stage(499, 1000, 1) is front.steps_to_stage(float("inf"), 1000, 1) is None
