import json
import os
import shutil
import subprocess
import sys

import pyarrow as pa
import pytest

from etl.text.tokens import cache, encoder
from etl.text.tokens import tokenizer as tokenizers
from etl.text.tokens.tokenizer import load_tokenizer
from tests.support import documents


@pytest.fixture(autouse=True)
def entries(tmp_path, monkeypatch):
    monkeypatch.setenv("ETL_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache/tokenizers"


@pytest.fixture
def folder(small_tokenizer, tmp_path):
    return shutil.copytree(small_tokenizer, tmp_path / "model")


def test_a_second_use_imports_no_transformers(folder):
    first = load_tokenizer(folder)
    script = (
        "import sys; from etl.text.tokens.tokenizer import load_tokenizer;"
        "print(load_tokenizer(sys.argv[1]).definition.sha256, 'transformers' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True, check=True)
    assert printed.stdout.split() == [first.definition.sha256, "False"]
    assert load_tokenizer(folder) == first


def test_a_hub_name_is_cached_for_its_commit(monkeypatch):
    name = "google-bert/bert-base-uncased"
    first, entry = load_tokenizer(name), cache.entry_for(name, "auto")
    monkeypatch.delattr(tokenizers, "_resolve")
    assert load_tokenizer(name) == first
    monkeypatch.setattr(cache, "_hub_commit", lambda name: "0" * 40)
    assert cache.entry_for(name, "auto") != entry


def test_an_edit_that_keeps_the_size_and_time_is_seen(folder):
    file = folder / "tokenizer_config.json"
    settings = json.loads(file.read_text())
    for side in ("right", "left"):
        file.write_text(json.dumps({**settings, "padding_side": side}).ljust(2000))
        os.utime(file, (1, 1))
        assert load_tokenizer(folder).framing.pads_left == (side == "left")


def test_another_engine_or_version_has_another_entry(folder, monkeypatch):
    assert [load_tokenizer(folder, engine).engine for engine in ("auto", "reference")] == ["fastokens", "tokenizers"]
    entry = cache.entry_for(str(folder), "auto")
    monkeypatch.setattr(cache.metadata, "distributions", lambda name: [])
    assert cache.entry_for(str(folder), "auto") != entry


def test_a_damaged_entry_is_made_anew(folder, entries):
    first = load_tokenizer(folder)
    (entry,) = entries.iterdir()
    whole = entry.read_bytes()
    for damaged in (b"", whole[:100], whole[:500] + bytes([whole[500] ^ 1]) + whole[501:]):
        entry.write_bytes(damaged)
        assert load_tokenizer(folder) == first
        assert entry.read_bytes() == whole


def test_a_cache_that_cannot_be_written_fails_nothing(folder, entries):
    entries.parent.write_text("not a folder")
    assert load_tokenizer(folder).engine == "fastokens"


def test_neither_code_nor_a_pickle_is_cached(folder, entries):
    load_tokenizer(folder, trust_remote_code=True)
    load_tokenizer(folder, "transformers")
    assert not entries.exists()


def test_only_the_newest_entries_stay(folder, entries, monkeypatch):
    monkeypatch.setattr(cache, "_MOST_ENTRIES", 1)
    load_tokenizer(folder, "reference")
    load_tokenizer(folder)
    assert list(entries.iterdir()) == [cache.entry_for(str(folder), "auto")]


def test_a_fast_engine_is_built_only_once_there_is_enough_text(small, monkeypatch):
    texts = pa.array(documents(5))
    monkeypatch.setattr(encoder, "_LITTLE_TEXT", texts.nbytes + 1)
    running = encoder.Encoder(small.definition, small.engine, starts_slowly=True)
    first = running.encode(texts).ids.tolist()
    assert running._engine is None
    assert running.encode(texts).ids.tolist() == first
    assert running._engine is not None
