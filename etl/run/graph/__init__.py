"""Sources and stages as Dask dataframes, and the account of what becomes of each row."""

from etl.run.graph.pipeline import Pipeline
from etl.run.graph.stage import CorpusStage, Reader, Source, Splits, Stage, empty_table

__all__ = ["CorpusStage", "Pipeline", "Reader", "Source", "Splits", "Stage", "empty_table"]
