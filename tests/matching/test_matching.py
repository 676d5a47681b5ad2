from dataclasses import dataclass

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import etl
from etl.base.arrays import mix
from etl.matching import KeepEarliest, Matcher, Signatures
from etl.matching.links import Links, match, shorten
from tests.outputs import column, rejects


@dataclass(frozen=True)
class OneBitApart(Matcher):
    """Two numbers that differ in one bit agree in one of their halves."""

    reason = "near_duplicate"
    keys = 2
    sketch_words = 1

    def options(self):
        return {"dedup": "bits"}

    def sign(self, table):
        numbers = np.asarray(table["number"]).astype(np.uint64)[:, None]
        return Signatures(mix(np.hstack([numbers >> 8 << 1, (numbers & 255) << 1 | 1])), numbers)

    def alike(self, left, right):
        return np.bitwise_count(left ^ right)[:, 0] <= 1


def test_copies_are_found_behind_an_earlier_stranger_under_the_same_key():
    sketches = np.array([[0b11], [0b1100], [0b110000], [0b1100]], np.uint64)
    found = match(np.zeros(4, np.uint64), np.array([10, 40, 30, 20]), sketches, OneBitApart())
    assert (found.copies.tolist(), found.originals.tolist()) == ([40], [20])


def test_a_long_chain_ends_at_its_first_document():
    assert not shorten(Links(np.arange(1, 5000), np.arange(4999))).originals.any()


@pytest.mark.usefixtures("client")
def test_signatures_and_a_test_of_similarity_are_all_that_the_stage_needs(tmp_path):
    numbers = [0x0F0F, 0x0FF0, 0x0F0E, 0x7070, 0x1FF0, 0x0F0F]
    frame = dd.from_pandas(pd.DataFrame({"number": numbers}), npartitions=3)
    etl.write_parquet(KeepEarliest(OneBitApart()).lift(frame), tmp_path / "out")
    assert column(tmp_path / "out", "number") == [0x0F0F, 0x0FF0, 0x7070]
    assert [line["detail"] for line in rejects(tmp_path / "out")] == [f"copy of partition 0:{n}" for n in (0, 1, 0)]
