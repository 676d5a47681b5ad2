import json
import random
import shutil
from dataclasses import replace
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

import etl
from etl.text.tokens import encoder, engines, prefixes
from etl.text.tokens.tokenizer import load_tokenizer
from tests.support import digests, documents, manifest, write_jsonl

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
SMOL, ROBERTA, T5 = "HuggingFaceTB/SmolLM2-135M-Instruct", "FacebookAI/roberta-base", "google-t5/t5-small"
QWEN_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def qwen_shaped():
    """GPT-2's merges, and behind them enough made-up ones that real texts reach ids above 150,000."""
    model = json.loads(reference(GPT2).backend_tokenizer.to_str())["model"]
    vocabulary = {token: id for token, id in model["vocab"].items() if token != "<|endoftext|>"}
    merges = [tuple(pair) for pair in model["merges"]]
    words = [token for token in vocabulary if token.isascii() and token.isalpha()][:400]
    for pair in ((a, b) for a in words for b in words):
        if len(vocabulary) < 151_000 and "".join(pair) not in vocabulary:
            vocabulary["".join(pair)] = len(vocabulary)
            merges.append(pair)
    built = Tokenizer(models.BPE(vocabulary, merges))
    built.normalizer, built.decoder = normalizers.NFC(), decoders.ByteLevel()
    built.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Split(Regex(QWEN_SPLIT), "isolated"), pre_tokenizers.ByteLevel(False, use_regex=False)]
    )
    built.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    built.add_tokens(["<tool_call>"])
    return PreTrainedTokenizerFast(tokenizer_object=built, eos_token="<|im_end|>", pad_token="<|endoftext|>")


@cache
def reference(name):
    return qwen_shaped() if name == "qwen" else AutoTokenizer.from_pretrained(name)


@cache
def resolved(name, engine="auto"):
    return load_tokenizer(reference(name), engine)


def awkward_texts(tokenizer, count=500):
    rng = random.Random(1)
    blocks = [(0, 0x80), (0x80, 0x900), (0x1100, 0x1200), (0x1AB0, 0x2100), (0x3000, 0xD800), (0xE000, 0x20100)]
    fixed = [" ", "  ", "\t", "\n", "'s", "\t's", "'LL", "the", "12345", *tokenizer.get_added_vocab()][:30]

    def piece():
        return rng.choice(fixed) if rng.random() < 0.5 else chr(rng.randrange(*rng.choice(blocks)))

    generated = ["".join(piece() for _ in range(rng.randint(1, 40))) for _ in range(count)]
    return [*generated, *documents(20), *documents(5, chinese=True), " " * 3000 + "x", "ab" * 3000]


def run(texts, tokenizer, **options):
    frame = dd.from_pandas(pd.DataFrame({"text": texts}), npartitions=2)
    result = etl.tokenize(frame, tokenizer, **options).compute(scheduler="sync")
    return {name: result[name].tolist() for name in ("input_ids", "attention_mask") if name in result}


def padded(tokenizer, texts, max_length):
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    found = tokenizer(texts, truncation=True, padding="max_length", max_length=max_length)
    return {name: found[name] for name in ("input_ids", "attention_mask")}


@pytest.mark.parametrize(
    ("name", "engine"),
    [
        (GPT2, "fastokens"),
        (SMOL, "fastokens"),
        (ROBERTA, "fastokens"),
        ("qwen", "fastokens"),
        (BERT, "tokie"),
        (T5, "tokenizers"),
    ],
)
def test_ids_equal_those_of_transformers(name, engine):
    texts = awkward_texts(reference(name))
    assert resolved(name).engine == engine
    assert run(texts, resolved(name), max_length=24) == padded(reference(name), texts, 24)
    assert run(texts, resolved(name), layout="ragged") == {"input_ids": reference(name)(texts)["input_ids"]}


@pytest.mark.parametrize(("name", "engine"), [(SMOL, "gigatoken"), (ROBERTA, "gigatoken"), (T5, "transformers")])
def test_the_other_engines_give_the_same_ids(name, engine):
    texts = awkward_texts(reference(name), 200)
    assert run(texts, resolved(name, engine), max_length=24) == padded(reference(name), texts, 24)


@pytest.mark.parametrize("name", ["qwen", BERT])
def test_every_common_character_is_exact(name):
    ranges = [(0, 0x3500), (0x9F00, 0xAD00), (0xD700, 0xD800), (0xF800, 0x10000), (0x1F300, 0x1F700)]
    texts = [f"a{chr(point)}b {chr(point)}1e{chr(point)}\u0323" for span in ranges for point in range(*span)]
    texts += [f"A{chr(point)}b {chr(point)}" for point in range(256)]
    assert run(texts, resolved(name), layout="ragged")["input_ids"] == reference(name)(texts)["input_ids"]


