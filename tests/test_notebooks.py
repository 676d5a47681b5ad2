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


CELL = """
import os, time, etl

def wait_at_the_last_row(rows):
    while rows["text"].str.startswith("0-199 ").any() and not os.path.exists("go_on"):
        time.sleep(0.01)
    return rows

docs = etl.read("a.jsonl", split_size="10kB")
etl.write_parquet(etl.step(docs, wait_at_the_last_row, untracked="go_on"), "out")
"""


def reply_to(kernel, request):
    """A kernel that starts slowly is asked several times whether it is ready, and those replies come first."""
    while (reply := kernel.get_shell_msg(timeout=200))["parent_header"]["msg_id"] != request:
        assert reply["msg_type"] == "kernel_info_reply"
    return reply["content"]


def test_interrupting_a_cell_leaves_a_job_that_resumes(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", documents(200))
    manager, kernel = start_new_kernel(cwd=tmp_path, env=dict(os.environ))
    try:
        request = kernel.execute(CELL, stop_on_error=False)
        wait_until(lambda: list(tmp_path.glob("out/.etl/receipts/*")))
        manager.interrupt_kernel()
        (tmp_path / "go_on").touch()
        reply = reply_to(kernel, request)
        assert reply.get("ename") == "KeyboardInterrupt", reply
        reply = reply_to(kernel, kernel.execute(CELL))
        assert reply["status"] == "ok", reply
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)
    assert (manifest(tmp_path / "out")["resumed"], manifest(tmp_path / "out")["rows"]["kept"]) == (True, 200)


def test_a_cluster_stays_open_across_cells_and_an_error_names_its_cell(tmp_path):
    write_jsonl(tmp_path / "a.jsonl", documents(20))
    cells = [
        "import os, etl, psutil\nold = etl.cluster(workers=1)\n[first] = old.client.run(os.getpid).values()",
        "cluster = etl.cluster(workers=1)\n[worker] = cluster.client.run(os.getpid).values()\ncluster",
        "def mark(rows):\n    return rows.assign(pid=os.getpid())\ndef typo(rows):\n    return rows.txet",
        "etl.write_parquet(etl.step(etl.read('a.jsonl'), typo), 'failed')",
        "etl.write_parquet(etl.step(etl.read('a.jsonl'), mark, adds={'pid': 'int64'}), 'out')",
        "import pandas\nassert set(pandas.read_parquet('out')['pid']) == {worker}",
        "cluster.close()\ncluster.close()\nassert not psutil.pid_exists(worker) and not psutil.pid_exists(first)",
        "cluster.client",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    NotebookClient(notebook, timeout=200, allow_errors=True).execute(cwd=tmp_path)
    errors = {n: out.evalue for n, cell in enumerate(notebook.cells) for out in cell.outputs if "evalue" in out}
    assert list(errors) == [3, 7] and "is closed" in errors[7], errors
    assert "  Cell In[3], line 4, in typo\n    return rows.txet\n" in errors[3] and "ipykernel" not in errors[3], (
        errors[3]
    )
    for cell in (1, 4):
        assert any('/etl" target' in out.get("data", {}).get("text/html", "") for out in notebook.cells[cell].outputs)
