"""An error in the user's code is shown once, with that code's traceback and the partition."""

import json
import logging
import re
import subprocess
import sys

import pytest
from distributed import Client

import etl
from tests.support import documents, run_etl, write_jsonl

STEPS = """
class Unfit(Exception):
    pass


def lengths(rows):
    return rows["txet"].str.len()


def judge(rows):
    try:
        return rows[lengths(rows) > 3]
    except KeyError as error:
        raise Unfit(f"cannot judge {len(rows)} rows") from error
"""


@pytest.fixture
def docs(tmp_path):
    return etl.read(write_jsonl(tmp_path / "a.jsonl", documents(100)))


def message_of(frame, out):
    with pytest.raises(etl.IncompleteError) as caught:
        etl.write_parquet(frame, out)
    return str(caught.value)


def test_the_command_shows_the_traceback_once_and_stops_early(tmp_path, client):
    write_jsonl(tmp_path / "a.jsonl", documents(2000))
    (tmp_path / "steps.py").write_text(STEPS)
    recipe = {"sources": {"web": {"inputs": "a.jsonl", "step": {"function": "steps.py:judge"}}}}
    (tmp_path / "r.yaml").write_text(json.dumps(recipe))
    flags = ["-o", tmp_path / "out", "--scheduler", client.scheduler.address]
    error = run_etl("run", tmp_path / "r.yaml", *flags, status=1).stderr.partition("Error: ")[2]
    head, place, *lines = re.sub(r"judge \d+", "judge N", error.replace(f"{tmp_path}/", "")).splitlines()
    assert re.fullmatch(r"\d+ units failed, so \d+ more were not tried:", head)
    assert re.fullmatch(r"  part-00000: the step judge failed on partition 0 \(\d+ rows of a.jsonl, at .*\):", place)
    assert lines[:-2] == [
        "",
        "Traceback (most recent call last):",
        '  File "steps.py", line 12, in judge',
        "    return rows[lengths(rows) > 3]",
        '  File "steps.py", line 7, in lengths',
        '    return rows["txet"].str.len()',
        "  (inside pandas)",
        "KeyError: 'txet'",
        "",
        "That led to:",
        "Traceback (most recent call last):",
        '  File "steps.py", line 14, in judge',
        '    raise Unfit(f"cannot judge {len(rows)} rows") from error',
        "Unfit: cannot judge N rows",
        "",
    ]
    assert lines[-2].startswith("  The same in part-00001, ")
    stored = (tmp_path / "out/sources/web/.etl/failure.txt").read_text()
    assert "Unfit: cannot judge" in stored and "raise" not in stored


SCRIPT = """
import etl
from distributed import Client

def measure(rows):
    return rows.assign(n=rows["txet"].str.len())

with Client(processes=False, protocol="tcp", host="127.0.0.1", dashboard_address="127.0.0.1:0"):
    etl.write_parquet(etl.read("a.jsonl").pipe(etl.step, measure, adds={"n": "int32"}), "out")
"""


def test_a_script_on_its_own_client_prints_the_link_and_one_short_traceback(tmp_path, docs):
    (tmp_path / "script.py").write_text(SCRIPT)
    stderr = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True).stderr
    assert stderr.count("KeyError") == stderr.count('rows["txet"]') == 1 and len(stderr.splitlines()) < 25, stderr
    assert len(re.findall(r"Dashboard: http://\S+/etl\n", stderr)) == 1


def test_other_causes_are_each_shown_and_options_stay_hidden(tmp_path, docs, client):
    def judge(rows, *, key):
        if rows["_position"].min() == 0:
            raise PermissionError(f"{key} has expired")
        sys.exit(3)

    message = message_of(etl.step(docs, judge, key="sk-made-up-4242"), tmp_path / "out")
    assert message.count("Traceback") == 2 and "sk-made-up" not in message
    assert "PermissionError: <key> has expired" in message and "sys.exit(3)\nSystemExit: 3" in message


def test_a_setup_and_plain_dask_code_have_their_tracebacks_too(tmp_path, docs, client):
    def load():
        return open("no-such-" + "model")  # noqa: PTH123

    message = message_of(etl.step(docs, lambda rows, model: rows, setup=load), tmp_path / "a")
    assert "the step lambda failed" in message and "in load\n    return open(" in message
    message = message_of(docs.map_partitions(lambda rows: rows.txet, meta=docs._meta), tmp_path / "b")
    assert "your code failed on partition 0" in message and "rows.txet" in message


def test_a_step_that_holds_resources_has_its_traceback(tmp_path, docs):
    def judge(rows):
        return 1 / 0

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with Client(processes=False, protocol="tcp", resources={"GPU": 1}, **settings):
        message = message_of(etl.step(docs, judge, resources={"GPU": 1}), tmp_path / "out")
    assert "the step judge failed on partition 0" in message and message.count("return 1 / 0") == 1


def test_a_job_that_redacts_quotes_no_address_in_its_error_or_its_log(tmp_path, client, caplog):
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", ["write to ada@mail.example.org"]))
    with caplog.at_level(logging.INFO, "etl"):
        message = message_of(etl.redact(etl.step(docs, lambda rows: int(rows["text"].iloc[0]))), tmp_path / "out")
    assert all("write to <" in text and "ada@" not in text for text in (message, caplog.text))


def test_plain_dask_still_raises_the_error_itself(docs):
    with pytest.raises(ZeroDivisionError):
        etl.step(docs, lambda rows: 1 / 0).compute(scheduler="sync")


def test_one_cause_in_several_files_is_stated_once(tmp_path, client):
    files = [write_jsonl(tmp_path / f"{name}.jsonl", documents(20)) for name in "abc"]
    docs = etl.read(files, split_size=files[0].stat().st_size)
    for file in files:
        file.write_text("")
    message = message_of(docs, tmp_path / "out")
    assert len(message.splitlines()) == 4 and re.search(r"The same in .*b\.jsonl.*c\.jsonl", message), message
