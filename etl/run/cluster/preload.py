"""The first import of the process that workers are forked from."""

from etl.run.cluster.machine import collect_garbage_less

collect_garbage_less()
