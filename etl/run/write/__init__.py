"""From dataframes to an output: the planner, and the jobs that cut rows into parts or shards."""

from etl.run.write.job import Frames, pipelines_of, with_same_subsets
from etl.run.write.outcome import is_too_short, short_error
from etl.run.write.parts import PartsJob
from etl.run.write.shards.cuts import Cutter, Slice
from etl.run.write.shards.job import Sharding, ShardsJob, SinkOf
from etl.run.write.shards.retry import Retry, RetryJob
from etl.run.write.shards.sink import Samples, ShardSink
from etl.run.write.shards.supervision import Supervisor
from etl.run.write.sink import Append, ByPartition, Create, CutRule, Evenly, Sink

__all__ = [
    "Append",
    "ByPartition",
    "Create",
    "CutRule",
    "Cutter",
    "Evenly",
    "Frames",
    "PartsJob",
    "Retry",
    "RetryJob",
    "Samples",
    "ShardSink",
    "Sharding",
    "ShardsJob",
    "Sink",
    "SinkOf",
    "Slice",
    "Supervisor",
    "is_too_short",
    "pipelines_of",
    "short_error",
    "with_same_subsets",
]
