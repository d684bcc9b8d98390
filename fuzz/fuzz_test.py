"""The kept cases and a short run of each kind, and proof that the fuzzer can fail."""

from pathlib import Path

import pytest

from fuzz.__main__ import main
from fuzz.examination import examine, generate
from fuzz.kinds import KINDS
from fuzz.programs import FuzzedProgram
from fuzz.shrinking import shrink
from tflower_compiler import core
from tflower_compiler.pipeline import BACKENDS

CASES = sorted(Path(__file__).with_name("cases").glob("*.txt"))
assert CASES, "without them, pytest would only skip"


def check(program):
    # A program of these kinds has ten calls, each of which may be a compile elsewhere.
    outcome = examine(program, ["cpu"] if program.kind in ("sizes", "counts") else list(BACKENDS))
    assert outcome.refusal is None
    assert not outcome.findings, f"{outcome.findings} in\n{program}"


@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_kept_case(path):
    check(FuzzedProgram.parse(path.read_text()))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("kind", KINDS)
def test_random_program(kind, seed):
    program = generate(kind, seed)
    assert FuzzedProgram.parse(str(program)) == program == generate(kind, seed)
    check(program)


def test_a_wrong_lowering_is_found_and_shrunk(monkeypatch):
    transpose = core.transpose
    monkeypatch.setattr(core, "transpose", lambda x, order: core.view(x, transpose(x, order).shape))
    programs = (generate("tensorflow", seed) for seed in range(40))
    program, [finding] = next(
        (program, findings)
        for program in programs
        if any(step.op == "transpose" for step in program.main.steps)
        if (findings := examine(program, ["interpreter"]).findings)
    )
    small, finding = shrink(program, finding)
    assert finding.symptom == "mismatch"
    assert len(program.main.steps) > 2
    source, step = small.main.steps
    assert step.op == "transpose"
    assert sorted(source.attributes["shape"])[-3:] in ([2, 2], [1, 2, 2])
    monkeypatch.undo()
    check(small)


def test_the_command_counts_programs(capsys):
    assert main(["--kind=tflite", "--seeds=3:5", "--backends", "interpreter"]) == 0
    assert capsys.readouterr().out.startswith("2 passed, 0 failed, 0 not run")
