"""Getting the answers to a partition's prompts. The partitions of one process share an event loop and the slots."""

from __future__ import annotations

import asyncio
import functools
import queue
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures

from etl.base import activity
from etl.base.errors import ServiceError
from etl.models.generating.journal import Journal
from etl.models.generating.replies import Answer
from etl.models.generating.server import Request, Server
from etl.models.generating.slots import Slots
from etl.run.graph import give_up_thread, this_worker

_SAVE_EVERY = 1.0
_GLANCE = 0.05


class Asker:
    def __init__(self, request: Request, concurrency: int, key: str) -> None:
        """All workers whose askers have the same `key` share the `concurrency`."""
        self._server, self._slots = Server(request), Slots(key, concurrency, this_worker())
        self._loop = _event_loop()
        self._partitions = 0

    def answers(self, prompts: Sequence[str], journal: Journal) -> list[Answer]:
        """One for each prompt. The server is asked only for those that the `journal` lacks."""
        missing = {number: prompt for number, prompt in enumerate(prompts) if number not in journal.answers}
        arrived: queue.SimpleQueue[tuple[int, Answer]] = queue.SimpleQueue()

        def new_answers() -> dict[int, Answer]:
            return dict(arrived.get() for _ in range(arrived.qsize()))

        work = asyncio.run_coroutine_threadsafe(self._ask_all(missing, arrived.put), self._loop)
        try:
            saved = time.monotonic()
            while not futures.wait([work], _GLANCE).done:
                activity.reach(len(journal.answers) + arrived.qsize())
                # A partition ends by waiting for its longest answers. The worker can start another meanwhile.
                if self._slots.has_room:
                    give_up_thread()
                if time.monotonic() - saved > _SAVE_EVERY:
                    saved = time.monotonic()
                    journal.add(new_answers())
        finally:
            work.cancel()
        journal.close(new_answers())
        work.result()
        return [journal.answers[number] for number in range(len(prompts))]

    async def _ask_all(self, prompts: Mapping[int, str], on_answer: Callable[[tuple[int, Answer]], None]) -> None:
        stops: list[ServiceError] = []

        async def ask(number: int) -> None:
            async with self._slots.one():
                try:
                    if not stops:  # Requests in flight are paid for, so they may finish.
                        on_answer((number, await self._server.ask(prompts[number])))
                except ServiceError as error:
                    stops.append(error)

        self._partitions += 1
        try:
            async with asyncio.TaskGroup() as group:
                for number in prompts:
                    group.create_task(ask(number))
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            self._partitions -= 1
            if not self._partitions:
                await self._server.close()
        if stops:
            raise stops[0]


@functools.cache
def _event_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="etl-generate", daemon=True).start()
    return loop
