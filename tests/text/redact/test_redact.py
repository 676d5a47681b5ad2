import random
import re
import string

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import etl
from etl.text.redact.fields import Redactor
from etl.text.redact.patterns import KINDS
from etl.text.redact.stage import redact
from tests.outputs import column
from tests.support import write_jsonl
from tests.text.marks import frame_of


def noise(count, alphabet=string.ascii_letters + string.digits):
    """Keys are made here, so that no scanner takes this file for a leak."""
    return "".join(random.Random(count).choices(alphabet, k=count - 2)) + "7Q"


def cleaned(text):
    return Redactor(KINDS).text(pa.array([text]))[0][0].as_py()


def key_block(kind, gap="\n"):
    return gap.join([f"-----BEGIN {kind}-----", noise(64), noise(64), f"-----END {kind}-----"])


FOUND = {
    "<EMAIL>": ["a@b.co", "first.last+tag@mail.example.co.uk", "o'brien@example.ie", "josé@correo.es", "A_B@X-Y.ORG"],
    "<IP>": ["8.8.8.8", "203.0.113.255", "192.168.1.1", "2001:db8::1", "2001:db8:0:0:8:800:200c:417a", "fe80::1:2"],
    "<PHONE>": [
        *("+44 20 7946 0958", "+12025550143", "(202) 555-0143", "1-800-555-0143", "202.555.0143 ext. 12"),
        *("01 99 00 12 34", "020 7946 0958", "010-55550143", "139 5555 0143", "+46 (0)8 465 004 00"),
    ],
    "<SECRET>": [
        *("AKIA" + noise(16, string.ascii_uppercase), "ghp_" + noise(36), "hf_" + noise(34), "AIza" + noise(35)),
        *("sk-proj-" + noise(60), "xoxb-1" + noise(30), f"eyJ{noise(20)}.eyJ{noise(40)}.{noise(43)}"),
        *(key_block("RSA PRIVATE KEY"), key_block("PRIVATE KEY", "\\n"), key_block("EC PRIVATE KEY").split("\n--")[0]),
    ],
}


@pytest.mark.parametrize("around", ["{}", "Use {}.", "({}), then", "'{}'", "请用{}联系", "{}\r\n{}, {}"])
def test_each_kind_gets_its_placeholder_wherever_it_stands(around):
    for placeholder, values in FOUND.items():
        for value in values:
            assert cleaned(around.replace("{}", value)) == around.replace("{}", placeholder)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("http://10.1.2.3:8080/a and [2001:db8::2]:443", "http://<IP>:8080/a and [<IP>]:443"),
        ("IP:2001:db8::3, 10.0.0.1-10.0.0.9", "IP:<IP>, <IP>-<IP>"),
        ("mailto:2025550143@example.com?subject=x", "mailto:<EMAIL>?subject=x"),
        (f"postgres://app:{noise(9)}@db.example.com/x", "postgres://app:<SECRET>@db.example.com/x"),
        (f'DB_PASSWORD="{noise(12)}"', 'DB_PASSWORD="<SECRET>"'),
        (f'{{"apiKey": "{noise(32)}"}}', '{"apiKey": "<SECRET>"}'),
        (f"Authorization: Bearer {noise(40)}.", "Authorization: Bearer <SECRET>."),
        ("Phone:\n555 0143, or 555 0144 fax", "Phone:\n<PHONE>, or <PHONE> fax"),
        ("Tel.2025550143", "Tel.<PHONE>"),
        ("联系人王先生13955550143", "联系人王先生<PHONE>"),
    ],
)
def test_only_the_value_is_replaced(text, expected):
    assert cleaned(text) == expected
    assert cleaned(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "v1.2.3.4.5, 1.2.3.4.5, 1234.5.6.7890, 256.1.1.1, version 10.0.1.2, 127.0.0.1, 0.0.0.0, 255.255.255.0",
        "std::vector, dead::beef, a[1000::2], a[2000::2], 12:30:45, 00:1a:2b:3c:4d:5e, ::1",
        "logo@2x.png, react@18.2.0, @name, git@github.com:owner/name",
        "Call on 2024-01-15 or 15.01.2024; we called 1 000 000 times in 1999-2004, 3.14159265, +0.12345678",
        "ISBN 0-306-40615-2, ISBN 978-3-16-148410-0, 4111 1111 1111 1111, id 1700000000, 12 (2019) 123-145",
        "token = self.tokens2.pop(), password: required, api_key=YOUR_KEY_123, secret = load_sha256(x), sk-learn",
        "https://user:password@host/ and https://example.com:8080/a@b",
        key_block("PUBLIC KEY"),
    ],
)
def test_what_only_looks_alike_stays(text):
    assert cleaned(text) == text


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"@.:-+() a1", "20", "555", "db8", "com", "://", "token=", "2001:"]), max_size=25))
def test_a_hint_misses_nothing_that_its_pattern_finds(pieces):
    text = "".join(pieces)
    for pattern in (pattern for patterns in KINDS.values() for pattern in patterns):
        if any(pattern.confirm(match) for match in re.finditer(pattern.regex, text, re.ASCII) if pattern.confirm):
            assert pc.match_substring_regex(text, pattern.hint).as_py()


