"""`collate`. It runs in a trainer's loader, so it imports neither Dask nor Arrow."""

from __future__ import annotations

import multiprocessing
import sys
import traceback
from collections.abc import Iterable, Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import numpy.typing as npt

from etl.base.errors import UsageError
from etl.base.token_columns import IDS, IGNORED, LABELS, LENGTHS, MASK

Numbers = npt.NDArray[np.int64]
_TRAINER = "transformers.trainer"


def collate(rows: Iterable[Mapping[str, Any]], *, return_tensors: str | None = None) -> dict[str, Any]:
    """Make a batch for a causal model of transformers, in which no document attends to another.

    The `rows` may have any layout. The batch is one row of all their tokens without padding, and its `position_ids`
    start again at each document. `labels` are those of the rows, or else the ids, and -100 at each document's first
    token. Packed rows need their `document_lengths`, so a `Trainer` is refused unless it has the argument
    `remove_unused_columns=False`.

    `return_tensors` is "pt" or "np". By default the values are tensors if torch is installed, and otherwise arrays.

    >>> row = {"input_ids": [7, 8, 9, 5, 0], "attention_mask": [1, 1, 1, 1, 0], "document_lengths": [2, 2]}
    >>> etl.collate([row])["position_ids"].tolist()
    [[0, 1, 0, 1]]
    """
    if return_tensors not in (None, "pt", "np"):
        raise UsageError(f'return_tensors is "pt" or "np", not {return_tensors!r}.')
    unpadded = list(map(_without_padding, rows))
    if not any(len(ids) for ids, _, _ in unpadded):
        raise UsageError("The rows have no tokens to make a batch of.")
    ids, labels, lengths = (np.concatenate(values) for values in zip(*unpadded, strict=True))
    positions = np.arange(len(ids)) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    # A model predicts each label from the token before it, which here is another document's.
    labels[positions == 0] = IGNORED
    # FlashAttention finds the documents only in a batch of one row.
    batch: dict[str, Any] = {IDS: ids[None], "position_ids": positions[None], LABELS: labels[None]}
    if return_tensors == "pt" or (return_tensors is None and find_spec("torch")):
        batch = {name: import_module("torch").from_numpy(values) for name, values in batch.items()}
    # Eager attention and SDPA look for them only where there is no cache, and most models make one by default.
    return {**batch, "use_cache": False}


def _without_padding(row: Mapping[str, Any]) -> tuple[Numbers, Numbers, Numbers]:
    """The ids, the labels and the lengths of the documents."""
    if not hasattr(row, "keys") or _numbers(row, IDS) is None:
        raise UsageError(f"etl.collate takes a list of rows that have {IDS}, as etl.tokenize writes them.")
    ids, labels, mask = (_numbers(row, name) for name in (IDS, LABELS, MASK))
    assert ids is not None
    for name, values in ((LABELS, labels), (MASK, mask)):
        if values is not None and values.shape != ids.shape:
            raise UsageError(f"A row has {ids.size:,} {IDS}, and {values.size:,} values in {name}.")
    labels = ids if labels is None else labels
    if mask is not None:
        ids, labels = ids[mask != 0], labels[mask != 0]
    if (lengths := _numbers(row, LENGTHS)) is None:
        if mask is not None:  # so the row is padded, or else it is packed and has lost its lengths
            _refuse_dropped_columns()
        return ids, labels, np.array([len(ids)])
    count = int(lengths.sum())
    if count > len(ids) or (mask is not None and count < len(ids)):
        raise UsageError(f"A row has {len(ids):,} tokens, and its {LENGTHS} add up to {count:,}. Was it cut?")
    return ids[:count], labels[:count], lengths


def _refuse_dropped_columns() -> None:
    """By default a `Trainer` drops `document_lengths`, and tells its collator nothing. So look at the caller."""
    if _TRAINER not in sys.modules:
        return
    for frame, _ in traceback.walk_stack(None):
        trainer: Any = frame.f_locals.get("self") if frame.f_globals.get("__name__") == _TRAINER else None
        if hasattr(trainer, "args"):
            if trainer.args.remove_unused_columns:
                raise UsageError(
                    f"The Trainer drops {LENGTHS}, without which the documents of a packed row would attend to each "
                    "other. Give its arguments remove_unused_columns=False."
                )
            return
    # A loader's process has the Trainer's frames only if it was forked.
    if multiprocessing.parent_process() and multiprocessing.get_start_method() != "fork":
        raise UsageError(
            f"A row has no {LENGTHS}, and this loader's process cannot tell whether a Trainer has dropped them. Give "
            "the Trainer remove_unused_columns=False for packed rows, or dataloader_num_workers=0 for padded ones."
        )


def _numbers(row: Mapping[str, Any], name: str) -> Numbers | None:
    values = row.get(name)
    return None if values is None else np.asarray(values, np.int64)
