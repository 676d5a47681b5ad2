"""What a worker of our own cluster does when it starts. Dask loads this as a preload module."""

from __future__ import annotations

import gc
import logging
import signal
from typing import Any

import pyarrow as pa


def dask_setup(worker: Any) -> None:
    # Ctrl-C reaches the whole process group, and the driver alone decides what happens then.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    logging.getLogger("etl").setLevel(logging.INFO)
    pa.set_cpu_count(1)
    # Imported modules never become garbage, so no collection needs to walk them.
    gc.freeze()