@pytest.mark.parametrize("unit", ["a", "a.", "1 ", "1.", "a@", "abcd:", "token=", "eyJ", "://a:", "sk-proj-"])
def test_a_long_run_of_near_misses_does_not_hang(unit):
    everything = " ".join(value for values in FOUND.values() for value in values[:1]) + " 2001:db8::1"
    assert cleaned(f"{unit * 30_000} ; {everything}").endswith("; <EMAIL> <IP> <PHONE> <SECRET> <IP>")


@pytest.mark.usefixtures("client")
def test_a_job_counts_what_it_replaces_in_the_rows_that_stay(tmp_path):
    texts = ["a@b.co", "nothing to see", None, "write to a@b.co or c@d.co from 8.8.8.8", "call (202) 555-0143"]
    write_jsonl(tmp_path / "in/a.jsonl", [{"body": text} for text in texts])
    docs = etl.filter_text(etl.read(tmp_path / "in", text_column="body"), min_chars=10)
    summary = etl.write_parquet(redact(docs, "IP, email"), tmp_path / "out")
    assert column(tmp_path / "out", "body") == [texts[1], "write to <EMAIL> or <EMAIL> from <IP>", texts[4]]
    assert summary.counts == {"redact.email": 2, "redact.ip": 1, "redact.rows": 1}
    assert etl.write_parquet(redact(docs, ["email", "ip"]), tmp_path / "out").status == "already complete"
    with pytest.raises(etl.OutputError, match="redact email,ip"):
        etl.write_parquet(redact(docs), tmp_path / "out")


@pytest.mark.parametrize("kinds", ["names", [], "email,ssn"])
def test_an_unknown_kind_is_refused(kinds):
    with pytest.raises(etl.UsageError, match="email, ip, secret and phone"):
        redact(frame_of(text=["a"]), kinds)


@pytest.mark.parametrize(
    "text",
    [
        "They took the database engine from 7.5.2.14 to 8.0.1.3 in May.",
        "Please upgrade to Tidewatch 2.6.1.4, or update Tidewatch Pro 3.0.2.1. We upgraded it from 2.1.0.3 to 2.2.0.1",
        'Its version is 5.1.4.2. AssemblyFileVersion("2.0.0.0") <version>10.2.0.4</version> 版本：1.2.3.4',
        "Mozilla/5.0 (X11; rv:1.9.2.13) Chrome/118.0.0.0 Safari/537.36 Edg/118.0.208.76",
        "6.3.1.2 Fenders\nEach is checked as clause 6.3.1.1 says.",
        "6.3 Quays\n6.3.1.2 Fenders\n6.3.1.3 Ladders",
        "Catalase (EC 1.11.1.6) is an enzyme.",
        "It was called 2000000 times, and a cell stores 33554432 of them.",
    ],
)
def test_versions_clauses_and_counts_stay_where_the_words_around_show_them(text):
    assert cleaned(text) == text


@pytest.mark.parametrize(
    "text",
    [
        "We moved the server from 8.5.5.12 to 9.0.5.7.",
        "We moved the application from 10.0.0.1 to 10.0.0.2, and the app from 5.9.1.3 to 81.2.69.160.",
        "The application's address went from 8.5.5.12 to 9.0.5.7.",
        "Upgrade to Cloudflare 1.1.1.1, or update Server 203.0.113.9. Install Docker on 5.9.1.3",
        "5.9.1.3 Berlin\n5.9.1.4 Munich",
        "The conversion 5.9.1.3 came over TCP/5.9.1.4, from EC2 3.1.4.2",
        "I called 2025550143 twice. Call 2025550143 days, or my cell 5550143. Phone 02079460958 times vary",
    ],
)
def test_a_number_in_doubt_is_redacted(text):
    assert not re.search(r"\d\.\d|\d{7}", cleaned(text))
