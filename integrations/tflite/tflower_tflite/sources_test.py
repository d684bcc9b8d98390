import re

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tflower_tflite
from tflower_compiler import ir
from tflower_runtime.errors import Error, InputError, InvalidModelError, UnsupportedError
from tflower_tflite.format.writer import ModelWriter, Spec

WEIGHTS = np.arange(6, dtype=np.float32).reshape(2, 3)


def layer():
    model = ModelWriter()
    x = model.input([-1, 3], name="x")
    model.signature("dense", {"y": model.op("FULLY_CONNECTED", [x, WEIGHTS, None])})
    return model


def ops_of(content):
    module = tflower_tflite.load(content).default.graph.module
    return {op.name: op for op in ir.walk(module)}


def test_ops_have_upstream_names_and_the_names_of_their_tensors():
    ops = ops_of(layer().finish())
    assert list(ops) == ["tfl.pseudo_const", "tfl.no_value", "tfl.fully_connected", "func.return"]
    assert ops["tfl.fully_connected"].node == "t2"
    assert ops["tfl.fully_connected"]["fused_activation_function"] == "NONE"


def test_constants_are_views_of_the_file():
    content = layer().finish()
    weights = ops_of(content)["tfl.pseudo_const"].constant
    np.testing.assert_array_equal(weights, WEIGHTS)
    assert np.shares_memory(weights, np.frombuffer(content, np.uint8))


def test_a_shape_signature_gives_unknown_dimensions():
    [port] = tflower_tflite.load(layer().finish()).functions["dense"].graph.inputs
    assert (port.name, port.type.shape, port.recorded_shape) == ("x", (ir.UNKNOWN, 3), (1, 3))


def test_the_module_prints_and_parses():
    text = ir.print_module(tflower_tflite.load(layer().finish()).default.graph.module)
    assert ir.print_module(ir.parse_module(text)) == text


def test_a_buffer_after_the_flatbuffer():
    model, offset = layer(), 4096
    model.model.buffers[1] = schema.BufferT(offset=offset, size=WEIGHTS.nbytes)
    content = model.finish().ljust(offset, b"\0") + WEIGHTS.tobytes()
    np.testing.assert_array_equal(ops_of(content)["tfl.pseudo_const"].constant, WEIGHTS)
    with pytest.raises(InvalidModelError, match="truncated"):
        tflower_tflite.load(content[:-1])


def test_a_deprecated_opcode_without_options():
    model = layer()
    model.model.operatorCodes[0].builtinCode = 0
    model.table.operators[0].builtinOptions = None
    model.table.operators[0].builtinOptionsType = schema.BuiltinOptions.NONE
    assert ops_of(model.finish())["tfl.fully_connected"]["keep_num_dims"] is False


@pytest.mark.parametrize(("given", "shape"), [([3, 2], [3, 2]), ([0], [])])
def test_a_reshape_with_its_shape_among_the_options(given, shape):
    model = ModelWriter()
    ops = ops_of(model.finish(model.op("RESHAPE", [model.input([6])], new_shape=given)))
    assert ir.Value(ops["tfl.reshape"].operands[1]).constant.tolist() == shape


@pytest.mark.parametrize(
    ("element", "values"),
    [("INT4", [-8, 7, -1]), ("UINT4", [15, 0, 8]), ("INT2", [-2, 1, 0, -1, 1])],
)
def test_packed_elements_widen(element, values):
    model = ModelWriter()
    ops = ops_of(model.finish(model.constant(values, element)))
    assert ops["tfl.pseudo_const"].constant.tolist() == values


def test_a_bias_with_the_quantized_dimension_of_its_weights():
    model = ModelWriter()
    ops = ops_of(model.finish(model.constant([1, 2], scale=[0.5, 0.25], axis=3)))
    assert ops["tfl.pseudo_qconst"].types[0].quantization == ir.Quantization((0.5, 0.25), (0, 0), 0)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InvalidModelError, match=r"absent\.tflite: cannot be read: No such file"):
        tflower_tflite.load(tmp_path / "absent.tflite")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\x89PNG\r\n\x1a\n", "not a TFLite model"),
        (layer().finish()[:200], "truncated"),
    ],
    ids=["empty", "foreign", "truncated"],
)
def test_a_file_that_is_no_model(content, cause):
    with pytest.raises(InvalidModelError, match=cause):
        tflower_tflite.load(content)


@pytest.mark.parametrize(
    ("table", "field", "value", "cause"),
    [
        ("operator", "inputs", [0, 9], "tensor 9, but there are 3"),
        ("operator", "inputs", [0, 2], "'t2' is read before it is written"),
        ("operator", "opcodeIndex", 4, "operator code 4"),
        ("weights", "buffer", 7, "buffer 7"),
        ("weights", "shape", [3, 3], "needs 36 bytes, but its buffer has 24"),
        ("weights", "shape", [-2, 3], "has the shape [-2, 3]"),
        ("signature", "subgraphIndex", 1, "subgraph 1"),
    ],
)
def test_a_model_that_contradicts_itself(table, field, value, cause):
    model = layer()
    tables = {
        "operator": model.table.operators[0],
        "weights": model.table.tensors[1],
        "signature": model.model.signatureDefs[0],
    }
    setattr(tables[table], field, value)
    with pytest.raises(InvalidModelError, match=re.escape(cause)):
        tflower_tflite.load(model.finish())


def test_a_subgraph_that_calls_itself():
    model = ModelWriter()
    x = model.input([1], bool)
    result = model.op("IF", [x, x], Spec(bool), then_subgraph_index=0, else_subgraph_index=0)
    with pytest.raises(InvalidModelError, match="calls itself"):
        tflower_tflite.load(model.finish(result))


def test_rounding_to_float8():
    model = ModelWriter()
    with pytest.raises(UnsupportedError, match="to float8"):
        tflower_tflite.load(model.finish(model.op("CAST", [model.input([2])], "FLOAT8_E5M2")))


def test_no_damaged_byte_ends_in_another_kind_of_error():
    content, refused = layer().finish(), 0
    for position in range(len(content)):
        for byte in (0, 0x7F, 0xFF):
            try:
                tflower_tflite.load(content[:position] + bytes([byte]) + content[position + 1 :])
            except Error:
                refused += 1
    assert refused


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((), {}, "no value was given for 'x'"),
        ((1, 2), {}, "2 arguments were given"),
        ((1,), {"x": 1}, "'x' was given twice"),
        ((), {"z": 1}, "there is no input 'z'"),
    ],
)
def test_arguments_that_do_not_fit(args, kwargs, cause):
    with pytest.raises(InputError, match=cause):
        tflower_tflite.load(layer().finish()).functions["dense"].bind(args, kwargs)
