"""The first import of the process that workers are forked from."""

import os

from etl.run.cluster.machine import collect_garbage_less

collect_garbage_less()
# These were for starting this process, and would mislead any Python that a user's step starts.
os.environ.pop("PYTHONSAFEPATH", None)
os.environ.pop("PYTHONPATH", None)
