"""The peer for images in a bucket: a threaded boto3 loop that writes the same samples.

    python boto3_loop.py METADATA OUT THREADS each|once

With `each` it lists and then downloads each image. With `once` it lists the prefix once and makes one GET an image.
"""

import hashlib
import io
import json
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import boto3
import mmh3
import pyarrow.parquet as pq
from botocore.config import Config
from PIL import Image

BUCKET, PREFIX = "raw", "00000/"


def main(metadata, out, threads, listing):
    s3 = boto3.client("s3", config=Config(max_pool_connections=threads))

    def keys(start):
        for page in s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=PREFIX + start):
            yield from (found["Key"] for found in page.get("Contents", ()))

    known = {Path(key).stem: key for key in keys("")} if listing == "once" else None

    def sample(row):
        stems = (str(row["SAMPLE_ID"]), str(mmh3.hash64((row["URL"] + row["TEXT"]).encode())[0]))
        key = next(filter(None, (known.get(stem) if known else next(keys(f"{stem}."), None) for stem in stems)), None)
        if key is None:
            return {}
        data = s3.get_object(Bucket=BUCKET, Key=key)["Body"].read()
        image = Image.open(io.BytesIO(data))
        if image.format == "JPEG":
            image.draft("L", (1, 1))
            image.load()
        else:
            image.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=95)
            data = file.getvalue()
        fields = json.dumps({**row, "sha256": hashlib.sha256(data).hexdigest()})
        return {"jpg": data, "txt": row["TEXT"].encode(), "json": fields.encode()}

    out.mkdir()
    with ThreadPoolExecutor(threads) as pool, tarfile.open(out / "0.tar", "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, members in enumerate(pool.map(sample, pq.read_table(metadata).to_pylist())):
            for extension, data in members.items():
                header = tarfile.TarInfo(f"{number}.{extension}")
                header.size = len(data)
                tar.addfile(header, io.BytesIO(data))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), sys.argv[4])
