"""`tflower compile`, and its files as the MODEL of other commands."""

import json

import numpy as np
import pytest

import tflower
from tflower_compiler import pipeline
from tflower_runtime import archive
from tflower_runtime.saved_code import SavedCode, host_processor
from tflower_tflite.format.writer import ModelWriter
from tflower_tools import cli

ROWS = np.float32([[1, 2, 3], [4, 5, 6]])
OTHER_ARCHITECTURE = "aarch64" if host_processor().architecture == "x86_64" else "x86_64"


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model = ModelWriter()
    model.signature("negate", {"y": model.op("NEG", [model.input([-1, 3], name="x")])})
    (tmp_path / "neg.tflite").write_bytes(model.finish())
    np.save("rows.npy", ROWS)

    def run(line, status=0):
        assert cli.main(line.split()) == status
        return "".join(capsys.readouterr())

    return run


def saved_code(folder):
    [program] = archive.read(folder / "neg.tflower")["programs"]
    return [(code["architecture"], code["shapes"]) for code in program["code"]]


def test_other_commands_take_the_file_and_its_code(command, monkeypatch):
    command("compile neg.tflite -o neg.tflower --input-shape 2x3")
    monkeypatch.setattr(pipeline, "native_program", None)
    for options in ("", "--function negate", "--backend interpreter"):
        report = json.loads(command(f"run neg.tflower --input rows.npy --json {options}"))
        assert report["outputs"][0]["values"] == (-ROWS).tolist()
    assert "median" in command("benchmark neg.tflower --input rows.npy --runs 1")
    assert json.loads(command("inspect neg.tflower --json"))["ops"] == {"tfl.neg": 1}


def test_a_file_for_another_processor_also_runs_here(command, tmp_path):
    command(f"compile neg.tflite -o neg.tflower --target {OTHER_ARCHITECTURE}-linux-gnu")
    assert saved_code(tmp_path) == [(OTHER_ARCHITECTURE, [[1, 3]])]
    np.testing.assert_array_equal(tflower.load("neg.tflower")(ROWS[:1]), -ROWS[:1])
    command("compile neg.tflower -o neg.tflower")
    assert saved_code(tmp_path) == [(host_processor().architecture, [[1, 3]])]


def test_open_sizes_are_compiled_for_any_processor(command, tmp_path):
    target = f"--target {OTHER_ARCHITECTURE}-linux-gnu"
    assert command(f"compile neg.tflite -o neg.tflower --input-shape 1..99x3 {target}") == ""
    [program] = archive.read(tmp_path / "neg.tflower")["programs"]
    [code] = map(SavedCode.from_record, program["code"])
    taken = [n for n in range(200) if code.program.signature.layout.fit(((n, 3),))]
    assert (code.processor.architecture, taken) == (OTHER_ARCHITECTURE, [*range(1, 100)])


def test_a_command_keeps_its_inputs_within_the_range(command):
    assert "using [7, 3]" in command("run neg.tflite --input-shape 3..7x3 --backend interpreter")
    assert "outside 3..7" in command("run neg.tflite --input-shape 3..7x3 --input rows.npy", 2)
    report = json.loads(command("run neg.tflite --input-shape ?x3 --input rows.npy --json"))
    assert report["outputs"][0]["values"] == (-ROWS).tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o absent/neg.tflower", "cannot be written"),
        ("-o out --name model", "only for --emit c"),
        ("-o out --backend interpreter --cpu znver3", "not for interpreter"),
        ("-o out --target z80", "there is no target"),
        ("-o out --input-shape other=1x3", "there is no input 'other'"),
    ],
)
def test_bad_options(command, options, message):
    assert message in command(f"compile neg.tflite {options}", status=2)


SWAP = """
func.func @main(%key: tensor<i64>, %new: tensor<i64>) -> tensor<i64> {
  %table = "tf.MutableHashTableV2"() {key_dtype = i64, value_dtype = i64, shared_name = "seen"}
      : () -> tensor<!tf_type.resource>
  %old = "tf.LookupTableFindV2"(%table, %key, %new)
      : (tensor<!tf_type.resource>, tensor<i64>, tensor<i64>) -> tensor<i64>
  "tf.LookupTableInsertV2"(%table, %key, %new)
      : (tensor<!tf_type.resource>, tensor<i64>, tensor<i64>) -> ()
  return %old : tensor<i64>
}
"""


def test_text_from_a_saved_module_keeps_what_its_tables_hold(command, tmp_path):
    text, saved = tmp_path / "swap.mlir", tmp_path / "swap.tflower"
    text.write_text(SWAP)
    module = tflower.compile(text, "interpreter")
    module(1, 7)
    module.save(saved)
    command(f"import {saved} --to tf -o {text}")
    assert tflower.compile(text, "interpreter")(1, 0) == 7
