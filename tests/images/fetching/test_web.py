import asyncio
import contextlib
import gzip
import os
import socket
import time
import urllib.request

import pytest

from etl.base.errors import StorageError
from etl.images.fetching import addresses, web
from etl.images.fetching.web import Downloader
from etl.images.options import Fetching
from etl.images.reasons import RowError, is_retryable
from tests.images.site import Site


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(web, "_FIRST_BACKOFF", 0.01)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    with Site() as site:
        yield site


def using(work, **options):
    async def main():
        room = asyncio.Event()
        room.set()
        async with contextlib.aclosing(
            Downloader(Fetching(**{"allow_private_hosts": True, **options}), room)
        ) as downloader:
            return await work(downloader)

    return asyncio.run(main())


def get(url, **options):
    """The body, or the reason for having none."""
    try:
        return using(lambda downloader: downloader.get(url), **options)
    except RowError as error:
        return error.rejection.reason


def test_requests_say_who_is_asking_and_carry_no_cookies(site):
    site.pages = {"/a": (302, {"Location": "b", "Set-Cookie": "k=v"}, b""), "/b": b"image"}
    assert get(f" {site.url}/a\n") == b"image"
    assert all(sent["User-Agent"].startswith("pretrain-etl/") and "Cookie" not in sent for *_, sent in site.requests)


@pytest.mark.parametrize(
    "url",
    ["", "a.jpg", "file:///a.jpg", "ftp://127.0.0.1/a", "data:,x", "http://", "http://[x", "http://127.0.0.1:99999/"],
)
def test_only_http_urls_are_followed(site, url):
    assert get(url) == "bad_url"


def test_a_redirect_cannot_leave_http_or_go_on_for_ever(site):
    site.pages = {"/file": (301, {"Location": "file:///a.jpg"}, b""), "/loop": (307, {"Location": "/loop"}, b"")}
    assert get(site.url + "/loop", max_redirects=3) == "too_many_redirects"
    assert len(site.requests) == 4
    assert get(site.url + "/file") == "bad_url"


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"])
def test_loopback_is_refused_before_any_request(site, host):
    assert get(f"http://{host}:{site.server_port}/a", allow_private_hosts=False) == "private_address"
    assert site.requests == []


def test_the_address_is_judged_again_after_a_redirect(site, monkeypatch):
    verdicts = iter([True])
    monkeypatch.setattr(addresses, "is_public", lambda _: next(verdicts, False))
    with Site() as inner:
        site.pages["/a"] = (302, {"Location": inner.url + "/b"}, b"")
        assert get(site.url + "/a", allow_private_hosts=False) == "private_address"
        assert (len(site.requests), inner.requests) == (1, [])


