"""Symbolic sizes against Python's integers."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tflower_compiler import expr
from tflower_compiler.expr import size_scopes, sizes

HINTS = 12, 7
POINTS = list(itertools.product([1, 2, 3, 4, 7, 8, 12, 33], repeat=2))
BINARY = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "max": (sizes.maximum, max),
    "min": (sizes.minimum, min),
}
FORMULAS = st.recursive(
    st.sampled_from(["a", "b"]) | st.integers(-4, 9),
    lambda inner: (
        st.tuples(st.sampled_from(list(BINARY)), inner, inner)
        | st.tuples(st.sampled_from(["//", "%"]), inner, st.sampled_from([2, 3, 4, 6, "a", "b"]))
    ),
    max_leaves=7,
)


def value_of(formula, a, b):
    if not isinstance(formula, tuple):
        return {"a": a, "b": b}.get(formula, formula)
    op, left, right = formula[0], *(value_of(part, a, b) for part in formula[1:])
    if op in BINARY:
        return BINARY[op][not sizes.is_symbolic(a)](left, right)
    return left // right if op == "//" else left % right


def symbols():
    scope = size_scopes.Scope()
    return scope, *map(scope.symbol, HINTS)


def at(size, scope, point):
    return sizes.evaluate(size, dict(zip(scope.symbols, point)).__getitem__)


def is_valid(scope, point):
    in_range = all(s.low <= value <= s.high for s, value in zip(scope.symbols, point))
    return in_range and all(at(guard, scope, point) >= 0 for guard in scope.guards)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(FORMULAS)
def test_arithmetic_bounds_and_proofs(formula):
    scope, a, b = symbols()
    size = value_of(formula, a, b)
    (low, high), is_natural = sizes.bounds(size), sizes.is_at_most(0, size)
    for point in POINTS:
        expected = value_of(formula, *point)
        assert is_valid(scope, point) and at(size, scope, point) == expected
        assert low <= expected <= high and (expected >= 0 or not is_natural)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(FORMULAS, FORMULAS, st.sampled_from([operator.lt, operator.ge, operator.eq]))
def test_an_answer_holds_wherever_the_guards_do(left, right, compare):
    scope, a, b = symbols()
    sides = value_of(left, a, b), value_of(right, a, b)
    try:
        with scope.guarding():
            answer = compare(*sides)
    except sizes.Refinement as refinement:
        assert compare is operator.eq and value_of(left, *HINTS) == value_of(right, *HINTS)
        assert all(sizes.hint(value) == old.hint for old, value in refinement.values.items())
        return
    for point in filter(lambda point: is_valid(scope, point), POINTS):
        assert compare(value_of(left, *point), value_of(right, *point)) == answer
    assert is_valid(scope, HINTS)


def test_a_strided_window_needs_no_guard():
    scope, a, _ = symbols()
    half = -(-a // 2)
    assert -(-half // 2) is (a + 3) // 4
    assert max((half - 1) * 2 + 3 - a, 0) >= 1 and not scope.guards and scope.symbols[0].low == 1


def test_a_guard_on_one_symbol_narrows_its_range():
    scope, a, _ = symbols()
    assert (a - 2) // 2 > 0 and a <= 512
    assert (scope.symbols[0].low, scope.symbols[0].high, scope.guards) == (4, 512, {})


def test_a_size_that_equals_its_clamp_stays_a_symbol():
    scope, a, _ = symbols()
    with scope.guarding(), pytest.raises(sizes.Refinement) as raised:
        operator.eq(sizes.minimum(a, 512), a)
    [again] = size_scopes.refined([a], raised.value)
    assert sizes.minimum(again, 512) is again and sizes.bounds(again) == (1, 512)


@pytest.mark.parametrize("use", [int, float, range, np.zeros, lambda n: n * 0.5, lambda n: [0] * n])
def test_what_needs_the_number_asks_to_start_again(use):
    scope, a, _ = symbols()
    with pytest.raises(sizes.Refinement) as raised:
        use(a + 1)
    assert raised.value.values == {scope.symbols[0]: 12} and raised.value.is_lasting


def test_the_divisions_of_a_reshape_cancel():
    _, a, b = symbols()
    index = [expr.variable(f"i{n}", extent) for n, extent in enumerate([a, b + 2, 6, 4])]
    position = expr.flatten(index, [a, b + 2, 6, 4])
    assert expr.unflatten(position, [a, b + 2, 24]) == (*index[:2], index[2] * 4 + index[3])
    assert expr.stays_inside(position, a * (b + 2) * 24, [])
    assert expr.stays_inside(position + 1, a * (b + 2) * 24, []) is False
    assert expr.stays_inside(position, a * (b + 1) * 24, []) is False


def test_what_holds_only_for_the_hints_is_not_proved():
    _, a, b = symbols()
    assert expr.stays_inside(expr.variable("i", b), a, []) is None


@settings(max_examples=200, deadline=None, derandomize=True)
@given(FORMULAS, FORMULAS, FORMULAS, st.integers(1, 4))
def test_an_index_that_is_proved_inside_is_inside(start, limit, size, step):
    scope, a, b = symbols()
    i, j = expr.variable("i", a), expr.variable("j", b)
    index = (i * step + value_of(start, a, b)) * b + j
    condition = i < value_of(limit, a, b)
    if expr.stays_inside(index, (value_of(size, a, b) + a * step) * b, [condition]):
        for x, y in filter(lambda point: is_valid(scope, point), POINTS):
            rows = np.arange(min(x, value_of(limit, x, y))) * step + value_of(start, x, y)
            assert ((rows >= 0) & (rows < value_of(size, x, y) + x * step)).all()
