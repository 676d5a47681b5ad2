import os

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from tests.support import ROOT, documents, manifest, wait_until, write_jsonl


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_runs_with_progress_and_a_table(path, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in notebook.cells)
    NotebookClient(notebook, timeout=200).execute(cwd=tmp_path)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    pages = [output["data"].get("text/html", "") for output in outputs if "data" in output]
    assert any('<progress value="1.000"' in page for page in pages)
    assert any(page.startswith("<table>") and ">complete<" in page for page in pages)
    assert not any("Traceback" in output.get("text", "") for output in outputs)


def test_interrupting_a_cell_leaves_a_job_that_resumes(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", documents(1500))
    code = "import etl; etl.write_parquet(etl.read('a.jsonl', split_size='10kB'), 'out')"
    manager, kernel = start_new_kernel(cwd=tmp_path, env=dict(os.environ))
    try:
        kernel.execute(code)
        wait_until(lambda: list(tmp_path.glob("out/.etl/receipts/*")))
        manager.interrupt_kernel()
        assert kernel.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        assert kernel.execute(code, reply=True, timeout=200)["content"]["status"] == "ok"
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert (manifest(tmp_path / "out")["resumed"], manifest(tmp_path / "out")["rows"]["kept"]) == (True, 1500)
