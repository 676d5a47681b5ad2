"""The requests of one worker process, on one event loop that outlives its tasks.

Connections and limits are thus shared by all partitions, and an image is converted while the next ones arrive.
"""

from __future__ import annotations

import asyncio
import atexit
import os
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent import futures
from functools import partial
from typing import Any, TypeVar

from distributed.utils import sync

from etl.base.errors import StorageError
from etl.base.sizes import MIB
from etl.base.spelling import spell
from etl.images.fetching.store import Listed, Store
from etl.images.fetching.web import Downloader
from etl.images.options import STORE_CONCURRENCY, WEB_CONCURRENCY, Fetching
from etl.images.reasons import Rejection, RowError, is_retryable
from etl.images.samples import Sample
from etl.run.graph import give_up_thread, this_worker

T = TypeVar("T")

_Pending = futures.Future[T | Rejection] | Rejection
"""A row's image on its way through the converting threads, or why there is none."""

_BACKLOG = 64 * MIB  # No request starts while more than this waits to be converted.
_BLOCKING_CALLS = 64  # Name look-ups and reads through fsspec each hold a thread.
_OPEN_STORES = 4
_GLANCE = 0.25
_LEAD = 32  # The next task may start when this many images are left to convert.

_lock = threading.Lock()
_instance: Traffic | None = None


def traffic() -> Traffic:
    global _instance
    with _lock:
        _instance = _instance or Traffic()
        return _instance


