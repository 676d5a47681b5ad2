"""From dataframes to an output: passes, budgets, parts and shards. Sinks and corpus stages import from here."""

from etl.run.write.budget import Budget
from etl.run.write.cuts import Cutter, ShardLimits, Slice
from etl.run.write.formats import PartFormat, SampleFormat, Samples, StagedFormat
from etl.run.write.job import Frames, pipelines_of
from etl.run.write.parts import PartsJob
from etl.run.write.passes import CorpusStage, Passes
from etl.run.write.pieces import Piece, Span, by_side, divide, piece_frame, row_ranges
from etl.run.write.shards.job import Retry, Sharding, write_samples

__all__ = [
    "Budget",
    "CorpusStage",
    "Cutter",
    "Frames",
    "PartFormat",
    "PartsJob",
    "Passes",
    "Piece",
    "Retry",
    "SampleFormat",
    "Samples",
    "ShardLimits",
    "Sharding",
    "Slice",
    "Span",
    "StagedFormat",
    "by_side",
    "divide",
    "piece_frame",
    "pipelines_of",
    "row_ranges",
    "write_samples",
]
