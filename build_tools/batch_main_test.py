import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

FAILED = ("failure", "error")
PROGRAM = """
import os
import signal
import sys

from absl import flags
from absl.testing import absltest

flags.DEFINE_string("outcome", None, "")


class Test(absltest.TestCase):
    def test_fresh(self):
        self.assertFalse(hasattr(os, "mark"))
        os.mark = True
        os.mkdir(os.environ["TEST_UNDECLARED_OUTPUTS_DIR"])

    def test_outcome(self):
        if flags.FLAGS.outcome == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        self.assertEqual(flags.FLAGS.outcome, "pass")


if __name__ == "__main__" and "--outcome=nothing" not in sys.argv:
    absltest.main()
"""


@pytest.fixture
def run_batch(tmp_path):
    """Gives the process, and for each job its numbers of cases and of those that failed."""

    def run(outcomes, known_failure=None, **variables):
        (tmp_path / "program.py").write_text(PROGRAM)
        jobs = [
            {
                "name": outcome,
                "file": str(tmp_path / "program.py"),
                "arguments": [f"--outcome={outcome}"],
                "targets": [f"//:{outcome}"],
                "known_failure": known_failure,
            }
            for outcome in outcomes
        ]
        batch, report = tmp_path / "batch.json", tmp_path / "report.xml"
        fields = {"imports": ["absl.testing.absltest"], "writes_artifacts": True, "jobs": jobs}
        batch.write_text(json.dumps(fields))
        bazel = {"XML_OUTPUT_FILE": str(report), "TEST_UNDECLARED_OUTPUTS_DIR": str(tmp_path)}
        process = subprocess.run(
            [sys.executable, "-m", "build_tools.batch_main", batch],
            env={"PYTHONPATH": os.environ["PYTHONPATH"], **bazel, **variables},
            capture_output=True,
            text=True,
        )
        counts = {
            suite.get("name"): (len(suite), sum(len(suite.findall(f"*/{tag}")) for tag in FAILED))
            for suite in ElementTree.parse(report).getroot()
        }
        return process, counts

    return run


def test_each_job_has_its_own_state_and_verdict(run_batch, tmp_path):
    process, counts = run_batch(["fail", "crash", "nothing", "pass"])
    assert process.returncode == 1
    assert counts == {"fail": (2, 1), "crash": (1, 1), "nothing": (1, 1), "pass": (2, 0)}
    assert "AssertionError" in process.stdout
    assert "  //:crash" in process.stdout
    assert "  //:pass" not in process.stdout
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"fail", "crash"}


def test_a_known_failure_must_fail(run_batch):
    process, counts = run_batch(["fail", "crash"], known_failure="It is broken.")
    assert (process.returncode, counts) == (0, {"fail": (1, 0), "crash": (1, 0)})
    process, counts = run_batch(["pass"], known_failure="It is broken.")
    assert (process.returncode, counts) == (1, {"pass": (1, 1)})
    assert "//:pass passes, so take it off the list" in process.stdout


def test_a_shard_runs_all_the_cases_of_its_jobs(run_batch, tmp_path):
    process, counts = run_batch(
        ["fail", "pass", "crash"],
        TEST_SHARD_INDEX="1",
        TEST_TOTAL_SHARDS="2",
        TEST_SHARD_STATUS_FILE=str(tmp_path / "status"),
    )
    assert (process.returncode, counts) == (0, {"pass": (2, 0)})
    assert (tmp_path / "status").exists()
