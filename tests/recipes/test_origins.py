"""Each document of a recipe's result leads back to the line of the input that it came from."""

import json
import shutil

import dask.dataframe as dd
import pandas as pd
import pytest

from etl.base.storage import Location
from etl.report.origin import origins_of
from etl.report.output_rows import parts_of, rows_from
from etl.report.passages import decoder_of, documents_of
from etl.run.corpus import passes
from etl.run.output import Folder
from etl.run.write.parts import PartsJob
from tests.cli.in_process import invoke, printed
from tests.support import digests, documents, manifest, write_jsonl
from tests.text.chat.stock import CHATML, answer, tokenizer_for, user

WEB, BOOKS = documents(120, words=(5, 60)), documents(40, 1, words=(5, 60))


@pytest.fixture
def sources(tmp_path):
    pages = [{"text": text, "url": f"https://example.org/{n}", "score": n % 7} for n, text in enumerate(WEB)]
    write_jsonl(tmp_path / "web/a.jsonl", [{"text": "short"}, *pages[:60], pages[3]])
    write_jsonl(tmp_path / "web/b.jsonl", pages[60:])
    write_jsonl(tmp_path / "books.jsonl", [{"text": text, "id": n} for n, text in enumerate(BOOKS)])
    return {"web": {"inputs": "web/", "split_size": "8kB"}, "books": {"inputs": "books.jsonl"}}


def record_at(origin):
    with open(origin.file, "rb") as file:  # noqa: PTH123
        file.seek(origin.position)
        return json.loads(file.readline())


def traced(out):
    """The text of each document or segment in `out`, with its origin."""
    folder = Folder.existing(Location.of(out))
    values = [row.table.to_pylist()[0] for row in rows_from(parts_of(folder), 0)]
    if "input_ids" not in values[0]:
        return [(row["text"], *origins_of(row)) for row in values]
    decode = decoder_of(folder)
    return [(decode(each.ids), each.origin) for row in values for each in documents_of(row)]


def assert_traced(out):
    found = traced(out)
    for text, origin in found:
        record = record_at(origin)
        assert text.removesuffix("<|end|>").strip("\ufffd") in record["text"]
        assert origin.source == ("books" if "id" in record else "web")
        assert (origin.url, origin.id) == (record.get("url"), str(record["id"]) if "id" in record else None)
    assert {origin.source for _, origin in found} == {"web", "books"}


def test_origins_outlast_cleaning_repeats_the_mix_and_packing_and_need_no_earlier_step(
    run, sources, small_tokenizer, tmp_path
):
    sources["web"] |= {"weight": 3, "clean": {"min_chars": 20}, "select": {"by": "score", "repeats": [1, 2]}}
    sources["books"] |= {"weight": 1, "max_repeats": 2}
    packing = {"layout": "best-fit", "max_length": 48, "shuffle": True, "validation": 0.2}
    tokenize = {"tokenizer": str(small_tokenizer), "format": ["parquet", "megatron"], **packing}
    recipe = {"sources": sources, "clean": {"dedup": "exact"}, "tokens": 8000, "keep_text": True, "tokenize": tokenize}
    run(recipe)
    out = tmp_path / "out"
    for step in ("clean", "mix"):
        assert_traced(out / step)
    run(recipe, "another folder")
    assert manifest(out / "tokens")["origins"] == manifest(tmp_path / "another folder/tokens")["origins"]
    for step in ("sources", "clean", "mix"):
        shutil.rmtree(out / step)
    assert_traced(out / "tokens")
    assert traced(out / "tokens-megatron") == traced(out / "tokens")

    origin = traced(out / "tokens")[0][1]
    assert f"from {origin.source}: {origin.file} at position {origin.position}, " in invoke("show", out).stdout
    long = max((record_at(origin)["text"] for _, origin in traced(out / "tokens")), key=len)
    for step in ("tokens", "tokens-megatron"):
        found = printed("grep", out / step, long, "--json")
        assert found and all(match["certain"] and len(match["rows"]) > 1 for match in found)
    columns = ["input_ids", "attention_mask", "document_lengths"]
    assert list(pd.read_parquet(out / "tokens/train")) == columns
    assert len(dd.read_parquet(out / "tokens")) == sum(file["rows"] for file in manifest(out / "tokens")["files"])


@pytest.mark.parametrize(
    "tokenize",
    [{"layout": "packed", "max_length": 48, "shuffle": True}, {"format": "megatron"}, {"tokens": 90_000}, None],
    ids=["packed", "megatron", "own budget", "text"],
)
def test_each_of_several_mixes_is_traced_and_searched(run, sources, small_tokenizer, tmp_path, tokenize):
    weights = {"web": 2, "books": 1}
    mixes = {"a": {"tokens": 1500, "weights": weights}, "b": {"tokens": 900, "weights": weights, "not_in": "a"}}
    tokenize = tokenize and {"tokenizer": str(small_tokenizer), **tokenize}
    is_mixed = "tokens" not in (tokenize or ())
    run({"sources": sources, **({"mixes": mixes} if is_mixed else {}), **({"tokenize": tokenize} if tokenize else {})})
    results = [tmp_path / "out" / mix / ("tokens" if tokenize else "mix") for mix in (mixes if is_mixed else [""])]
    for result in results:
        assert_traced(result)
        origin = traced(result)[0][1]
        [match] = printed("grep", tmp_path / "out", record_at(origin)["text"][:30], "--json")
        assert (match["output"], match["origin"]) == (str(result), origin._asdict())


