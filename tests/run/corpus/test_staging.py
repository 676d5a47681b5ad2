import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

import etl
from etl.run.corpus.blocks import block_writer, read_block, read_slots
from etl.run.corpus.staging import Staging
from etl.run.output import Folder
from etl.run.partitions import Measure
from tests.support import digests, documents, write_jsonl

ADDRESS = "qzj.vkx@wbf7.org"


def test_any_slots_of_an_encrypted_block_come_back(tmp_path):
    folder = replace(Folder.at(tmp_path), secret=b"one")
    table = pa.table({"text": [f"{ADDRESS} {number}" for number in range(5)]})
    with block_writer(folder, "unit", Measure()) as writer:
        writer.add(table)
        writer.add_slots(table, np.arange(5, dtype=np.uint8), 5)
    whole, slotted = writer.blocks
    assert ADDRESS.encode() not in (folder.staging / whole.name).read()
    assert read_block(Staging.of(folder), whole) == table
    for slot in range(5):
        assert pa.concat_tables(read_slots(Staging.of(folder), slotted, slot, 5)) == table.slice(slot)


def wait_for(rows, *, gate):
    if len(rows):
        open(gate).close()  # noqa: PTH123
    return rows


@pytest.mark.usefixtures("client")
@pytest.mark.parametrize(
    ("corpus_stage", "secret"),
    [
        (etl.shuffle, "one"),
        (etl.shuffle, "another"),
        (lambda docs: etl.deduplicate_passages(docs, 50), "another"),
        (lambda docs: etl.deduplicate(etl.redact(docs, "ip")), "another"),
    ],
)
def test_rows_staged_before_redaction_are_unreadable_and_resume_under_any_secret(
    tmp_path, monkeypatch, corpus_stage, secret
):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": f"{ADDRESS} {text}"} for text in documents(10)])
    gate = tmp_path / "gate"

    def run(out):
        docs = etl.step(corpus_stage(etl.read(path)), wait_for, gate=str(gate), untracked=gate)
        return etl.write_jsonl(etl.redact(docs, "email"), tmp_path / out, compression="none")

    monkeypatch.setenv("ETL_POOL_KEY", "one")
    with pytest.raises(etl.IncompleteError):
        run("out")
    staged = list((tmp_path / "out/.etl/staging").iterdir())
    assert staged
    for file in staged:
        assert ADDRESS.encode() not in file.read_bytes() and b"\xff\xff\xff\xff" not in file.read_bytes()[:4]

    gate.touch()
    monkeypatch.setenv("ETL_POOL_KEY", secret)
    assert run("out").rows.kept == run("fresh").rows.kept == 10
    assert digests(tmp_path / "out") == digests(tmp_path / "fresh")
    [part] = (tmp_path / "out").glob("*.jsonl")
    assert all(json.loads(line)["text"].startswith("<EMAIL> ") for line in part.read_text().splitlines())


@pytest.mark.usefixtures("client")
def test_a_job_that_stages_only_redacted_rows_makes_no_secret(tmp_path, monkeypatch):
    monkeypatch.delenv("ETL_POOL_KEY")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", [{"text": ADDRESS}]))
    etl.write_jsonl(etl.shuffle(etl.redact(docs)), tmp_path / "out")
    assert not (tmp_path / "config").exists()
