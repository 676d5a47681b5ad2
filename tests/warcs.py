"""WARC files, written byte by byte."""

import gzip
import hashlib


def record(kind, block, url="http://example.test/", **headers):
    fields = {
        "WARC-Type": kind,
        "WARC-Record-ID": f"<urn:sha1:{hashlib.sha1(url.encode() + block).hexdigest()}>",
        "WARC-Date": "2024-05-18T01:58:10Z",
        "WARC-Target-URI": url,
        "Content-Type": "application/http; msgtype=response" if kind == "response" else "text/plain",
        **{name.replace("_", "-"): value for name, value in headers.items()},
        "Content-Length": len(block),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"WARC/1.0\r\n{head}\r\n".encode() + block + b"\r\n\r\n"


def response(body, url="http://example.test/", status="200 OK", kind="text/html; charset=utf-8", more=""):
    body = body.encode() if isinstance(body, str) else body
    return record("response", f"HTTP/1.1 {status}\r\nContent-Type: {kind}\r\n{more}\r\n".encode() + body, url)


def write_warc(path, records, level=6):
    """With a gzip member for each record if the name ends in .gz."""
    records = [record("warcinfo", b"software: test\r\n"), *records]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(gzip.compress(each, level) if path.suffix == ".gz" else each for each in records))
    return path
