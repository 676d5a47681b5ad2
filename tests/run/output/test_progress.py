import pandas as pd
import pytest

import etl
from etl.base.activity import Activity, Report, counting_calls, reporting
from etl.run.output import Progress, Receipt, Rows, Totals


class Worker:
    address, metrics = "here", {}

    def reports(self):
        return [Report(*each) for each in self.metrics["etl"](self)]


def in_stage(rows, **fields):
    activity = Activity("task", **{"slow_stages": 1, "counts_rows": True, "partition_rows": rows, **fields})
    activity.enter("score", rows, is_slow=True)
    return activity


@pytest.mark.parametrize(
    ("items", "expected"),
    [(range(4), [0, 25, 50, 75]), (iter("abc"), [0, 1, 2]), ([], [])],
    ids=["batches", "rows of unknown number", "nothing"],
)
def test_tracked_items_are_equal_parts_of_the_rows(items, expected):
    worker = Worker()
    with reporting(in_stage(100), worker):
        assert [worker.reports()[0].stage_done for _ in etl.track(items)] == expected
    assert worker.reports() == []


@pytest.mark.parametrize(
    ("stage", "rows", "name"),
    [
        (etl.extract_text, {"html": "<p>Some words.</p>"}, "extract"),
        (etl.filter_language, {"text": "Some words."}, "language"),
        (etl.convert_images, {"SAMPLE_ID": 1, "image_bytes": b"no picture"}, "convert"),
    ],
)
def test_a_slow_stage_of_ours_counts_its_rows(tmp_path, stage, rows, name):
    pd.DataFrame([rows] * 3).to_parquet(tmp_path / "a.parquet")
    frame, activity = stage(etl.read(tmp_path / "a.parquet")), Activity(slow_stages=1)
    with reporting(activity, Worker()):
        frame.compute(scheduler="sync")
    assert activity.report() == Report("", name, 3, 3, 1.0, 0)


def test_outside_a_job_tracking_only_gives_the_items():
    assert list(etl.track("ab")) == ["a", "b"] and counting_calls(len)("ab") == 2


def test_a_task_moves_through_its_slow_stages_and_partitions_and_never_back():
    activity, shares = Activity(slow_stages=2, partitions=2), []
    for number in range(2):
        activity.begin_partition(number)
        for stage, is_slow in (("filter", False), ("extract", True), ("redact", False), ("score", True)):
            activity.enter(stage, 10, is_slow)
            activity.stage_done = 5
            shares.append(activity.report().share)
        activity.end_partition(10)
    assert [8 * share for share in shares] == [0, 1, 2, 3, 4, 5, 6, 7] and activity.report().share == 1


def test_rows_in_flight_move_the_line_and_are_counted_once():
    totals = Totals()
    progress = Progress("clean", totals, total=4)
    progress.task_began("task", 2)
    progress.hear([Report("task", "score", 40, 80, 0.5, 50), Report("another job's", "fetch", 1, 2, 0.5, 9)])
    share, line = progress.describe()
    assert share == 0.25 and line.startswith("score: 40 of 80 rows | 50 rows | ") and line.endswith(" left")
    progress.task_ended("task")
    assert (progress.figures().share, progress.figures().rows) == (0.25, 50)
    totals.add(Receipt(unit="a", rows=Rows.of(80, {"too_short": 20})))
    progress.advance(2)
    assert (progress.figures().share, progress.figures().rows) == (0.5, 100)


def test_the_last_line_has_only_what_committed(capsys):
    with Progress("clean", Totals(), total=1) as progress:
        progress.task_began("task", 1)
        progress.hear([Report("task", "write", 0, 0, 1.0, 50)])
        assert progress.figures().share == 0.99
    assert capsys.readouterr().err.splitlines()[-1].startswith("clean 0%: ")


def test_a_stage_on_another_worker_reports_for_the_task_that_waits_for_it():
    progress = Progress("clean", Totals(), total=1)
    progress.task_began("task", 1)
    progress.hear([Report("task", "score", 8, 10, 0.8, 8), Report("task", "score", 0, 10, 0, 0)])
    assert list(map(str, progress.figures().working)) == ["score: 8 of 10 rows"]
