from benchmarks.ops.results import Outcome, Timing, report


def timing(ours, theirs, is_right=True):
    return Timing(ours, theirs, 0.5, 1 << 20, is_right)


def test_the_report_names_cliffs_and_faults():
    text = report(
        {
            "fast": [Outcome("add", [timing(1, 4), timing(10, 20, is_right=False)])],
            "slow": [Outcome("svd", [timing(16, 1), "over 8 s"])],
        }
    )
    assert "| fast | 1 | 0.25 | 0.50 | add, 0.5 |" in text
    assert "| all | 2 | 2.00 | 0.50 | svd, 16.0 |" in text
    assert "Over 3 times the peer's time: svd (16.0)." in text
    assert text.endswith("add: differs from its peer\n\nsvd: over 8 s")
