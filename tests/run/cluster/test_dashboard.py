"""The `/etl` page. A step waits at the row that a test names in a file, so nothing here depends on timing."""

import html
import json
import os
import re
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import dask
import pytest
from distributed import Client

import etl
from etl.run.cluster.connect import active_cluster
from etl.run.cluster.dashboard.page import link_beside
from etl.run.cluster.workers import Cluster
from tests.slurm import cluster_flag
from tests.support import documents, free_port, start_etl, wait_until, write_jsonl

HOSTILE = "<img src=x onerror=document.title=1>"
STEPS = """
import time
from pathlib import Path

import etl


def judge(rows, *, gate, key):
    for number, _ in enumerate(etl.track(rows["text"])):
        while number >= int(Path(gate).read_text()):
            time.sleep(0.01)
    reasons = rows["_reason"].mask(rows["_row"] == 0, rows["text"])
    return rows.assign(_reason=reasons.mask(rows["_row"] == 1, "<b>bold</b>"))
"""


class Project:
    """A recipe whose source `web` is one unit of 20 rows."""

    def __init__(self, folder, **keys):
        self.gate, self.recipe, self.out = folder / "gate", folder / "recipe.yaml", folder / f"out {HOSTILE}"
        self.texts = documents(20, words=(30, 40))
        write_jsonl(folder / "web.jsonl", self.texts)
        write_jsonl(folder / "books.jsonl", [*documents(300, seed=1, words=(30, 40)), "short"])
        (folder / "steps.py").write_text(STEPS)
        step = {"function": "steps.py:judge", "gate": "gate", "untracked": "gate", "key": "sk-made-up-4242"}
        sources = {"web": {"inputs": "web.jsonl", "step": step}}
        if keys:
            sources["web"]["weight"] = 0.25
            sources["books"] = {"inputs": "books.jsonl", "weight": 0.75, "clean": {"min_chars": 20}}
        self.recipe.write_text(json.dumps({"sources": sources, **keys}))
        self.allow(5)

    def allow(self, rows):
        (new := self.gate.with_suffix(".new")).write_text(str(rows))
        new.replace(self.gate)

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(1) as pool:
            job = pool.submit(etl.run_recipe, self.recipe, self.out, progress=False)
            try:
                yield job
            finally:
                self.allow(20)
            assert job.result().complete


def fetch(link):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(link) as answer:
        return answer.read().decode()


def words(link):
    body = fetch(link).partition("<main>")[2].partition("</main>")[0]
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def printed_link(driver):
    return next(found[0] for line in driver.stderr if (found := re.search(r"http://\S+", line)))


@pytest.fixture
def link(client):
    with active_cluster() as started:
        return started.link


def test_a_browser_sees_the_figures_of_a_recipe_grow(page, tmp_path, small_tokenizer, link):
    tokenize = {"tokenizer": small_tokenizer, "layout": "best-fit", "max_length": 128, "shuffle": True}
    project, requests = Project(tmp_path, clean={"dedup": "exact"}, tokens=2000, tokenize=tokenize), []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(link)
    with project.running():
        for rows in (5, 15):
            project.allow(rows)
            page.wait_for_selector(f".working:text-is('judge: {rows} of 20 rows')")
            page.wait_for_selector(f"[data-figure=share] b:text-is('{rows * 5}%')")
            assert page.inner_text("[data-figure=rows] b") == str(rows)
        assert re.fullmatch(r"[\d.]+ s|[\d:]+", page.inner_text("[data-figure=left] b"))
        assert "0 of 1" in page.inner_text(".plan") and "waiting" in page.inner_text("[data-step=tokens]")
        assert "judge" in page.inner_text(".workers") and "spilled to disk" in page.inner_text(".workers")
    page.wait_for_selector("h1 .badge.complete")
    assert "18 kept, 2 rejected" in page.inner_text("[data-step='sources/web']")
    mix = re.findall(r"(web|books)\s+([\d,]+) of ([\d,]+)\s+[\d.]+%\s+([\d.]+)%", page.inner_text(".mix"))
    assert [(name, share, asked) for name, _, share, asked in mix] == [
        ("web", "500", "25.0"),
        ("books", "1,500", "75.0"),
    ]
    drawn = json.loads((project.out / "tokens/.etl/manifest.json").read_text())["about"]["mix"]
    assert [amount for _, amount, _, _ in mix] == [f"{each['tokens']:,}" for each in drawn]

    text = page.inner_text("main")
    assert all(
        part in text for part in (HOSTILE, "<b>bold</b>", "too_short", "other reasons", "dedup", "shuffle web", "pack")
    )
    assert page.locator("main img").count() == 0 and page.title() == "etl run: complete"
    assert not any(secret in page.content() for secret in (project.texts[0][:30], "sk-made-up-4242"))
    assert {url for url in requests if not url.startswith("data:")} == {link}

    page.click("nav >> text=Status")
    page.click(".navbar >> text=Etl")
    assert page.url == link


