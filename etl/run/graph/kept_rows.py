"""The dataframes that users hold, in which plain Dask finds no rejected row.

Our own dataframes carry rejected rows along to the sink, which lists them. A public function returns such a dataframe
under one more node, which leaves those rows out, and `with_rejected_rows` takes that node off again.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa

from etl.base import rows
from etl.base.errors import UsageError
from etl.run.graph import accounting, expressions
from etl.run.graph.expressions import KeptNode, Node, PersistedNode, RejectedNode, each_partition, frame_of
from etl.run.graph.pipeline import step_of
from etl.run.graph.source import auxiliary_frame
from etl.run.graph.stage import WideStage, with_rejected_rows


def on_kept_rows(function: Callable[..., Any]) -> Callable[..., Any]:
    """A source, a stage or a sink as users call it."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        result = function(*map(_taken, arguments), **{name: _taken(value) for name, value in keywords.items()})
        return _only_kept(result) if isinstance(result, dd.DataFrame) else result

    return call


def kept(frame: dd.DataFrame) -> dd.DataFrame:
    """The rows of `frame` without etl's own columns. After `split_validation`, the column `_split` stays.

    >>> docs = etl.read("corpus/").pipe(etl.filter_text, min_chars=200)
    >>> list(etl.kept(docs).compute().columns)
    ['text', 'url']
    """
    visible = _only_kept(with_rejected_rows(frame))
    return each_partition(_data_of, visible, meta=_data_of(visible._meta), label="data", clear_divisions=False)


def rejected_before(frame: dd.DataFrame) -> dd.DataFrame:
    """The rows that were rejected on the way to `frame`."""
    return _all_rejected(_only_kept(with_rejected_rows(frame)))


def rejected_from(read: Callable[[Any], pa.Table], items: Sequence[Any], schema: pa.Schema) -> dd.DataFrame:
    """Rejected rows with a partition of `read` for each item. Stages and sinks refuse them, as they do the above."""
    return _only_rejected(auxiliary_frame(read, items, schema))


class Frame(dd.DataFrame):  # type: ignore[misc]
    """A Dask dataframe that remembers its rejected rows when it is persisted."""

    def persist(self, fuse: bool = True, **options: Any) -> dd.DataFrame:
        # The status columns come along, so that a sink can name each row that it rejects later.
        marked = with_rejected_rows(self)
        visible = _only_kept(marked if set(self.columns) <= set(marked.columns) else self)
        both = (visible, _all_rejected(visible))
        persisted = _joined(*dask.persist(*(dd.DataFrame(each.expr).optimize(fuse) for each in both), **options))
        return persisted if list(persisted.columns) == list(self.columns) else persisted[list(self.columns)]

    def __dask_postpersist__(self) -> Any:
        """For `dask.persist` and `Client.persist`, which have only the kept rows computed."""
        rebuild, state = super().__dask_postpersist__()

        def with_rejected(*arguments: Any, **keywords: Any) -> dd.DataFrame:
            rejects = _all_rejected(_only_kept(self))
            return _joined(rebuild(*arguments, **keywords), rejects.persist())

        return with_rejected, state


def _class_of(root: Node) -> type:
    nodes = list(root.walk())
    hides_rows = any(expressions.is_kept_rows(node) or expressions.is_persisted(node) for node in nodes)
    return Frame if hides_rows and not any(isinstance(node, RejectedNode) for node in nodes) else dd.DataFrame


expressions.use_frame_class(_class_of)


def _taken(argument: Any) -> Any:
    if type(argument) in (list, tuple) and any(isinstance(each, dd.DataFrame) for each in argument):
        return list(map(_taken, argument))
    if not isinstance(argument, dd.DataFrame):
        return argument
    if any(isinstance(node, RejectedNode) for node in argument.expr.walk()):
        raise UsageError(
            "Stages and sinks pass over rejected rows, so they do not take what etl.rejected gives. "
            "Write those rows with Dask's to_parquet or to_json."
        )
    return with_rejected_rows(argument)


