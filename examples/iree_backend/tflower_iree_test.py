"""The example's entry point, and each kind of element on its way through IREE."""

import tomllib
from importlib import metadata
from pathlib import Path

import ml_dtypes
import numpy as np

import tflower

HERE = Path(__file__).parent
ELEMENTS = {
    "i1": bool,
    "ui8": np.uint8,
    "i16": np.int16,
    "ui64": np.uint64,
    "bf16": ml_dtypes.bfloat16,
    "f64": np.float64,
    "complex<f32>": np.complex64,
}


def test_bazel_and_pip_get_the_same_entry_point():
    project = tomllib.loads((HERE / "pyproject.toml").read_text())["project"]
    points = metadata.Distribution.at(HERE / "tflower_iree.dist-info").entry_points
    assert {p.group: {p.name: p.value} for p in points} == project["entry-points"]


def test_elements_keep_their_types(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    types = [f"tensor<2x{element}>" for element in ELEMENTS]
    arguments = ", ".join(f"%x{n}: {type_}" for n, type_ in enumerate(types))
    ops = [f"%y{n} = stablehlo.maximum %x{n}, %x{n} : {x}" for n, x in enumerate(types)]
    results, listed = ", ".join(f"%y{n}" for n in range(len(types))), ", ".join(types)
    lines = [f"func.func @main({arguments}) -> ({listed}) {{", *ops]
    (path := tmp_path / "maxima.mlir").write_text(
        "\n".join([*lines, f"return {results} : {listed}}}"])
    )
    arrays = [np.array([0, 100]).astype(dtype) for dtype in ELEMENTS.values()]
    for result, array in zip(tflower.compile(path, "iree")(*arrays), arrays, strict=True):
        np.testing.assert_array_equal(result, array, strict=True)
