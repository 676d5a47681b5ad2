import pytest

from etl.base.sizes import GIB, MIB
from etl.run.write import even


@pytest.mark.parametrize(
    ("size", "count"), [(500 * MIB, 0), (10**9, 4), (3 * 10**9, 8), (10**11, 64), (10**12, 128), (8000 * GIB, 1000)]
)
def test_parts_grow_with_the_source_and_stay_few(size, count):
    assert even.count_direct_parts([size // 2] * 2, 0.1) == count


def test_many_short_rows_get_more_parts():
    assert even.count_direct_parts([GIB], 20.5) == 21


def test_runs_are_even_and_never_empty():
    assert [len(run) for run in even.runs([101, 99] * 10, 4)] == [5] * 4
    assert even.runs([1, 100, 1], 8) == [range(1), range(1, 2), range(2, 3)]
