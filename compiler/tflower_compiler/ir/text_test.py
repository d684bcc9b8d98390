"""What is printed parses to the same values, and bad text gets an error with its place."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tflower_compiler import ir
from tflower_compiler.ir.attributes import identity
from tflower_compiler.ir.types import ELEMENTS
from tflower_runtime.errors import InvalidModelError

SPECIAL_FLOATS = [0.1, -0.0, 1e-7, np.inf, -np.inf, np.nan]
TYPES = [
    ir.Type([], bool),
    ir.Type([2, ir.UNKNOWN], np.uint16),
    ir.Type(None, np.complex64),
    ir.Type([0], ir.STRING),
    ir.Type([3], np.uint8, ir.Quantization((0.1,), (128,))),
    ir.Type([2, 3], np.int8, ir.Quantization((0.5, 1 / 3), (0, -1), axis=0)),
    ir.Type.of_special("i48", [4]),
    ir.Type.of_special("!tf_type.resource"),
    ir.NONE,
]
ATTRIBUTES = [
    None,
    True,
    -(2**63),
    0.25,
    np.int8(-3),
    np.float64(0.1),
    'a "quoted"\n\\ é',
    ir.Symbol("while/body"),
    (),
    (1, -2),
    ir.Int32s([2, 0, 1]),
    (True, False),
    [1, "two", [ir.Symbol("f")]],
    {"key with spaces": (3,)},
    np.dtype(np.float16),
    np.dtype(object),
    ir.Case("stablehlo.precision", "HIGH", spaced=True),
    np.array([[True], [False]]),
    np.array([2**64 - 1, 0], np.uint64),
    np.array([1 + 2j, complex(np.inf, -0.0)], np.complex64),
    np.array([b"", b"\xff\x00"], object),
    np.zeros((0, 3), np.int32),
    np.full((2, 3), 7, np.int16),
    np.arange(300, dtype=np.float32) / 7,
    *(np.array(SPECIAL_FLOATS, t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, float)),
    *TYPES[:-1],
]


def reparsed(op, **options):
    block = ir.Block([op, ir.make_op("func.return", op.results)])
    text = ir.print_module(ir.make_module([ir.make_function("main", block)]), **options)
    module = ir.parse_module(text)
    assert ir.print_module(module, **options) == text
    return next(ir.walk(module))


@pytest.mark.parametrize("value", ATTRIBUTES, ids=lambda value: type(value).__name__)
def test_attributes(value):
    op = reparsed(ir.make_op("test.op", attributes={"item": value}))
    assert identity(op["item"]) == identity(value)


@pytest.mark.parametrize("generic", [False, True])
def test_types_regions_and_locations(generic):
    inner = ir.Block(arg_types=TYPES)
    inner.add_op(ir.make_op("test.yield", inner.args))
    op = ir.make_op("test.op", types=TYPES, blocks=[inner], node='scope/"odd" name')
    parsed = reparsed(op, generic=generic, locations=True)
    assert (parsed.types, list(parsed.blocks[0].arg_types), parsed.node) == (TYPES, TYPES, op.node)


@st.composite
def arrays(draw):
    """Any bits at all, in tensors that print as a splat, as a list, or in hexadecimal."""
    dtype = draw(st.sampled_from(list(ELEMENTS.values())))
    if dtype in (ir.STRING, bool):
        element = st.binary() if dtype == ir.STRING else st.booleans()
        values = np.array(draw(st.lists(element, min_size=1, max_size=3)), dtype)
    else:
        size = dtype.itemsize * draw(st.integers(1, 3))
        values = np.frombuffer(draw(st.binary(min_size=size, max_size=size)), dtype)
    return np.resize(values, draw(st.sampled_from([(), (0,), (2, 0, 1), (1, 1), (2, 3), (101,)])))


SCALES = st.floats(0, exclude_min=True, allow_infinity=False)
QUANTIZED_TYPES = st.builds(
    lambda dtype, pairs, axis: ir.Type(
        [len(pairs)], dtype, ir.Quantization(*zip(*pairs), axis if len(pairs) == 1 else 0)
    ),
    st.sampled_from([np.int8, np.uint8, np.int16, np.int32, np.int64]),
    st.lists(st.tuples(SCALES, st.integers(-128, 255)), min_size=1, max_size=3),
    st.sampled_from([None, 0]),
)
NAMES = st.text(min_size=1)
VALUES = st.recursive(
    st.one_of(
        arrays(),
        QUANTIZED_TYPES,
        st.text(),
        NAMES.map(ir.Symbol),
        st.floats(width=32),
        st.floats().map(np.float64),
        st.lists(st.integers(-(2**63), 2**63 - 1)).map(tuple),
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=3,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(NAMES, VALUES, st.text(), st.booleans())
@example("its shortest decimal rounds twice", np.array(0x15AE43FD, "i4").view("f4"), "", False)
def test_any_name_and_value(name, value, node, generic):
    op = ir.make_op("test.op", attributes={name: value}, node=node)
    parsed = reparsed(op, generic=generic, locations=True)
    assert (identity(parsed.attribute_values), parsed.node) == (identity({name: value}), node)


def test_properties_are_attributes():
    module = ir.parse_module('"test.op"() <{a = 1}> {b = 2} : () -> ()')
    assert next(ir.walk(module)).attribute_values == {"a": 1, "b": 2}


@pytest.mark.parametrize(
    "line",
    [
        '"test.op"(%missing) : (tensor<f32>) -> ()',
        '"test.op"() {a = dense<[1, 2]> : tensor<3xi32>} : () -> ()',
        '"test.op"() {a = dense<"text"> : tensor<i32>} : () -> ()',
        '"test.op"() : () -> tensor<2xi7>',
        "not MLIR",
    ],
)
def test_bad_text(line):
    with pytest.raises(InvalidModelError, match=r"^bad\.mlir:\d+:"):
        ir.parse_module(f"\n{line}\n", "bad.mlir")