def test_an_engine_with_a_known_difference_is_refused():
    with pytest.raises(etl.UsageError, match="gigatoken is not exact with the normalizer NFC"):
        resolved("qwen").with_engine("gigatoken")
    assert "tokie is exact only for BERT" in resolved(T5).describe_engine()


def test_a_missing_engine_is_passed_over(monkeypatch, small):
    monkeypatch.setattr("etl.text.tokens.tokenizer.util.find_spec", lambda name: None)
    assert "tokenizers" in small.with_engine().engine
    assert "fastokens is not installed" in small.with_engine().describe_engine()


def test_an_engine_that_fails_the_probe_is_passed_over(small):
    wrong = replace(small, probe=[("river", [1, 2, 3])]).with_engine()
    assert (wrong.engine, "fastokens differs from transformers on 'river'" in wrong.why) == ("tokenizers", True)


@pytest.mark.parametrize("padding", ["left", "right"])
@pytest.mark.parametrize("truncation", ["left", "right"])
def test_the_padding_and_truncation_sides_are_honoured(padding, truncation):
    tokenizer = AutoTokenizer.from_pretrained(BERT, padding_side=padding, truncation_side=truncation)
    texts = documents(30, words=(1, 30))
    assert run(texts, tokenizer, max_length=16) == padded(tokenizer, texts, 16)
    cut = tokenizer(texts, truncation=True, max_length=16)["input_ids"]
    assert run(texts, tokenizer, layout="ragged", max_length=16) == {"input_ids": cut}


def test_a_very_long_text_gives_the_reference_ids():
    texts = [" ".join(documents(2500))[:650_000]]
    assert run(texts, resolved(GPT2)) == padded(reference(GPT2), texts, 1024)


@pytest.mark.parametrize("name", [GPT2, SMOL, ROBERTA, "qwen", BERT])
def test_a_text_cut_at_any_boundary_gives_the_start_of_its_ids(name):
    tokenizer, rng = reference(name), random.Random(2)
    assert prefixes.allows_cuts(engines.outline(tokenizer.backend_tokenizer.to_str().encode()))
    joints = [f"{letter}{mark}" for letter in ("a", "'l", "S", "字") for mark in (" ", "\n", "，", "。", " \u0301")]
    pieces = [text[:6] for text in awkward_texts(tokenizer)] + list(tokenizer.get_added_vocab())
    texts = ["".join(rng.choice(pieces) + rng.choice(joints) for _ in range(6)) + "end" for _ in range(300)]
    whole = tokenizer(texts, add_special_tokens=False)["input_ids"]
    for size in range(0, 60, 4):
        starts = prefixes.shorten(pa.array(["skipped", *texts])[1:], size).to_pylist()
        assert sum(map(str.__ne__, starts, texts)) > 200
        for start, ids, expected in zip(
            starts, tokenizer(starts, add_special_tokens=False)["input_ids"], whole, strict=True
        ):
            assert ids == expected[: len(ids)], start


@pytest.mark.parametrize(
    "change",
    [
        lambda built: built.add_tokens(["the river"]),
        lambda built: setattr(built, "normalizer", normalizers.Replace(" ", "")),
        lambda built: setattr(built, "pre_tokenizer", pre_tokenizers.ByteLevel(use_regex=False)),
        lambda built: setattr(built, "pre_tokenizer", pre_tokenizers.Split(Regex(r"\S+ \S+"), "isolated")),
        lambda built: setattr(built, "pre_tokenizer", None),
    ],
)
def test_no_text_is_cut_where_a_token_could_span_the_boundary(small_tokenizer, change):
    built = Tokenizer.from_file(f"{small_tokenizer}/tokenizer.json")
    assert prefixes.allows_cuts(engines.outline(built.to_str().encode()))
    change(built)
    assert not prefixes.allows_cuts(engines.outline(built.to_str().encode()))


def test_a_text_whose_start_has_too_few_ids_is_read_whole():
    texts = [" " * 500 + "a " + "river " * count for count in range(20)]
    frame = dd.from_pandas(pd.DataFrame({"text": texts}), npartitions=1)
    found = etl.tokenize(frame, resolved(BERT), max_length=12).compute(scheduler="sync")
    assert found["input_ids"].tolist() == padded(reference(BERT), texts, 12)["input_ids"]
    assert found["_cut"].tolist() == [count > 9 for count in range(20)]


def test_the_mask_is_one_on_an_end_token_in_the_text(small):
    found = run(["a<|end|>"], small, max_length=4)
    assert found["input_ids"][0][1:] == [small.framing.end] * 3
    assert found["attention_mask"] == [[1, 1, 0, 0]]


