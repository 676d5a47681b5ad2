import pytest

from etl.report.charts import Axis, Chart


@pytest.mark.parametrize(
    ("low", "high", "labels"),
    [(0, 1025, "0 200 400 600 800 1,000"), (-0.3, 0.25, "-0.3 -0.2 -0.1 0 0.1 0.2"), (0, 9e4, "0 20k 40k 60k 80k")],
)
def test_ticks_lie_at_round_numbers(low, high, labels):
    ticks = Axis.over("length", low, high).ticks
    assert " ".join(label for _, label in ticks) == labels
    first = float(ticks[0][1])
    assert low + ticks[0][0] * (high - low) == pytest.approx(first)


def test_bars_are_scaled_to_an_axis_of_whole_counts():
    chart = Chart.of([1, 2], ["a", "b"], Axis("x", []), "rows", "")
    assert (chart.bars, chart.up.ticks) == ([(0.5, "a"), (1, "b")], [(0, "0"), (0.5, "1"), (1, "2")])
