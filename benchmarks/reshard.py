"""`etl reshard` beside a streaming `tarfile` loop and beside the zstd pipe, which does no tar work at all.

It needs the zstd command. ETL_BENCH_SCALE=0.01 runs it at a hundredth of the size.
"""

import hashlib
import io
import json
import os
import random
import shlex
import subprocess
import sys
import tarfile

import numpy as np
import zstandard
from PIL import Image

from benchmarks.harness import ETL, made, measure, paired, remove, report, scratch

SCALE = float(os.environ.get("ETL_BENCH_SCALE", "1"))
END = bytes(1024)
MEMORY_CAP = 10**9

TARFILE_LOOP = """
import os, sys, tarfile, zstandard

source, out = sys.argv[1:]
os.mkdir(out)
samples, key, shard = 0, None, None
with open(source, "rb") as raw, tarfile.open(fileobj=zstandard.open(raw, "rb"), mode="r|", bufsize=1 << 16) as tar:
    for member in tar:
        if member.name.partition(".")[0] != key:
            key = member.name.partition(".")[0]
            if samples % 10_000 == 0:
                if shard:
                    shard.close()
                    file.close()
                compressor = zstandard.ZstdCompressor(level=3, write_checksum=True, threads=2)
                file = zstandard.open(f"{out}/shard_{samples // 10_000:04d}.tar.zst", "wb", compressor)
                shard = tarfile.open(fileobj=file, mode="w", format=tarfile.USTAR_FORMAT)
            samples += 1
        shard.addfile(member, tar.extractfile(member))
        tar.members.clear()
shard.close()
file.close()
"""


def small_members(count):
    rng = random.Random(0)
    for number in range(count // 2):
        yield f"{number:09d}.bin", [rng.randbytes(rng.randint(1000, 5000))]
        yield f"{number:09d}.json", [json.dumps({"id": number, "score": rng.random()}).encode()]


def images(size):
    """JPEGs of smooth noise. They repeat only far beyond zstd's window, so each is new to the compressor."""
    rng, pictures = np.random.default_rng(0), []
    for _ in range(400):
        side = int(rng.integers(300, 640))
        noise = Image.fromarray(rng.integers(0, 256, (side // 6, side // 6, 3), np.uint8))
        noise.resize((side, side), Image.Resampling.BICUBIC).save(buffer := io.BytesIO(), "JPEG", quality=88)
        pictures.append(buffer.getvalue())
    number = 0
    while size > 0:
        picture = pictures[number % len(pictures)]
        yield f"{number:09d}.jpg", [picture]
        yield f"{number:09d}.txt", [f"picture {number} of some coloured noise".encode()]
        number, size = number + 1, size - len(picture)


def one_huge_member(size):
    yield "before.txt", [b"before"]
    yield "huge.bin", [random.Random(0).randbytes(4 << 20) + bytes(12 << 20)] * max(1, -(-size // (16 << 20)))
    yield "huge.txt", [b"after"]


def tiny_members(count):
    return ((f"{number:09d}.txt", [b"%d" % number]) for number in range(count))


def archive(name, members):
    """A .tar.zst of `members`, and the hash of their tar bytes."""

    def make(folder):
        folder.mkdir()
        digest, compressor = hashlib.sha256(), zstandard.ZstdCompressor(write_checksum=True)
        with zstandard.open(folder / "in.tar.zst", "wb", compressor) as file:
            for member, chunks in members:
                info = tarfile.TarInfo(member)
                info.size, info.mtime = sum(map(len, chunks)), 1_700_000_000
                for chunk in (info.tobuf(tarfile.USTAR_FORMAT), *chunks, bytes(-info.size % 512)):
                    file.write(chunk)
                    digest.update(chunk)
            file.write(END)
        (folder / "sha256").write_text(digest.hexdigest())

    folder = made(f"reshard/{name}-{SCALE:g}", make)
    return folder / "in.tar.zst", (folder / "sha256").read_text()


def check(out, expected):
    """The shards, without their end markers, must be the source's members byte for byte."""
    digest = hashlib.sha256()
    for shard in sorted(out.glob("*.tar.zst")):
        with subprocess.Popen(["zstd", "-dc", shard], stdout=subprocess.PIPE) as unzip:
            held = b""
            while block := unzip.stdout.read(1 << 20):
                held += block
                digest.update(held[: -len(END)])
                held = held[-len(END) :]
        if unzip.returncode or held != END:
            raise SystemExit(f"{shard} is not a whole archive")
    if digest.hexdigest() != expected:
        raise SystemExit(f"the shards in {out} differ from their source")


def ours(source, expected, *flags, capped=False):
    out = scratch("reshard")
    command = shlex.join(map(str, [*ETL, "reshard", source, "-o", out, *flags]))
    cap = f"ulimit -d {MEMORY_CAP // 1024}; " if capped else ""
    result = measure(f"{cap}exec {command}", out=out, repeats=1)
    check(out, expected)
    remove(out)
    return result


def compare(source, expected):
    source.read_bytes()  # so that whoever runs first does not pay for the disk
    out = scratch("reshard-peer")
    line = f"zstd -dc {shlex.quote(str(source))} | zstd -3 -T2 > {shlex.quote(str(out))}"
    loop = measure([sys.executable, "-c", TARFILE_LOOP, source, out], out=out)
    etl, pipe, ratio = paired(lambda: ours(source, expected), lambda: measure(line, out=out, repeats=1))
    remove(out)
    return {
        "etl_s": etl.seconds,
        "tarfile_s": loop.seconds,
        "pipe_s": pipe.seconds,
        "speedup_over_tarfile": loop.seconds / etl.seconds,
        "time_over_pipe": 1 / ratio("seconds"),
        "peak_mb": etl.peak // 10**6,
    }


def inputs():
    return {
        "small": archive("small", small_members(int(220_000 * SCALE))),
        "images": archive("images", images(int(1.4e9 * SCALE))),
        "huge": archive("huge", one_huge_member(int(2e9 * SCALE))),
        "million": archive("million", tiny_members(int(1_000_000 * SCALE))),
    }


def main():
    data, scale = inputs(), "" if SCALE == 1 else f" (at scale {SCALE:g})"
    figures = compare(*data["small"])
    met = figures["speedup_over_tarfile"] >= 3
    report(f"reshard 220,000 small members{scale}", target="3 times tarfile", met=met, **figures)
    figures = compare(*data["images"])
    met = figures["time_over_pipe"] <= 1.2
    report(f"reshard 1.4 GB of images{scale}", target="1.2 times the pipe's time", met=met, **figures)
    for name, case in (("huge", "a 2 GB member"), ("million", "a million members into one shard")):
        result = ours(*data[name], "--samples-per-shard", "none", capped=True)
        figures = {"etl_s": result.seconds, "peak_mb": result.peak // 10**6}
        report(f"reshard {case}{scale}", target="under 1 GB", met=result.peak < MEMORY_CAP, **figures)
