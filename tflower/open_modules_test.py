"""StableHLO files with unknown sizes or quantized types. The results are NumPy's."""

import numpy as np
import pytest

import tflower

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture
def compiled(tmp_path):
    """In the text, `<` after a space or a bracket starts a tensor type, and `ALIAS` is replaced."""

    def compile_(text, backend="interpreter", **aliases):
        for name, meaning in aliases.items():
            text = text.replace(name, meaning)
        path = tmp_path / "program.mlir"
        path.write_text(text.replace(" <", " tensor<").replace("(<", "(tensor<"))
        return tflower.compile(path, backend=backend)

    return compile_


ROWS = """
func.func private @halved(%x: <?x2xf32>) -> <?x2xf32> {
  %rows = stablehlo.get_dimension_size %x, dim = 0 : (<?x2xf32>) -> <i32>
  %count = stablehlo.reshape %rows : (<i32>) -> <1xi32>
  %two = stablehlo.constant dense<2> : <1xi32>
  %shape = stablehlo.concatenate %count, %two, dim = 0 : (<1xi32>, <1xi32>) -> <2xi32>
  %half = stablehlo.constant dense<0.5> : <f32>
  %halves = stablehlo.dynamic_broadcast_in_dim %half, %shape, dims = []
    : (<f32>, <2xi32>) -> <?x2xf32>
  %y = stablehlo.multiply %x, %halves : <?x2xf32>
  return %y : <?x2xf32>
}
func.func @main(%x: <?x3xf32>, %w: <?x2xf32>) -> (<?xf32>, <?xi32>) {
  %product = stablehlo.einsum %x, %w, config = "ij,jk->ik" : (<?x3xf32>, <?x2xf32>) -> <?x2xf32>
  %y = stablehlo.composite "my.halved" %product {decomposition = @halved} : (<?x2xf32>) -> <?x2xf32>
  %rows = stablehlo.get_dimension_size %y, dim = 0 : (<?x2xf32>) -> <i32>
  %all = stablehlo.add %rows, %rows : <i32>
  %shape = stablehlo.reshape %all : (<i32>) -> <1xi32>
  %flat = stablehlo.dynamic_reshape %y, %shape : (<?x2xf32>, <1xi32>) -> <?xf32>
  %places = stablehlo.dynamic_iota %shape, dim = 0 : (<1xi32>) -> <?xi32>
  return %flat, %places : <?xf32>, <?xi32>
}"""


@pytest.mark.parametrize("backend", ["interpreter", "cpu"])
def test_one_file_takes_any_size(compiled, tmp_path, backend):
    module, w = compiled(ROWS, backend), floats(3, 2)
    module.save(tmp_path / "saved.tflower")
    for function, rows in zip([module] * 4 + [tflower.load(tmp_path / "saved.tflower")], range(5)):
        flat, places = function(x := floats(rows, 3), w)
        np.testing.assert_allclose(flat, (x @ w / 2).ravel(), 1e-5, 1e-6)
        assert places.tolist() == list(range(2 * rows))
    with pytest.raises(tflower.InputError, match="has the sizes 3 and 4"):
        module(floats(2, 3), floats(4, 2))


def test_sizes_that_are_data(compiled):
    module = compiled("""
    func.func @main(%x: <5xf32>, %first: <1xi32>, %end: <1xi32>) -> <?xf32> {
      %one = stablehlo.constant dense<1> : <1xi32>
      %part = stablehlo.real_dynamic_slice %x, %first, %end, %one
        : (<5xf32>, <1xi32>, <1xi32>, <1xi32>) -> <?xf32>
      %zero = stablehlo.constant dense<0.0> : <f32>
      %y = stablehlo.dynamic_pad %part, %zero, %first, %one, %one
        : (<?xf32>, <f32>, <1xi32>, <1xi32>, <1xi32>) -> <?xf32>
      return %y : <?xf32>
    }""")
    x = np.float32([1, 2, 3, 4, 5])
    assert module(x, np.int32([1]), np.int32([3])).tolist() == [0, 2, 0, 3, 0]
    assert module(x, np.int32([2]), np.int32([5])).tolist() == [0, 0, 3, 0, 4, 0, 5, 0]
    with pytest.raises(tflower.InputError, match="does not fit"):
        module(x, np.int32([2]), np.int32([6]))


def test_a_loop_whose_value_grows(compiled):
    module = compiled("""
    func.func @main(%x: <?xi32>, %least: <i32>) -> <?xi32> {
      %y = stablehlo.while(%part = %x) : <?xi32> cond {
        %size = stablehlo.get_dimension_size %part, dim = 0 : (<?xi32>) -> <i32>
        %goes = stablehlo.compare LT, %size, %least : (<i32>, <i32>) -> <i1>
        stablehlo.return %goes : <i1>
      } do {
        %twice = stablehlo.concatenate %part, %part, dim = 0 : (<?xi32>, <?xi32>) -> <?xi32>
        stablehlo.return %twice : <?xi32>
      }
      return %y : <?xi32>
    }""")
    assert module(np.int32([1, 2]), np.int32(7)).tolist() == [1, 2] * 4
    assert module(np.int32([3]), np.int32(1)).tolist() == [3]


