"""A plan of 100,000 splits: the time to the first output, the driver's memory, a resume, and the cost of a task."""

import os
import subprocess
import time

import msgspec
import psutil

from benchmarks.harness import ETL, made, report, scratch
from benchmarks.tokenize import GPT2, tokenizer_folder
from etl.run.output.records import Receipt, Rows

FILES, SPLITS_IN_A_FILE, SPLIT = 1000, 100, 1000
WATCHED_SECONDS = 15


def write(folder):
    folder.mkdir()
    for number in range(FILES):
        (folder / f"{number:04d}.txt").write_text(("word " * 199 + "end.\n") * SPLITS_IN_A_FILE)


def watch(command, receipts, before):
    """Run a job for a while. Gives the seconds to its first receipt, its rate, and the driver's peak and CPU."""
    began, driver = time.perf_counter(), psutil.Popen(list(map(str, command)), stderr=subprocess.DEVNULL)
    while not any((receipts / f"part-{before + number:06d}.json").exists() for number in range(4)):
        if driver.poll() is not None:
            raise SystemExit(f"{command} ended early")
        time.sleep(0.05)
    first, cpu, peak = time.perf_counter() - began, sum(driver.cpu_times()[:2]), 0
    for _ in range(WATCHED_SECONDS):
        peak = max(peak, driver.memory_info().rss)
        time.sleep(1)
    cpu = sum(driver.cpu_times()[:2]) - cpu
    driver.terminate()
    driver.wait()
    return first, len(os.listdir(receipts)) - before, peak, cpu  # noqa: PTH208


def main():
    out = scratch("many")
    options = ["--tokenizer", tokenizer_folder(GPT2), "--layout", "ragged", "--split-size", SPLIT, "--workers", 2]
    command, receipts = [*ETL, "tokenize", made("many-splits", write), "-o", out, *options], out / ".etl/receipts"
    first, units, peak, cpu = watch(command, receipts, 0)
    planned = msgspec.json.decode((out / ".etl/job.json").read_bytes())["units"]
    met = first < 30 and peak < 10**9
    report(f"{planned:,} splits", first_output_s=first, driver_MB=peak // 10**6, target="30 s and 1 GB", met=met)
    report("A task of one row", tasks_a_second=units / WATCHED_SECONDS, driver_cpu_ms=1000 * cpu / units)
    # Receipts made here stand in for the hour of tiny tasks that would otherwise come before this resume.
    for path in (*receipts.iterdir(), *out.glob("part-*")):
        path.unlink()
    done = planned * 9 // 10
    for number in range(done):
        receipt = Receipt(unit=f"part-{number:06d}", rows=Rows.of(1, {}), counts={"tokens": 200})
        (receipts / f"{receipt.unit}.json").write_bytes(msgspec.json.encode(receipt))
    first, _, peak, _ = watch(command, receipts, done)
    report(f"Resume after {done:,} of them", first_output_s=first, driver_MB=peak // 10**6)
    scratch("many")
