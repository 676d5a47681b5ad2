"""Further passes over the rejects of a complete job. Their shards are appended, and their rejects replace the old."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.dataframe as dd
import msgspec

from etl.base.errors import StaleError
from etl.base.sizes import plural
from etl.base.streams.hashes import joined
from etl.run.cluster import one_cluster
from etl.run.driver import Planned
from etl.run.graph.pipeline import Pipeline
from etl.run.output import Controls, DataFile, Folder, Outcome, Receipt, Run, Summary, Superseded
from etl.run.partitions.budget import Budget
from etl.run.write.job import JobRows
from etl.run.write.phases import DrawIntoParts, Phase, Write
from etl.run.write.shards.job import BATCH, RetryPass, Sharding, ShardPlan, ShardsJob, SinkOf
from etl.run.write.shards.supervision import supervisor_of

_EARLIER = "earlier-passes"
"""The unit that holds the rows kept before the current retry."""
_EARLIER_READS = "earlier-reads"
"""The unit that holds what the first pass read, once a retry has replaced its receipts."""


@dataclass(frozen=True)
class Retry:
    frame: Callable[[list[DataFile], Any], dd.DataFrame]
    """From the files of rejects and the request to a row for each line, in the same partitions every time."""
    request: Any = None
    """Any JSON value but None starts a pass. One that was begun goes on with the request that began it."""
    raised: Collection[str] = ()
    """The options that are higher for this pass than they were. The job must be complete already."""


class RetryJob(ShardsJob):
    """Finishes the job, or the retry pass that was begun, and then starts the pass that was asked for."""

    def __init__(
        self,
        pipelines: Sequence[Pipeline],
        folder: Folder,
        sink_of: SinkOf,
        budget: Budget,
        controls: Controls,
        sharding: Sharding,
        retry: Retry,
    ) -> None:
        super().__init__(pipelines, folder, sink_of, budget, controls, sharding)
        self._retry, self.growing = retry, retry.raised
        self._starts_a_pass = self._ran_a_pass = False

    def run(self) -> Summary:
        with one_cluster():
            if not self._retry.raised:
                summary = super().run()
                has_rejects = summary.rows.kept < summary.rows.read
                if self._retry.request is None or self._ran_a_pass or not summary.complete or not has_rejects:
                    return summary
            self._starts_a_pass, self.controls = True, replace(self.controls, overwrite=False)
            return super().run()

    def plan(self, run: Run) -> Planned:
        earlier = self.earlier_plan(run)
        if earlier is None or not (earlier.retry or self._starts_a_pass):
            return super().plan(run)
        if any(run.changed_inputs()):
            raise StaleError(f"{self.folder} cannot take other inputs once rows were retried")
        if self._starts_a_pass:
            self.shard_plan = ShardPlan(earlier.digits, retry=self._next_pass(run, earlier.retry))
            # Only an invalid unit reopens a finished job, so an empty receipt is put in and then declared invalid.
            run.receipts.setdefault(_EARLIER, Receipt(unit=_EARLIER))
            stale = [_EARLIER]
        else:
            self.shard_plan = earlier
            stale = [unit for unit, receipt in run.receipts.items() if receipt.skipped]
        return Planned(self.shard_plan, changes=[Superseded(stale)], notes=self.notes())

    def phases(self, run: Run) -> list[Phase]:
        return [Write()] if self.shard_plan.retry else super().phases(run)

    def write_files(self, run: Run, made: JobRows, phase: DrawIntoParts | Write) -> Outcome:
        if (current := self.shard_plan.retry) is None:
            return super().write_files(run, made, phase)
        self._close_earlier_passes(run, current)
        self._ran_a_pass = True
        rejects = self._retry.frame(current.reject_files, current.request)
        pipeline = Pipeline.of(rejects).as_planned(self.identity().options)
        self.supervisor = supervisor_of(pipeline)
        self.write_round(run, made, pipeline)
        outcome = self.finish(run)
        recovered = f"retry {current.number} recovered {plural(run.totals.kept - current.kept, 'row')}"
        return replace(outcome, notes=[recovered, *outcome.notes])

    def _next_pass(self, run: Run, last: RetryPass | None) -> RetryPass:
        names = [file.name for file in run.files()]
        return RetryPass(
            number=last.number + 1 if last else 1,
            request=self._retry.request,
            reject_files=[receipt.rejects for _, receipt in sorted(run.receipts.items()) if receipt.rejects],
            kept=run.totals.kept,
            shards=len(names),
            first_shard=self.sink.number(max(names)) + 1,
        )

    def _close_earlier_passes(self, run: Run, current: RetryPass) -> None:
        """Keep the shards and the count of earlier passes, and let go of their rejects. It is safe to repeat."""
        if sum(self.sink.number(file.name) < current.first_shard for file in run.files()) < current.shards:
            raise StaleError(
                f"{self.folder} has lost a shard that cannot be made again, because failed rows have been "
                f"retried since it was written"
            )
        batches = [receipt for receipt in run.receipts.values() if receipt.unit.startswith(BATCH)]
        old = [receipt for receipt in batches if not receipt.unit.startswith(self.shard_plan.prefix)]
        if _EARLIER_READS not in run.receipts:
            run.commit(_EARLIER_READS, reads=joined(receipt.reads for receipt in old))
        for receipt in old:
            if receipt.files and receipt.rows.read:
                run.commit(receipt.unit, files=receipt.files)
            elif not receipt.files:
                # Its rejects are this pass's input, so only the receipt goes now. Finishing clears the rest.
                run.receipts[receipt.unit] = msgspec.structs.replace(receipt, rejects=None)
        run.invalidate(Superseded([receipt.unit for receipt in old if not receipt.files]))
        run.commit(_EARLIER, kept=current.kept)
