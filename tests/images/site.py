"""A scripted web server on loopback, and pictures to serve."""

import io
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image


def picture_bytes(number=0, format="JPEG", size=(48, 32)):
    file = io.BytesIO()
    Image.new("RGB", size, (number % 256, number // 256 * 40 % 256, 90)).save(file, format)
    return file.getvalue()


def scene(number, size=(160, 120)):
    """A picture with detail at every scale, as a photograph has. No two numbers give like ones."""
    rng = np.random.default_rng(number)
    layers = (Image.fromarray(rng.integers(0, 256, (n, n, 3), np.uint8)).resize(size) for n in (3, 6, 12, 24, 48))
    return Image.fromarray(np.average(list(layers), 0, [8, 4, 2, 1, 0.5]).astype(np.uint8))


def encoded(image, format="JPEG", scale=1, **options):
    file = io.BytesIO()
    image.resize((round(image.width * scale), round(image.height * scale))).save(file, format, **options)
    return file.getvalue()


class Site(ThreadingHTTPServer):
    """`pages` maps a path to a body, a (status, headers, body), a list to use up, or a function of the handler."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.requests, self.connections = {}, [], set()
        self.down, self.closing = False, threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        site = self.server
        site.requests.append((self.command, self.path, self.headers))
        site.connections.add(self.client_address)
        page = site.pages.get(self.path, (404, {}, b""))
        if isinstance(page, list):
            page = page.pop(0) if len(page) > 1 else page[0]
        if callable(page):
            page = page(self)
        if page is None or site.down:
            self.close_connection = True
            return
        status, headers, body = page if isinstance(page, tuple) else (200, {}, page)
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
