"""The place in a mix where its inputs become one sequence of rows."""

from __future__ import annotations

from dataclasses import dataclass

import dask.dataframe as dd
import pyarrow as pa

from etl.run.corpus.interface import Corpus
from etl.run.corpus.stage import CorpusStage


@dataclass(frozen=True)
class JoinInputs(CorpusStage):
    """A sink draws each input's share here, and runs the later stages once, on the drawn rows of all inputs.

    So a shuffle or packing mixes the inputs row by row. Every input must have the same stages after this one.
    """

    name = "join"

    def result_schema(self, table: pa.Table) -> pa.Schema:
        return table.schema

    def build(self, frame: dd.DataFrame, corpus: Corpus) -> dd.DataFrame:
        return frame
