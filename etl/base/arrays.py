"""Names and small operations for NumPy arrays of hashes and positions."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]
_LONG_RANGE = 64
"""From this length on, a slice for each range is quicker than an index for each value."""


def ordered_bits(floats: Any) -> Hashes:
    """Whole numbers that sort as these 64-bit floats do."""
    bits, sign = (np.asarray(floats) + 0.0).view(np.uint64), np.uint64(1 << 63)  # adding makes 0.0 of -0.0
    return np.asarray(np.where(bits >= sign, ~bits, bits | sign), np.uint64)


def mix(values: Hashes) -> Hashes:
    """Scramble 64-bit values one to one (the SplitMix64 finalizer), so that every bit depends on every other."""
    values = values ^ (values >> np.uint64(30))
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def run_starts(values: NDArray[Any]) -> Mask:
    """True at the first of each run of equal values."""
    first = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=first[1:])
    return first


def in_company(sorted_values: NDArray[Any]) -> Mask:
    """True at each value that occurs more than once."""
    first = run_starts(sorted_values)
    return ~(first & np.roll(first, -1))


def joined_ranges(values: NDArray[Any], starts: Indices, lengths: Indices) -> NDArray[Any]:
    """These ranges of `values`, end to end."""
    ends = np.cumsum(lengths)
    if not len(ends) or ends[-1] < _LONG_RANGE * len(ends):
        return np.asarray(values[np.repeat(starts - ends + lengths, lengths) + np.arange(lengths.sum())])
    stops = (starts + lengths).tolist()
    return np.concatenate([values[start:stop] for start, stop in zip(starts.tolist(), stops, strict=True)])
