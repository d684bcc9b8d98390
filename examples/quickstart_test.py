import re

from examples import quickstart


def test_matches_tensorflow_and_prints_both_timings(capsys):
    assert quickstart.main() == 0
    printed = capsys.readouterr().out
    assert "matches TensorFlow's" in printed
    assert re.findall(r"(?m)^(\w+) +[\d.]+ ms$", printed) == ["TensorFlow", "tflower"]
