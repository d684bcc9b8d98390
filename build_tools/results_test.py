import json

import pytest

from build_tools.results import Counts, read_results, summarize

PASSED = '<testcase name="a"/>'
FAILED = '<testcase name="b"><failure/></testcase>'
ERROR = '<testcase name="c"><error/></testcase>'
PYTEST_SKIP = '<testcase name="d"><skipped/></testcase>'
ABSL_SKIP = '<testcase name="e" status="notrun" result="suppressed"/>'


@pytest.mark.parametrize(
    ("status", "cases", "expected"),
    [
        ("PASSED", PASSED * 2 + PYTEST_SKIP + ABSL_SKIP, Counts(2, 0, 2)),
        ("FAILED", PASSED + FAILED + ERROR, Counts(1, 2)),
        ("FAILED", PASSED, Counts(1, 1)),
        ("PASSED", '<testcase name="folder/target"/>', Counts(0, 1)),
        ("TIMEOUT", "", Counts(0, 1)),
        ("FAILED", "<testcase", Counts(0, 1)),
    ],
)
def test_counts_a_report(tmp_path, status, cases, expected):
    report = tmp_path / "a report.xml"
    report.write_text(f"<testsuites><testsuite>{cases}</testsuite></testsuites>")
    outputs = [{"name": "test.xml", "uri": report.as_uri()}]
    event = {
        "id": {"testResult": {"label": "//folder:target"}},
        "testResult": {"status": status, "testActionOutput": outputs},
    }
    events = tmp_path / "events.json"
    events.write_text(f'{{"id": {{"started": {{}}}}}}\n{json.dumps(event)}\n')
    assert read_results(events) == {"//folder:target": expected}


def test_a_run_that_bazel_could_not_complete_fails():
    total, (complaint,) = summarize({"//a": Counts(2, 0, 1)}, 1)
    assert str(total) == "2 passed, 1 failed, 1 skipped"
    assert complaint.startswith("FAILED Bazel exited with status 1")


def test_a_failure_is_named_and_counted_once():
    assert summarize({"//a": Counts(2, 1)}, 3) == (Counts(2, 1), ["FAILED //a"])
