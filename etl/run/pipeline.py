"""Reading and rewriting a dataframe's graph. This is the only module that knows Dask's expression classes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Fused, MapPartitions, Projection, _DelayedExpr
from dask.dataframe.dask_expr.io import FromMap

from etl.base import rows
from etl.base.errors import UsageError
from etl.run.stage import Apply, Read, Source, Splits, Stage

Step = Source | Stage
_TAP = "ledger"


@dataclass(frozen=True)
class Pipeline:
    """A Dask dataframe, seen as our sources and stages and whatever else lies between them."""

    frame: dd.DataFrame

    @classmethod
    def of(cls, frame: Any) -> Pipeline:
        if not isinstance(frame, dd.DataFrame):
            raise UsageError(
                f"Expected a Dask dataframe, not {type(frame).__name__}. Use etl.read, or dask.dataframe.from_pandas."
            )
        return cls(frame)

    @property
    def sources(self) -> list[Source]:
        return [step for node in self._nodes() if isinstance(step := _step(node), Source)]

    @property
    def stages(self) -> list[Stage]:
        return [step for node in self._nodes() if isinstance(step := _step(node), Stage)]

    @property
    def has_own_code(self) -> bool:
        return not all(_is_ours(node) for node in self._nodes())

    @property
    def source(self) -> Source | None:
        """The one source, if each of its partitions becomes one partition of the result."""
        nodes = [node for node in self._nodes() if not isinstance(node, _DelayedExpr)]
        leaves = [node for node in nodes if not node.dependencies()]
        if len(leaves) == 1 and all(isinstance(node, Blockwise) for node in nodes):
            return step if isinstance(step := _step(leaves[0]), Source) else None
        return None

    def options(self) -> dict[str, Any]:
        steps = (step.options() for step in map(_step, self._nodes()) if step)
        return {**merged_options(steps), "stages": [stage.name for stage in self.stages]}

    def methods(self) -> list[str]:
        return [method for stage in self.stages if (method := stage.method())]

    def reading(self, source: Source, plan: Sequence[Splits] | None = None) -> Pipeline:
        """The same steps on other partitions."""
        return self._rewrite(lambda node: source.frame(plan).expr if isinstance(_step(node), Source) else node)

    def avoiding(self, methods: Collection[str]) -> Pipeline:
        def swap(node: Any) -> Any:
            if isinstance(stage := _step(node), Stage):
                return node.substitute_parameters({"func": Apply(stage.avoiding(methods))})
            return node

        return self._rewrite(swap) if methods else self

    def tapped(self, tap: Callable[[int, bool], Callable[..., pd.DataFrame]]) -> Pipeline:
        """Put `tap(number, is_first)` after each of our steps. `is_first` says that none of ours precedes it."""
        numbers = iter(range(len(self._nodes())))

        def insert(node: Any) -> Any:
            if _step(node) is None:
                return node
            first = sum(_step(earlier) is not None for earlier in node.walk()) == 1
            return (
                new_collection(node)
                .map_partitions(
                    tap(next(numbers), first),
                    meta=node._meta,
                    enforce_metadata=False,
                    required_columns=rows.LEDGER.names,
                    token=_TAP,
                )
                .expr
            )

        return self._rewrite(insert)

    def compile(self) -> Partitions:
        # A step of our own at the end makes sure that the result has a task for each partition.
        last = self.frame.map_partitions(_same, meta=self.frame._meta, enforce_metadata=False)
        return Partitions(last.expr.optimize())

    def _nodes(self) -> list[Any]:
        """Each expression once, after those that it depends on."""
        seen: dict[str, Any] = {}

        def visit(node: Any) -> None:
            if node._name not in seen:
                for dependency in node.dependencies():
                    visit(dependency)
                seen[node._name] = node

        visit(self.frame.expr)
        return list(seen.values())

    def _rewrite(self, change: Callable[[Any], Any]) -> Pipeline:
        done: dict[str, Any] = {}
        for node in self._nodes():
            old = {dependency._name for dependency in node.dependencies()}
            rebuilt = node
            if any(done[name]._name != name for name in old):
                names = (str(getattr(operand, "_name", "")) for operand in node.operands)
                operands = zip(names, node.operands, strict=True)
                rebuilt = type(node)(*(done[name] if name in old else operand for name, operand in operands))
            done[node._name] = change(rebuilt)
        return Pipeline(new_collection(done[self.frame.expr._name]))


class Partitions:
    """An optimized graph that gives the task of any one partition without building the others."""

    def __init__(self, expression: Any) -> None:
        self._expression = expression

    def __len__(self) -> int:
        return int(self._expression.npartitions)

    @property
    def are_independent(self) -> bool:
        """Whether each partition is made from start to end in one task."""
        return all(isinstance(node, _DelayedExpr) for node in self._expression.dependencies())

    @property
    def hold_their_taps(self) -> bool:
        """Whether every tap runs in the same task that ends its partition."""

        def has_tap(node: Any) -> bool:
            return node._name.startswith(f"{_TAP}-") or any(map(has_tap, node.exprs if isinstance(node, Fused) else ()))

        return not any(has_tap(node) for earlier in self._expression.dependencies() for node in earlier.walk())

    def task(self, index: int) -> Any:
        """A Dask task: call it with a mapping from its `dependencies` to their values."""
        return self._expression._task((self._expression._name, index), index)

    def upstream(self, indices: Iterable[int]) -> tuple[dict[Any, Any], list[Any]]:
        """The rest of the graph, and the keys in it that these partitions need."""
        graph: dict[Any, Any] = {}
        for node in self._expression.dependencies():
            graph.update(node.__dask_graph__())
        if self.are_independent:
            return graph, list(self.task(0).dependencies)
        return graph, list({key: None for index in indices for key in self.task(index).dependencies})


def merged_options(steps: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """All options in one mapping. One that a later step sets differently is listed again with that step's number."""
    merged: dict[str, Any] = {}
    for number, options in enumerate(steps, 1):
        for name, value in options.items():
            if name == "commits":
                merged[name] = {**merged.get(name, {}), **value}
            else:
                merged[name if merged.get(name, value) == value else f"{name} #{number}"] = value
    return merged


def _step(node: Any) -> Step | None:
    if isinstance(node, FromMap) and isinstance(read := node.operand("func"), Read):
        return read.source
    if isinstance(node, MapPartitions) and isinstance(apply := node.operand("func"), Apply):
        return apply.stage
    return None


def _is_ours(node: Any) -> bool:
    if isinstance(node, Projection):
        # Choosing columns is recorded in the job's schema, as long as the ledger comes along.
        return set(rows.LEDGER.names) <= set(node.columns)
    return isinstance(node, _DelayedExpr) or _step(node) is not None


def _same(frame: pd.DataFrame) -> pd.DataFrame:
    return frame
