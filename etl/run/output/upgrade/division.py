"""How an earlier release divided a job. Its committed parts stay valid only if the rest is divided the same way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from etl.run.output.invalid import lacks_blocks
from etl.run.output.records import Job, Receipt
from etl.run.output.states import Block, PassEnd, blocks_of, digest_of, pass_end, pass_prefix


@dataclass(frozen=True)
class Division:
    is_planned_in_draw_order: bool = False
    """True if the plan lists the partitions in their shuffled order already."""
    joins_partitions: bool = True
    """False if each partition is a unit, however many there are."""
    stages_rows_with_summaries: bool = True
    """False if the stages before a summary run again to give its rows."""
    measures_shards: bool = True
    """False if the committed shards have no sizes, so that a sum over the others would mislead."""


_FORMAT_1 = Division(True, False, False, False)
DRAW_VERSION = "draw_version"
"""An option of every shuffled draw. An earlier release lacks it, and so refuses to continue a draw of today's."""


def division_of(job: Job) -> Division:
    return _FORMAT_1 if job.begun_in_format == 1 else Division()


def draws_whole_partitions(job: Job) -> bool:
    """Earlier releases shuffled only the partitions, and took the rows of each from its start."""
    return job.options.get("order") == "shuffled" and DRAW_VERSION not in job.options


def has_begun_plain_shuffle(job: Job, receipts: Mapping[str, Receipt], number: int) -> bool:
    """Whether this pass stages all rows as they reach the shuffle. Earlier releases knew no other way."""
    return job.begun_in_format == 1 or any(unit.startswith(f"{pass_prefix(number)}scatter-") for unit in receipts)


def sorted_in_two_passes(receipts: Mapping[str, Receipt], first: int, staged_sizes: Mapping[str, int]) -> list[Block]:
    """Format 1 staged a shuffle's rows in the pass `first`, and their sorted order in the next.

    Gives the sorted blocks, if they are all there.
    """
    found = [receipts[unit] for unit in sorted(receipts) if unit.startswith(f"{pass_prefix(first + 1)}shuffle-")]
    end = receipts.get(pass_end(first + 1))
    state = end.state_as(PassEnd) if end else None
    is_whole = state and state.digest == digest_of(found) and not any(lacks_blocks(r, staged_sizes) for r in found)
    return blocks_of(*found) if is_whole else []
