"""From a small made-up crawl to clean text."""

from __future__ import annotations

import gzip
import random
import uuid
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import click

ORDER = 17
_WORDS = {
    "who": "pilot beekeeper miller surveyor librarian baker ferryman teacher gardener carpenter nurse farmer",
    "did": "repaired painted measured borrowed described inspected sold carried ordered found cleaned counted",
    "kind": "old narrow wooden heavy northern quiet broken yellow famous small expensive forgotten",
    "what": "bridge boat ladder engine window basket lantern wagon fence clock table gate",
    "where": "harbour station market river school orchard library mill church village forest coast",
    "when": "Monday Tuesday Wednesday Thursday Friday Saturday Sunday",
}
_SENTENCES = (
    "On {when} the {who} {did} a {kind} {what} near the {where}.",
    "Our {who} says that every {kind} {what} should be {did} before {when}.",
    "People from the {where} have {did} this {what} with their {who} since {when}.",
    "Nobody {did} the {what}, because it was {kind} and the {where} was closed.",
    "A {kind} {what} was {did} by one {who} who walks to the {where} each {when}.",
)
_GERMAN = "Am Morgen war es still im Hafen. Die Boote warteten auf die Flut, und der Lotse trank seinen Kaffee."
_PAGE = """<!doctype html><html><head><title>{title} | Harbour News</title><script>var seen = 1;</script></head><body>
<nav><a href="/">Home</a> <a href="/news">News</a> <a href="/about">About us</a></nav>
<main><article><h1>{title}</h1>{paragraphs}</article></main>
<div class="sidebar"><h3>Most read</h3><ul><li><a href="/1">Tide tables</a><li><a href="/2">Ferry times</a></ul></div>
<div class="cookie-notice">This site uses cookies. <button>Accept</button></div>
<footer>© Harbour News</footer></body></html>"""


def steps(folder: Path) -> Iterator[tuple[str, list[str]]]:
    if not find_spec("fastwarc"):
        click.echo("\nThe steps on a web crawl are left out. They need `pip install 'pretrain-etl[web]'`.")
        return
    if not (folder / "crawl.warc.gz").exists():
        write_crawl(folder / "crawl.warc.gz")
    yield "Clean a web crawl as FineWeb did", ["clean", "crawl.warc.gz", "-o", "web", "--preset", "fineweb"]


def write_crawl(path: Path, pages: int = 200) -> None:
    """Articles, and in every twenty a copy, a German page, a stub, a missing page and a picture."""
    with path.open("wb") as file:
        for number in range(pages):
            status, kind, body = "200 OK", "text/html; charset=utf-8", _page(number).encode()
            if number % 20 == 18:
                status = "404 Not Found"
            elif number % 20 == 19:
                kind, body = "image/gif", b"GIF89a"
            response = f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\n\r\n".encode() + body
            file.write(warc_record(number, f"https://news.example/{number}", response))


def warc_record(number: int, url: str, response: bytes) -> bytes:
    """An HTTP response as one gzip member of a WARC file."""
    head = (
        f"WARC/1.0\r\nWARC-Type: response\r\nWARC-Record-ID: <{uuid.UUID(int=number).urn}>\r\n"
        f"WARC-Date: 2025-01-01T00:00:00Z\r\nWARC-Target-URI: {url}\r\n"
        f"Content-Type: application/http; msgtype=response\r\nWARC-Identified-Payload-Type: {_type_of(response)}\r\n"
        f"Content-Length: {len(response)}\r\n\r\n"
    )
    return gzip.compress(head.encode() + response + b"\r\n\r\n", 6, mtime=0)


def _type_of(response: bytes) -> str:
    return response.partition(b"Content-Type: ")[2].partition(b"\r\n")[0].partition(b";")[0].decode()


def _page(number: int) -> str:
    rng = random.Random(number - 1 if number % 20 == 15 else number)

    def sentence() -> str:
        return rng.choice(_SENTENCES).format(**{slot: rng.choice(words.split()) for slot, words in _WORDS.items()})

    paragraphs = [" ".join(sentence() for _ in range(3)) for _ in range(5)]
    if number % 20 == 16:
        paragraphs = [_GERMAN] * 5
    elif number % 20 == 17:
        paragraphs = paragraphs[:1]
    elif number % 4 == 0:
        paragraphs[-1] += f" Write to reporter{number}@news.example if you know more."
    return _PAGE.format(title=sentence().rstrip("."), paragraphs="".join(f"<p>{text}</p>" for text in paragraphs))
