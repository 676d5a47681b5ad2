"""Archives for tests, made and read with the standard library and the zstd command."""

import gzip
import io
import random
import subprocess
import tarfile
from pathlib import Path

import zstandard


def entry(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def tar_bytes(entries, format=tarfile.PAX_FORMAT, **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format, encoding="utf-8", **options) as tar:
        for info, data in entries:
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def compress(data, suffix):
    if suffix == ".zst":
        return zstandard.ZstdCompressor(write_checksum=True).compress(data)
    return gzip.compress(data, 1) if suffix == ".gz" else data


def save(path, entries, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(compress(tar_bytes(entries, **options), path.suffix))
    return path


def samples(numbers, size=600):
    """A picture that does not compress, a caption and a record for each number."""
    entries = []
    for number in numbers:
        rng = random.Random(number)
        fields = {"mtime": 1_600_000_000 + number, "mode": 0o640, "uid": 1000, "uname": "data"}
        entries += [
            entry(f"{number:06d}.bin", rng.randbytes(rng.randint(size // 2, size)), **fields),
            entry(f"{number:06d}.txt", f"caption {number}".encode(), **fields),
            entry(f"{number:06d}.json", b'{"n": %d}' % number, **fields),
        ]
    return entries


def describe(info, data):
    return info.name, data, info.mode, info.mtime, info.uid, info.gid, info.uname, info.gname


def listing(source):
    """What tarfile finds in an archive, which is a path or the bytes of a plain tar."""
    if isinstance(source, Path):
        unzip = source.suffix == ".zst"
        source = subprocess.check_output(["zstd", "-dc", source]) if unzip else source.read_bytes()
    with tarfile.open(fileobj=io.BytesIO(source), encoding="utf-8") as tar:
        return [describe(info, tar.extractfile(info).read() if info.isreg() else None) for info in tar]


def shards(folder):
    return sorted(Path(folder).glob("shard_*.tar*"))


def keys(shard):
    return list(dict.fromkeys(name.partition(".")[0] for name, *_ in listing(shard)))


def loaded(summary):
    """The samples that webdataset gives for the line that a job printed."""
    import webdataset

    line = (summary if isinstance(summary, dict) else summary.to_dict())["about"]["webdataset"]
    return list(eval(line, {"webdataset": webdataset}))


def as_dataset(folder, cache):
    import datasets

    return datasets.load_dataset(str(folder), split="train", cache_dir=str(cache))
