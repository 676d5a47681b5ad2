"""What `etl images --dedup near --shuffle` finds and costs, and the memory of matching and shuffling at scale."""

import json
import random
import subprocess
import sys
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.harness import ETL, made, measure, paired, report, run_job, scratch, unpack_debian
from etl.base.tars.tar import END, file_header, padding
from etl.images import perceptual
from etl.images.convert import convert
from etl.images.copies import FINGERPRINT
from etl.images.options import Conversion

WALLPAPERS = ("mate-backgrounds", "lomiri-wallpapers-16.04", "lomiri-wallpapers-20.04", "plasma-workspace-wallpapers")
GRID, HASHES, SAMPLES = 6, 5_000_000, 1_000_000
_MATCH = """
import sys, etl
from etl.images.copies import LookAlike
from etl.matching import KeepEarliest
with etl.cluster(workers=2, memory_limit="1GB"):
    print(etl.write_parquet(KeepEarliest(LookAlike()).lift(etl.read(sys.argv[1]))[["id"]], sys.argv[2]).rows.kept)
"""


def photographs():
    """The largest JPEG of each of Debian's wallpapers. Most are photographs, and some are drawn."""
    folder = made("wallpapers", lambda path: unpack_debian(path, *WALLPAPERS))
    files = sorted((path.stat().st_size, path) for path in folder.rglob("*.jpg") if not path.is_symlink())
    largest = {str(path).partition("/contents/")[0]: path for _, path in files if "Elephants_" not in path.name}
    return sorted(largest.values())


def write_planted(out):
    """Each photograph whole and as tiles that do not overlap, and a scaled and recompressed copy of each."""
    rng = random.Random(0)
    for name in ("a-distinct", "b-copies"):
        (out / name).mkdir(parents=True)
    for number, path in enumerate(photographs()):
        photo = Image.open(path).convert("RGB")
        across, down = photo.width // GRID, photo.height // GRID
        tiles = [
            photo.crop((x * across, y * down, (x + 1) * across, (y + 1) * down))
            for x, y in product(range(GRID), repeat=2)
        ]
        for name, picture in {
            f"whole-{number}": photo,
            **{f"tile-{number}-{n}": t for n, t in enumerate(tiles)},
        }.items():
            picture.thumbnail((640, 640))
            picture.save(out / f"a-distinct/{name}.jpg", quality=90)
            scale = 2 ** rng.uniform(-1, 1)
            copy = picture.resize((round(picture.width * scale), round(picture.height * scale)))
            copy.save(out / f"b-copies/{name}.{rng.choice(['jpg', 'webp'])}", quality=rng.randint(50, 95), method=0)


def is_flat(path):
    thumbnail = convert(path.read_bytes(), Conversion(resize=256), with_thumbnail=True).thumbnail
    return bool(perceptual.are_flat(perceptual.spectra(thumbnail)[1])[0])


def accuracy(planted):
    """A flat picture, such as a tile of clear sky, is meant to match only its own bytes. So those count apart too."""
    out = run_job("images", planted, "--resize", 256, "--dedup", "near")[2]
    lines = subprocess.run([*ETL, "rejects", out], capture_output=True, check=True).stdout.splitlines()
    removed = {json.loads(line)["source"] for line in lines}
    flat = {path.stem for path in (planted / "a-distinct").iterdir() if is_flat(path)}
    for case, kind, left_out in (
        ("whole", "whole", ()),
        ("all tiles", "tile", ()),
        ("tiles with detail", "tile", flat),
    ):
        found, lost = (
            [str(path) in removed for path in (planted / name).glob(f"{kind}-*") if path.stem not in left_out]
            for name in ("b-copies", "a-distinct")
        )
        report(
            f"Planted copies of pictures ({case})",
            pictures=len(found),
            copies_removed_percent=100 * np.mean(found),
            distinct_removed_percent=100 * np.mean(lost),
            target="98%, and under 0.1%",
            met=bool(np.mean(found) >= 0.98 and np.mean(lost) < 0.001),
        )


def write_distinct(out):
    """Random crops, since a set that is mostly copies would leave the shuffle little to do."""
    out.mkdir()
    rng, photos = random.Random(0), photographs()
    for number, path in enumerate(photos):
        photo = Image.open(path).convert("RGB")
        for crop in range(number, 20_000, len(photos)):
            width, height = rng.randint(300, 900), rng.randint(300, 700)
            left, top = rng.randrange(max(1, photo.width - width)), rng.randrange(max(1, photo.height - height))
            photo.crop((left, top, left + width, top + height)).save(out / f"{crop:05d}.jpg", quality=88)


def cost(source):
    plain, curated, ratio = paired(
        lambda: run_job("images", source, "--resize", 256)[0],
        lambda: run_job("images", source, "--resize", 256, "--dedup", "near", "--shuffle")[0],
    )
    figures = {
        "plain_s": plain.seconds,
        "curated_s": curated.seconds,
        "kept": json.loads(curated.stdout)["rows"]["kept"],
    }
    added = 100 * (ratio("seconds") - 1)
    report("--dedup near --shuffle on 20,000 pictures", **figures, added_percent=added, target="30%", met=added <= 30)


def write_hashes(out):
    """Random fingerprints. Every tenth repeats the one before."""
    out.mkdir()
    rng, width = np.random.default_rng(0), perceptual.KEYS + perceptual.SKETCH_WORDS
    for number in range(HASHES // 100_000):
        words = rng.integers(2**63, size=(100_000, width), dtype=np.uint64)
        words[:, perceptual.KEYS + 6 : perceptual.KEYS + 8] &= ~words[:, perceptual.KEYS + 4 : perceptual.KEYS + 6]
        words[9::10] = words[8::10]
        table = pa.table({"id": np.arange(len(words)), FINGERPRINT: [row.tobytes() for row in words]})
        pq.write_table(table, out / f"{number:03d}.parquet")


def write_samples(path):
    rng = random.Random(0)
    with path.open("wb") as file:
        for number in range(SAMPLES):
            data = rng.randbytes(500)
            file.write(file_header(b"%07d.bin" % number, len(data)) + data + padding(len(data)))
        file.write(END)


def at_scale():
    run = measure([sys.executable, "-c", _MATCH, made("hashes", write_hashes), scratch("matched")])
    assert int(run.stdout) == HASHES * 9 // 10
    limit = {"target": "under 1 GB", "met": run.peak < 10**9}
    report(f"Matching {HASHES:,} hashes", seconds=run.seconds, peak_MB=run.peak // 10**6, **limit)
    run, summary, _ = run_job("reshard", made("samples.tar", write_samples), "--shuffle", "--memory-limit", "1GB")
    assert summary["rows"]["kept"] == SAMPLES
    limit = {"target": "under 1 GB", "met": run.peak < 10**9}
    report(f"Shuffling {SAMPLES:,} samples", seconds=run.seconds, peak_MB=run.peak // 10**6, **limit)


def main():
    accuracy(made("planted-pictures", write_planted))
    cost(made("distinct-pictures", write_distinct))
    at_scale()
