"""What the builders simplify on typed values, against NumPy's arithmetic step by step."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tflower_compiler import expr

INTEGERS = [expr.I8, expr.U8, expr.I16, expr.U16, expr.I32, expr.U32, expr.I64, expr.U64]
FLOATS = [expr.F16, expr.F32, expr.F64]
DOMAIN = [expr.variable("i0", 256), expr.variable("i1", 9)]
SOURCES = {
    "byte": np.arange(-128, 128).astype(np.int8),
    "word": np.int32([-(2**31), -70000, -2, -1, 0, 1, 255, 2**16, 2**31 - 1]),
    "real": np.float32([-np.inf, -3e38, -1, -0.0, 0, 1e-40, 0.1, np.inf, np.nan]),
}
LEAVES = [
    (expr.load("byte", expr.I8, DOMAIN[0]), SOURCES["byte"][:, None]),
    (expr.load("word", expr.I32, DOMAIN[1]), SOURCES["word"][None]),
    (expr.load("real", expr.F32, DOMAIN[1]), SOURCES["real"][None]),
    (expr.cast(DOMAIN[1], expr.I32), np.arange(9, dtype=np.int32)[None]),
]

ARITHMETIC = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
COMPARISONS = {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
ON_FLOATS = ARITHMETIC | {"div": np.divide}
ON_INTEGERS = ARITHMETIC | {
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}

# Each step takes an expression with its values, and those made so far. It gives another such pair.


def operand(draw, type_, earlier):
    """A constant that some rule may look for, or an earlier result."""
    if draw(st.booleans()):
        return draw(st.sampled_from([pair for pair in earlier if pair[0].type is type_]))
    special = [0, -0.0, 1, -1, 0.1, np.inf, -np.inf, np.nan]
    if not type_.is_float:
        special = [0, 1, -1, 2, 100, -128, 255, 256, type_.low, type_.high]
        special = [number for number in special if type_.low <= number <= type_.high]
    number = draw(st.sampled_from(special))
    return expr.const(number, type_), np.full((1, 1), number, type_.dtype)


def combine(draw, last, earlier, table=None):
    type_ = last[0].type
    table = table or (ON_FLOATS if type_.is_float else ON_INTEGERS)
    op = draw(st.sampled_from(list(table)))
    (a, a_values), (b, b_values) = draw(st.permutations([last, operand(draw, type_, earlier)]))
    return expr.apply(op, a, b), table[op](a_values, b_values)


def select(draw, last, earlier):
    condition, flags = combine(draw, last, earlier, COMPARISONS)
    if draw(st.booleans()):
        return expr.cast(condition, last[0].type), flags.astype(last[1].dtype)
    other, values = operand(draw, last[0].type, earlier)
    return expr.select(condition, last[0], other), np.where(flags, last[1], values)


def shift(draw, last, earlier):
    x, values = last
    if x.type.is_float:
        return -x, -values
    amount, amounts = operand(draw, x.type, earlier)
    mask = draw(st.sampled_from([3, x.type.bits - 1]))
    if draw(st.booleans()):
        return x << (amount & mask), values << (amounts & mask)
    return x >> (amount & mask), values >> (amounts & mask)


def cast(draw, last, earlier):
    """Left out are the casts that NumPy leaves undefined, or that round twice by design."""
    x, values = last
    targets = FLOATS[1:] if x.type.is_float else INTEGERS + FLOATS[1:]
    target = draw(st.sampled_from(FLOATS if x.type is expr.F32 else targets))
    return expr.cast(x, target), values.astype(target.dtype)


STEPS = st.lists(st.sampled_from([combine, combine, select, shift, cast]), min_size=2, max_size=10)


@settings(max_examples=400, deadline=None, derandomize=True, database=None)
@given(st.sampled_from(LEAVES), STEPS, st.data())
def test_simplified_values_keep_their_bits_and_bounds(first, steps, data):
    made = [*LEAVES, first]
    for step in steps:
        with np.errstate(all="ignore"):
            made.append(step(data.draw, made[-1], made))
        expression, expected = made[-1]
        [actual] = expr.evaluate([expression], DOMAIN, SOURCES)
        expected = np.broadcast_to(expected, actual.shape)
        np.testing.assert_array_equal(actual, expected, strict=True)
        if expression.type.is_float:
            assert (np.signbit(actual) == np.signbit(expected))[actual == 0].all()
        else:
            assert expression.low <= int(expected.min()) <= int(expected.max()) <= expression.high
    assert expr.parse_expression(expr.expression_text(expression)) is expression
