"""Inputs that are public, paid for by their reader, or on a store other than S3."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import pytest

import etl
from etl.base.storage import Location
from tests.cli.in_process import invoke
from tests.images.site import picture_bytes
from tests.tars import entry, tar_bytes


@pytest.fixture
def public(minio, bucket):
    name = bucket.removeprefix("s3://")
    resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    anyone = {"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"], "Resource": resources}
    minio.fs.call_s3(
        "put_bucket_policy", Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [anyone]})
    )
    files = {"text/a.txt": b"one\n", "a.tar": tar_bytes([entry("0.txt", b"one")]), "rows.tsv": b"a cat\t0\n"}
    minio.fs.pipe({f"{name}/{path}": data for path, data in {**files, "pictures/0.jpg": picture_bytes(0)}.items()})
    return bucket


@pytest.mark.parametrize(
    "job",
    [
        ["clean", "{}/text"],
        ["reshard", "{}/a.tar"],
        ["images", "{}/rows.tsv", "--names", "caption,sample_id", "--images", "{}/pictures"],
    ],
    ids=lambda job: job[0],
)
def test_a_public_bucket_is_read_without_keys(minio, public, tmp_path, client, job):
    job = [*(word.format(public) for word in job), "-o", tmp_path / "out", "--endpoint-url", minio.url]
    assert "1 kept" in invoke(*job, "--no-sign-request").stdout


def test_a_public_input_feeds_a_private_output(minio, public, client):
    docs = etl.read(f"{public}/text", no_sign_request=True, storage_options={"endpoint_url": minio.url})
    assert etl.write_jsonl(docs, f"{public}/out", storage_options=minio.options).rows.kept == 1


def test_without_keys_the_error_names_the_flag(minio, public, tmp_path):
    env = {"HOME": str(tmp_path), "AWS_EC2_METADATA_DISABLED": "true", "AWS_ENDPOINT_URL": minio.url}
    command = [sys.executable, "-m", "etl", "clean", f"{public}/text", "-o", tmp_path / "out", "--dry-run"]
    assert "pass --no-sign-request" in subprocess.run(command, env=env, capture_output=True, text=True).stderr


class Charging(BaseHTTPRequestHandler):
    """A store that wants the reader to pay, and does not know If-Match."""

    def log_message(self, *arguments):
        pass

    def do_HEAD(self):
        is_paid = self.headers["x-amz-request-payer"] == "requester"
        self.send_response(501 if self.headers["If-Match"] else 200 if is_paid else 403)
        self.send_header("Content-Length", "4" if is_paid else "0")
        self.send_header("ETag", '"1"')
        self.end_headers()
        return is_paid

    def do_GET(self):
        self.wfile.write(b"one\n" if self.do_HEAD() else b"")


def test_a_store_that_charges_its_reader_and_refuses_if_match_is_read():
    with ThreadingHTTPServer(("127.0.0.1", 0), Charging) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        options = {"key": "key", "secret": "secret", "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        with pytest.raises(etl.StorageError):
            etl.read("s3://bucket/a.txt", storage_options=options)
        docs = etl.read("s3://bucket/a.txt", requester_pays=True, storage_options=options)
        assert docs["text"].compute(scheduler="sync").tolist() == ["one"]
        server.shutdown()


def test_a_store_that_remembers_listings_shows_a_new_file(minio, bucket):
    """s3fs under another protocol's name keeps its own cache, as gcsfs and adlfs do."""

    class Remembering(type(minio.fs)):
        protocol = ("remembering",)

    fsspec.register_implementation("remembering", Remembering, clobber=True)
    options = {"key": minio.key, "secret": minio.secret, "client_kwargs": {"endpoint_url": minio.url}}
    folder = Location.of(bucket.replace("s3://", "remembering://"), options)
    for count in (1, 2):
        minio.fs.pipe(f"{bucket}/{count}.txt", b"one\n")
        assert len((folder / "*.txt").glob()) == len(folder.listing()) == count
        fs, path = folder.resolve()
        assert len(fs.ls(path)) == count
        assert (folder / f"{count + 1}.txt").stat() is None
