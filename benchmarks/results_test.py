import numpy as np
import pytest

from benchmarks import tables
from benchmarks.reference import Expected
from benchmarks.results import Entry, Heat, mean_speed


def heat(model, ours, is_right=True, **peers):
    entries = {name: Entry(time, 9, 0.0, True) for name, time in peers.items()}
    return Heat(model, 1, {"tflower": Entry(ours, 9, 0.0, is_right), **entries})


def test_the_mean_is_of_the_best_peer_of_each_model():
    heats = [heat("a", 1.0, LiteRT=8.0, IREE=9.0), heat("b", 4.0, LiteRT=3.0, IREE=2.0)]
    assert mean_speed(heats) == pytest.approx(2.0)
    table = tables.heats("Models", heats)
    assert "| a | 1.00 | **8.00** | 9.00 | 8.00 |" in table
    assert "| b | 4.00 | 3.00 | **2.00** | 0.50 |" in table


def test_a_wrong_result_has_no_speed_and_leaves_no_mean():
    heats = [heat("a", 1.0, LiteRT=2.0), heat("b", 1.0, is_right=False, LiteRT=2.0)]
    assert not heats[1].is_right
    assert mean_speed(heats) is None
    assert "| b | 1.00 (WRONG) | **2.00** | – |" in tables.heats("Models", heats)


def test_a_peer_that_did_not_run_is_shown_with_its_reason():
    only = heat("a", 1.0, LiteRT=2.0)
    only.entries["IREE"] = Entry(failure="no such op")
    assert only.is_right
    table = tables.heats("Models", [only])
    assert "| a | 1.00 | **2.00** | did not run | 2.00 |" in table
    assert "- IREE on a: no such op" in table


@pytest.mark.parametrize(
    ("result", "deviation"),
    [([-128, 72], 0), ([127, 72], 255 / 200), ([np.nan, 72], np.inf), ([[-128, 72]], np.inf)],
)
def test_deviation_counts_from_the_zero_point(result, deviation):
    expected = Expected([np.array([-128, 72], np.int8)], [-128], 0.0)
    assert expected.deviation(np.array(result)) == deviation
