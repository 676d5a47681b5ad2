import json
import random
import tracemalloc

import pyarrow as pa
import pytest

from etl.text.redact import replace
from etl.text.redact.fields import Redactor
from etl.text.redact.patterns import KINDS
from etl.text.redact.stage import Redact
from tests.text.redact.test_redact import FOUND, noise


def scrub(text):
    return Redact(kinds=list(KINDS)).scrub(pa.array([text, None]))[0].as_py()


@pytest.mark.parametrize("window", [7, 64, 1001])
def test_a_long_text_is_redacted_as_if_it_were_read_at_once(monkeypatch, window):
    pieces = [*(value for values in FOUND.values() for value in values), "version 1.2.3.4", "Tel:\n555 0143", "😀é中"]
    text = " ; ".join(random.Random(window).choices(pieces, k=60)) + f" ghp_{noise(9000)} a@b.co"
    at_once, in_windows = Redactor(KINDS), Redactor(KINDS)
    whole, _ = at_once.text(pa.array([text]))
    monkeypatch.setattr(replace, "WINDOW", window)
    monkeypatch.setattr(replace, "_AFTER", 4096)
    assert in_windows.text(pa.array([text]))[0] == whole and in_windows.counts == at_once.counts


def test_a_long_text_is_never_decoded_whole(monkeypatch):
    monkeypatch.setattr(replace, "WINDOW", 50_000)
    texts = pa.array(["word " * 600_000 + "😀 a@b.co"])
    tracemalloc.start()
    try:
        result, _ = Redactor(["email"]).text(texts)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result[0].as_py().endswith("word 😀 <EMAIL>") and peak < 4 * texts.nbytes


@pytest.mark.parametrize(
    ("value", "telling"),
    [
        ("jane.doe@corp.example", 9),
        ("203.0.113.255", 6),
        ("2001:db8::8:800", 9),
        ("+44 20 7946 0958", 5),
        ("202-555-0143", 7),
        ("ghp_" + noise(36), 8),
    ],
)
def test_an_excerpt_that_is_cut_inside_a_value_loses_its_start_too(value, telling):
    start = 'line 4: Unterminated string: {"text": "see '
    for length in range(telling, len(value) + 1):
        assert scrub(start + value[:length]).startswith(start + "<"), value[:length]


def test_an_escape_hides_no_address_in_an_excerpt():
    assert scrub(json.dumps("josé@correo.es\n8.8.8.8 ok")) == '"<EMAIL>\n<IP> ok"'


@pytest.mark.parametrize(
    "detail", ["2.3.1", "a copy of /data/a.jsonl at 1234567", "0.123456, but min_score is 0.5", r'{"a": "b\n']
)
def test_other_details_stay(detail):
    assert scrub(detail) == detail
