"""`etl images` beside img2dataset, Daft and a boto3 loop, then large shards in little memory, and a huge index.

ETL_BENCH_IMAGES sets the rows (20,000), and ETL_BENCH_CASES picks among resize, kept, daft, latency, bucket, memory
and index. Both sides write plain tar, and share the cores with the server.
"""

import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
from contextlib import contextmanager
from functools import partial

import numpy as np
import psutil
from PIL import Image

from benchmarks import photos
from benchmarks.harness import ETL, PEERS, ROOT, measure, paired, peer, remove, report, scratch

ROWS = int(os.environ.get("ETL_BENCH_IMAGES", "20000"))
CASES = os.environ.get("ETL_BENCH_CASES", "resize,kept,daft,latency,bucket,memory,index").split(",")
CORES = len(psutil.Process().cpu_affinity()) if sys.platform == "linux" else os.cpu_count()
COMPARED = 300
"""The rows whose pictures are compared with the reference."""
ENV = {"NO_ALBUMENTATIONS_UPDATE": "1", "WANDB_MODE": "disabled", "OMP_NUM_THREADS": "1", "no_proxy": "127.0.0.1"}
FOUND = ROWS - ROWS // 25
_INDEX = """
import mmh3, sys, time
from etl.images.fetching.index import Index, write_index
count, began = int(sys.argv[2]), time.perf_counter()
stem = lambda n: str(mmh3.hash64(str(n))[0])
with open(sys.argv[1], "wb") as file:
    write_index(((stem(n) + ".jpg", n) for n in range(count)), file.write)
built, index, asked = time.perf_counter(), Index(open(sys.argv[1], "rb", 0)), range(0, count, 997)
assert all(index.find(stem(n))[0].size == n for n in asked)
print(built - began, (time.perf_counter() - built) / len(asked))
"""


def main():
    data = photos.data_set(ROWS)
    with _server(data / "www", 0):
        if "resize" in CASES:
            _web(data, 0, resize=True)
        if "daft" in CASES:
            _daft(data)
        if "kept" in CASES:
            _web(data, 0, resize=False)
    if "latency" in CASES:
        with _server(data / "www", 0.03):
            _web(data, 0.03, resize=True)
            _web(data, 0.03, resize=False)
    for case, run in (("bucket", _bucket), ("memory", _memory), ("index", _index)):
        if case in CASES:
            run(data)


def _timed(command, out, look=None, **options):
    """Measure a command, and check that its shards hold every image there is. Then `look` gets their folder."""
    result = measure(command, out=out, repeats=1, **options)
    images = 0
    for path in out.glob("*.tar"):
        with tarfile.open(path) as tar:
            images += sum(name.endswith(".jpg") for name in tar.getnames())
    if images != FOUND:
        raise SystemExit(f"{command} wrote {images} images, not {FOUND}.\n{result.stderr[-2000:]}")
    if look:
        look(out)
    remove(out)
    return result


def _report_quality(side, data, out):
    """The PSNR of the first rows that were resized, against a full decode and Pillow's Lanczos filter.

    Files with a colour profile are left out, since only etl applies it.
    """
    figures = []
    for path in out.glob("*.tar"):
        with tarfile.open(path) as tar:
            members = {member.name: member for member in tar}
            for name in (name for name in members if name.endswith(".json")):
                number = json.load(tar.extractfile(members[name]))["SAMPLE_ID"]
                if number >= COMPARED:
                    continue
                stored = Image.open(io.BytesIO(tar.extractfile(members[name.replace(".json", ".jpg")]).read()))
                original = Image.open(next((data / "originals").glob(f"{number}.*")))
                if stored.size != original.size and not original.info.get("icc_profile"):
                    reference = original.convert("RGB").resize(stored.size, Image.Resampling.LANCZOS)
                    error = np.asarray(stored.convert("RGB"), float) - np.asarray(reference)
                    figures.append(float(10 * np.log10(255**2 / np.mean(error**2))))
    report(f"PSNR of {side}", images=len(figures), mean_db=statistics.mean(figures), least_db=min(figures))


def _ours(data, *flags, **options):
    out = scratch("images")
    command = [*ETL, "images", data / "meta", "-o", out, "--workers", CORES, "--compression", "none", *flags]
    return _timed(command, out, **options)


def _compare(case, ours, theirs, goal):
    us, them, ratio = paired(ours, theirs)
    times = ratio("seconds")
    target = {"target": f"at least {goal} times", "met": times >= goal} if goal else {}
    figures = {"etl_seconds": us.seconds, "peer_seconds": them.seconds, "times": times}
    report(case, **figures, images_a_second=FOUND / us.seconds, **target)


