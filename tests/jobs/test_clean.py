import json
import os
import signal

import pandas as pd
import pytest
from click.testing import CliRunner

import etl
from etl.cli.commands.clean import command
from etl.text.dedup.stage import deduplicate
from etl.text.shuffle import shuffle
from tests.outputs import column, receipts
from tests.prose import chinese, edited, english
from tests.support import digests, manifest, run_etl, start_etl, wait_until, write_jsonl


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    texts = [write(seed) for seed in range(150) for write in (english, chinese)]
    texts += [texts[0], edited(texts[2], 0.005, 1) + " more", "too short", None]
    lines = [{"id": f"{n:03d}", "text": text, "meta": {"n": n}} for n, text in enumerate(texts)]
    return write_jsonl(tmp_path_factory.mktemp("raw") / "a.jsonl", lines)


def kill_after(arguments, out, pattern):
    process = start_etl(*arguments)
    wait_until(lambda: len(receipts(out, pattern)) >= 3 or process.poll() is not None)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not (out / ".etl/manifest.json").exists()
    return receipts(out, pattern)


def test_a_killed_clean_keeps_its_signatures_and_the_inputs_columns(tmp_path, corpus):
    arguments = ["clean", corpus, "-o", tmp_path, "--quality", "--dedup", "near", "--split-size", "8KiB", "--json"]
    signed = kill_after([*arguments, "--workers", "1"], tmp_path, "pass.1.signatures-*")
    summary = json.loads(run_etl(*arguments, "--workers", "2").stdout)
    assert signed.items() <= receipts(tmp_path, "pass.1.signatures-*").items()
    rejected = {"missing_text": 1, "near_duplicate": 2, "too_few_words": 1}
    assert (summary["command"], summary["rows"]) == ("clean", {"read": 304, "kept": 300, "rejected": rejected})
    written = pd.read_parquet(tmp_path)
    assert list(written.columns) == ["id", "text", "meta"]
    assert written["id"].tolist() == [f"{n:03d}" for n in range(300)]


def test_a_shuffle_gives_the_same_bytes_on_any_workers_and_after_a_kill(
    tmp_path, client, corpus, small, small_tokenizer
):
    out = tmp_path / "out"
    flags = ["--tokenizer", small_tokenizer, "--layout", "best-fit", "--max-length", "256", "--shuffle", "--seed", "5"]
    arguments = ["tokenize", corpus, "-o", out, *flags, "--split-size", "8KiB", "--workers", "1"]
    kill_after(arguments, out, "pass.1.*-*")
    run_etl(*arguments)
    docs = shuffle(etl.read(corpus, columns=["text"], split_size="8KiB"), seed=5)
    etl.write_parquet(etl.tokenize(docs, small, layout="best-fit", max_length=256), tmp_path / "whole")
    assert digests(out) == digests(tmp_path / "whole")
    assert manifest(out)["rows"] == manifest(tmp_path / "whole")["rows"]


def test_rules_can_be_set_and_the_output_can_be_json_lines(tmp_path, corpus):
    rules = ["--rule", "min-words=2", "--rule", "min_stop_words=off", "--rule", "max_top_2gram=1"]
    run_etl("clean", corpus, "-o", tmp_path, "--quality", *rules, "--format", "jsonl", "--workers", "1")
    assert json.loads((tmp_path / "part-00000.jsonl").read_text().splitlines()[-1])["text"] == "too short"


def test_an_output_named_jsonl_is_one_file_and_a_stray_text_file_is_pointed_out(tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", ["a document"])
    (tmp_path / "in/about.txt").write_text("about this corpus\n")
    shown = run_etl("clean", tmp_path / "in", "-o", tmp_path / "out.jsonl", "--workers", "1").stdout
    assert len((tmp_path / "out.jsonl").read_text().splitlines()) == 2
    assert "1 .txt file among other formats" in shown


def test_every_pass_works_on_s3(tmp_path, client, corpus, small, minio, bucket):
    tokens = etl.tokenize(shuffle(deduplicate(etl.read(corpus))), small, layout="packed", max_length=64)
    summary = etl.write_parquet(tokens, f"{bucket}/out", storage_options=minio.options)
    etl.write_parquet(tokens, tmp_path / "local")
    minio.fs.get(f"{bucket}/out", str(tmp_path / "remote"), recursive=True)
    assert summary.rows.rejected == {"duplicate": 1, "missing_text": 1}
    assert column(tmp_path / "remote", "input_ids") == column(tmp_path / "local", "input_ids")
    assert not minio.fs.find(f"{bucket}/out/.etl/staging")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--rule", "min_words=3"], "Pass --quality too"),
        (["--quality", "--rule", "min_words"], "NAME=LIMIT"),
        (["--quality", "--rule", "text_column=3"], "no quality rule 'text_column'"),
        (["--quality", "--stop-words", "der"], "asks for 2 different stop words"),
        (["--dedup", "exact", "--threshold", "0.9"], "Pass --dedup near"),
    ],
)
def test_flags_that_cannot_work_are_refused_before_anything_is_written(tmp_path, corpus, flags, message, monkeypatch):
    monkeypatch.setattr("etl.cli.running.start_logging", lambda log_file: None)
    result = CliRunner().invoke(command, [str(corpus), "-o", str(tmp_path / "out"), *flags])
    assert message in result.output + str(result.exception)
    assert not (tmp_path / "out").exists()
