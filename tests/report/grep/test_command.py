import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from tests.cli.in_process import invoke, printed
from tests.images.site import picture_bytes
from tests.support import documents, write_jsonl
from tests.tars import entry, save
from tests.text.chat.stock import answer, user

pytestmark = pytest.mark.usefixtures("client")
TEXTS = documents(200, words=(3, 9))


@pytest.mark.parametrize("write", [etl.write_parquet, etl.write_jsonl])
def test_rows_of_text_are_numbered_as_show_numbers_them_and_named_by_their_columns(tmp_path, write):
    records = [{"text": text, "url": f"https://example.org/{number}"} for number, text in enumerate(TEXTS)]
    out = tmp_path / "out"
    assert write(etl.read(write_jsonl(tmp_path / "a.jsonl", records), split_size="8KiB"), out).files > 1
    phrase = TEXTS[150].split()[1]
    found = printed("grep", out, phrase, "--json")
    assert [match["row"] for match in found] == [row for row, text in enumerate(TEXTS) if phrase in text]
    assert all(match["origin"]["url"] == f"https://example.org/{match['row']}" for match in found)
    assert printed("grep", out, phrase, "--json", "--limit", 1) == found[:1]
    assert [(m["row"], m["column"]) for m in printed("grep", out, "org/199", "--json")] == [(199, "url")]
    assert invoke("grep", out, ".*").stderr.endswith("No row has the phrase.\n")


def test_json_lines_are_searched_though_their_column_text_holds_numbers(tmp_path):
    pq.write_table(pa.table({"text": [1, 2], "body": ["a stone", "a river"]}), tmp_path / "a.parquet")
    etl.write_jsonl(etl.read(tmp_path / "a.parquet", text_column="body"), tmp_path / "out")
    assert [(m["row"], m["column"]) for m in printed("grep", tmp_path / "out", "river", "--json")] == [(1, "body")]


def test_strings_are_found_at_any_depth_and_not_by_their_escapes(tmp_path):
    chats = [{"messages": [user("a river"), answer(f'say "é"\n{number}')]} for number in range(3)]
    etl.write_parquet(etl.read(write_jsonl(tmp_path / "a.jsonl", chats)), tmp_path / "json")
    tags = pa.array([None, [("a", "b")], [("c", 'say "é"\n2')]], pa.map_(pa.string(), pa.string()))
    pq.write_table(pa.Table.from_pylist([{"messages": None}, *chats[1:]]), tmp_path / "b.parquet")
    pq.write_table(pa.table({"tags": tags}), tmp_path / "c.parquet")
    for name in "bc":
        etl.write_parquet(etl.read(tmp_path / f"{name}.parquet"), tmp_path / name)
    for name in ("json", "b", "c"):
        assert [match["row"] for match in printed("grep", tmp_path / name, '"é"\n2', "--json")] == [2]
        assert not printed("grep", tmp_path / name, '\\"', "--json")


def test_shards_are_searched_and_shown_by_their_captions_and_fields(tmp_path):
    members = []
    for key in range(5):
        fields = json.dumps({"url": f"https://example.org/{key}.jpg", "alt": f"né {key}"}).encode()
        caption = f"café {key}".encode()
        members += [entry(f"{key}.jpg", picture_bytes(key)), entry(f"{key}.txt", caption), entry(f"{key}.json", fields)]
    save(tmp_path / "a.tar", members)
    etl.write_shards(etl.read_shards(tmp_path / "a.tar"), tmp_path / "out", samples_per_shard=2)
    [match] = printed("grep", tmp_path / "out", "fé 3", "--json")
    assert (match["row"], match["origin"]["id"], match["origin"]["url"]) == (3, "3", "https://example.org/3.jpg")
    assert [(m["row"], m["column"]) for m in printed("grep", tmp_path / "out", "né 4", "--json")] == [(4, "json")]
    assert "txt: café 3\n" in invoke("show", tmp_path / "out", "--row", 3).stdout


def test_a_document_cannot_drive_the_terminal_or_pass_for_a_heading(tmp_path):
    etl.write_parquet(etl.read(write_jsonl(tmp_path / "a.jsonl", ["\x1b[2J needle\nout: row 7"])), tmp_path / "out")
    assert invoke("grep", tmp_path / "out", "needle").stdout.splitlines()[1:] == ["  \\x1b[2J needle\\nout: row 7"]


def test_what_cannot_be_searched_is_refused(tmp_path):
    etl.write_parquet(etl.read(write_jsonl(tmp_path / "a.jsonl", [{"input_ids": [1, 2]}])), tmp_path / "ids")
    assert "--tokenizer" in invoke("grep", tmp_path / "ids", "a", status=1).stderr
    assert "other than a space" in invoke("grep", tmp_path / "ids", " ", status=2).stderr
    etl.write_parquet(etl.read(write_jsonl(tmp_path / "b.jsonl", TEXTS)), tmp_path / "out")
    (tmp_path / "out/part-00000.parquet").unlink()
    assert "is missing or has changed" in invoke("grep", tmp_path / "out", "a", status=1).stderr