class Traffic:
    def __init__(self) -> None:
        worker = this_worker()
        self._scratch = worker.local_directory if worker else None
        self._cpu = futures.ThreadPoolExecutor(worker.state.nthreads if worker else os.cpu_count(), "etl-convert")
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(futures.ThreadPoolExecutor(_BLOCKING_CALLS, "etl-blocking"))
        self._downloaders: dict[Fetching, Downloader] = {}
        self._slots: dict[int, asyncio.Semaphore] = {}
        self._stores: dict[tuple[str, str], Store] = {}
        self._backlog, self._backlog_lock, self._room = 0, threading.Lock(), asyncio.Event()
        self._room.set()
        self._finishing: threading.Thread | None = None
        threading.Thread(target=self._loop.run_forever, name="etl-traffic", daemon=True).start()
        atexit.register(lambda: asyncio.run_coroutine_threadsafe(self._close(), self._loop).result())

    def download(
        self, rows: Sequence[Sample], then: Callable[[bytes], T], options: Fetching, stop_on_outage: bool
    ) -> list[T | Rejection]:
        """`then` of the body at each row's URL."""
        worker = this_worker()
        workers = len(sync(worker.loop, worker.scheduler.ncores)) if worker else 1
        per_host = max(1, options.connections_per_host // max(1, workers))
        sizes: list[int] = []
        work = self._download(rows, then, options, per_host, stop_on_outage, sizes)
        pending = self._wait(work, yields=worker is not None)
        if sum(sizes) <= _BACKLOG:  # so that the worker has room for two such partitions
            _results(pending[:-_LEAD])
            self._let_next_task_start()
        return _results(pending)

    def _let_next_task_start(self) -> None:
        """It then has images to convert while this one waits for the disk. At most one task at a time is that far."""
        with _lock:
            if self._finishing is None or not self._finishing.is_alive():
                self._finishing = threading.current_thread()
                give_up_thread()

    def read(
        self, rows: Sequence[tuple[Sample, Listed]], then: Callable[[bytes], T], options: Fetching
    ) -> list[T | Rejection]:
        """`then` of each row's file under its prefix."""

        async def get(store: Store, row: Sample) -> bytes:
            await self._room.wait()
            return await store.get(row, options.max_bytes)

        gets = [partial(get, self._store(listed), row) for row, listed in rows]
        return _results(self._wait(self._each(gets, then, options.concurrency or STORE_CONCURRENCY), yields=False))

    def _store(self, listed: Listed) -> Store:
        key = (listed.prefix.url, listed.version)
        with _lock:
            self._stores[key] = store = self._stores.pop(key, None) or Store(listed, self._scratch)
            if len(self._stores) > _OPEN_STORES:
                del self._stores[next(iter(self._stores))]
            return store

    def _wait(self, work: Coroutine[Any, Any, list[_Pending[T]]], yields: bool) -> list[_Pending[T]]:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        while not futures.wait([future], _GLANCE).done:
            # On the web most partitions end by waiting for a few slow hosts. The worker can start another meanwhile.
            idle = not self._backlog and not any(slots.locked() for slots in list(self._slots.values()))
            if yields and idle:
                give_up_thread()
        if isinstance(error := future.exception(), StorageError):
            # A fresh one, since the client's exceptions in its context do not survive the trip to the driver.
            raise StorageError(str(error))
        return future.result()

    async def _download(
        self,
        rows: Sequence[Sample],
        then: Callable[[bytes], T],
        options: Fetching,
        per_host: int,
        stop_on_outage: bool,
        sizes: list[int],
    ) -> list[_Pending[T]]:
        """The size of each body is added to `sizes`."""
        if options not in self._downloaders:
            self._downloaders[options] = Downloader(options, self._room)
        web = self._downloaders[options]
        web.per_host = per_host
        faults: list[Rejection] = []
        heard = time.monotonic()

        async def judge() -> None:
            if stop_on_outage and faults and await web.is_cut_off(len(faults)):
                raise StorageError(
                    f"No host answers any more ({faults[-1].reason}: {faults[-1].detail}), so no row is blamed. "
                    f"Check the network. If these links really are all dead, pass {spell('max_missing', 1)}."
                )

        async def get(row: Sample) -> bytes:
            nonlocal heard
            try:
                data = await web.get(row.url)
            except RowError as error:
                if is_retryable(error.rejection.reason):
                    faults.append(error.rejection)
                    if time.monotonic() - heard > options.timeout:
                        heard = time.monotonic()
                        await judge()
                raise
            heard = time.monotonic()
            sizes.append(len(data))
            return data

        results = await self._each([partial(get, row) for row in rows], then, options.concurrency or WEB_CONCURRENCY)
        await judge()
        return results

    async def _each(
        self, gets: Sequence[Callable[[], Awaitable[bytes]]], then: Callable[[bytes], T], concurrency: int
    ) -> list[_Pending[T]]:
        slots = self._slots.setdefault(concurrency, asyncio.Semaphore(concurrency))
        results: dict[int, _Pending[T]] = {}
        waiting = enumerate(gets)

        async def work() -> None:
            for index, get in waiting:
                async with slots:
                    try:
                        results[index] = self._queued(await get(), then)
                    except RowError as error:
                        results[index] = error.rejection

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(concurrency, len(gets))):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [results[index] for index in range(len(gets))]

    def _queued(self, data: bytes, then: Callable[[bytes], T]) -> futures.Future[T | Rejection]:
        """The loop does not wait for the result, because waking it after each image would slow the next one."""
        with self._backlog_lock:
            self._backlog += len(data)
        self._set_room()
        return self._cpu.submit(self._convert, data, then)

    def _convert(self, data: bytes, then: Callable[[bytes], T]) -> T | Rejection:
        try:
            return then(data)
        except RowError as error:
            return error.rejection
        finally:
            with self._backlog_lock:
                makes_room = self._backlog > _BACKLOG >= self._backlog - len(data)
                self._backlog -= len(data)
            if makes_room:
                self._loop.call_soon_threadsafe(self._set_room)

    def _set_room(self) -> None:
        if self._backlog > _BACKLOG:
            self._room.clear()
        else:
            self._room.set()

    async def _close(self) -> None:
        for web in self._downloaders.values():
            await web.aclose()


def _results(pending: Sequence[_Pending[T]]) -> list[T | Rejection]:
    futures.wait([each for each in pending if isinstance(each, futures.Future)])  # which wakes this thread once
    return [each.result() if isinstance(each, futures.Future) else each for each in pending]
