"""What the dashboard's page costs a job, in CPU time. It is too little to show in the time of a whole command."""

import time
import urllib.request
from contextlib import suppress
from subprocess import DEVNULL

import psutil

import etl
from benchmarks.harness import ETL, report, scratch
from benchmarks.tokenize import GPT2, ten_rows, tokenizer_folder
from etl.base.storage import Location
from etl.run.cluster.dashboard import page
from etl.run.cluster.workers import Cluster
from etl.run.output.overview import current_overview, following_recipe

TIMES = 300


def cpu_seconds(action, times=1):
    """Of this process, which is both the driver and the scheduler."""
    began = time.process_time()
    for _ in range(times):
        action()
    return (time.process_time() - began) / times


def command_cpu_seconds(*arguments):
    """Of a command and its workers. Those are not its children, so the times of all its processes are sampled."""
    process, used = psutil.Popen([*ETL, *map(str, arguments)], stdout=DEVNULL, stderr=DEVNULL), {}
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            for member in (process, *process.children(recursive=True)):
                used[member.pid] = sum(member.cpu_times()[:2])
        time.sleep(0.1)
    if process.returncode:
        raise SystemExit(f"etl {arguments[0]} failed")
    return sum(used.values())


def main():
    tokenizer, root = tokenizer_folder(GPT2), scratch("watching")
    least = command_cpu_seconds("tokenize", ten_rows(), "-o", root / "ten", "--tokenizer", tokenizer, "--workers", 2)
    with etl.cluster(workers=2) as client:
        link = Cluster(client).link
        install = cpu_seconds(lambda: Cluster(client).link)
        names, docs = [f"step{number}" for number in range(5)], etl.read(ten_rows()).pipe(etl.deduplicate)
        with following_recipe(Location.of(root), names, {}):
            for name in names:
                etl.write_parquet(docs, root / name, progress=False)
            overview = current_overview()
            exchange = cpu_seconds(lambda: page.exchange(overview, client), TIMES)
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            visit = cpu_seconds(lambda: opener.open(link).read(), TIMES)
    start = (install + 2 * exchange) / least
    figures = {"install_ms": 1000 * install, "job_cpu_s": least, "percent": 100 * start}
    report("The page's start, in a job of ten rows", **figures, target="under 1%", met=start < 0.01)
    for case, cost in (("closed", exchange / page.EVERY), ("open in a browser", exchange / page.EVERY + visit)):
        share = cost / 2
        figures = {"cpu_ms_each_second": 1000 * cost, "percent": 100 * share}
        report(f"A recipe's page, {case}, beside two busy workers", **figures, target="under 1%", met=share < 0.01)
