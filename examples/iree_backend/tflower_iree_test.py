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

TRAPS = """
!u = tensor<2x2xui8>
!f = tensor<2x2xf32>
!i = tensor<i32>
func.func @main(%x: !u, %y: !f) -> (tensor<2x2xui32>, !f, !f, !f) {
  %square = stablehlo.dot_general %x, %x, contracting_dims = [1] x [0]
      : (!u, !u) -> tensor<2x2xui32>
  %real = stablehlo.convert %x : (!u) -> !f
  %product = stablehlo.dot_general %real, %y, contracting_dims = [1] x [0] : (!f, !f) -> !f
  %one = stablehlo.constant dense<1> : !i
  %four = stablehlo.constant dense<4> : !i
  %end:3 = stablehlo.while(%n = %one, %a = %product, %b = %y) : !i, !f, !f cond {
    %goes_on = stablehlo.compare GT, %four, %n : (!i, !i) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %next = stablehlo.add %n, %one : !i
    %sum = stablehlo.add %a, %b : !f
    stablehlo.return %next, %sum, %sum : !i, !f, !f
  }
  return %square, %product, %end#1, %end#2 : tensor<2x2xui32>, !f, !f, !f
}
"""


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


def test_the_text_keeps_clear_of_unsigned_products_and_repeated_yields(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(HERE)
    (path := tmp_path / "traps.mlir").write_text(TRAPS)
    x, y = np.uint8([[200, 3], [1, 255]]), np.float32([[1, 2], [3, 4]])
    square, product, *loop = tflower.compile(path, "iree")(x, y)
    np.testing.assert_array_equal(square, np.uint32(x) @ np.uint32(x), strict=True)
    np.testing.assert_array_equal([product, *loop], [x @ y, 4 * (x @ y + y), 4 * (x @ y + y)])
