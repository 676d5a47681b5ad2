import tarfile

import pytest

from etl.base.errors import IncompleteError
from etl.jobs import reshard as job
from etl.jobs.reshard import reshard
from tests.support import digests, manifest
from tests.tars import entry, samples, save, shards

pytestmark = pytest.mark.usefixtures("client")


@pytest.fixture
def on_dask(monkeypatch):
    """How many shards the workers had committed when the driver took over."""
    done, write = [], job._write_on_driver

    def note(run, *arguments):
        done.append(len(run.receipts))
        write(run, *arguments)

    monkeypatch.setattr(job, "_write_on_driver", note)
    return done


def inputs(folder, torn=False, large=False):
    link = entry("link", type=tarfile.SYMTYPE, linkname="nowhere")
    parts = [[link], samples(range(25)), [link, *samples(range(25, 30))], [], samples(range(30, 33))]
    parts += [[*samples(range(33, 50), 9000 if large else 600), link], samples(range(50, 64))]
    if torn:
        parts[6].insert(0, parts[5].pop(-2))
    for number, part in enumerate(parts):
        save(folder / f"{number}.tar.zst", part)
    return folder


@pytest.mark.parametrize(("fault", "certain"), [({}, 7), ({"torn": True}, 4), ({"large": True}, 3)])
def test_workers_write_what_the_driver_would(tmp_path, monkeypatch, on_dask, fault, certain):
    source, options = inputs(tmp_path / "in", **fault), {"samples_per_shard": 10, "max_size": "50kB"}
    reshard(source, tmp_path / "dask", **options)
    for lost in shards(tmp_path / "dask")[1:3]:
        lost.unlink()
    reshard(source, tmp_path / "dask", **options)
    assert on_dask == [certain, len(shards(tmp_path / "dask"))]
    monkeypatch.setattr(job, "_wants_dask", lambda files: False)
    reshard(source, tmp_path / "driver", **options)
    assert digests(tmp_path / "dask") == digests(tmp_path / "driver")
    assert all(manifest(tmp_path / "dask")[k] == manifest(tmp_path / "driver")[k] for k in ("rows", "rejects"))


def test_damage_is_reported_after_the_shards_before_it(tmp_path):
    source = inputs(tmp_path / "in")
    (source / "5.tar.zst").write_bytes((source / "5.tar.zst").read_bytes()[:300])
    with pytest.raises(IncompleteError, match=r"5\.tar\.zst is cut short"):
        reshard(source, tmp_path / "out", samples_per_shard=10)
    assert len(shards(tmp_path / "out")) == 3
