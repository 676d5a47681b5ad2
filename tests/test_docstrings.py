"""The examples in the docstrings of the public names run, and give what they show."""

import doctest
import inspect
import json

import pyarrow as pa
import pytest

import etl
from tests import commands
from tests.images.site import picture_bytes
from tests.support import documents
from tests.tars import entry, save

EXAMPLES = {
    name: examples
    for name, value in {"etl": etl, **{name: getattr(etl, name) for name in etl.__all__}}.items()
    if (examples := doctest.DocTestParser().get_examples(inspect.getdoc(value) or ""))
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """What the examples take for granted."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "corpus").mkdir()
    for seed in range(2):
        rows = [{"text": text, "url": f"https://example.org/{n}"} for n, text in enumerate(documents(125, seed))]
        lines = "".join(json.dumps(row) + "\n" for row in rows)
        (tmp_path / f"corpus/{seed}.jsonl.zst").write_bytes(pa.compress(lines.encode(), "zstd"))
    archive = commands.prepare("reshard", tmp_path, None)[1]
    (tmp_path / "huge.tar.zst").write_bytes(pa.compress(archive.read_bytes(), "zstd"))
    commands.prepare("images", tmp_path, None)
    save(tmp_path / "photos.tar", [entry("0.jpg", picture_bytes(0)), entry("0.txt", b"a photo")])
    return tmp_path


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, folder, client):
    runner, report = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS), []
    runner.run(doctest.DocTest(EXAMPLES[name], {"etl": etl}, name, None, None, None), out=report.append)
    assert not runner.failures, "".join(report)


def test_every_source_stage_and_sink_has_an_example():
    functions = {name for name in etl.__all__ if inspect.isfunction(getattr(etl, name))}
    assert functions - EXAMPLES.keys() == {"cluster"}
