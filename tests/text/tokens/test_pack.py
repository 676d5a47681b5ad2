from collections import Counter
from unittest.mock import Mock

import dask.dataframe as dd
import pyarrow as pa
import pytest
from tokenizers import Tokenizer

import etl
from etl.base import rows
from etl.run.corpus import passes, scatter
from etl.text.shuffle import shuffle
from etl.text.tokens import pack as packing
from etl.text.tokens.pack import pack
from etl.text.validation import split_validation
from tests.outputs import column, packed_pieces, receipts, rejects
from tests.support import digests, documents, manifest, write_jsonl

pytestmark = pytest.mark.usefixtures("client")
WIDTH, END = 96, 0
TEXTS = [
    *documents(150, words=(1, 70)),
    "it ends by itself<|end|>",
    "<|end|> comes first",
    *documents(2, 1, words=(400, 500)),
]


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(packing, "PART_TOKENS", 3000)


@pytest.fixture(scope="module")
def docs(tmp_path_factory):
    return etl.read(write_jsonl(tmp_path_factory.mktemp("in") / "a.jsonl", [*TEXTS, {"text": None}]), split_size="8KiB")


@pytest.fixture(scope="module")
def expected(small_tokenizer):
    encoded = [each.ids for each in Tokenizer.from_file(f"{small_tokenizer}/tokenizer.json").encode_batch(TEXTS)]
    return [ids if ids[-1] == END else [*ids, END] for ids in encoded]


def flat(nested):
    return [item for items in nested for item in items]


def test_packed_is_every_document_in_order_with_only_the_last_row_padded(tmp_path, docs, small, expected):
    summary = etl.write_parquet(etl.tokenize(docs, small, layout="packed", max_length=WIDTH), tmp_path)
    found = packed_pieces(tmp_path)
    assert min(docs.npartitions, summary.files) > 2
    assert flat(flat(found)) == flat(expected)
    assert {len(row) for row in column(tmp_path, "input_ids")} == {WIDTH}
    assert all(len(flat(row)) == WIDTH for row in found[:-1])
    assert all(piece[-1] == END for row in found for piece in row[:-1])
    assert sum(map(len, found)) < len(expected) + len(found)
    assert (summary.tokens, summary.counts["padding"]) == (len(flat(expected)), -len(flat(expected)) % WIDTH)
    assert (summary.rows.read, summary.rows.kept) == (len(TEXTS) + 1, len(TEXTS))
    assert "% padding" in str(summary)


def test_best_fit_splits_only_documents_longer_than_a_row(tmp_path, docs, small, expected):
    summary = etl.write_parquet(etl.tokenize(docs, small, layout="best-fit", max_length=WIDTH, dtype="int64"), tmp_path)
    chunks = [ids[start : start + WIDTH] for ids in expected for start in range(0, len(ids), WIDTH)]
    assert sorted(flat(packed_pieces(tmp_path))) == sorted(chunks)
    assert summary.tokens == len(flat(expected))
    assert etl.read(tmp_path, text_column="input_ids").dtypes["input_ids"].pyarrow_dtype.value_type == pa.int64()


@pytest.mark.parametrize("layout", ["padded", "ragged", "packed", "best-fit"])
def test_tokens_in_equal_tokens_out_with_a_shuffle_and_a_split(tmp_path, docs, small, expected, layout):
    mixed = shuffle(split_validation(docs, 0.2))
    summary = etl.write_parquet(etl.tokenize(mixed, small, layout=layout, max_length=2048), tmp_path)
    found = Counter()
    for side in (tmp_path / "train", tmp_path / "validation"):
        ids = flat(column(side, "input_ids"))
        mask = [1] * len(ids) if layout == "ragged" else flat(column(side, "attention_mask"))
        found.update(token for token, real in zip(ids, mask, strict=True) if real)
    wanted = Counter(flat(expected))
    if layout in ("padded", "ragged"):
        wanted[END] = 2  # those in the texts
    assert found == wanted
    assert summary.tokens == wanted.total()
    assert 0 < summary.counts["validation_tokens"] < summary.tokens / 2
    assert (summary.rows.read, summary.rows.kept) == (len(TEXTS) + 1, len(TEXTS))


@pytest.mark.parametrize("layout", ["packed", "best-fit"])
def test_the_summary_tells_documents_from_rows_on_both_sides(tmp_path, docs, small, layout):
    split = split_validation(docs, 0.2)
    summary = etl.write_parquet(etl.tokenize(split, small, layout=layout, max_length=WIDTH), tmp_path)
    sides = split.dropna(subset="text")[["_split", "_reason"]].compute()["_split"].value_counts()
    told = [
        f"{sides[side]} documents into {len(column(tmp_path / side, 'input_ids'))} rows for {side}"
        for side in ("train", "validation")
    ]
    assert f"packed {told[0]}, and {told[1]}" in summary.notes


@pytest.mark.parametrize("layout", ["packed", "best-fit"])
def test_no_token_is_lost_without_a_sink_either(docs, small, expected, layout):
    table = rows.to_table(etl.tokenize(docs, small, layout=layout, max_length=WIDTH).compute())
    assert sorted(rows.real_tokens(table)[0]) == sorted(flat(expected))


