import tarfile

import pytest

import etl
from etl.jobs.verify import verify_output
from etl.run.output import Folder
from etl.sources import samples as source
from tests.support import digests
from tests.tars import entry, keys, listing, loaded, samples, save, shards

pytestmark = pytest.mark.usefixtures("client")


def members(*archives):
    return [member for archive in archives for member in listing(archive)]


def test_every_member_is_unchanged_and_the_seed_decides_the_order(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_SPLIT_SIZE", 30_000)
    inputs = [save(tmp_path / "in/a.tar.zst", samples(range(50))), save(tmp_path / "in/b.tar", samples(range(50, 95)))]
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        summary = etl.reshard(tmp_path / "in", tmp_path / name, samples_per_shard=20, shuffle=True, seed=seed)
    written = shards(tmp_path / "c")
    assert sorted(members(*written)) == sorted(members(*inputs))
    assert [len(keys(shard)) for shard in written] == [20, 20, 20, 20, 15]
    assert all({int(key) // 50 for key in keys(shard)} == {0, 1} for shard in written)
    assert [sample["txt"] for sample in loaded(summary)] == [b"caption %d" % int(k) for s in written for k in keys(s)]
    assert digests(tmp_path / "a") == digests(tmp_path / "b") != digests(tmp_path / "c")
    assert verify_output(Folder.at(tmp_path / "c"), False).ok
    with pytest.raises(etl.OutputError, match="shuffle"):
        etl.reshard(tmp_path / "in", tmp_path / "c", samples_per_shard=20)


def test_folders_stay_whole_under_the_cap_and_links_are_listed(tmp_path):
    entries = [entry(f"v1.{n}/{name}", bytes(900)) for n in range(12) for name in ("mesh.obj", "LICENSE")]
    archive = save(tmp_path / "a.tar", [*entries, entry("v1.11/link", type=tarfile.SYMTYPE, linkname="LICENSE")])
    out = tmp_path / "out"
    summary = etl.reshard(archive, out, group_by="folder", max_size="14kB", compression="none", shuffle=True)
    names = [name for name, *_ in members(*shards(out))]
    assert names[1::2] == [name.replace("mesh.obj", "LICENSE") for name in names[::2]] and len(names) == 24
    assert (summary.files, summary.rows.rejected) == (3, {"symlink": 1})
    assert "links and special files" in summary.notes[0]
    assert verify_output(Folder.at(out), False).ok and not (out / ".wids.json").exists()


def test_members_that_are_not_adjacent_draw_the_warning(tmp_path):
    archive = save(tmp_path / "a.tar", sorted(samples(range(9)), key=lambda member: member[0].name[-3:]))
    assert "had the key of an earlier one, and" in etl.reshard(archive, tmp_path / "out", shuffle=True).notes[0]


def test_a_sample_that_is_torn_across_archives_is_refused(tmp_path):
    entries = samples(range(4))
    save(tmp_path / "in/a.tar", entries[:4]), save(tmp_path / "in/b.tar", entries[4:])
    with pytest.raises(etl.IncompleteError, match="'000001' is torn across"):
        etl.reshard(tmp_path / "in", tmp_path / "out", shuffle=True)


def test_a_sample_too_large_to_hold_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "MAX_SAMPLE", 2000)
    with pytest.raises(etl.InputError, match="streams any size"):
        etl.reshard(save(tmp_path / "a.tar", samples(range(2))), tmp_path / "out", shuffle=True)
