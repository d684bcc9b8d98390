import numpy as np
import pytest

from benchmarks.language import tables
from benchmarks.language.results import Accuracy, Contest, Outcome
from benchmarks.language.starts import Start


def outcome(engine, variant, error, decode, prefill):
    start, accuracy = Start(1, 10**6), Accuracy(64, 65, error)
    rates = {"decode": decode, "prefill": prefill}
    return Outcome(engine, variant, start, start, accuracy, accuracy, rates, {"decode": 3e9})


def test_the_speed_is_over_the_best_peer_and_the_error_against_that_of_the_same_file():
    outcomes = [
        outcome("tflower", "arguments", 0.2, 160, 400),
        outcome("tflower", "variables", 0.2, 160, 400),
        outcome("LiteRT", "arguments", 0.3, 10, 800),
        outcome("LiteRT", "variables", 0.1, 5, 700),
        outcome("llama.cpp", "Q8_0", 0.9, 20, 100),
    ]
    text = tables.contest(Contest("model", outcomes, 4e9))
    assert "| llama.cpp, Q8_0 | **20.0** | 100 |  |" in text
    assert "| speed-up, arguments | 8.00 | 0.50 | **2.00** |" in text
    assert "| speed-up, variables | 8.00 | 0.50 | WRONG |" in text
    assert "| tflower, arguments | 75% |" in text


def test_accuracy_ignores_what_the_softmax_does():
    expected = np.array([[1.0, -1.0], [1.0, -1.0]])
    assert Accuracy.of(expected + np.c_[[5, -3]], expected) == (2, 2, 0)
    assert Accuracy.of(expected * np.c_[[1, -1]], expected) == (1, 2, pytest.approx(2**0.5))
