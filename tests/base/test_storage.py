import errno
import random
from unittest.mock import Mock

import pytest

import etl
from etl.base import retry, uploads
from etl.base.secrets import redact
from etl.base.sizes import parse_count, parse_size
from etl.base.storage import Location


@pytest.fixture(params=["local", "s3", "memory"])
def folder(request, tmp_path):
    if request.param == "s3":
        return Location.of(request.getfixturevalue("bucket"), request.getfixturevalue("minio").options) / "a b"
    return Location.of(tmp_path if request.param == "local" else f"memory://{tmp_path.name}")


@pytest.fixture(autouse=True)
def small_parts_and_short_waits(monkeypatch):
    monkeypatch.setattr(uploads, "UPLOAD_PART", 5 * 2**20)
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.001)


@pytest.mark.parametrize("size", [10, 11 * 2**20])
def test_a_file_appears_whole_or_not_at_all(folder, size):
    data, file = random.Random(0).randbytes(size), folder / "x/[1].bin"
    with pytest.raises(ZeroDivisionError), file.publish() as write:
        write(data)
        raise ZeroDivisionError
    assert folder.listing() == {}
    with file.publish() as write:
        write(data[:3])
        write(data[3:])
    assert {name: entry.size for name, entry in folder.listing().items()} == {"x/[1].bin": size}
    with file.open(size) as raw:
        raw.seek(4)
        assert raw.read(size) == data[4:]
    file.delete()
    file.delete()
    assert file.stat() is None


def test_uploads_that_a_killed_process_left_are_aborted(minio, bucket):
    name = bucket.removeprefix("s3://")
    for key in ("out/a", "other/b"):
        minio.fs.call_s3("create_multipart_upload", Bucket=name, Key=key)
    Location.of(f"{bucket}/out", minio.options).abort_uploads()
    assert [upload["Key"] for upload in minio.fs.list_multipart_uploads(name)] == ["other/b"]


def test_a_passing_fault_is_retried_and_a_final_one_is_not():
    faults = [ConnectionResetError(), TimeoutError()]

    def flaky():
        if faults:
            raise faults.pop()
        return "done"

    assert retry.retried(flaky, "read it") == "done"
    faults = [OSError(errno.ENOSPC, "No space left on device")] * 2
    with pytest.raises(etl.StorageError, match=r"Cannot write it: No space left on device. Free some space"):
        retry.retried(flaky, "write it")
    assert len(faults) == 1


def test_refused_keys_are_explained_without_showing_them(minio, bucket):
    options = {**minio.options, "secret": "not-the-right-secret"}
    with pytest.raises(etl.StorageError, match="Check the credentials") as caught:
        etl.read(f"{bucket}/in", storage_options=options)
    assert "not-the-right-secret" not in str(caught.value) + repr(Location.of(bucket, options))


def test_secrets_in_urls_and_the_environment_are_hidden(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_made_up_value")
    assert str(Location.of("https://me:p@ss@example.org/a.jsonl?signature=abc")) == "https://example.org/a.jsonl"
    assert redact("bad hf_made_up_value at ftp://me:pw@host/a") == "bad *** at ftp://host/a"


def test_counts_and_sizes_parse_as_people_write_them():
    counts = {
        "25B": 25 * 10**9,
        "500m": 5 * 10**8,
        "10_000_000": 10**7,
        "1,000": 1000,
        "1.5k": 1500,
        "1e9": 10**9,
        2e3: 2000,
    }
    assert {text: parse_count(text) for text in counts} == counts
    assert (parse_size("2GB"), parse_size("1.5GiB")) == (2 * 10**9, 3 * 2**29)
    for wrong in ("", "0", "-5", "1.5", "1,5B", "25GB", "many"):
        with pytest.raises(etl.UsageError):
            parse_count(wrong)


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("s3://KEY:ab/cd+ef@bucket/a.jsonl", "s3://bucket/a.jsonl"),
        ("az://box/a.jsonl?sv=1&sig=abc", "az://box/a.jsonl"),
        ("s3://bucket/part-?.jsonl", "s3://bucket/part-?.jsonl"),
        ("hf://datasets/lab/corpus@v1/a.jsonl", "hf://datasets/lab/corpus@v1/a.jsonl"),
        ("http://127.0.0.1:80/me@home/a.jsonl", "http://127.0.0.1:80/me@home/a.jsonl"),
    ],
)
def test_only_the_secret_parts_of_a_url_are_hidden(url, shown):
    assert str(Location.of(url)) == shown


def test_an_azure_url_keeps_its_container_and_account_but_no_password():
    url = "abfs://box@account.dfs.core.windows.net/in/*.jsonl"
    assert str(Location.of(f"{url}?sig=secret")) == url
    assert redact(f"{url} and ftp://user@host/a") == f"{url} and ftp://host/a"
    assert redact("abfs://box:secret@account/a") == "abfs://account/a"


def test_the_matches_of_an_azure_glob_keep_the_account(monkeypatch):
    store = Mock(glob=lambda path, detail: {"box/in/a.jsonl": {"type": "file", "size": 1}})
    monkeypatch.setattr(Location, "resolve", lambda self: (store, "box/in/*.jsonl"))
    [(found, _)] = Location.of("abfs://box@account.dfs.core.windows.net/in/*.jsonl").glob()
    assert found.url == str(found) == "abfs://box@account.dfs.core.windows.net/in/a.jsonl"


@pytest.mark.parametrize("writes", [1, 3])
def test_a_disk_error_that_only_an_early_fsync_hears_of_fails_the_file(tmp_path, monkeypatch, writes):
    errors = [OSError(errno.EIO, "Input/output error")]

    def fsync(descriptor):
        if errors:
            raise errors.pop()

    monkeypatch.setattr(uploads, "SYNC_STEP", 2)
    monkeypatch.setattr(uploads.os, "fsync", fsync)
    with pytest.raises(etl.StorageError, match="Input/output"), Location.of(tmp_path / "a").publish() as write:
        for _ in range(writes):
            write(b"data")
    assert not list(tmp_path.iterdir())
