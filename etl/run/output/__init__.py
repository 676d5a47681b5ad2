"""What an output stores: its records, its lease, and what a second run or an audit makes of them. No Dask."""

from etl.run.output import audit, rerun
from etl.run.output.controls import Controls, Restart
from etl.run.output.folder import ANSWERS, JOB, FileWriter, Folder
from etl.run.output.invalid import SequenceEnded, Superseded
from etl.run.output.lease import Lease, refuse_if_held
from etl.run.output.overview import following_recipe
from etl.run.output.progress import Progress
from etl.run.output.records import DataFile, Job, Manifest, Receipt, Rows, Totals
from etl.run.output.run import Outcome, Run
from etl.run.output.states import shard_unit
from etl.run.output.summary import Summary, lines_of

__all__ = [
    "ANSWERS",
    "JOB",
    "Controls",
    "DataFile",
    "FileWriter",
    "Folder",
    "Job",
    "Lease",
    "Manifest",
    "Outcome",
    "Progress",
    "Receipt",
    "Restart",
    "Rows",
    "Run",
    "SequenceEnded",
    "Summary",
    "Superseded",
    "Totals",
    "audit",
    "following_recipe",
    "lines_of",
    "refuse_if_held",
    "rerun",
    "shard_unit",
]
