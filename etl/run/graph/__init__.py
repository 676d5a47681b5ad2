"""Sources and stages as Dask dataframes, and the account of what becomes of each row."""

from etl.run.graph.accounting import reject_lines
from etl.run.graph.kept_rows import rejected_before, rejected_from
from etl.run.graph.pipeline import Pipeline
from etl.run.graph.plan import LEAST_ROWS, digits_for, rows_for_slow_work
from etl.run.graph.pool import Reuse, pooling_in
from etl.run.graph.protocols import ReadsColumns, Shorten, WritesColumns
from etl.run.graph.result import Result, with_result
from etl.run.graph.running import give_up_thread, running_job, this_worker
from etl.run.graph.slices import rows_wanted
from etl.run.graph.source import Reader, Source, Splits, auxiliary_frame
from etl.run.graph.stage import Stage, empty_table, with_rejected_rows
from etl.run.graph.tables import TO, Exchange, exchange, map_numbered, map_tables

__all__ = [
    "LEAST_ROWS",
    "TO",
    "Exchange",
    "Pipeline",
    "Reader",
    "ReadsColumns",
    "Result",
    "Reuse",
    "Shorten",
    "Source",
    "Splits",
    "Stage",
    "WritesColumns",
    "auxiliary_frame",
    "digits_for",
    "empty_table",
    "exchange",
    "give_up_thread",
    "map_numbered",
    "map_tables",
    "pooling_in",
    "reject_lines",
    "rejected_before",
    "rejected_from",
    "rows_for_slow_work",
    "rows_wanted",
    "running_job",
    "this_worker",
    "with_rejected_rows",
    "with_result",
]
