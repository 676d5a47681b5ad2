import json

import pytest
from click.testing import CliRunner

from etl.base import listing
from etl.base.errors import InputError, UsageError
from etl.base.storage import Location
from etl.cli.main import cli
from etl.jobs import transfer
from etl.jobs.transfer import copy, list_files

FILES = {"a b+c%20#.jpg": b"one", "empty": b"", "sub/图.txt": b"x" * 1000}


@pytest.fixture
def folder(tmp_path):
    for name, data in FILES.items():
        Location.of(tmp_path / "in" / name).write(data)
    return Location.of(tmp_path / "in")


def test_a_folder_goes_to_a_bucket_and_back(folder, tmp_path, minio, bucket, monkeypatch):
    monkeypatch.setattr(transfer, "_BLOCK", 300)
    remote = Location.of(f"{bucket}/x", minio.options)
    assert copy(folder, remote).bytes == 1003
    assert dict(list_files(remote)) == {name: len(data) for name, data in FILES.items()}
    assert copy(remote, Location.of(tmp_path / "back")).files == 3
    assert {name: (tmp_path / "back" / name).read_bytes() for name in FILES} == FILES
    (remote / "empty").delete()
    again = copy(folder, remote, skip_existing=True)
    assert (again.files, again.skipped) == (1, 2)


def test_both_s3_listings_page_and_leave_out_markers_and_neighbours(minio, bucket, monkeypatch):
    monkeypatch.setattr(listing, "_PAGE", 2)
    for key in ("p/", "p/1", "p/2", "p/3", "p/d/", "p/d/4", "p2/5"):
        minio.fs.call_s3("put_object", Bucket=bucket[5:], Key=key, Body=b"" if key.endswith("/") else b"x")
    place, expected = Location.of(f"{bucket}/p/", minio.options), [("1", 1), ("2", 1), ("3", 1), ("d/4", 1)]
    assert list(listing._pages(place, "1")) == expected[1:]
    monkeypatch.setattr(listing, "_pages", None)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", minio.url + "/not-this")
    assert list(listing.walk(place)) == expected


def test_the_commands_name_files_as_cp_does(folder, tmp_path):
    for target in ("new/", "renamed"):
        assert (
            "Copied 1 file"
            in CliRunner().invoke(cli, ["cp", f"{folder}/sub/图.txt", f"{tmp_path}/out/{target}"]).stdout
        )
    lines = CliRunner().invoke(cli, ["ls", f"{tmp_path}/out", "--json"]).stdout.splitlines()
    assert list(map(json.loads, lines)) == [{"name": "new/图.txt", "bytes": 1000}, {"name": "renamed", "bytes": 1000}]


def test_mistakes_are_refused(folder):
    with pytest.raises(UsageError, match="inside"):
        copy(folder, folder / "sub")
    with pytest.raises(InputError, match="no files"):
        list(list_files(folder / "missing"))
