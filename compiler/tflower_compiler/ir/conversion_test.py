"""The driver and the ranking of patterns, on a small language of integers."""

from typing import Any

import numpy as np
import pytest

from tflower_compiler import ir
from tflower_runtime.errors import InvalidModelError, UnsupportedError

INTEGER = ir.Type([], np.int64)


class SumFolder:
    def __init__(self):
        self.evaluations = 0

    def evaluate(self, op, operands):
        self.evaluations += 1
        return [np.asarray(sum(operands))] if op.name == "low.add" else None

    def constant(self, op, array, type_):
        return ir.make_op("low.constant", [], [type_], {"value": array})

    def simplify(self, op):
        return None


def number(value):
    return ir.emit("low.constant", [], INTEGER, value=np.asarray(value, np.int64))


def high(name, *operands):
    return ir.emit(f"high.{name}", operands, INTEGER)


def module_of(body):
    with ir.Builder().active():
        block = ir.build_block([INTEGER], lambda x: [body(x)], "func.return")
    return ir.make_module([ir.make_function("main", block)])


def convert(body, patterns, folder=None, **options):
    rules = ir.Rules(patterns, ["low"], folder or SumFolder())
    return list(ir.walk(ir.convert_module(module_of(body), rules, **options)))[:-1]


def names(ops):
    return [op.name for op in ops]


def add_way(patterns, source, target, **options):
    @patterns.lowers(source, **options)
    def way(x: ir.Value) -> ir.Value:
        return ir.emit(target, [x], INTEGER)


@pytest.fixture
def patterns():
    table = ir.Patterns()

    @table.lowers("high.next")
    def following(x: ir.Constant[int]) -> ir.Value:
        return ir.emit("low.add", [number(x), number(1)], INTEGER)

    return table


def test_each_op_unlocks_the_next_and_is_folded_once(patterns):
    def chain(x):
        value = number(0)
        for _ in range(3000):
            value = high("next", value)
        return value

    folder = SumFolder()
    [op] = convert(chain, patterns, folder)
    assert (op.constant, folder.evaluations) == (3000, 3000)


def test_the_shortest_way_wins_over_a_higher_benefit(patterns):
    add_way(patterns, "high.f", "high.g", generates=["high.g"], benefit=9)
    add_way(patterns, "high.g", "low.long")
    add_way(patterns, "high.f", "low.short")
    assert names(convert(lambda x: high("f", x), patterns)) == ["low.short"]


def test_the_higher_benefit_wins_then_the_earlier(patterns):
    add_way(patterns, "high.f", "low.first")
    add_way(patterns, "high.f", "low.second", benefit=2)
    add_way(patterns, "high.f", "low.third", benefit=2)
    assert names(convert(lambda x: high("f", x), patterns)) == ["low.second"]


def test_a_way_that_leads_in_a_circle_comes_last(patterns):
    add_way(patterns, "high.f", "high.g", generates=["high.g"])
    add_way(patterns, "high.g", "high.f", generates=["high.f"])
    add_way(patterns, "high.g", "low.out")
    assert names(convert(lambda x: high("f", x), patterns)) == ["low.out"]


def test_a_pattern_that_declines_leaves_nothing_behind(patterns):
    @patterns.lowers("high.f", benefit=2)
    def gives_up(x: ir.Value) -> ir.Value:
        ir.emit_many("low.effect", [x], [])
        ir.build_block([], lambda: [x], "low.yield")
        raise ir.Declined("no")

    @patterns.lowers("high.f")
    def ignores_its_operand(x: Any) -> ir.Value:
        return number(1)

    ops = convert(lambda x: high("f", high("unknown", x)), patterns)
    assert names(ops) == ["low.constant"]


def test_the_error_lists_every_cause(patterns):
    def body(x):
        shapeless = ir.emit("high.unknown", [high("next", x)], INTEGER.with_shape(None))
        return high("next", shapeless)

    with pytest.raises(UnsupportedError) as raised:
        convert(body, patterns)
    assert [" ".join(line.split()) for line in str(raised.value).splitlines()] == [
        "2 operators are not supported",
        "high.next 1 node its operand 'x' must be constant",
        "high.unknown 1 node no lowering",
    ]
    assert names(convert(body, patterns, partial=True)) == [
        "high.next",
        "high.unknown",
        "high.next",
    ]


def test_an_op_that_contradicts_its_pattern_is_named(patterns):
    with pytest.raises(InvalidModelError, match=r"high\.next: 2 operands are too many"):
        convert(lambda x: high("next", x, x), patterns)


def test_repeated_ops_are_merged_unless_they_have_effects(patterns):
    def body(x):
        pure = [ir.emit("low.pure", [x], INTEGER) for _ in range(2)]
        loads = [ir.variables.load("v", INTEGER) for _ in range(2)]
        return ir.emit("low.use", [*pure, *loads], INTEGER)

    assert names(convert(body, patterns)) == ["low.pure", *[ir.variables.LOAD] * 2, "low.use"]
