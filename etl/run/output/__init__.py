"""What an output stores: its records, its lease, and what a second run or an audit makes of them. No Dask."""

from etl.run.output import audit
from etl.run.output.controls import Controls
from etl.run.output.folder import JOB, Folder
from etl.run.output.records import DataFile, Rows
from etl.run.output.summary import Summary, lines_of

__all__ = ["JOB", "Controls", "DataFile", "Folder", "Rows", "Summary", "audit", "lines_of"]
