"""Deciding how often each row is written, from a few numbers for each. Nothing here does I/O or knows Dask.

The rows of the whole corpus are sorted by group, score and a seeded draw, and cut into ranges of even size. A range may
hold many groups, and a group may span many ranges. Only a range's first and last group can go on elsewhere, so the
sums of those two, its edges, are all that other ranges need to know of it.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from etl.base.arrays import Hashes, Indices, Mask, mix, ordered_bits, run_starts
from etl.matching.values import are_no_years
from etl.run.graph import TO
from etl.selecting.selection import Selection

_GROUP = [("group_high", pa.uint64()), ("group_low", pa.uint64())]
_TO = pa.field(TO, pa.int64())
CANDIDATES = pa.schema(
    [
        *_GROUP,
        ("score", pa.float64()),
        ("score_rest", pa.float64()),
        ("is_text_date", pa.bool_()),
        ("weight", pa.int64()),
        ("times", pa.float64()),
        ("partition", pa.int64()),
        ("place", pa.int64()),
    ]
)
"""A row has its `place` among the kept rows of its `partition`, and is written `times` times if it is selected.

`score_rest` is what rounding took from the score. A missing `score` or `times` is NaN or null."""
NUMBERED = pa.schema([*CANDIDATES, ("number", pa.int64()), _TO])
"""`number` counts the candidates of the whole corpus, so it does not depend on how they are partitioned."""
SIZES = pa.schema(
    [
        ("partition", pa.int64()),
        ("rows", pa.int64()),
        ("rows_with_values", pa.int64()),
        ("text_dates", pa.int64()),
        ("no_years", pa.int64()),
        _TO,
    ]
)
KEYS = pa.schema([("key", pa.binary()), _TO])
EDGES = pa.schema([*_GROUP, ("range", pa.int64()), ("rows", pa.int64()), ("weight", pa.int64()), _TO])
VERDICTS = pa.schema([("place", pa.int64()), ("copies", pa.int64()), _TO])
"""Only the selected rows have one."""

TIES, FRACTIONS = 1, 2
"""The two independent draws of each row."""
_KEY = "S40"


class _Standing(NamedTuple):
    """For each row of a range, sums over its group in the whole corpus."""

    rows_before: Indices
    weight_before: Indices
    group_weight: Indices


def draws(numbers: Any, seed: int, purpose: int) -> Hashes:
    """A random 64-bit value for each of these row numbers. No two rows draw the same."""
    salt = mix(np.array([purpose << 32 | seed], np.uint64))
    return mix(mix(np.asarray(numbers).astype(np.uint64)) + salt)


def sizes(candidates: pa.Table) -> pa.Table:
    partitions, owners, counts = np.unique(np.asarray(candidates["partition"]), return_inverse=True, return_counts=True)
    is_date = np.asarray(candidates["is_text_date"], bool)
    kinds = (_has_values(candidates), is_date, are_no_years(candidates["score"]) & ~is_date)
    of_kinds = [np.bincount(owners[kind], minlength=len(partitions)) for kind in kinds]
    return pa.table([partitions, counts, *of_kinds, np.zeros_like(counts)], schema=SIZES)


def sampled_keys(stride: int, candidates: pa.Table) -> pa.Table:
    """The keys of about one row in `stride`. They only balance the ranges, so any draw will do for ties."""
    places = (np.asarray(candidates["partition"]) << 32) + np.asarray(candidates["place"])
    is_sampled = (draws(places, 0, FRACTIONS) % np.uint64(stride) == 0) & _has_values(candidates)
    return _key_table(_keys(candidates.filter(is_sampled), draws(places[is_sampled], 0, TIES)))


def bounds(count: int, sample: pa.Table) -> pa.Table:
    """The least key of each of `count` ranges but the first."""
    keys = np.sort(_keys_in(sample))
    return _key_table(keys[np.arange(1, count) * len(keys) // count] if len(keys) else keys)


def addressed(seed: int, candidates: pa.Table, all_sizes: pa.Table, least_keys: pa.Table) -> pa.Table:
    """The candidates that have values, each with its number and sent to its range."""
    candidates, all_sizes = candidates.filter(_has_values(candidates)), all_sizes.sort_by("partition")
    before = np.concatenate([[0], np.cumsum(np.asarray(all_sizes["rows"]))])
    firsts = before[np.searchsorted(np.asarray(all_sizes["partition"]), np.asarray(candidates["partition"]))]
    numbers = firsts + np.asarray(candidates["place"])
    to = np.searchsorted(_keys_in(least_keys), _keys(candidates, draws(numbers, seed, TIES)), side="right")
    return pa.table([*candidates.select(CANDIDATES.names).columns, numbers, to], schema=NUMBERED)


def in_order(seed: int, numbered: pa.Table) -> pa.Table:
    """A range by group, and the best of each group first."""
    return numbered.take(np.argsort(_keys(numbered, draws(numbered["number"], seed, TIES))))


def edges(ranked: pa.Table) -> pa.Table:
    """The rows and the weight of a range's first and last group."""
    if not ranked.num_rows:
        return EDGES.empty_table()
    starts, stops = _group_bounds(ranked)
    outer = np.unique([0, len(starts) - 1])
    starts, stops = starts[outer], stops[outer]
    sums, firsts = _running_weight(ranked), ranked.take(starts)
    columns = [firsts["group_high"], firsts["group_low"], firsts[TO], stops - starts, sums[stops] - sums[starts]]
    return pa.table([*columns, np.zeros_like(starts)], schema=EDGES)


