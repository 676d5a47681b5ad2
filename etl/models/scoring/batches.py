"""Running inputs through a model in batches that fit its device. Nothing here imports torch."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from etl.base import activity
from etl.models.scoring.model import Scores

log = logging.getLogger("etl")


class Batcher:
    def __init__(self, room: int, out_of_memory: type[BaseException]) -> None:
        """`room` is the most that a batch may hold once it is padded. With 0, each input is run alone."""
        self.room, self._out_of_memory = room, out_of_memory

    def run(self, inputs: Sequence[Any], sizes: Sequence[int], forward: Callable[[list[Any]], Scores]) -> Scores:
        """The scores in the order of `inputs`. They run longest first, so that a batch needs little padding."""
        order = np.argsort(np.negative(sizes), kind="stable")
        scores: list[Scores] = []
        done = 0
        while done < len(order):
            longest = max(1, sizes[order[done]])
            batch = order[done : done + max(1, self.room // longest)]
            try:
                scores.append(forward([inputs[number] for number in batch]))
                done += len(batch)
                activity.advance(len(batch))
            except self._out_of_memory:
                if len(batch) == 1:
                    raise
                self.room = len(batch) // 2 * longest
                log.info("The GPU ran out of memory, so a batch of %d is halved.", len(batch))
        return np.concatenate(scores)[np.argsort(order)]