def test_a_failed_job_is_shown_without_its_message(tmp_path, link):
    def quote(rows):
        raise ValueError(rows["text"].iloc[0])

    docs = etl.read(write_jsonl(tmp_path / "a.jsonl", ["a private sentence"]))
    with pytest.raises(etl.IncompleteError, match="a private sentence"):
        etl.write_parquet(etl.step(docs, quote), tmp_path / "out")
    assert f"failed {tmp_path / 'out'}" in words(link) and "1 of the units failed" in words(link)
    assert "private" not in fetch(link)


def test_a_job_runs_on_a_scheduler_that_cannot_serve_the_page(tmp_path, caplog):
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with Client(processes=False, protocol="tcp", **settings) as client:
        client.cluster.scheduler.http_application = None
        assert etl.write_parquet(etl.read(write_jsonl(tmp_path / "a.jsonl", ["a"])), tmp_path / "out").complete
    assert caplog.text.count("cannot serve the page") == 1


@pytest.mark.parametrize(
    ("dask_link", "prefix", "expected"),
    [
        ("http://127.0.0.1:8787/status", "/", "http://127.0.0.1:8787/etl"),
        ("http://127.0.0.1:8787/status", "/team/a/", "http://127.0.0.1:8787/team/a/etl"),
        ("/user/ada/proxy/8787/status", "/", "/user/ada/proxy/8787/etl"),
        ("https://hub.example/dask/status", "/dask/", "https://hub.example/dask/etl"),
        ("/proxy/8787", "/", "/proxy/8787/etl"),
    ],
)
def test_the_link_follows_a_proxy_and_a_prefix(dask_link, prefix, expected):
    assert link_beside(dask_link, prefix) == expected


def test_a_link_setting_that_needs_an_unset_variable_stops_no_job(client, link, caplog):
    with dask.config.set({"distributed.dashboard.link": "{UNSET_HUB_PREFIX}proxy/{port}/status"}):
        assert Cluster(client).link == link
    assert "UNSET_HUB_PREFIX" in caplog.text


def test_every_link_is_relative_so_that_it_holds_behind_a_proxy(link):
    targets = re.findall(r'(?:href|src)="([^"]*)"', fetch(link))
    assert "status" in targets and not [each for each in targets if each.startswith("/") or "//" in each]
    assert "Workers" in words(f"{link}/")


WITHOUT_ETL = "import sys; sys.modules['etl'] = None; from distributed.cli.dask_scheduler import main; main()"


@contextmanager
def foreign_scheduler():
    """It cannot import etl, and serves its pages under a prefix. Its one worker has two threads."""
    address, loopback = f"tcp://127.0.0.1:{free_port()}", ["--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
    scheduler = ["-c", WITHOUT_ETL, "--host", address, "--dashboard-prefix", "team", *loopback]
    worker = ["-m", "distributed.cli.dask_worker", address, "--host", "127.0.0.1", "--no-nanny", "--nthreads", "2"]
    with ExitStack() as stack:
        for arguments in (scheduler, [*worker, *loopback]):
            process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], stderr=subprocess.DEVNULL))
            stack.callback(process.kill)
        with Client(address, set_as_default=False, timeout=120) as client:
            client.wait_for_workers(1)
        yield address


def test_a_shared_scheduler_without_etl_shows_each_job_under_its_prefix(tmp_path):
    first, second = (Project(tmp_path / name) for name in ("first", "second"))
    # A worker's threads share one working folder, so both steps run in that of the first recipe.
    second.recipe = first.recipe
    with foreign_scheduler() as address, ExitStack() as stack:
        drivers = [start_etl("run", each.recipe, "-o", each.out, "--scheduler", address) for each in (first, second)]
        for driver in drivers:
            stack.callback(lambda driver=driver: driver.poll() is None and driver.kill())
        [link] = set(map(printed_link, drivers))
        assert link.endswith("/team/etl") and 'href="status"' not in fetch(link)
        wait_until(lambda: words(link).count("judge: 5 of 20 rows") == 2 or " failed " in words(link))
        assert " failed " not in words(link), drivers[0].communicate()[1]
        drivers[1].kill()
        wait_until(lambda: f"{second.out} disconnected" in words(link))
        first.allow(20)
        assert drivers[0].communicate()[0] and drivers[0].returncode == 0
        jobs = {words(f"{link}?job={id}")[:20] for id in re.findall(r"job=(\w+)", fetch(link))} | {words(link)[:20]}
        assert {job.split()[2] for job in jobs} == {"complete", "disconnected"}


def test_on_slurm_the_page_shows_the_queue_and_then_the_rows(slurm, tmp_path):
    project, flag = Project(tmp_path), cluster_flag(tmp_path, jobs=1, job_extra_directives=["--hold"])
    driver = start_etl("run", project.recipe, "-o", project.out, *flag, env=slurm)
    try:
        link = printed_link(driver)
        wait_until(lambda: "waiting for 1 job in the slurm queue (JobHeld" in words(link))
        assert "None is connected" in words(link)
        subprocess.run("scontrol release $(squeue -h -o %i)", shell=True, env={**os.environ, **slurm}, check=True)
        wait_until(lambda: "judge: 5 of 20 rows" in words(link))
    except BaseException:
        driver.terminate()
        raise
    project.allow(20)
    stderr = driver.communicate()[1]
    assert driver.returncode == 0, stderr