def test_a_budget_is_met_exactly_and_the_last_document_still_ends(tmp_path, docs, small, expected):
    summary = etl.write_parquet(etl.tokenize(docs, small, layout="packed", max_length=WIDTH), tmp_path, tokens=5003)
    assert flat(flat(packed_pieces(tmp_path))) == [*flat(expected)[:5002], END]
    assert summary.tokens == 5003
    assert summary.rows.read == summary.rows.kept == flat(expected)[:5002].count(END) + 1
    assert f"packed {summary.rows.kept} documents into {-(-5003 // WIDTH)} rows" in summary.notes


def test_rows_that_are_tokenized_already_lose_their_padding_and_keep_wide_ids(tmp_path):
    table = pa.table(
        {"input_ids": [[70_000, 9, 1], [1, 5, 6], [1, 1, 1]], "attention_mask": [[1, 1, 0], [0, 1, 1], [0, 0, 0]]}
    )
    frame = dd.from_pandas(rows.to_frame(table), npartitions=2)
    summary = etl.write_parquet(pack(frame, 4, end_token_id=9, pad_token_id=1), tmp_path)
    assert column(tmp_path, "input_ids") == [[70_000, 9, 5, 6], [9, 1, 1, 1]]
    assert column(tmp_path, "document_lengths") == [[2, 2], [1]]
    assert summary.rows.rejected == {"no_tokens": 1}


def test_packed_rows_can_be_shuffled_and_are_not_counted_as_input(tmp_path, docs, small, expected):
    summary = etl.write_parquet(shuffle(etl.tokenize(docs, small, layout="packed", max_length=WIDTH)), tmp_path)
    assert (summary.rows.kept, summary.tokens) == (len(TEXTS), len(flat(expected)))


def test_what_cannot_be_packed_is_refused(docs, small):
    with pytest.raises(etl.UsageError, match="several documents"):
        etl.tokenize(docs, small, layout="packed", keep=["text"])
    with pytest.raises(etl.UsageError, match=r"etl\.tokenize first"):
        pack(docs, 8, end_token_id=0)


@pytest.mark.parametrize(("layout", "has_hops"), [("best-fit", False), ("packed", True)])
def test_shuffling_the_ids_gives_the_bytes_of_shuffling_the_text(tmp_path, small, monkeypatch, layout, has_hops):
    if has_hops:
        monkeypatch.setattr(scatter, "SLOT_BITS", 1)
        monkeypatch.setattr(passes, "PARTITION_BYTES", 8000)
    path = write_jsonl(tmp_path / "a.jsonl", ["", *TEXTS[:80], {"text": None}, "", *TEXTS[80:]])
    shuffled = shuffle(split_validation(etl.read(path, split_size="8KiB"), 0.2) if has_hops else etl.read(path), seed=5)
    packed = etl.tokenize(shuffled, small, layout=layout, max_length=WIDTH, provenance=True)
    ids, text = tmp_path / "ids", tmp_path / "text"
    # Under a budget the text is shuffled first, so that only the drawn rows are tokenized.
    ours, theirs = etl.write_parquet(packed, ids), etl.write_parquet(packed, text, tokens=10**9)
    assert not receipts(ids, "pass.2.*") and receipts(text, "pass.2.*")
    assert bool(receipts(ids, "pass.1.shuffle*")) == has_hops
    assert ours.files > 2 and digests(ids) == digests(text)
    assert (ours.rows, ours.tokens, manifest(ids)["counts"]) == (theirs.rows, theirs.tokens, manifest(text)["counts"])
    assert sorted(rejects(ids), key=str) == sorted(rejects(text), key=str) != []


def test_padding_may_be_an_id_that_two_bytes_do_not_hold(tmp_path):
    ids = dd.from_pandas(rows.to_frame(pa.table({"input_ids": [[1, 2], [65_535]]})), npartitions=1)
    etl.write_parquet(pack(ids, 7, end_token_id=9, pad_token_id=-1), tmp_path)
    assert column(tmp_path, "input_ids") == [[1, 2, 9, 65_535, 9, -1, -1]]


@pytest.mark.parametrize("engines", [("fastokens", "reference"), ("reference", "fastokens")])
def test_a_shuffle_of_ids_is_resumed_with_another_engine(tmp_path, small, monkeypatch, engines):
    docs, out = etl.read(write_jsonl(tmp_path / "a.jsonl", TEXTS), split_size="2KiB"), tmp_path / "out"
    first, second = (etl.tokenize(shuffle(docs), small.with_engine(name), layout="best-fit") for name in engines)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(passes.Pass, "end", Mock(side_effect=KeyboardInterrupt))
        etl.write_parquet(first, out)
    next((out / ".etl/receipts").glob("pass.1.*-0000000.json")).unlink()
    done = receipts(out, "pass.1.*")
    assert etl.write_parquet(second, out).rows == etl.write_parquet(first, tmp_path / "whole").rows
    assert docs.npartitions > 12 and digests(out) == digests(tmp_path / "whole")
    assert done.items() <= receipts(out, "pass.1.*").items()
