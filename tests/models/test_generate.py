import json
import os
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import etl
from etl.models.generating import server as asking
from etl.sources import survey
from tests.cli.in_process import invoke, printed
from tests.models.chat_server import ChatServer, completion, failure
from tests.support import documents, manifest, run_etl, start_etl, wait_until, write_jsonl
from tests.text.marks import frame_of, marked

KEY = "sk-a-key-that-is-never-stored"
GRADE = {"type": "object", "properties": {"grade": {"type": "integer", "maximum": 5}}, "required": ["grade"]}


@pytest.fixture
def server():
    with ChatServer() as server:
        yield server


@pytest.fixture
def asked(server, tmp_path, monkeypatch):
    """The options that every call needs."""
    monkeypatch.setattr(asking, "FIRST_WAIT", 0.001)
    (tmp_path / "prompt.txt").write_text("{text}")
    return {"endpoint": server.url, "model": "tiny", "prompt": tmp_path / "prompt.txt"}


def flags_of(options):
    return [word for name, value in options.items() for word in (f"--{name}", value)]


def test_each_row_gets_its_answer_or_a_reason(server, asked):
    replies = {
        "long": lambda: completion("it goes on", "length"),
        "rude": lambda: completion(None, refusal="I will not."),
        "filtered": lambda: failure(400, "filtered", "content_filter"),
        "huge": lambda: failure(400, "This model's maximum context length is 8 tokens."),
        "odd": lambda: failure(400, "bad character"),
        "blank": lambda: " ",
    }
    server.reply = lambda prompt: replies.get(prompt, prompt.upper)()
    result = marked(etl.generate(frame_of(text=["a", *replies, None, "", "ü"]), **asked))
    assert result["answer"] == ["A", *[None] * 8, "Ü"]
    assert result["_reason"][1:-1] == [
        *("answer_cut_off", "answer_refused", "answer_refused", "prompt_too_long", "bad_request", "empty_answer"),
        *("missing_text", "empty_text"),
    ]
    assert result["_detail"][2] == "I will not." and result["_detail"][5] == "HTTP 400: bad character"


