"""Stages that need the whole corpus, and the passes over staged files that run them."""

from etl.run.corpus.interface import Corpus, Tables
from etl.run.corpus.join import JoinInputs
from etl.run.corpus.second_reading import changed_rows_error, require_same_rows
from etl.run.corpus.stage import CorpusStage

__all__ = ["Corpus", "CorpusStage", "JoinInputs", "Tables", "changed_rows_error", "require_same_rows"]
