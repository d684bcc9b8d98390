"""Chains of layout changes, composed as fusion composes them, against NumPy's own."""

import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tflower_compiler import expr

SHAPES = st.lists(st.sampled_from([1, 2, 3, 4, 5, 6, 8]), min_size=1, max_size=4)

# Each change gives the new array, and where the old one holds the element at an index of that.


def reshape(draw, array):
    shape, rest = [], array.size
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, rest + 1) if rest % n == 0])))
        rest //= shape[-1]
    shape.append(rest)
    return array.reshape(shape), lambda i: expr.unflatten(expr.flatten(i, shape), array.shape)


def transpose(draw, array):
    order = draw(st.permutations(range(array.ndim)))
    return array.transpose(order), lambda i: [i[order.index(n)] for n in range(array.ndim)]


def along_an_axis(choose):
    """`choose` gives a new size, and a formula that serves arrays and expressions alike."""

    def change(draw, array):
        axis = draw(st.integers(0, array.ndim - 1))
        size, source = choose(draw, array.shape[axis])
        taken = array.take(source(np.arange(size)), axis)
        return taken, lambda i: [*i[:axis], source(i[axis]), *i[axis + 1 :]]

    return change


@along_an_axis
def stride(draw, size):
    start, step = draw(st.integers(0, size - 1)), draw(st.sampled_from([1, 2, 3, -1, -2]))
    return len(range(size)[start::step]), lambda i: start + step * i


@along_an_axis
def roll_and_tile(draw, size):
    shift = draw(st.integers(-size, size))
    return size * draw(st.integers(1, 2)), lambda i: (i + shift) % size


@along_an_axis
def resize(draw, size):
    new_size = draw(st.integers(1, 2 * size))
    return new_size, lambda i: (2 * i + 1) * size // (2 * new_size)


CHANGES = st.sampled_from([reshape, reshape, transpose, stride, roll_and_tile, resize])


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(SHAPES, st.lists(CHANGES, min_size=2, max_size=6), st.data())
def test_a_chain_of_layout_changes_reads_what_numpy_reads(shape, changes, data):
    array, domain = np.arange(math.prod(shape)).reshape(shape), expr.fresh_variables(shape)
    position = expr.flatten(domain, shape)
    for change in changes:
        array, source = change(data.draw, array)
        inner, domain = domain, expr.fresh_variables(array.shape)
        position = expr.substitute(position, dict(zip(inner, source(domain), strict=True)))

    variables = [variable for variable in domain if not variable.is_const]
    array = array.squeeze()
    nodes = expr.walk(position)
    values = dict(zip(nodes, expr.evaluate(nodes, variables, {}), strict=True))
    np.testing.assert_array_equal(values[position], array)
    assert all(n.low <= found.min() and found.max() <= n.high for n, found in values.items())
    for axis, variable in enumerate(variables):
        step = expr.stride_along(position, variable)
        assert step is None or (np.diff(array, axis=axis) == step).all()


FACTORS = st.sampled_from([0, 1, 1, 2, 3, 4, 6, 8, 12, 24, -1, -2, -4, -6])
BASES = st.sampled_from([2, 3, 4, 6])


def digits_and_their_sums(axes, factors, offset, divisor, a, b):
    first, *others = (axis * factor for axis, factor in zip(axes, factors, strict=True))
    x = first + (sum(others) + offset) // divisor
    low, middle, high = x % a, x // a % b, x // (a * b)
    sums = [x // a * a + low, middle * a + low, (high * b + middle) * a + low, high * a + low]
    return [low, middle, high, x % (a * b) // a, x % (a * b) % a, (x // a + x) // b, *sums]


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.tuples(FACTORS, FACTORS, FACTORS), st.integers(-30, 30), st.integers(1, 4), BASES, BASES)
def test_digits_split_and_rejoin_whatever_the_signs(factors, offset, divisor, a, b):
    extents = (2, 3, 5)
    domain = expr.fresh_variables(extents)
    simplified, expected = (
        digits_and_their_sums(axes, factors, offset, divisor, a, b)
        for axes in (domain, np.indices(extents))
    )
    np.testing.assert_array_equal(expr.evaluate(simplified, domain, {}), expected)
    for index, values in zip(simplified, expected, strict=True):
        assert index.low <= values.min() <= values.max() <= index.high
