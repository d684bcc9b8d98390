"""The flash, RAM and instructions of exports for microcontrollers, beside TensorFlow Lite Micro.

    tools/python -m benchmarks.microcontrollers --models DIR [--cores cortex-m4 rv32imc]

docs/microcontrollers.md has the results, and says what they mean.
"""

from __future__ import annotations

import argparse
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.tables import table
from build_tools.boards import BOARDS, Export
from build_tools.micro_arenas import arena_of
from tflower_tflite import reference
from tflower_tools import cli

MODELS = [
    "mlperf-tiny/ad01_int8.tflite",
    "mlperf-tiny/kws_ref_model.tflite",
    "mlperf-tiny/pretrainedResnet_quant.tflite",
    "mlperf-tiny/vww_96_int8.tflite",
    "micro-wake-word/okay_nabu.tflite",
    "tflite-micro/keyword_scrambled.tflite",
    "tflite-micro/micro_speech_quantized.tflite",
    "tflite-micro/person_detect.tflite",
    "tflite-micro/trained_lstm_int8.tflite",
]


class Footprint(NamedTuple):
    flash: int
    ram: int
    """With the inputs, the outputs and the stack that the call was seen to take."""
    instructions: int


def footprint_of(model: Path, export: Export) -> Footprint:
    """Of an integer model, whose results must be those of LiteRT's reference kernels."""
    if cli.main(["compile", str(model), *export.flags]):
        raise RuntimeError(f"{model} was not exported")
    random = np.random.default_rng(0)
    inputs = [random.integers(0, 2**16, shape).astype(x) for x, shape in export.tensors("input")]
    [result], expected = export.run([inputs]), reference.load(model)(*inputs)
    for pair in zip(result.outputs, expected if isinstance(expected, tuple) else [expected]):
        np.testing.assert_array_equal(*pair, strict=True)
    if result.instructions is None:
        raise RuntimeError(f"{model} takes more instructions than the board's clock can count")
    flash, variables = export.sizes()
    ram = variables + export.number("RAM_BYTES") + result.stack_bytes
    return Footprint(flash, ram, result.instructions)


def report(models: Sequence[Path], cores: Sequence[str]) -> str:
    def each(what: str) -> list[str]:
        return [f"{what}, {core}" for core in cores]

    arenas = ["TFLM's arena", "at least, in 32 bits"]
    columns = ["model", *each("flash"), "the file", *each("RAM"), *arenas, *each("instructions")]
    rows = []
    for model in models:
        with tempfile.TemporaryDirectory() as folder:
            found = [footprint_of(model, Export(BOARDS[core], Path(folder))) for core in cores]
        (flash, ram, instructions), arena = zip(*found), arena_of(model)
        sizes = *flash, model.stat().st_size, *ram, arena.total, arena.least_in_32_bits
        counts = (f"{count / 1e6:#.3g} M" for count in instructions)
        rows.append([model.stem, *(f"{size:,}" for size in sizes), *counts])
    return table(columns, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures exports for microcontrollers in QEMU.")
    parser.add_argument("files", nargs="*", default=MODELS, help="integer models in the folder")
    parser.add_argument("--models", type=Path, default=os.environ.get("TFLOWER_MODELS", "."))
    parser.add_argument("--cores", nargs="+", choices=BOARDS, default=["cortex-m4", "rv32imc"])
    options = parser.parse_args()
    print(report([options.models / file for file in options.files], options.cores))


if __name__ == "__main__":
    main()