def test_a_page_is_found_and_the_recipe_is_rebuilt_without_it(run, sources, small_tokenizer, tmp_path):
    recipe = {"sources": sources, "tokenize": {"tokenizer": str(small_tokenizer), "layout": "packed", "max_length": 32}}
    run(recipe)
    [match] = printed("grep", tmp_path / "out", WEB[77], "--json")
    (tmp_path / "blocked.txt").write_text(match["origin"]["url"] + "\n")
    run({**recipe, "clean": {"block_urls": ["blocked.txt"]}}, rebuild=True)
    assert not printed("grep", tmp_path / "out", WEB[77], "--json")
    assert printed("grep", tmp_path / "out", WEB[78], "--json")


def test_tokens_are_made_again_when_the_same_rows_now_come_from_other_places(run, sources, small_tokenizer, tmp_path):
    sources["web"] = {"inputs": "web/", "clean": {"min_chars": 20}}
    recipe = {"sources": sources, "tokenize": {"tokenizer": str(small_tokenizer)}}
    run(recipe)
    before, file = manifest(tmp_path / "out/sources/web")["files"], tmp_path / "web/b.jsonl"
    file.write_text('{"text": "tiny"}\n' + file.read_text())
    run(recipe, rebuild=True)
    assert manifest(tmp_path / "out/sources/web")["files"] == before
    assert_traced(tmp_path / "out/tokens")


def test_rows_that_were_staged_before_the_output_moved_keep_their_origins(run, sources, tmp_path, monkeypatch):
    recipe, write_files = {"sources": sources, "clean": {"language": "any", "dedup": "exact"}}, PartsJob.write_files

    def stopping_in_clean(job, ongoing, *others):
        if ongoing.folder.root.name == "clean":
            raise KeyboardInterrupt
        return write_files(job, ongoing, *others)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PartsJob, "write_files", stopping_in_clean)
        run(recipe)
    (tmp_path / "out").rename(tmp_path / "moved")
    run(recipe, "moved")
    assert_traced(tmp_path / "moved/clean")


def test_a_url_that_is_redacted_is_recorded_only_so(run, small_tokenizer, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"text": WEB[0], "url": "https://a.org/?to=ada@b.org", "id": "ada@b.org"}])
    tokenize = {"tokenizer": str(small_tokenizer)}
    run({"sources": {"web": {"inputs": "a.jsonl"}}, "clean": {"redact": "email"}, "tokenize": tokenize})
    for step in ("sources/web", "clean", "tokens"):
        [(_, origin)] = traced(tmp_path / "out" / step)
        assert (origin.url, origin.id) == ("https://a.org/?to=<EMAIL>", "<EMAIL>")


def test_a_damaged_sidecar_fails_verify_and_is_made_again_with_its_part(run, sources, small_tokenizer, tmp_path):
    recipe, out = {"sources": sources, "tokenize": {"tokenizer": str(small_tokenizer)}}, tmp_path / "out"
    run(recipe)
    sidecar = out / "tokens/.etl/origins/part-00000.parquet.origins"
    whole = sidecar.read_bytes()
    sidecar.write_bytes(whole[::-1])
    assert "is damaged" in invoke("show", out, status=1).stderr
    assert "part-00000.parquet.origins has other bytes" in invoke("verify", out, "--repair", status=1).stdout
    run(recipe)
    assert sidecar.read_bytes() == whole


def test_chats_are_traced(run, tmp_path):
    tokenizer_for(CHATML).save_pretrained(tmp_path / "model")
    chats = [{"id": f"c{n}", "messages": [user(f"river {n}"), answer(f"stone {n}.")]} for n in range(30)]
    write_jsonl(tmp_path / "a.jsonl", chats)
    tokenize = {"tokenizer": "./model", "chat": True, "layout": "best-fit", "max_length": 256, "shuffle": True}
    run({"sources": {"sft": {"inputs": "a.jsonl"}}, "tokens": 500, "keep_text": True, "tokenize": tokenize})
    for step in ("tokens", "mix"):
        found = printed("grep", tmp_path / "out" / step, "stone ", "--json")
        assert found and all(f"stone {match['origin']['id'][1:]}." in match["excerpt"] for match in found)


@pytest.mark.repetition
def test_the_paths_of_the_inputs_do_not_decide_how_rows_are_divided(
    run, sources, small_tokenizer, tmp_path, monkeypatch
):
    monkeypatch.setattr(passes, "PARTITION_BYTES", 8000)
    longer = shutil.copytree(tmp_path / "web", tmp_path / ("w" * 250))
    for name, inputs in (("a", "web/"), ("b", str(longer))):
        both = {"web": {"inputs": inputs, "weight": 3}, "books": {"inputs": "books.jsonl", "weight": 1}}
        run({"sources": both, "tokens": 6000, "tokenize": {"tokenizer": str(small_tokenizer), "shuffle": True}}, name)
    assert digests(tmp_path / "a/tokens") == digests(tmp_path / "b/tokens")


def test_the_signature_of_an_input_url_is_not_recorded(run, minio, bucket, tmp_path):
    minio.fs.pipe(f"{bucket}/a.jsonl", b'{"text": "one"}\n')
    address = minio.fs.url(f"{bucket}/a.jsonl")
    assert "Signature=" in address
    run({"sources": {"web": {"inputs": address}}})
    [(_, origin)] = traced(tmp_path / "out/sources/web")
    assert origin.file == address.partition("?")[0]
