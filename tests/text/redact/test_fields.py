"""Redaction of conversations, and of the columns beside the text."""

import json
import shutil

import pyarrow as pa
import pytest

import etl
from etl.jobs.clean import clean_stages
from etl.text.redact.fields import Redactor
from etl.text.redact.patterns import KINDS
from tests.outputs import column
from tests.support import write_jsonl
from tests.text.marks import frame_of, marked

MAIL = "jane@corp.example"


def cleaned(value, name="note", kind=None):
    values = pa.array([value], kind)
    result, changed = Redactor(list(KINDS)).column(values, name)
    result.validate(full=True)
    assert result.type == values.type and changed.tolist() == [not result.equals(values)]
    return result[0].as_py()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("title", f"Mail {MAIL}", "Mail <EMAIL>"),
        ("html", f'<a href="mailto:{MAIL}">', '<a href="mailto:<EMAIL>">'),
        ("client_ip", "8.8.8.8", "<IP>"),
        ("phone_number", "555 0143", "<PHONE>"),
        ("phoneNumber", "555 0143", "<PHONE>"),
        ("homePhone", "555 0143", "<PHONE>"),
        ("password", "k3Jx9qLm2Zp", "<SECRET>"),
        ("PassWord", "k3Jx9qLm2Zp", "<SECRET>"),
        ("apiKey", "k3Jx9qLm2Zp", "<SECRET>"),
        ("password", '"k3Jx9qLm2Zp"', '"<SECRET>"'),
        ("settings", '{"token": ["k3Jx9qLm2Zp"]}', '{"token": ["<SECRET>"]}'),
        ("settings", '{"token":\n\t"k3Jx9qLm2Zp"}', '{"token":\n\t"<SECRET>"}'),
        ("user_id", MAIL, "<EMAIL>"),
        ("id", "call (202) 555-0143", "call <PHONE>"),
        ("url", f"http://8.8.8.8/u?to={MAIL}&from=9.9.9.9", "http://8.8.8.8/u?to=<EMAIL>&from=<IP>"),
        ("origin", "https://a.example/?to=jane%40corp.example", "https://a.example/?to=<EMAIL>"),
        ("url", "https://app:k3Jx9qLm@a.example/", "https://app:<SECRET>@a.example/"),
        ("title", f"[draft] for {MAIL}", "[draft] for <EMAIL>"),
    ],
)
def test_a_field_is_redacted(name, value, expected):
    assert cleaned(value, name) == expected


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("id", "202-555-0143"),
        ("sectionId", "10.1.2.3"),
        ("app_version", "10.1.2.3"),
        ("tool_call_id", "12345678"),
        ("origin", "https://user@a.example/10.1.2.3/202-555-0143"),
        ("created", "2024-01-15 10:00:00"),
        ("count", "2025550143"),
        ("phone", 2025550143),
        ("jpg", b"\xff\xd8\xff\xe0\x00\x10 " + MAIL.encode()),
    ],
)
def test_ids_urls_numbers_and_pictures_stay(name, value):
    assert cleaned(value, name) == value


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_bytes_of_text_keep_their_encoding(encoding):
    assert cleaned("é josé@correo.es".encode(encoding)) == "é <EMAIL>".encode(encoding)


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        (pa.list_(pa.string()), lambda text: ["a", text, None]),
        (pa.large_list(pa.list_(pa.large_string())), lambda text: [[], [text]]),
        (pa.list_(pa.string(), 2), lambda text: ["a", text]),
        (pa.map_(pa.string(), pa.string()), lambda text: [("to", text)]),
        (pa.struct([("n", pa.int8()), ("to", pa.string())]), lambda text: {"n": 1, "to": text}),
        (pa.dictionary(pa.int8(), pa.string()), str),
        (pa.json_(), lambda text: json.dumps({"to": [text]})),
    ],
)
def test_each_type_is_redacted_in_the_rows_of_a_slice(kind, shape):
    values = pa.array([shape(MAIL), shape("a"), None, shape(MAIL), shape(MAIL)], kind).slice(1, 3)
    redactor = Redactor(["email"])
    result, changed = redactor.column(values, "note")
    assert result.type == kind and result.to_pylist() == [shape("a"), None, shape("<EMAIL>")]
    assert changed.tolist() == [False, False, True] and redactor.counts == {"email": 1}


