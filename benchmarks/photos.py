"""A LAION-shaped data set cut from real photographs, and a web server for it.

The photographs come from the folder in ETL_BENCH_PHOTOS, or else from the scikit-image package.
"""

import asyncio
import os
import random
import sys
from pathlib import Path

import mmh3
import pyarrow as pa
import pyarrow.parquet as pq
from aiohttp import web
from PIL import Image

from benchmarks.harness import made, peer

PORT = 18080
# Neither side remembers an image, so later rows can be links to these.
DISTINCT = 2003
_PACKAGED = ("astronaut", "chelsea", "coffee", "hubble_deep_field", "ihc", "motorcycle_left", "retina", "rocket")


def data_set(rows):
    """A folder with `meta/`, `images/00000/` by id or hash, and `www/` by URL. Every 25th row has no image."""
    named = os.environ.get("ETL_BENCH_PHOTOS")
    label = f"images-{rows}" + (f"-{mmh3.hash(named, signed=False):x}" if named else "")
    return made(label, lambda folder: _write(folder, rows, _photographs(named)))


def _photographs(named):
    if named:
        paths = [path for path in Path(named).iterdir() if path.suffix.lower() in (".jpg", ".jpeg", ".png")]
    else:
        packaged = peer("photographs", "--no-deps", "scikit-image").parent.parent.glob("lib/*/site-packages/*/data/*")
        paths = [path for path in packaged if path.stem in _PACKAGED]
    if not paths:
        raise SystemExit("Found no photographs. Set ETL_BENCH_PHOTOS to a folder of JPEG or PNG files.")
    return [Image.open(path).convert("RGB") for path in sorted(paths)[:50]]


def _write(folder, rows, photographs):
    rng, originals, records = random.Random(0), [], []
    for name in ("meta", "images/00000", "www", "originals"):
        (folder / name).mkdir(parents=True)
    for number in range(min(rows, DISTINCT)):
        photo, width = rng.choice(photographs), int(min(2000, max(100, rng.lognormvariate(6.3, 0.55))))
        size = (width, int(width * rng.uniform(0.6, 1.3)))
        left, top = rng.uniform(0, 0.3) * photo.width, rng.uniform(0, 0.3) * photo.height
        path = folder / "originals" / f"{number}.{rng.choices(['jpg', 'png', 'webp'], [90, 7, 3])[0]}"
        box = (left, top, left + 0.7 * photo.width, top + 0.7 * photo.height)
        photo.resize(size, Image.Resampling.BILINEAR, box).save(path, quality=88)
        originals.append((path, *size))
    for number in range(rows):
        path, width, height = originals[number % DISTINCT]
        url, text = f"http://127.0.0.1:{PORT}/{number}{path.suffix}", f"crop {number} of a photograph"
        records.append({"SAMPLE_ID": number, "URL": url, "TEXT": text, "WIDTH": width, "HEIGHT": height})
        if number % 25 != 24:
            stem = number if number % 2 else mmh3.hash64((url + text).encode())[0]
            (folder / "images/00000" / f"{stem}{path.suffix}").hardlink_to(path)
            (folder / "www" / f"{number}{path.suffix}").hardlink_to(path)
    pq.write_table(pa.Table.from_pylist(records), folder / "meta/part-00000.parquet")


def serve(folder, latency):
    files = {path.name: path for path in folder.iterdir()}

    async def answer(request):
        await asyncio.sleep(latency)
        path = files.get(request.match_info["name"])
        return web.Response(body=path.read_bytes()) if path else web.Response(status=404)

    app = web.Application()
    app.router.add_get("/{name}", answer)
    web.run_app(app, host="127.0.0.1", port=PORT, backlog=1024, access_log=None, print=lambda _: print(flush=True))


if __name__ == "__main__":
    serve(Path(sys.argv[1]), float(sys.argv[2]))