def test_a_request_holds_the_options_and_a_file_may_be_saved_on_windows(server, asked, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    asked["prompt"].write_bytes(b"\xef\xbb\xbf{meta.title} {n}\r\n{?note}{text}")
    (tmp_path / "system.txt").write_text("Be {brief}.")
    docs = frame_of(text=["{n}"], n=[2], meta=[{"title": "T"}], note=pa.array([None], pa.string()))
    options = {"system": tmp_path / "system.txt", "max_tokens": 9, "temperature": 0, "extra_body": {"seed": 1}}
    assert marked(etl.generate(docs, **asked, **options, output_column="text"))["text"] == ["T 2\n{N}"]
    [(body, headers)] = server.requests
    messages = [{"role": "system", "content": "Be {brief}."}, {"role": "user", "content": "T 2\n{n}"}]
    assert body == {"model": "tiny", "max_tokens": 9, "temperature": 0, "seed": 1, "messages": messages}
    assert headers["Authorization"] == f"Bearer {KEY}"


def test_the_fields_of_an_answer_become_columns(server, asked, client, tmp_path):
    (tmp_path / "grade.json").write_text(json.dumps(GRADE))
    server.reply = str
    answers = ['{"grade": 1}', '```json\n{"grade": 2.0, "why": ""}\n```', '{"grade": 6}', "3", '{"grade": -1e30}']
    source = write_jsonl(tmp_path / "a.jsonl", answers)
    flags = flags_of({**asked, "schema": tmp_path / "grade.json"})
    [summary] = printed("generate", source, "-o", tmp_path / "out", *flags, "--json")
    assert pq.read_table(tmp_path / "out")["grade"].to_pylist() == [1, 2]
    assert summary["rows"]["rejected"] == {"bad_answer": 3}
    assert (summary["counts"]["generate.prompt_tokens"], summary["counts"]["generate.answer_tokens"]) == (35, 15)
    assert summary["about"]["generated"] == {"grade": "tiny"}
    assert any("1 answer had fields that the schema does not name" in note for note in summary["notes"])
    assert server.requests[0][0]["response_format"]["json_schema"]["schema"] == GRADE


def test_passing_faults_are_waited_out_as_the_server_asks(server, asked, monkeypatch):
    monkeypatch.setenv("ETL_OUTAGE_SECONDS", "60")
    faults = [failure(429, headers={"Retry-After": "0.3"}), failure(503), failure(500), completion("", "abort")]
    server.reply = lambda prompt: faults.pop(0) if faults else "done"
    assert marked(etl.generate(frame_of(text=["a"]), **asked))["answer"] == ["done"]
    assert server.spans[1][0] - server.spans[0][1] >= 0.3


@pytest.mark.parametrize(
    ("status", "message", "advice"),
    [
        (401, f"Incorrect key {KEY}", r"Incorrect key \*\*\*.*Check the key in OPENAI_API_KEY"),
        (404, "no such model", "Check (--)?model"),
        (307, "", "usually ends in /v1"),
        (400, "max_tokens is not supported", "refuses a short prompt too"),
        (400, "max_tokens is more than the maximum context length", "refuses a short prompt too"),
        (429, "insufficient_quota", "Check your account"),
        (429, "slow down", "Check the server"),
        (503, "away", "Check the server"),
    ],
)
def test_a_fault_of_the_server_blames_no_row(status, message, advice, server, asked, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.reply = lambda prompt: failure(status, message, headers={"Location": server.url})
    with pytest.raises(etl.EtlError, match=advice):
        marked(etl.generate(frame_of(text=["a", "b"]), **asked))


def test_an_outage_stops_the_job_even_with_skip_and_no_answer_is_asked_for_twice(server, asked, client, tmp_path):
    texts = documents(30)
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", texts)).pipe(etl.generate, **asked, concurrency=2)
    server.reply = lambda prompt: "early" if len(server.spans) < 20 else failure(502)
    with pytest.raises(etl.IncompleteError, match="No row is blamed") as stop:
        etl.write_parquet(docs, tmp_path / "out", skip=True)
    assert not stop.value.summary.rows.rejected
    server.reply = lambda prompt: "late"
    assert etl.write_parquet(docs, tmp_path / "out").counts["generate.answer_tokens"] == 3 * 30
    assert pq.read_table(tmp_path / "out")["answer"].to_pylist().count("early") == 20
    assert not list((tmp_path / "out/.etl").glob("staging/**/*.answers"))


def test_an_unfinished_job_does_not_show_what_a_later_stage_redacts(server, asked, client, tmp_path):
    server.reply = lambda prompt: failure(500) if prompt == "b" else "Ask jane@corp.example"
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", ["a", "b"])).pipe(etl.generate, **asked).pipe(etl.redact)
    with pytest.raises(etl.IncompleteError):
        etl.write_parquet(docs, out := tmp_path / "out")
    assert not any(b"jane" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    [saved] = out.glob(".etl/staging/answers/*.answers")
    whole = saved.read_bytes()
    saved.write_bytes(whole[:5])
    with pytest.raises(etl.EtlError, match="is damaged"):
        etl.write_parquet(docs, out)
    saved.write_bytes(whole)
    server.reply = str.upper
    etl.write_parquet(docs, out)
    assert pq.read_table(out)["answer"].to_pylist() == ["Ask <EMAIL>", "B"]


def test_a_row_that_breaks_the_server_is_named_and_skip_rejects_it_alone(server, asked, client, tmp_path):
    server.reply = lambda prompt: failure(500) if prompt == "b" else "fine"
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", ["a", "b", "c"])).pipe(etl.generate, **asked)
    with pytest.raises(etl.IncompleteError, match=r"keeps failing for 1 row, such as .*a\.jsonl:\d+ \(HTTP 500"):
        etl.write_parquet(docs, tmp_path / "out")
    summary = etl.write_parquet(docs, tmp_path / "out", skip=True)
    assert (summary.rows.kept, summary.rows.rejected, server.asked["a"]) == (2, {"server_error": 1}, 1)


@pytest.mark.parametrize("concurrency", [1, 6])
def test_the_concurrency_is_for_all_workers_together(concurrency, server, asked, client, tmp_path):
    server.latency, texts = 0.003 * concurrency, documents(130)
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", texts)).pipe(etl.generate, **asked, concurrency=concurrency)
    assert etl.write_parquet(docs, tmp_path / "out").files > 3
    assert pq.read_table(tmp_path / "out")["answer"].to_pylist() == [text.upper() for text in texts]
    assert (server.most_in_flight, set(server.asked.values())) == (concurrency, {1})


def test_a_kill_loses_only_the_requests_in_flight_and_the_key_is_not_stored(server, asked, tmp_path):
    texts, out = documents(30), tmp_path / "out"
    server.latency = lambda prompt: 60 * (prompt == texts[7])
    server.reply = lambda prompt: "x" * 10_000  # so that the size of the saved answers tells their number
    command = ["generate", write_jsonl(tmp_path / "a.jsonl", texts), "-o", out, "--workers", 1, *flags_of(asked)]
    process = start_etl(*command, "--log-file", tmp_path / "log", env={"OPENAI_API_KEY": KEY})
    wait_until(lambda: sum(path.stat().st_size for path in out.glob(".etl/staging/answers/*/*")) > 29 * 10_000)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not any(KEY.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert server.requests[0][1]["Authorization"] == f"Bearer {KEY}"
    server.latency = 0
    run_etl(*command)
    assert [text for text in texts if server.asked[text] > 1] == [texts[7]]
    assert manifest(out)["rows"]["kept"] == 30


def test_a_job_that_must_widen_a_column_keeps_its_answers(server, asked, client, tmp_path, monkeypatch):
    monkeypatch.setattr(survey.Survey.estimates, "__defaults__", (1,))  # so that only the file's start is sampled
    asked["prompt"].write_text("{n}")
    server.latency = lambda prompt: 0.2 * (prompt == "0")
    rows = [{"n": n, "text": "x" * 2000} for n in [*range(99), "many"]]
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", rows)).pipe(etl.generate, **asked)
    assert docs["n"].dtype == "Int64"
    assert etl.write_parquet(docs, tmp_path / "out").rows.kept == 100
    assert (len(server.asked), set(server.asked.values())) == (100, {1})


def test_a_changed_prompt_or_model_is_refused_and_another_address_is_not(server, asked, client, tmp_path):
    def run(**changes):
        docs = etl.read(tmp_path / "a.jsonl").pipe(etl.generate, **{**asked, **changes})
        return etl.write_parquet(docs, tmp_path / "out").status

    write_jsonl(tmp_path / "a.jsonl", ["a"])
    run()
    with ChatServer() as other:
        assert run(endpoint=other.url, concurrency=3) == "already complete"
    for change in ({"model": "large"}, {"temperature": 1}, {"extra_body": '{"top_p": 0.5}'}):
        with pytest.raises(etl.OutputError, match="was written with"):
            run(**change)
    asked["prompt"].write_text("{text}!")
    with pytest.raises(etl.OutputError, match=r"prompt prompt\.txt"):
        run()


def test_a_dry_run_shows_a_prompt_and_estimates_the_tokens_without_asking(server, asked, tmp_path):
    asked["prompt"].write_text("Grade: {text}")
    source = write_jsonl(tmp_path / "a.jsonl", [{"body": "nine byte"}] * 10 + [{"body": None}])
    flags = [*flags_of(asked), "--text-column", "body", "--max-tokens", 5, "--dry-run"]
    shown = invoke("generate", source, "-o", tmp_path / "out", *flags).stdout
    assert "about 10 requests, with 40 tokens in the prompts at 4 bytes a token, and at most 50" in shown
    assert "Grade: nine byte" in shown
    assert not server.requests and not (tmp_path / "out").exists()


def test_a_dry_run_samples_all_of_a_large_input_and_still_shows_its_first_prompt(asked, tmp_path):
    asked["prompt"].write_text("{text}")
    texts = ["the first", *["a" * 1000] * 3000, *["b" * 3000] * 3000]
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in texts])
    shown = invoke("generate", source, "-o", tmp_path / "out", *flags_of(asked), "--dry-run", "--json").stdout
    about = json.loads(shown)["about"]
    assert about["first_prompt"] == "the first"
    assert about["requests"] == pytest.approx(6000, rel=0.15)
    assert about["prompt_tokens"] == pytest.approx(3_000_000, rel=0.15)


def test_what_cannot_work_is_refused_before_any_request(asked, tmp_path):
    (tmp_path / "other.txt").write_text("{title}")
    (tmp_path / "wide.txt").write_text("{text}", encoding="utf-16")
    (tmp_path / "grade.json").write_text(json.dumps(GRADE))
    for changes, message in [
        ({"endpoint": "127.0.0.1:8000"}, "must be an address"),
        ({"endpoint": "http://me:secret@127.0.0.1/v1"}, "cannot hold a password"),
        ({"prompt": "Sum up: {text}"}, "takes the name of a file"),
        ({"prompt": tmp_path / "other.txt"}, r"names \{title\}.*they have: text, grade"),
        ({"prompt": tmp_path / "wide.txt"}, "not UTF-8"),
        ({"schema": tmp_path / "grade.json"}, "column 'grade' already"),
        ({"schema": tmp_path / "grade.json", "output_column": "x"}, "Leave out output_column"),
        ({"output_column": "_reason"}, "column '_reason' already"),
        ({"extra_body": '{"stream": true}'}, "cannot set 'stream'"),
        ({"concurrency": 0}, "more than 0"),
        ({"top_p": 1}, "no option 'top_p'"),
    ]:
        with pytest.raises(etl.EtlError, match=message):
            etl.generate(frame_of(text=["a"], grade=[1]), **{**asked, **changes})
    assert "Missing option '--endpoint'" in invoke("generate", "a", "-o", "b", status=2).stderr
