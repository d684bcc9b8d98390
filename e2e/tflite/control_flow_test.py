"""WHILE and IF."""

import numpy as np
from absl.testing import parameterized

from e2e.tflite.tosa_case import TosaTestCase, random_input
from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec


def subgraph(model, operands, body):
    """A subgraph with inputs like `operands`, and the outputs that `body` makes of them."""
    graph = model.subgraph()
    specs = [operand.spec for operand in operands]
    inputs = [graph.input(s.shape, s.dtype, scale=s.scale, zero_point=s.zero_point) for s in specs]
    return graph.outputs(*body(graph, *inputs))


def like(graph, builtin, operands):
    return graph.op(builtin, operands, operands[0].spec)


def repeat(model, graph, count, values, step):
    """`values` after `count` times `step(graph, index, *values)`."""

    def condition(inner, index, limit, *_):
        return [inner.op("LESS", [index, limit], Spec(bool, shape=()))]

    def body(inner, index, limit, *carried):
        return [like(inner, "ADD", [index, 1]), limit, *step(inner, index, *carried)]

    operands = [graph.constant(0), count, *values]
    regions = {
        "cond_subgraph_index": subgraph(model, operands, condition),
        "body_subgraph_index": subgraph(model, operands, body),
    }
    return graph.op("WHILE", operands, [operand.spec for operand in operands], **regions)[2:]


def add_or_multiply(model, graph, condition, operands):
    def branch(builtin):
        return subgraph(model, operands, lambda inner, *inputs: [like(inner, builtin, inputs)])

    regions = {"then_subgraph_index": branch("ADD"), "else_subgraph_index": branch("MUL")}
    return graph.op("IF", [condition, *operands], operands[0].spec, **regions)


class ControlFlowTest(TosaTestCase):
    @parameterized.parameters("float32", "int8", "uint8")
    def test_while(self, dtype):
        model = ModelWriter()
        values = [random_input(model, dtype, 2, 3), random_input(model, dtype, 3, scale=0.004)]

        def step(graph, index, total, addend):
            return [like(graph, "ADD", [total, addend]), addend]

        counts = [model.feed(np.int32(count)) for count in (0, 5)]
        self.check(
            model, [x for count in counts for x in repeat(model, model, count, values, step)]
        )

    @parameterized.parameters("float32", "int8", "uint8")
    def test_if(self, dtype):
        model = ModelWriter()
        operands = [random_input(model, dtype, 2, 3), random_input(model, dtype, 3)]
        conditions = [
            model.feed(np.array([True])),
            model.feed(np.array(False)),
            model.constant(False),
        ]
        self.check(model, [add_or_multiply(model, model, each, operands) for each in conditions])

    def test_nesting(self):
        model = ModelWriter()

        def inner_step(graph, index, x, y):
            is_early = graph.op("LESS", [index, 2], Spec(bool, shape=()))
            return [add_or_multiply(model, graph, is_early, [x, y]), y]

        def outer_step(graph, index, x, y):
            return [repeat(model, graph, index, [x, y], inner_step)[0], y]

        values = [random_input(model, "float32", 4), random_input(model, "float32", 4)]
        self.check(model, repeat(model, model, model.feed(np.int32(5)), values, outer_step))


if __name__ == "__main__":
    testing.main()
