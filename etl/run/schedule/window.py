"""The ordered window: partitions are computed ahead, and written in order once the driver has seen their counts."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from distributed import Future

from etl.run.schedule.execute import ATTEMPTS, Call, Failure, Tasks, outcome


@dataclass(frozen=True)
class Ahead:
    """A partition that stays on its worker, and the small measure of it that the driver fetches."""

    partition: Future
    measure: Future


class Window:
    def __init__(self, tasks: Tasks[Any], label: str, measure: Callable[[Any], Any]) -> None:
        self._tasks, self._label, self._measure = tasks, label, measure
        self._ahead: dict[Any, Ahead] = {}
        self._writes: deque[tuple[str, Call, Future, Callable[[Any], None]]] = deque()
        self.failures: list[Failure] = []
        """The writes that keep failing."""

    def __contains__(self, key: Any) -> bool:
        return key in self._ahead

    @property
    def size(self) -> int:
        return self._tasks.window + 1

    @property
    def has_room(self) -> bool:
        return len(self._ahead) < self.size

    def start(self, key: Any, call: Call, after: Any = None) -> None:
        """Compute a partition. With `after`, it follows that one on the same worker."""
        earlier = [self._ahead[after].partition] if after in self._ahead else []
        partition = self._tasks.submit(
            None, self._label, Call(_after, (len(earlier), *earlier, call.function, *call.arguments))
        )
        measure = self._tasks.submit(None, "count", Call(self._measure, (partition,)), urgent=True)
        self._ahead[key] = Ahead(partition, measure)

    def take(self, key: Any, call: Callable[[], Call]) -> tuple[Future, Any, BaseException | None]:
        """Wait for a partition. Gives it with its measure, or with the error that it keeps raising."""
        for attempt in range(ATTEMPTS):
            if attempt or key not in self._ahead:
                self.start(key, call())
            ahead = self._ahead.pop(key)
            self._wait(ahead.measure.done)
            measure, error = outcome(ahead.measure)
            if error is None:
                break
        return ahead.partition, measure, error

    def write(self, unit: str, call: Call, then: Callable[[Any], None]) -> None:
        """Run `call`, and hand its result to `then` after those of all earlier writes."""
        self._writes.append((unit, call, self._tasks.submit(None, "write", call, urgent=True), then))
        self._wait(lambda: len(self._writes) <= self.size)

    def flush(self) -> Sequence[Failure]:
        """Give up what was read ahead, and wait for the writes."""
        self._tasks.cancel([future for ahead in self._ahead.values() for future in (ahead.partition, ahead.measure)])
        self._ahead.clear()
        self._wait(lambda: not self._writes)
        return self.failures

    def _wait(self, is_over: Callable[[], bool]) -> None:
        while True:
            while self._writes and self._writes[0][2].done():
                self._finish_write()
            if is_over():
                return
            self._tasks.next()

    def _finish_write(self) -> None:
        unit, call, future, then = self._writes.popleft()
        result, error = outcome(future)
        if error is not None and Failure(unit, "", error).may_pass:
            result, error = outcome(self._tasks.submit(None, "write", call, urgent=True))
        if error is not None:
            self.failures.append(Failure(unit, "", error))
        elif not self.failures:
            then(result)


def _after(earlier: int, *parts: Any) -> Any:
    function, *arguments = parts[earlier:]
    return function(*arguments)
