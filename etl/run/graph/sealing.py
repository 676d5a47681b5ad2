"""Sending values through a scheduler as bytes. It then needs no etl, and neither searches nor unpickles them."""

from __future__ import annotations

import pickle
from collections.abc import Mapping
from typing import Any

from dask.task_spec import DataNode, Task
from distributed.protocol.pickle import dumps


def sealed(value: Any, key: Any = None) -> Any:
    """A Dask task that gives `value`. Without a `key`, it can be an argument of another task."""
    return Task(key, pickle.loads, dumps(value))


def with_sealed_values(graph: Mapping[Any, Any]) -> dict[Any, Any]:
    return {key: sealed(node.value, key) if isinstance(node, DataNode) else node for key, node in graph.items()}