def _only_kept(marked: dd.DataFrame) -> dd.DataFrame:
    settings = {"meta": marked._meta, "label": "kept", "clear_divisions": False}
    return each_partition(rows.kept_in_frame, marked, kind=KeptNode, **settings)


def _only_rejected(marked: dd.DataFrame) -> dd.DataFrame:
    return each_partition(_rejected_in_frame, marked, meta=marked._meta, label="rejected", kind=RejectedNode)


def _all_rejected(visible: dd.DataFrame) -> dd.DataFrame:
    """The rejected rows that `visible` does not hold."""
    parts = list(_rejected_earlier(visible))
    if not parts:
        return dd.from_pandas(rows.to_frame(rows.STATUS.empty_table()), npartitions=1)
    return parts[0] if len(parts) == 1 else dd.concat(parts, ignore_unknown_divisions=True)


def _joined(persisted: dd.DataFrame, rejects: dd.DataFrame) -> dd.DataFrame:
    """Each partition gets a share of the rejected rows to account for."""
    shares = rejects.clear_divisions().repartition(npartitions=persisted.npartitions)
    settings = {"meta": persisted._meta, "label": "persisted", "clear_divisions": False}
    return each_partition(_first, persisted, shares, kind=PersistedNode, **settings)


def _rejected_earlier(frame: dd.DataFrame) -> Iterator[dd.DataFrame]:
    """The rejected rows that were taken out on the way to `frame`, and those that the user's code dropped."""
    seen: set[str] = set()

    def search(node: Node, later: Node | None) -> Iterator[dd.DataFrame]:
        """`later` is the next dataframe in which the rows of `node` can be looked for, in the same partitions."""
        if expressions.name_of(node) in seen:
            return
        seen.add(expressions.name_of(node))
        stage = step_of(node)
        if expressions.is_persisted(node):
            yield _only_rejected(frame_of(node.dependencies()[1]))
            yield from _dropped_between(node.frame, later)
        elif expressions.is_kept_rows(node):
            yield from search(node.frame, node.frame)
            yield from _rejected_in(node.frame)
            yield from _dropped_between(node.frame, later)
        elif isinstance(stage, WideStage):
            yield from search(node.frame, node.frame)
            yield from _rejected_in(node.frame) if stage.merges_rows else ()
        else:
            for each in expressions.row_inputs(node)[0]:
                yield from search(each, later if expressions.is_partitionwise(node) else None)

    return search(frame.expr, None)


def _rejected_in(node: Node) -> list[dd.DataFrame]:
    return [_only_rejected(frame_of(node))] if rows.REASON in node.columns else []


def _dropped_between(before: Node, after: Node | None) -> list[dd.DataFrame]:
    if after is None or not all(set(rows.STATUS.names) <= set(node.columns) for node in (before, after)):
        return []
    settings = {"meta": before._meta, "label": "dropped", "kind": RejectedNode}
    return [each_partition(_dropped, frame_of(before), frame_of(after), **settings)]


def _dropped(before: pd.DataFrame, after: pd.DataFrame) -> pd.DataFrame:
    before, names = rows.kept_in_frame(before), [rows.SOURCE, rows.POSITION]
    is_gone = accounting.missing(rows.to_table(before[names]), rows.to_table(after[names]))
    gone = before[np.zeros(len(before), bool) if is_gone is None else is_gone]
    return gone.assign(**{rows.REASON: gone[rows.REASON].fillna(rows.DROPPED_BY_USER)})


def _rejected_in_frame(frame: pd.DataFrame) -> pd.DataFrame:
    return frame[frame[rows.REASON].notna().to_numpy()]


def _data_of(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.drop(columns=[name for name in rows.BOOKKEEPING if name != rows.SPLIT], errors="ignore")


def _first(frame: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    return frame