def test_truncation_and_padding_saved_in_the_file_change_nothing(small, small_tokenizer, tmp_path):
    folder = shutil.copytree(small_tokenizer, tmp_path / "saved")
    saved = Tokenizer.from_file(str(folder / "tokenizer.json"))
    saved.enable_truncation(5)
    saved.enable_padding(length=300)
    saved.save(str(folder / "tokenizer.json"))
    for engine in ("auto", "reference"):
        assert run(documents(5), folder, layout="ragged", engine=engine) == run(documents(5), small, layout="ragged")


def test_a_tokenizer_written_in_python_works():
    tokenizer = ByT5Tokenizer()
    assert run(documents(5), tokenizer, max_length=64) == padded(tokenizer, documents(5), 64)


def test_remote_code_runs_only_when_trusted(small_tokenizer, tmp_path, client):
    folder = shutil.copytree(small_tokenizer, tmp_path / "custom")
    (folder / "shouting.py").write_text(
        "from transformers import PreTrainedTokenizerFast\n\n"
        "class Shouting(PreTrainedTokenizerFast):\n"
        "    def __call__(self, texts, **options):\n"
        "        return super().__call__([text.upper() for text in texts], **options)\n"
    )
    config = json.loads((folder / "tokenizer_config.json").read_text())
    config |= {"tokenizer_class": "Shouting", "auto_map": {"AutoTokenizer": [None, "shouting.Shouting"]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    with pytest.raises(etl.InputError, match="--trust-remote-code"):
        load_tokenizer(folder)
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", ["river"]))
    etl.write_parquet(etl.tokenize(docs, folder, layout="ragged", trust_remote_code=True), tmp_path / "out")
    expected = AutoTokenizer.from_pretrained(small_tokenizer)("RIVER")["input_ids"]
    assert pd.read_parquet(tmp_path / "out")["input_ids"][0].tolist() == expected


@pytest.mark.parametrize(("name", "message"), [("./nowhere", "no tokenizer folder"), (__file__, "Pass the folder")])
def test_an_unknown_tokenizer_says_what_to_do(name, message):
    with pytest.raises(etl.InputError, match=message):
        load_tokenizer(name)


def test_a_large_vocabulary_and_kept_columns_survive_in_parquet(tmp_path, client):
    row = {"text": "<|im_start|>hi", "id": "007", "n": 9007199254740993, "tags": ["a", "b"]}
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", [row]))
    tokens = etl.tokenize(docs, resolved("qwen"), max_length=3, dtype="int64", keep=["id", "n", "tags"])
    summary = etl.write_parquet(tokens, tmp_path / "out")
    table = pa.parquet.read_table(tmp_path / "out")
    (found,) = table.to_pylist()
    assert found["input_ids"][::2] == [151_001, 151_000]
    assert table.schema.field("input_ids").type.value_type == pa.int64()
    assert (found["id"], found["n"], found["tags"]) == ("007", 9007199254740993, ["a", "b"])
    assert "2, 0 rows cut, 33.3% padding" in str(summary)


def test_a_full_cache_rebuilds_the_engine(small, monkeypatch):
    monkeypatch.setattr(encoder, "_CACHE_LIMIT", 100)
    running, texts = encoder.Encoder(small.definition, "fastokens"), pa.array(documents(5, chinese=True))
    first, engine = running.encode(texts), running._engine
    assert np.array_equal(running.encode(texts).ids, first.ids)
    assert running._engine is not engine


def test_a_mismatch_redoes_every_part_of_that_engine_with_another(small, tmp_path, client):
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", documents(200)), split_size=8000)
    etl.write_parquet(etl.tokenize(docs, small, max_length=32), tmp_path / "right")

    def sabotage(on):
        # Always wrong in a row's place that is seldom checked, and wholly wrong in the last partition only.
        if not on:
            engines.Fastokens.encode = engines.Fastokens.honest
            return
        engines.Fastokens.honest = engines.Fastokens.encode

        def encode(self, texts):
            ids, offsets = self.honest(texts)
            ids = ids.copy()
            ids[slice(None) if texts[-1].as_py().startswith("0-199 ") else 0] += 1
            return engines.Ragged(ids, offsets)

        engines.Fastokens.encode = encode

    client.run(sabotage, True)
    try:
        summary = etl.write_parquet(etl.tokenize(docs, small, max_length=32), tmp_path / "out")
    finally:
        client.run(sabotage, False)
    assert digests(tmp_path / "out") == digests(tmp_path / "right")
    assert manifest(tmp_path / "out")["methods"] == ["gigatoken"]
    assert "fastokens differed from transformers" in summary.notes[0]
