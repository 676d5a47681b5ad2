import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest

from etl.base import rows
from etl.base.storage import Location
from etl.run.graph import Result, Reuse, pool_index, pooling_in
from etl.run.graph.pool import Pool
from etl.run.graph.result import with_result

TYPES = {
    pa.float16(): lambda n: float(n),
    pa.timestamp("ns"): lambda n: n,
    pa.date32(): lambda n: datetime.date(2000, 1, 1 + n % 28),
    pa.decimal128(9, 2): decimal.Decimal,
    pa.list_(pa.struct([("a", pa.string())])): lambda n: [{"a": str(n)}] * (n % 3),
    pa.dictionary(pa.int32(), pa.string()): lambda n: "xyz"[n % 3],
    pa.large_binary(): lambda n: None if n % 2 else b"\0" * n,
}


def recalled(root, numbers):
    """The result for these rows, and the rows that had to be computed."""
    computed = []

    def apply(kept):
        given = kept["n"].to_pylist()
        computed.extend(given)
        columns = {str(kind): pa.array(map(value, given), kind) for kind, value in TYPES.items()}
        return Result({**columns, "n": kept["n"]}, drop=["old"]).reject([n % 5 == 0 for n in given], "fifth", "why")

    table = rows.with_status(pa.table({"n": pa.array(numbers, pa.int64())}))
    with pooling_in(Location.of(root)):
        found = Pool.open("own", {"limit": 1}, Reuse()).recall(apply, table)
    seen, expected = list(computed), apply(table)
    assert found.columns.get("n", table["n"]) == table["n"]
    for name in map(str, TYPES):
        values = expected.columns[name]
        assert found.columns[name].type == values.type and found.columns[name].to_pylist() == values.to_pylist()
    assert (found.reasons.to_pylist(), found.details.to_pylist()) == (
        expected.reasons.to_pylist(),
        expected.details.to_pylist(),
    )
    assert list(found.drop) == ["old"]
    return seen


def test_values_of_any_type_come_back_from_several_files_in_the_order_of_the_rows(tmp_path):
    assert recalled(tmp_path, range(40)) == list(range(40))
    assert recalled(tmp_path, range(30, 70)) == list(range(40, 70))
    assert recalled(tmp_path, [75, 69, 3, 3, 41, 0, 70]) == [75, 70]


def test_a_pool_that_is_indexed_by_a_sample_still_finds_the_rows_of_a_changed_partition(tmp_path, monkeypatch):
    monkeypatch.setattr(pool_index, "MOST_IDS", 1)
    recalled(tmp_path, range(1000))
    assert recalled(tmp_path, range(700, 1010)) == list(range(1000, 1010))


def test_equal_rows_keep_their_own_results_by_place_and_a_passing_fault_is_tried_again(tmp_path):
    given = []

    def apply(kept):
        given.append(kept[rows.POSITION].to_pylist())
        is_failing = [len(given) == 1 and position == 1 for position in given[-1]]
        return Result({"answer": pa.array(given[-1])}).reject(is_failing, "outage")

    with pooling_in(Location.of(tmp_path)):
        for folder in ("here", "moved"):
            table = rows.with_status(pa.table({"prompt": ["same"] * 3}), f"/{folder}/in/a.jsonl")
            result = Pool.open("ask", {}, Reuse("place", passing_reasons=("outage",))).recall(apply, table)
    assert given == [[0, 1, 2], [1]]
    assert result.columns["answer"].to_pylist() == [0, 1, 2] and result.reasons.null_count == 3


def only(is_kept):
    return Result().reject(~np.array(is_kept), "own")


def firsts(n):
    return only([value not in n[:place] for place, value in enumerate(n)])


def needs_three(n):
    return Result({"third": np.full(len(n), n[2])})


@pytest.mark.parametrize(
    ("own", "compares"),
    [
        (lambda n: only(n % 3 > 0), False),
        (lambda n: Result({"noisy": n * (1 + len(n) * 1e-5), "none": np.full(len(n), np.nan)}), False),
        (lambda n: Result({"lists": [[value + len(n) * 1e-6] for value in n]}), False),
        (lambda n: only(n > np.median(n)), True),
        (lambda n: only(n >= np.median(n)), True),
        (lambda n: only(np.arange(len(n)) < 15), True),
        (lambda n: Result({"share": n / n.max()}), True),
        (lambda n: Result({"rank": n.argsort().argsort()}), True),
        (firsts, True),
        (needs_three, True),
    ],
)
def test_a_trial_tells_a_stage_that_compares_rows_and_its_results_are_then_kept_by_partition(tmp_path, own, compares):
    def check(numbers):
        """Gives the number of rows that had to be computed."""
        table, computed = rows.with_status(pa.table({"n": numbers, "day": np.zeros(len(numbers))})), []

        def apply(kept):
            computed.append(kept.num_rows)
            return own(kept["n"].to_numpy())

        with pooling_in(Location.of(tmp_path)):
            found = Pool.open("own", {"test": str(tmp_path)}, Reuse(needs_trial=True)).recall(apply, table)
        if compares:
            assert with_result(table, found, "own") == with_result(table, own(np.array(numbers)), "own")
        return sum(computed)

    check([*range(1, 21)])
    assert check([*range(1, 21)]) == 0
    assert check([*range(10, 21), 10]) == (12 if compares else 0)
