import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from etl.images.fetching import traffic
from etl.images.options import Fetching
from etl.images.reasons import RowError
from etl.images.samples import Sample
from tests.images import commands

site = commands.site


def download(site, count, then):
    site.pages = {f"/{number}": b"%4d" % number for number in range(count)}
    rows = [Sample({}, url=site.url + path) for path in site.pages]
    return traffic.traffic().download(rows, then, Fetching(concurrency=1, allow_private_hosts=True), False)


def test_downloads_keep_their_order_and_wait_while_too_much_is_unconverted(site, monkeypatch):
    monkeypatch.setattr(traffic, "_BACKLOG", 8)
    converted = []

    def then(data):
        converted.append(len(site.requests) - len(converted))
        if int(data) == 5:
            raise RowError("undecodable", "five")
        return int(data)

    assert download(site, 40, then) == [*range(5), ("undecodable", "five"), *range(6, 40)]
    assert max(converted) <= 3


def test_an_error_of_a_library_fails_the_download(site):
    with pytest.raises(ZeroDivisionError):
        download(site, 3, lambda data: 1 / int(data))


def test_one_small_task_at_a_time_lets_the_next_start_early(site, monkeypatch):
    gave_up = []
    monkeypatch.setattr(traffic, "give_up_thread", lambda: gave_up.append(threading.current_thread().name))
    monkeypatch.setattr(traffic, "_BACKLOG", 8)
    monkeypatch.setattr(traffic.traffic(), "_finishing", None)

    def task(name, count):
        thread = ThreadPoolExecutor(1, name)
        thread.submit(download, site, count, int).result()
        return thread

    with task("large", 3), task("first", 2), task("beside", 2):
        pass
    with task("after", 2):
        assert gave_up == ["first_0", "after_0"]
