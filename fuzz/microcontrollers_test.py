"""The fuzzer's TFLite programs, exported for one microcontroller after another."""

import pytest

from build_tools.boards import BOARDS, Export
from fuzz import tflite_programs
from tflower.internal import compare_arrays
from tflower_tools import cli


@pytest.mark.parametrize("seed", range(5 * len(BOARDS)))
def test_a_random_program_matches_litert(seed, tmp_path, capsys):
    board, with_libm = list(BOARDS.values())[seed % len(BOARDS)], BOARDS["cortex-m0plus"]
    if missing := {*board.missing, *with_libm.missing}:
        pytest.skip(f"{' and '.join(sorted(missing))} must be installed")
    trial = tflite_programs.build(tflite_programs.generate(seed))
    (model := tmp_path / "m.tflite").write_bytes(trial.source)
    for export in Export(board, tmp_path), Export(with_libm, tmp_path):
        if cli.main(["compile", str(model), *export.flags]):
            assert "a size depends on data" in capsys.readouterr().err
            return
        if export.board.is_arm or not export.needs_libm:
            break
    calls = [trial.calls[0], trial.calls[-1]]
    for call, result in zip(calls, export.run([call.arguments for call in calls]), strict=True):
        for parts in zip(call.expected, result.outputs, call.tolerances, strict=True):
            verdict = compare_arrays(*parts, f"an output on {export.board.cpu}")
            assert not verdict.problem, str(verdict)
