import json
import re

import pytest
from click.testing import CliRunner

import etl
from etl.cli.main import cli
from etl.jobs.tokenize import tokenize_corpus
from etl.text.tokens.tokenizer import load_tokenizer
from tests.support import documents, write_jsonl
from tests.text.chat.stock import CHATML, answer, tokenizer_for, user

pytestmark = pytest.mark.usefixtures("client")
TEXTS = documents(200, words=(3, 9))
READING = {"text_column": "text", "split_size": "8KiB"}


def show(*arguments, status=0):
    result = CliRunner().invoke(cli, ["show", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.output


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("in") / "a.jsonl", TEXTS)


@pytest.mark.parametrize(("format", "layout"), [("parquet", "best-fit"), ("megatron", None), ("megatron", "best-fit")])
def test_each_document_is_shown_with_the_line_that_it_came_from(tmp_path, corpus, small, format, layout):
    options = {"format": format, "layout": layout, "max_length": 64, "shuffled": True, "provenance": True}
    tokenize_corpus(corpus, tmp_path, small, reading=READING, **options)
    printed = show(tmp_path, "--row", 0, "--limit", 999)
    named = re.findall(rf"from {re.escape(str(corpus))} at position (\d+)\n(.*)<\|end\|>", printed)
    assert sorted(text for _, text in named) == sorted(TEXTS)
    data = corpus.read_bytes()
    assert all(json.loads(data[int(position) :].partition(b"\n")[0])["text"] == text for position, text in named)
    assert show(tmp_path, "--row", 17).partition("\n")[2].rstrip() in printed


@pytest.mark.parametrize("write", [etl.write_parquet, etl.write_jsonl])
def test_rows_are_numbered_across_files(tmp_path, corpus, write):
    assert write(etl.read(corpus, split_size="8KiB"), tmp_path).files > 1
    assert re.findall(r"(?m)^0-\d+ .*", show(tmp_path)) == TEXTS[:3]
    assert re.findall(r"(?m)^0-\d+ .*", show(tmp_path, "--row", 70, "--limit", 100)) == TEXTS[70:170]
    assert "has 200 rows, numbered from 0" in show(tmp_path, "--row", 200, status=2)


def test_long_texts_are_abridged_unless_asked_for_and_cannot_drive_the_terminal(tmp_path):
    records = [{"text": "\x1b[2J" + "a" * 2000, "url": "u"}]
    etl.write_parquet(etl.read(write_jsonl(tmp_path / "a.jsonl", records)), tmp_path / "out")
    assert re.search(r"url: u\n\\x1b\[2Ja+ … \(804 more characters\)", show(tmp_path / "out"))
    assert "a" * 2000 in show(tmp_path / "out", "--row", 0)


def test_trained_text_is_marked_in_show_and_in_the_report(tmp_path):
    tokenizer_for(CHATML).save_pretrained(tmp_path / "model")
    chats = write_jsonl(tmp_path / "a.jsonl", [{"dialog": [user("a river"), answer("of <b>石")]}])
    out, reading = tmp_path / "out", {"text_column": "dialog"}
    tokenize_corpus(chats, out, load_tokenizer(tmp_path / "model"), reading=reading, chat=True, max_length=64)
    assert "user\na river<|im_end|>\n<|im_start|>assistant\n⟦of <b>石<|im_end|>⟧\n" in show(out)

    (tmp_path / "model").rename(tmp_path / "moved")
    assert re.search(r"(?s)The ids are not decoded.*⟦[\d ]+⟧", show(out))
    assert "⟦of <b>石" in show(out, "--tokenizer", tmp_path / "moved")


def test_conversations_are_shown_turn_by_turn(tmp_path):
    chats = write_jsonl(tmp_path / "a.jsonl", [{"id": 7, "messages": [user("a river"), answer("of stone")]}])
    etl.write_parquet(etl.read(chats), tmp_path / "out")
    assert "id: 7\nuser: a river\nassistant: of stone\n" in show(tmp_path / "out")