@contextmanager
def _server(folder, latency):
    command = [sys.executable, "-m", "benchmarks.photos", folder, str(latency)]
    with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as server:
        try:
            if not server.stdout.readline():
                raise SystemExit(f"The web server did not start. Is port {photos.PORT} in use?")
            yield
        finally:
            server.terminate()


def _web(data, latency, resize):
    # More threads than it takes to hide the latency only cost img2dataset time. Both get as many connections.
    threads, out = 16 if latency else 4, scratch("img2dataset")
    settings = {
        "url_list": data / "meta",
        "input_format": "parquet",
        "url_col": "URL",
        "caption_col": "TEXT",
        "save_additional_columns": '["SAMPLE_ID","WIDTH","HEIGHT"]',
        "output_format": "webdataset",
        "output_folder": out,
        "processes_count": CORES,
        "thread_count": threads,
        "number_sample_per_shard": -(-ROWS // (2 * CORES)),
        "image_size": 256,
        "extract_exif": False,
        "skip_reencode": True,
        **({"resize_mode": "keep_ratio", "resize_only_if_bigger": True} if resize else {"resize_mode": "no"}),
    }
    program = peer("img2dataset", "img2dataset==1.47.0").with_name("img2dataset")
    theirs = partial(_timed, [program, *(f"--{name}={value}" for name, value in settings.items())], out, env=ENV)
    ours = _ours_over_http(data, threads, resize)
    if is_headline := resize and not latency:
        ours = partial(ours, look=partial(_report_quality, "etl", data))
        theirs = partial(theirs, look=partial(_report_quality, "img2dataset", data))
    case = f"images over HTTP, {'resized to 256' if resize else 'kept'}, {latency * 1000:.0f} ms, against img2dataset"
    _compare(case, ours, theirs, 2 if is_headline else 1.5)


def _ours_over_http(data, threads, resize):
    flags = ["--allow-private-hosts", "--connections-per-host", threads * CORES, *(["--resize", 256] if resize else [])]
    return partial(_ours, data, *flags, env=ENV)


def _daft(data):
    ours, out = _ours_over_http(data, 4, resize=True), scratch("daft")
    script = [peer("daft", "daft==0.7.26", "pillow"), PEERS / "daft_images.py", data / "meta", out]

    def daft():
        run = measure(script, out=out, repeats=1, env={**ENV, "DO_NOT_TRACK": "1", "DAFT_ANALYTICS_ENABLED": "0"})
        if int(run.stdout.split()[-1]) != FOUND:
            raise SystemExit(f"Daft wrote {run.stdout} images, not {FOUND}.")
        return run

    _compare("images over HTTP, resized to 256, against Daft", ours, daft, None)


def _bucket(data):
    from tests.support import Minio

    if not (program := os.environ.get("MINIO_BIN") or shutil.which("minio")):
        raise SystemExit("The bucket case needs MinIO. Set MINIO_BIN.")
    home, python = scratch("minio"), peer("boto3", "boto3", "pillow", "pyarrow", "mmh3")
    home.mkdir()
    server = Minio(program, home)
    server.start()
    try:
        server.fs.mkdir("raw")
        measure([*ETL, "cp", data / "images", "s3://raw"], env=server.env, repeats=1)
        ours, out = partial(_ours, data, "--images", "s3://raw/{part}/", env=server.env), scratch("loop")
        loop = [python, PEERS / "boto3_loop.py", next((data / "meta").iterdir()), out, 4 * CORES]
        for listing, goal in (("each", 2), ("once", None)):
            theirs = partial(_timed, [*loop, listing], out, env=server.env)
            _compare(f"images from MinIO, against a boto3 loop that lists {listing}", ours, theirs, goal)
    finally:
        server.stop()
        remove(home)


def _memory(data):
    """Shards of over 1 GB at the full size, on workers of 1 GB."""
    out = scratch("images")
    flags = ["--images", data / "images", "--samples-per-shard", ROWS * 4 // 5, "--memory-limit", "1GB"]
    result = measure([*ETL, "images", data / "meta", "-o", out, *flags], out=out)
    manifest = json.loads((out / ".etl/manifest.json").read_text())
    largest = max(file["bytes"] for file in manifest["files"])
    met = manifest["rows"]["kept"] == FOUND and largest >= 1e9 > result.peak
    figures = {"shard_mb": largest / 1e6, "peak_mb": result.peak / 1e6, "seconds": result.seconds}
    report("images into large shards", **figures, target="a 1 GB shard under 1 GB", met=met)
    remove(out)


def _index(_):
    path, keys = scratch("index"), ROWS * 900
    result = measure([sys.executable, "-c", _INDEX, path, keys])
    build, lookup = map(float, result.stdout.split())
    figures = {"build_seconds": build, "lookup_us": lookup * 1e6, "peak_mb": result.peak / 1e6}
    report(f"index of {keys:,} keys", **figures, file_mb=path.stat().st_size / 1e6)
    remove(path)
