"""The `tosa` target: functions are exported as TOSA, which Arm's tools validate and run."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tflower_compiler import ir, pipeline
from tflower_compiler.tosa.export import as_exported, export_module, from_exported
from tflower_compiler.tosa.variables import as_stored
from tflower_runtime.errors import UnsupportedError
from tflower_runtime.executable import State

_TARGET = (
    "specification_version=1.0 profiles=pro_int,pro_fp "
    "extensions=doubleround,controlflow,variable,int16,fft"
)


def _run_tool(name: str, *arguments: str, folder: str) -> None:
    if "TFLOWER_TOSA_TOOLS" not in os.environ:
        raise UnsupportedError(
            "set TFLOWER_TOSA_TOOLS to the folder with the programs of tosa-tools"
        )
    command = [str(Path(os.environ["TFLOWER_TOSA_TOOLS"], name).absolute()), *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{(done.stderr + done.stdout)[:2000]}")


class ArmBackend:
    """A `pipeline.Backend`. An export has no checks, so no call on it fails."""

    def compile(
        self, module: ir.Module, observe: pipeline.Observer = pipeline.unobserved
    ) -> _Executable:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.mlir").write_text(export_module(module), "utf-8")
            checks = [f"--tosa-attach-target={_TARGET}", "--tosa-validate=strict-op-spec-alignment"]
            _run_tool("tosa-opt", "main.mlir", *checks, "-o", os.devnull, folder=folder)
            _run_tool(
                "tosa-translate", "--serialize", "main.mlir", "-o", "main.tosa", folder=folder
            )
            return _Executable(Path(folder, "main.tosa").read_bytes(), module)


class _Executable:
    """Each call is one run of the reference model, with tensors and variables in files."""

    def __init__(self, flatbuffer: bytes, module: ir.Module) -> None:
        self._flatbuffer = flatbuffer
        self._types = ir.result_types(pipeline.entry_function(module))
        used = {op["global"] for op in ir.walk(module) if "global" in op.attributes}
        self._variables = [name for name in ir.variables.initial_values(module) if name in used]

    def run(self, inputs: Sequence[np.ndarray], state: State) -> list[np.ndarray]:
        names = {
            "ifm": [f"TosaInput_{number}" for number in range(len(inputs))],
            "ofm": [f"TosaOutput_{number}" for number in range(len(self._types))],
            "variable": [f"Variable_{number}" for number in range(len(self._variables))],
        }
        files = {kind: [f"{kind}{n}.npy" for n in range(len(names[kind]))] for kind in names}
        description = {
            "tosa_file": "main.tosa",
            **{f"{kind}_name": names[kind] for kind in names},
            **{f"{kind}_file": files[kind] for kind in names},
        }
        given = [*inputs, *(as_stored(state[name]) for name in self._variables)]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.tosa").write_bytes(self._flatbuffer)
            Path(folder, "test.json").write_text(json.dumps(description), "utf-8")
            for file, array in zip(files["ifm"] + files["variable"], given, strict=True):
                np.save(Path(folder, file), as_exported(array))
            options = ["--test_desc=./test.json", "--initialize_variable_tensor_from_numpy=1"]
            _run_tool("tosa_reference_model", *options, folder=folder)
            for name, file in zip(self._variables, files["variable"], strict=True):
                old = state[name]
                stored = _read(Path(folder, file), ir.Type.of(as_stored(old)))
                state[name] = stored.view(old.dtype).reshape(old.shape)
            return [_read(Path(folder, file), t) for file, t in zip(files["ofm"], self._types)]


def _read(path: Path, type_: ir.Type) -> np.ndarray:
    return from_exported(np.load(path), type_)
