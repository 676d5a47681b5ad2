"""Routing rows to partitions by an integer key, through staged blocks. Nothing here does I/O.

A sender writes one block with a slot for each range of keys, and a receiver reads its slots of every block. With more
receivers than slots, further hops narrow the ranges. A worker that leaves takes nothing with it but its present task.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from etl.base.errors import UsageError
from etl.run.corpus.blocks import Slots, SortedSpan, divide
from etl.run.output.states import Block

SLOT_BITS = 7
"""A block has at most 128 slots, so a task makes about as many reads."""


@dataclass(frozen=True)
class Slotting:
    """`bits` bits of the key in `column`, above the lowest `shift`, choose a row's slot."""

    column: str
    shift: int
    bits: int
    span: int | None = None
    """All keys must be below this. No receiver would read a row with another."""

    @classmethod
    def first(cls, column: str, span: int) -> Slotting:
        """For keys below `span`."""
        key_bits = (span - 1).bit_length()
        return cls(column, max(0, key_bits - SLOT_BITS), min(key_bits, SLOT_BITS), span)

    @property
    def count(self) -> int:
        return 1 << self.bits

    def of(self, table: pa.Table) -> Any:
        keys = np.asarray(table[self.column]).astype(np.uint64)
        if self.span is not None and len(keys) and int(keys.max()) >= self.span:
            wrong = table[self.column][int(keys.argmax())]
            raise UsageError(f"A stage sent a row to partition {wrong}, and the exchange has only {self.span}.")
        return (keys >> np.uint64(self.shift) & np.uint64(self.count - 1)).astype(np.uint8)


Hop = Callable[[list[Slots], Slotting], list[Block]]
"""Writes the rows of each of these slots as one block with the new slotting."""


def route(blocks: Sequence[Block], slotting: Slotting, span: int, shift: int, hop: Hop) -> list[Slots]:
    """What each receiver reads, where one gets all keys that agree above their lowest `shift` bits."""
    ranges = [(0, tuple(blocks))]  # the least key of a range, and the blocks that hold the range
    while slotting.shift > shift:
        receivers = 1 << (slotting.shift - shift)
        senders = [
            (least, _slots(some, slot, 1))
            for start, held in ranges
            for slot, least in _starts(start, slotting, 1, span)
            for some in _evenly(held, receivers)
        ]
        bits = min(SLOT_BITS, slotting.shift - shift)
        slotting = Slotting(slotting.column, slotting.shift - bits, bits)
        written = zip((least for least, _ in senders), hop([slots for _, slots in senders], slotting), strict=True)
        ranges = [(least, tuple(block for _, block in run)) for least, run in groupby(written, lambda pair: pair[0])]
    step = 1 << (shift - slotting.shift)
    return [_slots(held, slot, step) for start, held in ranges for slot, _ in _starts(start, slotting, step, span)]


def sorted_spans(receivers: Sequence[Slots], key: str, most: int, multiple: int) -> list[SortedSpan]:
    """Divide the rows of all `receivers`, in the order of `key`, as `divide` does. Their blocks must have sizes."""
    sizes: list[int] = []
    for blocks, alike in groupby(receivers, lambda slots: slots.blocks):
        in_slots = np.stack([np.frombuffer(block.slot_sizes, "<u4") for block in blocks])
        sizes += [int(in_slots[:, slots.start : slots.stop].sum()) for slots in alike]
    spans = []
    for stretch in divide(sizes, most, multiple):
        read = _joined([receivers[index] for index, _, _ in stretch])
        spans.append(SortedSpan(read, key, stretch[0][1], sum(stop - start for _, start, stop in stretch)))
    return spans


def _joined(receivers: Sequence[Slots]) -> list[Slots]:
    """The same slots in fewer reads."""
    runs = [list(run) for _, run in groupby(receivers, lambda slots: slots.blocks)]
    return [run[0]._replace(stop=run[-1].stop, weight=sum(slots.weight for slots in run)) for run in runs]


def _starts(start: int, slotting: Slotting, step: int, span: int) -> list[tuple[int, int]]:
    """Every `step`th slot that can hold a key, with its least key."""
    slots = ((slot, start + (slot << slotting.shift)) for slot in range(0, slotting.count, step))
    return [(slot, least) for slot, least in slots if least < span]


def _slots(blocks: Sequence[Block], first: int, count: int) -> Slots:
    # Blocks are of like size, and adding them all up for each of their readers would be quadratic.
    sample = blocks[:: len(blocks) // 8 + 1]
    weight = sum(block.weight for block in sample) * len(blocks) // len(sample) * count // blocks[0].slots
    return Slots(blocks, first, first + count, weight)


def _evenly(blocks: tuple[Block, ...], most: int) -> list[tuple[Block, ...]]:
    count = min(most, len(blocks))
    return [blocks[len(blocks) * number // count : len(blocks) * (number + 1) // count] for number in range(count)]