def test_a_map_is_redacted_as_a_json_object_is():
    given = {"password": "k3Jx9qLm2Zp", "phone": "555 0143", "id": "202-555-0143", MAIL: "a", f"x{MAIL}": None}
    expected = {"password": "<SECRET>", "phone": "<PHONE>", "id": "202-555-0143", "<EMAIL>": "a", "<EMAIL> 2": None}
    assert json.loads(cleaned(json.dumps(given))) == expected
    maps = pa.array([given, {}, None, given, given], pa.map_(pa.string(), pa.string())).slice(1)
    result, changed = Redactor(list(KINDS)).column(maps, "note")
    assert result.to_pylist(maps_as_pydicts="strict") == [{}, None, expected, expected]
    assert changed.tolist() == [False, False, True, True]


def test_json_stays_valid_and_only_its_strings_change():
    def call(mail, ip, secret, other):
        arguments = json.dumps({"body": f"Hi\n{mail}\t{ip}", "password": secret, "id": "202-555-0143"})
        return {"arguments": arguments, "seen": {mail: 1, other: 2}, "hosts": [{"id": "1"}, ip]}

    given = json.dumps(call("josé@correo.es", "8.8.8.8", "k3Jx9qLm2Zp", MAIL))[:-1] + ',  "n": 1.50, "x": NaN}'
    expected = json.dumps(call("<EMAIL>", "<IP>", "<SECRET>", "<EMAIL> 2"))[:-1] + ',  "n": 1.50, "x": NaN}'
    assert cleaned(given) == expected


CALL = {"type": "function", "function": {"name": "send", "arguments": json.dumps({"to": f"\n{MAIL}"})}}
ROWS = {
    "alpaca beside text": {"instruction": "Who?", "input": MAIL, "output": f"Ask {MAIL}", "text": f"Ask {MAIL}"},
    "prompt": {"prompt": f"Is it {MAIL}?", "completion": MAIL, "system": MAIL},
    "sharegpt": {"conversations": [{"from": "human", "value": MAIL}, {"from": "gpt", "value": f"\n{MAIL}"}]},
    "parts and calls": {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": MAIL}]},
            {"role": "assistant", "content": "", "tool_calls": [CALL]},
        ]
    },
    "json in a string": {"messages": json.dumps([{"role": "user", "content": f"Hi\n{MAIL}"}])},
}


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize("row", ROWS.values(), ids=ROWS)
def test_a_job_redacts_conversations_in_every_form(tmp_path, row):
    source = write_jsonl(tmp_path / "a.jsonl", [row])
    source.write_text("{broken\n" + source.read_text())
    summary = etl.write_jsonl(etl.redact(etl.read(source)), tmp_path / "out.jsonl")
    assert json.loads((tmp_path / "out.jsonl").read_text()) == json.loads(json.dumps(row).replace(MAIL, "<EMAIL>"))
    assert summary.counts["redact.email"] == json.dumps(row).count(MAIL) and summary.counts["redact.rows"] == 1


def test_fields_that_came_late_are_redacted():
    late = pa.array([json.dumps({"author": MAIL})], pa.json_())
    result = marked(etl.redact(frame_of(text=["a"], _late_fields=late)))
    assert json.loads(result["_late_fields"][0]) == {"author": "<EMAIL>"}


def test_tokens_beside_the_text_are_refused():
    with pytest.raises(etl.UsageError, match="Redact before tokenizing"):
        etl.redact(frame_of(text=[MAIL], input_ids=[[1, 2]]))


@pytest.mark.usefixtures("client")
def test_an_output_in_which_only_the_text_was_redacted_is_continued_only_if_it_has_no_other_strings(tmp_path):
    def run(row):
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        docs = etl.redact(etl.read(write_jsonl(tmp_path / "a.jsonl", [row])))
        summary = etl.write_parquet(docs, tmp_path / "out")
        job = json.loads((tmp_path / "out/.etl/job.json").read_text())
        job["options"].pop("redacted_columns", None)
        (tmp_path / "out/.etl/job.json").write_text(json.dumps(job))
        return docs, summary

    assert etl.write_parquet(run({"text": MAIL, "year": 1})[0], tmp_path / "out").status == "already complete"
    docs, summary = run({"text": "a", "title": MAIL})
    assert column(tmp_path / "out", "title") == ["<EMAIL>"] and summary.counts["redact.in_title"] == 1
    with pytest.raises(etl.OutputError, match=r"redacted_columns.*overwrite"):
        etl.write_parquet(docs, tmp_path / "out")


def test_named_columns_are_left_as_they_are():
    docs = frame_of(text=[MAIL], author=[MAIL], title=[MAIL])
    result = marked(clean_stages(docs, redact="email", redact_except="author"))
    assert [result[name] for name in ("text", "author", "title")] == [["<EMAIL>"], [MAIL], ["<EMAIL>"]]
    for name, message in (("text", "always redacted"), ("autor", "no column 'autor'")):
        with pytest.raises(etl.EtlError, match=message):
            etl.redact(docs, redact_except=name)
