"""What is printed parses to the same values, and bad text gets an error with its place."""

import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from tflower_compiler import ir
from tflower_compiler.ir.attributes import identity
from tflower_compiler.ir.types import ELEMENTS
from tflower_compiler.stablehlo.hlo import ConvDimensions
from tflower_runtime.elements import BFLOAT16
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
    inner = ir.make_block(TYPES)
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


def test_a_global():
    text = "ml_program.global private mutable @v(dense<[1, 2]> : tensor<2xi8>) : tensor<2xi8>"
    [op] = ir.declarations(ir.parse_module(text))
    expected = ir.variables.declare("v", np.int8([1, 2]))
    assert op.attributes == expected.attributes


def in_function(body):
    """`T` is a vector's type, and the body defines `%y`."""
    text = f"func.func @f(%x: T) -> T {{\n{body}\nreturn %y : T\n}}"
    return ir.print_module(ir.parse_module(re.sub(r"\bT\b", "tensor<2xi32>", text)))


NEGATION = '"tf.Neg"(%x) : (T) -> T'


@pytest.mark.parametrize(
    ("usual", "generic"),
    [
        (
            "%y = arith.constant dense<[07, -010]> : T",
            '%y = "arith.constant"() {value = dense<[7, -10]> : T} : () -> T',
        ),
        (
            "%y = arith.constant dense<[0xFFFFFFFE, 2147483648]> : T",
            '%y = "arith.constant"() {value = dense<[-2, -2147483648]> : T} : () -> T',
        ),
        (
            "%y = call @f(%x) <{no_inline}> {a.b} : (T) -> T",
            '%y = "func.call"(%x) {callee = @f, no_inline, a.b} : (T) -> T',
        ),
        (
            "%y = mhlo.constant sparse<[[1]], [5]> : T",
            '%y = "stablehlo.constant"() {value = dense<[0, 5]> : T} : () -> T',
        ),
        ("%y = tfl.mul %x, %x {a.b = 1} : T", '%y = "tfl.mul"(%x, %x) {a.b = 1} : (T, T) -> T'),
        (
            "%y = tfl.sub(%x, %x) <{a.b}> : (T, T) -> T",
            '%y = "tfl.sub"(%x, %x) {a.b} : (T, T) -> T',
        ),
        (
            "%y = builtin.unrealized_conversion_cast %x : T to T",
            '%y = "builtin.unrealized_conversion_cast"(%x) : (T) -> T',
        ),
        (
            "ml_program.global_store @v = %x : T\n%y = ml_program.global_load @v : T",
            '"ml_program.global_store"(%x) {global = @v} : (T) -> ()\n'
            '%y = "ml_program.global_load"() {global = @v} : () -> T',
        ),
        (f"%y, %c = tfl.control_node controls {NEGATION}", f"%y = {NEGATION}"),
        (
            f"""%y = tf_executor.graph {{
              %a, %first = tf_executor.island wraps {NEGATION}
              %joined = tf_executor.ControlTrigger %first {{}}
              %second = tf_executor.island(%joined) {{ "tf.NoOp"() : () -> () }}
              %b:2 = tf_executor.island(%first, %second) {{
                %inner = "tf.Abs"(%a) : (T) -> T
                tf_executor.yield %inner : T
              }}
              tf_executor.fetch %b#0, %second : T, !tf_executor.control
            }}""",
            f'%a = {NEGATION}\n"tf.NoOp"() : () -> ()\n%y = "tf.Abs"(%a) : (T) -> T',
        ),
    ],
)
def test_usual_syntax(usual, generic):
    def unnamed(body):
        names = {}
        return re.sub(
            r"%\w+", lambda m: names.setdefault(m[0], f"%{len(names)}"), in_function(body)
        )

    assert unnamed(usual) == unnamed(generic)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('#tfl<const_bytes : "0x00FF">', b"\x00\xff"),
        ('opaque<"tfl", "0x00FF"> : tensor<2xi8>', b"\x00\xff"),
        ("#tfl<mirror_pad_attr SYMMETRIC>", "SYMMETRIC"),
        ("#tf_type.shape<?x3>", ir.Type([ir.UNKNOWN, 3], np.float32)),
        ("#tf_type.shape<>", ir.Type([], np.float32)),
        ("#tf_type.shape<*>", ir.Type(None, np.float32)),
        ("#tf_type.func<@body, {}>", ir.Symbol("body")),
        ("#mhlo<precision HIGH>", ir.Case("stablehlo.precision", "HIGH", spaced=True)),
        ("tensor<2x!tf_type.quint8>", ir.Type([2], np.uint8)),
        ("tensor<?xf32, #stablehlo.bounds<8>>", ir.Type([ir.UNKNOWN], np.float32)),
        (
            "tensor<2x!quant.uniform< i8 <-127:127> : bf16 : 0, {0x3FE0000000000000:-1, 2.0} >>",
            ir.Type([2], np.int8, ir.Quantization((0.5, 2.0), (-1, 0), 0, (-127, 127), BFLOAT16)),
        ),
        (
            "#stablehlo.conv<raw input_batch_dimension = 2, input_spatial_dimensions = [01], "
            "kernel_input_feature_dimension = 1, kernel_spatial_dimensions = [2], "
            "output_feature_dimension = 2, output_spatial_dimensions = [1]>",
            ConvDimensions("f0b", "oi0", "b0f"),
        ),
    ],
)
def test_attributes_of_other_tools(text, value):
    [op] = ir.walk(ir.parse_module(f'"test.op"() {{item = {text}}} : () -> ()'))
    assert identity(op["item"]) == identity(value)


@pytest.mark.parametrize(
    ("location", "node"),
    [
        ('fused["Neg:", "head/minus"]', "head/minus"),
        ('fused<"origin">[#kind, #name]', "head/minus"),
        ('callsite(#name at "model.py":4:2 to :9)', "head/minus"),
        ('"model.py":4:2 to 5:1', ""),
        ("#circle", ""),
    ],
)
def test_locations_of_other_tools(location, node):
    aliases = '#kind = loc("Neg:")\n#name = loc("head/minus"(#kind))\n#circle = loc(#circle)'
    [op] = ir.walk(ir.parse_module(f'"test.op"() : () -> () loc({location})\n{aliases}'))
    assert op.node == node


@pytest.mark.parametrize(
    "line",
    [
        '"test.op"(%missing) : (tensor<f32>) -> ()',
        '"test.op"() {a = dense<[1, 2]> : tensor<3xi32>} : () -> ()',
        '"test.op"() {a = dense<"text"> : tensor<i32>} : () -> ()',
        '"test.op"() {a = dense<256> : tensor<i8>} : () -> ()',
        '"test.op"() : () -> tensor<2xi7>',
        '"test.op"() {a = sparse<[[4]], [1]> : tensor<2xi32>} : () -> ()',
        '"test.op"() : () -> tensor<2xf32, "sparse">',
        "%0 = arith.constant unit",
        "%0 = tfl.add %a, %b",
        "%0:3 = tf_executor.Switch %a, %b : tensor<f32>",
        "not MLIR",
    ],
)
def test_bad_text(line):
    with pytest.raises(InvalidModelError, match=r"^bad\.mlir:\d+:"):
        ir.parse_module(f"\n{line}\n", "bad.mlir")
