"""Reading and rewriting a dataframe's graph. This is the only module that knows Dask's expression classes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dask.dataframe as dd
import pandas as pd
from dask.dataframe.dask_expr import new_collection
from dask.dataframe.dask_expr._expr import Blockwise, Fused, MapPartitions, Projection, Sample, Split, _DelayedExpr
from dask.dataframe.dask_expr.io import FromMap

from etl.base import rows
from etl.base.errors import UsageError
from etl.run.graph.stage import Apply, CorpusStage, Read, ReadBeside, ResultOf, Source, Splits, Stage, each_partition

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
        nodes = [node for node in self._nodes() if not _is_beside(node)]
        leaves = [node for node in nodes if not node.dependencies()]
        if len(leaves) == 1 and all(map(_treats_partitions_alike, nodes)):
            return step if isinstance(step := _step(leaves[0]), Source) else None
        return None

    @property
    def splits(self) -> Sequence[Splits] | None:
        """What each partition reads of the one source."""
        reads = (node for node in self._nodes() if isinstance(_step(node), Source))
        return list(next(reads).operand("iterables")[0]) if self.source else None

    @property
    def has_input_rows(self) -> bool:
        return all(source.are_input_rows for source in self.sources) and not any(s.merges_rows for s in self.stages)

    @property
    def row_bytes(self) -> int:
        return max((stage.row_bytes() for stage in self.stages), default=0)

    @property
    def needs_passes(self) -> bool:
        return any(isinstance(_function(node), ResultOf) for node in self._nodes())

    def outlined(self) -> Pipeline:
        """With one step in place of each corpus stage's lazy graph. It can run only once it is `resolved`."""
        done: dict[str, Any] = {}

        def visit(node: Any) -> Any:
            if node._name not in done:
                if isinstance(result := _function(node), ResultOf):
                    before, stage = new_collection(visit(result.frame.expr)), result.stage
                    done[node._name] = each_partition(Apply(stage), before, meta=node._meta, label=stage.name).expr
                else:
                    done[node._name] = _rebuilt(node, {each._name: visit(each) for each in node.dependencies()})
            return done[node._name]

        return Pipeline(new_collection(visit(self.frame.expr)))

    def resolved(self, run: Callable[[CorpusStage, dd.DataFrame], dd.DataFrame]) -> Pipeline:
        """With `run(stage, frame)` in place of each corpus stage of an outline, first to last."""

        def resolve(node: Any) -> Any:
            stage = _step(node)
            return run(stage, new_collection(node.frame)).expr if isinstance(stage, CorpusStage) else node

        return self._rewrite(resolve)

    def unmarked(self) -> Pipeline | None:
        """The source's rows without the stages, if all that those do is mark rows."""
        if self.source is None or self.has_own_code or not all(stage.only_marks for stage in self.stages):
            return None
        return self._rewrite(lambda node: node.frame if isinstance(_step(node), Stage) else node)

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

    def graph(self, indices: Iterable[int]) -> tuple[dict[Any, Any], list[Any]]:
        """The whole graph, and the keys of these partitions. Unfused, since fusing a deep one takes Dask seconds."""
        expression = self.frame.expr.optimize(fuse=False)
        return dict(expression.__dask_graph__()), [(expression._name, index) for index in indices]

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
            done[node._name] = change(_rebuilt(node, {each._name: done[each._name] for each in node.dependencies()}))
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


def _rebuilt(node: Any, dependencies: Mapping[str, Any]) -> Any:
    """`node` on other dependencies, given by the names of its own."""
    if all(new._name == name for name, new in dependencies.items()):
        return node
    return type(node)(*(dependencies.get(getattr(operand, "_name", ""), operand) for operand in node.operands))


def _function(node: Any) -> Any:
    return node.operand("func") if isinstance(node, FromMap | MapPartitions) else None


def _is_beside(node: Any) -> bool:
    return isinstance(node, _DelayedExpr) or isinstance(_function(node), ReadBeside)


def _step(node: Any) -> Step | None:
    if isinstance(read := _function(node), Read):
        return read.source
    if isinstance(apply := _function(node), Apply):
        return apply.stage
    return None


def _treats_partitions_alike(node: Any) -> bool:
    # These two hold a random state for each partition, so the source cannot be planned again under them.
    return isinstance(node, Blockwise) and not isinstance(node, Sample | Split)


def _is_ours(node: Any) -> bool:
    if isinstance(node, Projection):
        # Choosing columns is recorded in the job's schema, as long as the ledger comes along.
        return set(rows.LEDGER.names) <= set(node.columns)
    return _is_beside(node) or _step(node) is not None


def _same(frame: pd.DataFrame) -> pd.DataFrame:
    return frame
