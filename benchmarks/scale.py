"""The shape of a large job: a plan with as many splits as 10 TB has, the cost of a task, a resume, and large parts."""

import subprocess
import time

import msgspec
import psutil

from benchmarks.corpus import repeated
from benchmarks.harness import ETL, made, measure, report, scratch
from benchmarks.tokenize import GPT2, ours, tokenizer_folder, use_once
from etl.run.output.records import Receipt, Rows

# 10,000 files of 1 GB have 60 splits each at the default size. Here a split is one line.
FILES, SPLITS_IN_A_FILE, LINE = 10_000, 60, "word " * 19 + "end.\n"
WATCHED_SECONDS, IDLE_SECONDS = 20, 3
REAL_SPLITS_IN_1GB = 1.033e9 / (16 << 20)


def write(folder):
    folder.mkdir()
    for number in range(FILES):
        (folder / f"{number:05d}.txt").write_text(LINE * SPLITS_IN_A_FILE)


def idle_share(driver):
    """The share of a core that Dask's timers take however few tasks there are. The workers are stopped meanwhile."""
    family, before = driver.children(recursive=True), sum(driver.cpu_times()[:2])
    for member in family:
        member.suspend()
    time.sleep(IDLE_SECONDS)
    used = sum(driver.cpu_times()[:2]) - before
    for member in family:
        member.resume()
    return used / IDLE_SECONDS


def watch(command, receipts, before):
    """Run a job for a while. Gives the seconds to its first receipt, the driver's peak, and its CPU for a task.

    That is two figures: all that it used, and what it used beyond an idle driver.
    """
    began, driver = time.perf_counter(), psutil.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
    while not any((receipts / f"part-{before + number:05d}.json").exists() for number in range(4)):
        if driver.poll() is not None:
            raise SystemExit(f"{command} ended early")
        time.sleep(0.05)
    first, cpu, peak = time.perf_counter() - began, sum(driver.cpu_times()[:2]), 0
    done = len(list(receipts.iterdir()))
    for _ in range(WATCHED_SECONDS):
        peak = max(peak, driver.memory_info().rss)
        time.sleep(1)
    cpu, done = sum(driver.cpu_times()[:2]) - cpu, len(list(receipts.iterdir())) - done
    idle = idle_share(driver) * WATCHED_SECONDS
    driver.terminate()
    driver.wait()
    return first, peak, cpu / done, (cpu - idle) / done


def large_plan():
    use_once(GPT2)
    out = scratch("many")
    options = ["--tokenizer", tokenizer_folder(GPT2), "--layout", "ragged", "--split-size", len(LINE), "--workers", 2]
    command, receipts = [*ETL, "tokenize", made("10TB-plan", write), "-o", out, *options], out / ".etl/receipts"
    first, peak, gross, cost = watch(command, receipts, 0)
    units, splits = msgspec.json.decode((out / ".etl/job.json").read_bytes())["units"], FILES * SPLITS_IN_A_FILE
    figures = {"units": units, "first_output_s": first, "driver_MB": peak // 10**6}
    report(f"A plan of {splits:,} splits", **figures, target="10 s and 1 GB", met=first < 10 and peak < 10**9)
    # The quickest real work is the hardest case for the driver.
    real = 2 * ours(repeated(10), GPT2, "--format", "megatron").working / REAL_SPLITS_IN_1GB
    workers = int(splits / units * real / cost)
    figures = {"driver_ms": 1000 * cost, "with_idling_ms": 1000 * gross, "split_s": real, "estimated_workers": workers}
    report("A task", **figures, target="1,000 workers", met=workers >= 1000)
    # Receipts made here stand in for the hour of tiny tasks that would otherwise come before this resume.
    for path in (*receipts.iterdir(), *out.glob("part-*")):
        path.unlink()
    for number in range(done := units * 9 // 10):
        receipt = Receipt(unit=f"part-{number:05d}", rows=Rows.of(1, {}), counts={"tokens": 200})
        (receipts / f"{receipt.unit}.json").write_bytes(msgspec.json.encode(receipt))
    first, peak, _, _ = watch(command, receipts, done)
    report(f"Resume after {done:,} units", first_output_s=first, driver_MB=peak // 10**6)
    scratch("many")


def large_parts():
    out, log = scratch("parts"), scratch("parts.log")
    options = ["--tokenizer", tokenizer_folder(GPT2), "--layout", "ragged", "--part-size", "200MB"]
    limits = ["--workers", 2, "--memory-limit", "1GB", "--log-file", log]
    run = measure([*ETL, "tokenize", repeated(10), "-o", out, *options, *limits], repeats=1)
    sizes, restarts = (
        [part.stat().st_size // 10**6 for part in sorted(out.glob("part-*"))],
        log.read_text().count(" is gone"),
    )
    figures = {"seconds": run.seconds, "parts_MB": sizes, "peak_MB": run.peak // 10**6}
    report("1 GB into 200 MB parts", **figures, target="no restart at 1 GB", met=not restarts)


def main():
    large_plan()
    large_parts()
