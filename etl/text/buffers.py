"""The bytes of an Arrow string column, for NumPy and native code."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt
import pyarrow as pa


def utf8_of(texts: pa.Array) -> tuple[npt.NDArray[np.uint8], npt.NDArray[np.int64]]:
    """`data` and `offsets`, such that text `i` is `data[offsets[i]:offsets[i + 1]]`. The data is not copied."""
    texts = texts.cast(pa.large_string())
    _, offsets, data = texts.buffers()
    return np.frombuffer(data, np.uint8), np.frombuffer(offsets, np.int64)[texts.offset : texts.offset + len(texts) + 1]