def test_a_proxy_is_exempt_and_the_target_is_judged(site, monkeypatch):
    names, resolve = {"public.test": "93.184.216.34", "inner.test": "10.0.0.1"}, socket.getaddrinfo

    def lookup(host, *args, **options):
        if host == "unknown.test":
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        return resolve(names.get(host, host), *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", lookup)
    monkeypatch.setenv("http_proxy", site.url)
    site.pages = {"http://public.test/a": b"a", "http://unknown.test/a": b"b"}
    site.pages["http://public.test/on"] = (302, {"Location": "http://inner.test/a"}, b"")
    urls = ["http://public.test/a", "http://unknown.test/a", "http://inner.test/a", "http://public.test/on", site.url]
    assert [get(url, allow_private_hosts=False) for url in urls] == [b"a", b"b", *["private_address"] * 3]
    assert len(site.requests) == 3


def test_a_dead_proxy_fails_the_job(site, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(StorageError, match="proxy"):
            get(site.url)


@pytest.mark.parametrize(("status", "requests"), [(403, 1), (404, 1), (206, 1), (429, 3), (500, 3), (503, 3)])
def test_only_a_passing_status_is_retried(site, status, requests):
    site.pages["/a"] = (status, {}, b"")
    assert get(site.url + "/a") == f"http_{status}"
    assert len(site.requests) == requests
    assert is_retryable(f"http_{status}") == (requests > 1)


def test_retry_after_is_waited_out_or_ends_the_attempt(site):
    site.pages = {
        "/soon": [(429, {"Retry-After": 1}, b""), b"image"],
        "/late": [(503, {"Retry-After": 900}, b""), b"x"],
    }
    started = time.monotonic()
    assert get(site.url + "/soon") == b"image"
    assert time.monotonic() - started >= 1
    assert get(site.url + "/late") == "http_503"


def test_a_body_cut_short_is_fetched_again(site):
    cut = (200, {"Content-Length": 99, "Connection": "close"}, b"half")
    site.pages = {"/once": [cut, b"whole"], "/always": cut}
    assert get(site.url + "/once") == b"whole"
    assert get(site.url + "/always") == "connection_failed"


def test_an_endless_body_meets_the_deadline_or_the_size_limit(site):
    def drip(handler):
        with contextlib.suppress(ConnectionError):
            handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            while not site.closing.wait(0.02):
                handler.wfile.write(b"x")

    site.pages["/a"] = drip
    assert get(site.url + "/a", timeout=0.3) == "timeout"
    assert get(site.url + "/a", max_bytes=3) == "too_large"


def test_the_size_limit_counts_declared_and_unpacked_bytes(site):
    site.pages = {"/a": bytes(5001), "/b": (200, {"Content-Encoding": "gzip"}, gzip.compress(bytes(10**6)))}
    assert [get(site.url + path, max_bytes=5000) for path in site.pages] == ["too_large"] * 2
    assert get(site.url + "/a", max_bytes=5001) == bytes(5001)


def test_an_opt_out_is_respected(site):
    site.pages["/a"] = (200, {"X-Robots-Tag": "noai"}, b"image")
    assert get(site.url + "/a") == "opted_out"


def test_a_failed_handshake_has_its_own_reason(site):
    assert get(site.url.replace("http", "https")) == "tls_failed"


def test_connections_to_a_host_are_few_and_reused_and_queueing_is_free(site):
    site.pages["/a"] = lambda _: time.sleep(0.05) or b"image"
    bodies = using(
        lambda d: asyncio.gather(*(d.get(site.url + "/a") for _ in range(75))), connections_per_host=3, timeout=1
    )
    assert bodies == [b"image"] * 75
    assert len(site.connections) == 3


def test_a_dead_link_is_told_from_a_dead_network(site):
    async def work(downloader):
        await downloader.get(site.url + "/a")
        before = await downloader.is_cut_off(100)
        site.down = True
        return before, await downloader.is_cut_off(1)

    site.pages["/a"] = b"image"
    assert using(work) == (False, True)


@pytest.mark.parametrize("target", ["/a%3Ab%2Cc%40d%7e?sig=x%2Fy%3D%3d&to=a%40b+c", "/a//b/../c|[1]%zz?q={x}%"])
def test_a_url_is_sent_as_it_was_given_also_after_a_redirect(site, target):
    site.pages = {target: b"image", "/go": (302, {"Location": site.url + target}, b"")}
    assert get(f"{site.url}{target}#top") == get(site.url + "/go") == b"image"


def test_only_what_cannot_be_sent_is_encoded(site):
    site.pages = {
        "/a%20b/%E7%8C%AB%2C?x=%C3%A9": b"image",
        "/d/go": (302, {"Location": "../a b/%E7%8C%AB%2C?x=Ã©"}, b""),
    }
    assert get(site.url + "/a b/猫%2C?x=é") == get(site.url + "/d/go") == b"image"


def raw(*pieces):
    def answer(handler):
        for piece in pieces:
            handler.wfile.write(piece)
            time.sleep(0.01)

    return answer


@pytest.mark.parametrize(
    "pieces",
    [
        [b"HTTP/1.1 200 OK\r\nX-Long: " + b"x" * 10_000 + b"\r\nContent-Length: 5\r\n\r\nimage"],
        [b"HTTP/1.1 200 OK\r\nX-Odd : 1\r\nContent-Length: 5\r\n\r\nimage"],
        [b"HTTP/1.1 200 OK\r\nX-Od", b"d : 1\r\n\r", b"\nima", b"ge"],
        [b"HTTP/1.1  200\nno colon\nX Y: \x01\nX-Folded: a\n b\n\nimage"],
        [b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nContent-Length: 5\r\n\r\nimage<!-- cached -->"],
        [b"HTTP/1.0 200 OK\r\nContent-Length: unknown\r\n\r\nimage"],
        [b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nimage\r\n0\r\n\r\n"],
        [b"HTTP/1.1 100 Continue\r\n\r\n", b"HTTP/1.1 200 OK\r\nX-Odd : 1\r\n\r\nimage"],
    ],
    ids=range(8),
)
def test_a_response_that_urllib_accepts_is_accepted(site, pieces):
    site.pages = {"/a": raw(*pieces)}
    with urllib.request.urlopen(site.url + "/a") as response:
        assert response.read() == b"image"
    assert get(site.url + "/a", retries=0) == b"image"


@pytest.mark.parametrize(
    ("response", "reason"),
    [
        (b"HTTP/1.1 200 OK\r\nX-Odd : 1\r\nX-Robots-Tag : noai\r\n\r\nimage", "opted_out"),
        (b"HTTP/1.1 200 OK\r\nX-Odd : 1\r\nContent-Length: 9\r\n\r\nimage", "connection_failed"),
        (b"HTTP/1.1 200 OK\r\nX-Long: " + b"x" * 300_000, "connection_failed"),
        (b"hello\r\n\r\n", "connection_failed"),
    ],
    ids=range(4),
)
def test_an_odd_response_is_still_judged(site, response, reason):
    site.pages = {"/a": raw(response)}
    assert get(site.url + "/a", retries=0) == reason
