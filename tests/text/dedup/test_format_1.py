"""Near signatures of format 1 do not compare with today's, so a job that began then uses one kind or the other."""

from pathlib import Path

from tests import stored
from tests.outputs import receipts
from tests.stored.test_stored import result, unpack

ARCHIVE = Path(stored.__file__).parent / "format-1/clean.tar.xz"


def test_a_job_that_has_all_its_old_signatures_ends_by_them_and_says_so(tmp_path):
    _, run = unpack(ARCHIVE, tmp_path, "killed")
    assert any("an earlier version decided this whole job" in note for note in run()["notes"])


def test_a_job_that_lacks_one_is_decided_anew_from_its_first_row(tmp_path):
    out, run = unpack(ARCHIVE, tmp_path, "killed")
    max(out.glob(".etl/receipts/pass.1.signatures-*")).unlink()
    before = receipts(out, "part-*") | receipts(out, "pass.1.signatures-*")
    assert run()["notes"] == []
    assert any(name.startswith("part-") for name in before)
    assert not before.items() & receipts(out, "*").items()
    assert result(out) == result(tmp_path / "finished" / out.name)
