"""The files that the peers load. Each is made once, and kept in the cache."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from benchmarks import models

_IREE_OPTIONS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
    # Several times faster than its direct convolutions.
    "--iree-global-opt-use-im2col-for-convs",
]


class ConversionError(Exception):
    """A converter or a peer's compiler refused the model."""


def _kept(name: str, write: Callable[[Path], object]) -> Path:
    """A refusal is kept too, as NAME.refused, since it can take as long as a success."""
    refusal = models.FOLDER / f"{name}.refused"
    if not refusal.exists():
        try:
            return models.kept(name, write)
        except ConversionError as error:
            refusal.write_text(str(error))
    raise ConversionError(refusal.read_text())


def onnx_file(name: str) -> Path:
    def write(path: Path) -> None:
        from benchmarks import onnx_files

        if name == "LSTM":
            onnx_files.write_lstm(models.lstm(), path)
        else:
            onnx_files.convert_tflite(models.tflite_file(name), path)

    return _kept(f"{models.key(name)}.onnx", write)


def openvino_file(name: str) -> Path:
    """OpenVINO reads either format, and finds its LSTM kernel only in ONNX."""
    return onnx_file(name) if name == "LSTM" else models.tflite_file(name)


def frozen_graph(name: str) -> Path:
    """The SavedModel with constants for its variables, which lets Grappler fold and fuse them."""
    folder = models.saved_model(name)

    def write(path: Path) -> None:
        import tensorflow as tf
        from tensorflow.python.framework.convert_to_constants import (
            convert_variables_to_constants_v2,
        )

        loaded = tf.saved_model.load(str(folder))
        frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"])
        path.write_bytes(frozen.graph.as_graph_def().SerializeToString())

    return _kept(f"{name}.pb", write)


def iree_binary(name: str, cpu: str) -> Path:
    return compiled_by_iree(name, cpu, [*_IREE_OPTIONS, f"--iree-llvmcpu-target-cpu={cpu}"])


def compiled_by_iree(name: str, label: str, options: list[str]) -> Path:
    """IREE's own importers fail on today's TensorFlow, so it compiles tflower's exports.

    TOSA comes first, because the .tflite file has its batch normalizations folded.
    """

    def write(path: Path) -> None:
        try:
            _compile_with_iree(models.tflite_file(name), "tosa", options, path)
        except ConversionError:
            if not models.has_saved_model(name):
                raise
            _compile_with_iree(models.saved_model(name), "stablehlo", options, path)

    return _kept(f"{models.key(name)}.{label}.vmfb", write)


def _compile_with_iree(source: Path, dialect: str, options: list[str], destination: Path) -> None:
    from iree import compiler

    with tempfile.TemporaryDirectory() as folder:
        exported = str(Path(folder, "model.mlir"))
        arguments = ["import", str(source), f"--to={dialect}", "-o", exported]
        command = [sys.executable, "-m", "tflower_tools", *arguments]
        exporter = subprocess.run(command, capture_output=True, text=True)
        if exporter.returncode:
            raise ConversionError(f"no export to {dialect}: {exporter.stderr}")
        try:
            binary = compiler.compile_file(exported, input_type=dialect, extra_args=options)
        except compiler.CompilerToolError as error:
            _, found, reason = str(error).partition("error: ")
            reason = reason if found else str(error)
            raise ConversionError(f"its compiler refuses the {dialect}: {reason[:500]}") from None
    destination.write_bytes(binary)
