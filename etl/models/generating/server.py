"""Asking one server: waiting out its faults, and telling a bad row from an outage."""

from __future__ import annotations

import asyncio
import logging
import os
import random
import time
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import aiohttp
import msgspec
from yarl import URL

from etl.base.errors import ServiceError
from etl.base.secrets import API_KEY, public_url, redact
from etl.base.sizes import format_seconds
from etl.base.spelling import spell
from etl.models.generating.replies import BAD_REQUEST, SERVER_ERROR, TOO_LONG, Answer, Fault, Trouble, understand
from etl.run.schedule import patience

FIRST_WAIT = 0.5
_LONGEST_OWN_WAIT, _LONGEST_ASKED_WAIT = 8.0, 3600.0
_LEAST_ATTEMPTS = 3
_FIRST_CONTACT = 10.0
"""The patience with a server that has never responded. Its address is probably wrong."""
_CONNECT_TIMEOUT = 20.0
_PROBE = "Reply with OK."

log = logging.getLogger("etl")


@dataclass(frozen=True)
class Request:
    """All of a request but its prompt."""

    url: str
    fields: Mapping[str, Any]
    system: str | None
    timeout: float

    def body(self, prompt: str) -> bytes:
        first = [{"role": "system", "content": self.system}] if self.system else []
        return msgspec.json.encode({**self.fields, "messages": [*first, {"role": "user", "content": prompt}]})


class Server:
    """One process's view of the server. All methods run on one event loop."""

    def __init__(self, request: Request) -> None:
        self._request, self._name = request, public_url(request.url)
        url = URL(request.url)
        proxies = {} if urllib.request.proxy_bypass(url.host or "") else urllib.request.getproxies()
        self._proxy = proxies.get(url.scheme)
        self._session: aiohttp.ClientSession | None = None
        self._has_responded = False
        self._has_room = False
        """True once any prompt has fitted the model. `max_tokens` or the system message may leave room for none."""
        self._last_answer = self._quiet_until = 0.0

    async def ask(self, prompt: str) -> Answer:
        """Raises `ServiceError` unless the server answers, or shows that the fault lies with this prompt."""
        began: float | None = None
        attempts = 0
        while True:
            reply = await self._post(prompt)
            if isinstance(reply, Answer):
                return reply if self._has_room else await self._blaming_row(reply.text, TOO_LONG)
            attempts += 1
            began = began or time.monotonic()
            if reply.fault is Fault.DENIED or (reply.wait or 0) > _LONGEST_ASKED_WAIT:
                raise self._stopped_by(reply)
            if reply.fault is Fault.INVALID:
                return await self._blaming_row(reply.message, BAD_REQUEST)
            if attempts >= _LEAST_ATTEMPTS and self._is_out_of_patience(reply, began):
                return await self._after_patience(prompt, reply)
            await self._wait_after(reply, attempts)

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await session.close()

    def _is_out_of_patience(self, trouble: Trouble, began: float) -> bool:
        """A rate limit is no outage as long as some requests get through, or the server says when to come back."""
        if trouble.fault is Fault.BUSY:
            began = max(began, self._last_answer)
        seconds = patience() if self._has_responded else min(patience(), _FIRST_CONTACT)
        if trouble.wait and trouble.fault is Fault.BUSY:
            seconds = max(seconds, _LONGEST_ASKED_WAIT)
        return time.monotonic() - began >= seconds

    async def _after_patience(self, prompt: str, trouble: Trouble) -> Answer:
        """The row is to blame only if it fails once more, between two other prompts that succeed."""
        if trouble.fault is Fault.BUSY or isinstance(await self._post(_PROBE), Trouble):
            raise self._stopped_by(trouble)
        reply = await self._post(prompt)
        if isinstance(reply, Answer):
            return reply
        if reply.fault in (Fault.BUSY, Fault.DENIED):
            raise self._stopped_by(reply)
        return await self._blaming_row(reply.message, SERVER_ERROR)

    async def _blaming_row(self, message: str, reason: str) -> Answer:
        attempts = 0
        while isinstance(probe := await self._post(_PROBE), Trouble):
            attempts += 1
            if probe.fault is not Fault.BUSY or attempts >= _LEAST_ATTEMPTS:
                raise self._stopped_by(probe)
            await self._wait_after(probe, attempts)
        if probe.reason == TOO_LONG:
            raise self._stopped_by(Trouble(Fault.INVALID, probe.text))
        return Answer(message, reason)

    async def _wait_after(self, trouble: Trouble, attempts: int) -> None:
        log.info("%s: %s", self._name, trouble.message)
        if trouble.wait:
            self._quiet_until = max(self._quiet_until, time.monotonic() + trouble.wait)
        else:
            longest = min(_LONGEST_OWN_WAIT, FIRST_WAIT * 2 ** min(attempts - 1, 10))
            await asyncio.sleep(random.uniform(longest / 2, longest))

    async def _post(self, prompt: str) -> Answer | Trouble:
        while (rest := self._quiet_until - time.monotonic()) > 0:
            await asyncio.sleep(rest)
        self._session = self._session or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        key, request = _key(), self._request
        headers = {"Content-Type": "application/json", **({"Authorization": f"Bearer {key}"} if key else {})}
        try:
            async with self._session.post(
                request.url,
                data=request.body(prompt),
                headers=headers,
                proxy=self._proxy,
                allow_redirects=False,  # which would take the prompts to a host that the user did not name
                timeout=aiohttp.ClientTimeout(total=request.timeout, sock_connect=_CONNECT_TIMEOUT),
            ) as response:
                body = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            is_late = isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ClientError)
            cause = f"no answer within {spell('timeout', request.timeout)}" if is_late else str(error)
            return Trouble(Fault.UNREACHABLE, public_url(cause or type(error).__name__))
        self._has_responded = True
        if response.status != 200:  # An error may quote the key.
            body = redact(body.decode(errors="replace")).encode()
        reply = understand(response.status, response.headers, body)
        if isinstance(reply, Answer):
            self._last_answer = time.monotonic()
            self._has_room |= reply.reason != TOO_LONG
        return reply

    def _stopped_by(self, trouble: Trouble) -> ServiceError:
        if trouble.status in (401, 403):
            advice = f"Check the key in {API_KEY}." if _key() else f"Put your key in {API_KEY}."
        elif trouble.status in (404, 405) or 300 <= trouble.status < 400:
            advice = f"Check {spell('model')}, and {spell('endpoint')}, which usually ends in /v1."
        elif trouble.fault is Fault.INVALID:
            advice = "It refuses a short prompt too, so check the model and the options."
        elif trouble.wait:
            advice = f"It asks to wait for {format_seconds(trouble.wait)}."
        elif trouble.fault is Fault.DENIED:
            advice = "Check your account there."
        else:
            advice = f"Check the server and {spell('endpoint')}."
        return ServiceError(f"{self._name} gives no answers ({trouble.message.rstrip('.')}). {advice}")


def _key() -> str:
    key = os.environ.get(API_KEY, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise ServiceError(f"{API_KEY} has a line break or another character that no key has.")
    return key
