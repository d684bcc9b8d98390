"""The conformance run, on backends whose faults are known."""

import json
import os

import pytest

from e2e.conformance import main, outcomes
from e2e.conformance.outcomes import Outcome

BACKEND = """
import os
import time

from tflower_compiler import ir, pipeline

level = "stablehlo"


def compile(text):
    def fault(name):
        op = os.environ.get(name)
        return op and f'"stablehlo.{op}"' in text

    if fault("REFUSES") or os.environ.get("REFUSES") == "all":
        raise NotImplementedError("not | `yet`")
    if fault("CRASHES_AT"):
        os.abort()
    if fault("HANGS_AT"):
        time.sleep(1000)
    executable = pipeline.InterpreterBackend().compile(ir.parse_module(text))
    return lambda *arrays: [~x if fault("INVERTS") else x for x in executable.run(arrays, {})]
"""

# With an op that each has.
CASES = {
    "tflite/binary:BinaryTest.test_int16_sums_with_power_of_two_scales": "add",
    "tflite/binary:BinaryTest.test_a_zero_divisor_fails1": "floor",
    "tflite/control_flow:ControlFlowTest.test_nesting": "while",
    "tflite/reductions:ReductionsTest.test_any_and_all": "reduce",
}
SUMS, DIVISOR, LOOP, REDUCTION = CASES


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Gives the exit status, and the outcome of each case."""
    (tmp_path / "faulty.py").write_text(BACKEND)
    (tmp_path / "faulty.dist-info").mkdir()
    (tmp_path / "faulty.dist-info/entry_points.txt").write_text("[tflower.backends]\nfaulty=faulty")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    def run(*arguments, **faults):
        for name, op in faults.items():
            monkeypatch.setenv(name, op)
        status = main.main(["--backend=faulty", f"--output={tmp_path}", "--jobs=1", *arguments])
        records = json.loads((tmp_path / "conformance.json").read_text())
        return status, {each.name: each for each in (Outcome(**record) for record in records)}

    return run


def verdicts(found):
    return {name: outcome.verdict for name, outcome in found.items()}


def test_each_case_gets_its_verdict_and_a_crash_costs_one_case(run, tmp_path, capsys):
    faults = {"CRASHES_AT": CASES[DIVISOR], "REFUSES": CASES[LOOP], "INVERTS": CASES[REDUCTION]}
    status, found = run(*CASES, **faults)
    assert status == 1
    assert list(found).index(DIVISOR) < list(found).index(SUMS)
    assert verdicts(found) == {
        SUMS: "passed",
        DIVISOR: "wrong",
        LOOP: "refused",
        REDUCTION: "wrong",
    }
    assert found[DIVISOR].reason == "the process died: Aborted"
    assert "elements differ" in found[REDUCTION].reason
    printed = capsys.readouterr().out
    assert "| total               |      1 |     2 |       1 |       0 |" in printed
    assert f"FAILED {REDUCTION} is wrong" in printed
    assert "NotImplementedError: not \\| 'yet'" in (tmp_path / "conformance.md").read_text()


def test_a_case_that_hangs_is_ended(run):
    status, found = run(SUMS, "--case_timeout=2", HANGS_AT=CASES[SUMS])
    assert (status, found[SUMS].reason) == (1, "it took more than 2 s")


def test_a_backend_that_refuses_everything_passes_nothing(run):
    """Among these are cases that expect an error, and cases that run on the host alone."""
    status, found = run(DIVISOR, "tflite/strings", REFUSES="all")
    assert status == 0
    assert found[DIVISOR].verdict == "refused"
    assert set(verdicts(found).values()) == {"refused", "skipped"}


def test_a_pattern_must_name_a_case(run, capsys):
    assert run(SUMS, "tflite/binary:*test_absent")[0] == 1
    assert "FAILED tflite/binary:*test_absent names no case" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tflite/binar"], "'tflite/binar' names no family"),
        (["--backend=absent"], "there is no backend 'absent'"),
        (["--backend=cpu"], "one of tflower's own"),
    ],
)
def test_bad_arguments_are_named(run, capsys, arguments, message):
    with pytest.raises(SystemExit, match="2"):
        run(*arguments)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("known_failures", "allow_refusals", "expected"),
    [
        ([], True, ["a/b:T.bad is wrong: off"]),
        (["a/b:T.bad"], True, []),
        (["a/*", "not/run"], False, []),
        (["a/b:*bad"], False, ["a/c:T.new is refused: no"]),
        (["a/b", "a/b:T.good"], True, ["a/b:T.good is no longer wrong"]),
    ],
)
def test_the_list_of_known_failures_must_be_exact(known_failures, allow_refusals, expected):
    found = [
        Outcome("a/b", "T.good", "passed"),
        Outcome("a/b", "T.bad", "wrong", "off"),
        Outcome("a/c", "T.new", "refused", "no"),
    ]
    lines = outcomes.complaints(found, known_failures, allow_refusals)
    assert [line.partition(": take")[0] for line in lines] == expected


def test_a_run_that_never_reaches_the_backend_fails():
    skipped = [Outcome("a/b", "", "skipped", "it needs tensorflow")]
    assert outcomes.complaints(skipped, [], True) == ["no case reached the backend"]
