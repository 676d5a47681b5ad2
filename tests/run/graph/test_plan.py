from hypothesis import given
from hypothesis import strategies as st

from etl.run.graph.plan import MOST_UNITS, default_limit, grouped


@given(st.lists(st.integers(1, 100), min_size=1), st.integers(0, 400))
def test_groups_cover_the_partitions_in_order_and_stay_near_the_limit(weights, limit):
    groups = grouped(weights, limit)
    assert [number for group in groups for number in group] == list(range(len(weights)))
    for group in groups:
        assert len(group) == 1 or sum(weights[n] for n in group) <= limit + weights[group[-1]] / 2
    for group in groups[:-1]:
        assert sum(weights[n] for n in group) + weights[group.stop] / 2 > limit


def test_a_small_job_keeps_a_unit_for_each_partition_and_ten_terabytes_are_some_thousands():
    for partitions, least, most in ((MOST_UNITS, MOST_UNITS, MOST_UNITS), (600_000, 15_000, 18_000)):
        weights = [16 << 20] * partitions
        assert least <= len(grouped(weights, default_limit(weights))) <= most