def test_what_a_file_says_of_its_sizes_is_checked(compiled):
    module = compiled("""
    func.func @main(%x: <?x?xf32>) -> <2x?xf32> {
      %columns = stablehlo.get_dimension_size %x, dim = 1 : (<?x?xf32>) -> <i32>
      %three = stablehlo.constant dense<3> : <i32>
      %fits = stablehlo.compare LE, %columns, %three : (<i32>, <i32>) -> <i1>
      stablehlo.custom_call @shape_assertion(%fits, %columns)
        {error_message = "{0} columns are too many", has_side_effect = true} : (<i1>, <i32>) -> ()
      %y = tensor.cast %x : <?x?xf32> to <2x?xf32>
      return %y : <2x?xf32>
    }""")
    np.testing.assert_array_equal(module(x := floats(2, 3)), x)
    with pytest.raises(tflower.InputError, match="4 columns are too many"):
        module(floats(2, 4))
    with pytest.raises(tflower.InputError, match=r"is no tensor<2x\?xf32>"):
        module(floats(3, 3))


def quantized(x, scale, zero_point=0, low=-128, high=127):
    return np.clip(np.rint(x / np.float32(scale) + np.float32(zero_point)), low, high)


def test_quantizing_rounds_halves_to_even_and_keeps_to_the_limits(compiled):
    module = compiled(
        """
    func.func @main(%x: <6xf32>) -> (<6xWIDE>, <6xNARROW>, <6xNIBBLE>, <6xf16>) {
      %wide = stablehlo.uniform_quantize %x : (<6xf32>) -> <6xWIDE>
      %narrow = stablehlo.uniform_quantize %x : (<6xf32>) -> <6xNARROW>
      %nibble = stablehlo.uniform_quantize %wide : (<6xWIDE>) -> <6xNIBBLE>
      %bits = stablehlo.bitcast_convert %wide : (<6xWIDE>) -> <6xHALF>
      %real = stablehlo.uniform_dequantize %bits : (<6xHALF>) -> <6xf16>
      return %wide, %narrow, %nibble, %real : <6xWIDE>, <6xNARROW>, <6xNIBBLE>, <6xf16>
    }""",
        WIDE="!quant.uniform<i8:f32, 0.5:1>",
        NARROW="!quant.uniform<i8<-127:100>:f32, 0.5:1>",
        NIBBLE="!quant.uniform<i4:f32, 0.25>",
        HALF="!quant.uniform<i8:f16, 2.0:-1>",
    )
    wide, narrow, nibble, real = module(np.float32([0.25, 0.75, -0.25, -1e9, np.inf, 1]))
    assert wide.tolist() == [2, 2, 0, -128, 127, 3]
    assert narrow.tolist() == [2, 2, 0, -127, 100, 3]
    assert nibble.tolist() == [2, 2, -2, -8, 7, 4]
    np.testing.assert_array_equal(real, np.float16([6, 6, 2, -254, 256, 8]), strict=True)


def test_an_axis_must_have_a_scale_for_each_index(compiled):
    module = compiled(
        """
    func.func @main(%x: <?xf32>) -> <?xEACH> {
      %y = stablehlo.uniform_quantize %x : (<?xf32>) -> <?xEACH>
      return %y : <?xEACH>
    }""",
        EACH="!quant.uniform<u8:f32:0, {0.5, 0.25:9}>",
    )
    assert module(np.float32([1, 1])).tolist() == [2, 13]
    with pytest.raises(tflower.InputError, match="2 scales do not fit"):
        module(np.float32([1]))


def test_quantized_and_hybrid_products(compiled):
    module = compiled(
        """
    func.func @main(%x: <?x2xf32>) -> (<?x3xf32>, <3x?xOUT>, <?xSUM>) {
      %w = stablehlo.constant() {value = dense<[[1, -2, 3], [40, 5, -60]]> : <2x3xi8>}
        : () -> <2x3xBY_COLUMN>
      %hybrid = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
        : (<?x2xf32>, <2x3xBY_COLUMN>) -> <?x3xf32>
      %q = stablehlo.uniform_quantize %x : (<?x2xf32>) -> <?x2xIN>
      %y = stablehlo.dot_general %q, %w, contracting_dims = [1] x [0]
        : (<?x2xIN>, <2x3xBY_COLUMN>) -> <?x3xOUT>
      %turned = stablehlo.transpose %y, dims = [1, 0] : (<?x3xOUT>) -> <3x?xOUT>
      %zero = stablehlo.constant() {value = dense<-3> : <i8>} : () -> <OUT>
      %sum = stablehlo.reduce(%y init: %zero) across dimensions = [1]
        : (<?x3xOUT>, <OUT>) -> <?xSUM>
        reducer(%a: <SUM>, %b: <SUM>) {
          %both = stablehlo.add %a, %b : <SUM>
          stablehlo.return %both : <SUM>
        }
      return %hybrid, %turned, %sum : <?x3xf32>, <3x?xOUT>, <?xSUM>
    }""",
        BY_COLUMN="!quant.uniform<i8:f32:1, {0.5, 0.25, 0.125}>",
        IN="!quant.uniform<i8:f32, 0.125:7>",
        OUT="!quant.uniform<i8:f32, 0.25:-3>",
        SUM="!quant.uniform<i32:f32, 0.125>",
    )
    x, w = floats(5, 2), np.float32([[1, -2, 3], [40, 5, -60]]) * np.float32([0.5, 0.25, 0.125])
    hybrid, turned, total = module(x)
    np.testing.assert_allclose(hybrid, x @ w, 1e-5, 1e-6)
    expected = quantized((quantized(x, 0.125, 7) - 7) * 0.125 @ w, 0.25, -3)
    np.testing.assert_array_equal(turned, expected.T)
    np.testing.assert_array_equal(total, 2 * (expected + 3).sum(1))