def chosen(selection: Selection, ranked: pa.Table, all_edges: pa.Table) -> pa.Table:
    """The rows of a range that are within the top share and the cap."""
    standing = _standing(ranked, all_edges)
    is_chosen: Mask = np.ones(ranked.num_rows, bool)
    if selection.top:
        is_chosen &= standing.weight_before < _share_of(standing.group_weight, selection.top)
    if selection.max_rows:
        is_chosen &= standing.rows_before < selection.max_rows
    return ranked.filter(is_chosen)


def banded(selection: Selection, kept: pa.Table, kept_edges: pa.Table) -> pa.Table:
    """The chosen rows with the `times` of their bands. A row lies in the band in which it starts."""
    standing = _standing(kept, kept_edges)
    bands = standing.weight_before * len(selection.repeats) // standing.group_weight
    times = np.array(selection.repeats[::-1], np.float64)[bands]
    return kept.set_column(kept.column_names.index("times"), "times", pa.array(times))


def verdicts(seed: int, kept: pa.Table) -> pa.Table:
    """How often to write each of these rows, sent to its partition."""
    fractions, whole = np.modf(np.asarray(kept["times"]))
    chances = (draws(kept["number"], seed, FRACTIONS) >> np.uint64(11)) / 2.0**53
    copies = whole.astype(np.int64) + (chances < fractions)
    return pa.table([kept["place"], copies, kept["partition"]], schema=VERDICTS).filter(copies > 0)


def _has_values(candidates: pa.Table) -> Mask:
    return np.asarray(~(np.isnan(np.asarray(candidates["score"])) | np.isnan(np.asarray(candidates["times"]))))


def _standing(ranked: pa.Table, all_edges: pa.Table) -> _Standing:
    starts, stops = _group_bounds(ranked)
    sums, lengths = _running_weight(ranked), stops - starts
    # For each group: what earlier ranges hold of it, less what lies before it in this range.
    row_offsets, weight_offsets, totals = -starts, -sums[starts], sums[stops] - sums[starts]
    edge = {name: np.asarray(all_edges[name]) for name in EDGES.names}
    for group in {0, len(starts) - 1} if len(starts) else ():
        high, low, here = (np.asarray(ranked[name])[starts[group]] for name in ("group_high", "group_low", TO))
        is_same = (edge["group_high"] == high) & (edge["group_low"] == low)
        is_earlier = is_same & (edge["range"] < here)
        row_offsets[group] += edge["rows"][is_earlier].sum()
        weight_offsets[group] += edge["weight"][is_earlier].sum()
        totals[group] = edge["weight"][is_same].sum()
    return _Standing(
        np.arange(ranked.num_rows) + np.repeat(row_offsets, lengths),
        sums[:-1] + np.repeat(weight_offsets, lengths),
        np.repeat(totals, lengths),
    )


def _share_of(totals: Indices, share: float) -> Indices:
    """Rounded up. Fractions keep 0.07 of 100 at exactly 7."""
    exact = Fraction(str(share))
    distinct, places = np.unique(totals, return_inverse=True)
    return np.array([math.ceil(total * exact) for total in distinct.tolist()], np.int64)[places]


def _group_bounds(ranked: pa.Table) -> tuple[Indices, Indices]:
    starts = np.flatnonzero(run_starts(np.asarray(ranked["group_high"])) | run_starts(np.asarray(ranked["group_low"])))
    return starts, np.append(starts, ranked.num_rows)[1:]


def _running_weight(ranked: pa.Table) -> Indices:
    """The weight before each row, and then that of all."""
    return np.concatenate([[0], np.cumsum(np.asarray(ranked["weight"]))])


def _keys(candidates: pa.Table, ties: Hashes) -> npt.NDArray[np.bytes_]:
    """Bytes that sort by group, then from the greatest score down, and then by `ties`."""
    descending = [~ordered_bits(candidates[name]) for name in ("score", "score_rest")]
    words = [np.asarray(candidates["group_high"]), np.asarray(candidates["group_low"]), *descending, ties]
    return np.stack(words, axis=1).astype(">u8").view(_KEY).ravel()


def _key_table(keys: npt.NDArray[np.bytes_]) -> pa.Table:
    return pa.table([pa.array(keys.tolist(), pa.binary()), np.zeros(len(keys), np.int64)], schema=KEYS)


def _keys_in(table: pa.Table) -> npt.NDArray[np.bytes_]:
    return np.array(table["key"].to_pylist(), _KEY)
