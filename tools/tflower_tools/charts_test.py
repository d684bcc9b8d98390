import math

import pytest

from tflower_tools.charts import HEIGHT, Chart, Mark, linear_scale, logarithmic_scale


@pytest.mark.parametrize(
    ("largest", "ticks"),
    [(0, ["0 B", "1 B"]), (3, ["0 B", "1 B", "2 B", "3 B"]), (5000, ["0 K", "2 K", "4 K", "6 K"])],
)
def test_linear_ticks_are_round_and_cover_the_values(largest, ticks):
    scale = linear_scale(largest, [(1, "B"), (1024, "K")], least_step=1)
    assert [tick.text for tick in scale.ticks] == ticks
    assert scale.height_of(scale.ticks[-1].value) == pytest.approx(HEIGHT)


def test_every_error_has_a_bar_inside_the_plot():
    values = [0, 1e-30, 2e-3, math.inf]
    chart = Chart([Mark(value, "") for value in values], logarithmic_scale(values))
    none, tiny, usual, endless = map(chart.height, chart.bars)
    assert 0 == none < tiny < usual < endless == HEIGHT
