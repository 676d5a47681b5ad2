"""The package as users install it, away from the checkout."""

import os
import site
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from tests.support import ROOT, documents, manifest, needs, write_jsonl


def installed(folder, *requirements):
    """A function that runs `etl` from a new environment. That borrows our dependencies, but not our `etl`."""
    venv.create(folder / "venv")
    python = folder / "venv/bin/python"
    packages = sysconfig.get_path("purelib", vars={"base": folder / "venv"})
    subprocess.run(
        [sys.executable, "-m", "pip", "--python", python, "install", "-q", "--no-deps", *requirements], check=True
    )
    (folder / packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*arguments, status=0):
        result = subprocess.run(
            [folder / "venv/bin/etl", *arguments], cwd=folder, env=env, capture_output=True, text=True
        )
        assert result.returncode == status, result.stderr
        return result.stdout + result.stderr

    return run


@pytest.mark.timeout(600)
def test_the_demo_runs_from_a_built_wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True)
    [wheel] = tmp_path.glob("*.whl")
    files = (path for path in (ROOT / "etl").rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    with zipfile.ZipFile(wheel) as packed:
        assert {path.relative_to(ROOT).as_posix() for path in files} - set(packed.namelist()) == set()
    shown = installed(tmp_path, wheel)("demo")
    for job in ("tokenize", "sample", "clean", "run", "reshard", "images"):
        assert f"{job} complete" in shown
    assert "The first row starts [" in shown
    assert "Token rows, decoded" in (tmp_path / "etl-demo/report.html").read_text()


@pytest.mark.repetition
def test_tokenize_runs_from_a_git_url(tmp_path, small_tokenizer):
    needs((ROOT / ".git").exists(), "this is not a git checkout")
    write_jsonl(tmp_path / "a.jsonl", documents(10))
    installed(tmp_path, f"git+file://{ROOT}")("tokenize", "a.jsonl", "-o", "out", "--tokenizer", small_tokenizer)
    assert manifest(tmp_path / "out")["rows"]["kept"] == 10
