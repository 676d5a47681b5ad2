"""All that is known about what earlier releases stored. It is applied when an output is opened."""

from etl.run.output.upgrade.division import (
    DRAW_VERSION,
    Division,
    division_of,
    draws_whole_partitions,
    has_begun_plain_shuffle,
    sorted_in_two_passes,
)
from etl.run.output.upgrade.jobs import compared_options, upgraded_job, upgraded_manifest
from etl.run.output.upgrade.receipts import reopened, upgraded_receipt

__all__ = [
    "DRAW_VERSION",
    "Division",
    "compared_options",
    "division_of",
    "draws_whole_partitions",
    "has_begun_plain_shuffle",
    "reopened",
    "sorted_in_two_passes",
    "upgraded_job",
    "upgraded_manifest",
    "upgraded_receipt",
]
