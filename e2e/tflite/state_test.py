"""Resource variables, CALL_ONCE, signatures that share state, and hash tables."""

import numpy as np
from absl.testing import parameterized

from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec

VECTOR = Spec(np.float32, shape=[3])
SCALAR = Spec(np.int32, shape=[])


def handle(graph, name="total", container=""):
    return graph.op("VAR_HANDLE", [], "RESOURCE", shared_name=name, container=container)


def assign(graph, variable, value):
    graph.op("ASSIGN_VARIABLE", [variable, value], [])


def accumulate(graph, variable, x):
    total = graph.op("ADD", [graph.op("READ_VARIABLE", [variable], VECTOR), x], VECTOR)
    assign(graph, variable, total)
    return total


def call_once(graph, setup):
    graph.op("CALL_ONCE", [], [], init_subgraph_index=setup)


def initialized_model():
    model = ModelWriter()
    setup = model.subgraph()
    assign(setup, handle(setup), [1.0, 2.0, 3.0])
    call_once(model, setup)
    return model, setup


class StateTest(testing.TracedModuleTestCase):
    def check_calls(self, content):
        def trace(module):
            for _ in range(3):
                module(testing.uniform([3]))
            module.reset()
            module(testing.uniform([3]))

        self.compare_backends(trace, testing.compile_tflite_model(content))

    def test_containers_keep_variables_of_one_name_apart(self):
        model, setup = initialized_model()
        assign(setup, handle(setup, container="other"), [5.0, 6.0, 7.0])
        total = accumulate(model, handle(model), model.input([3]))
        unwritten = model.op("READ_VARIABLE", [handle(model, container="other")], VECTOR)
        self.check_calls(model.finish(total, unwritten))

    @parameterized.parameters((np.float16, {}), (np.int8, {"scale": 0.5, "zero_point": 1}))
    def test_a_constant_is_dequantized_into_a_variable_only_once(self, dtype, encoding):
        """The converter writes the state of a float16 LSTM so."""
        model = ModelWriter()
        x = model.op("RESHAPE", [model.input([3]), [1, 3]], Spec(shape=[1, 3]))
        first = model.constant([[2, -3, 0]], dtype, **encoding)
        state = model.op("DEQUANTIZE", [first], Spec(shape=[1, 3]))
        state.table.isVariable = True
        weights = [testing.uniform(shape) for shape in ([3, 3], [3, 3], [3])]
        self.check_calls(model.finish(model.op("RNN", [x, *weights, state])))

    def test_a_setup_that_computes_runs_once(self):
        model, setup = initialized_model()
        accumulate(setup, handle(setup), [10.0, 20.0, 30.0])
        self.check_calls(model.finish(accumulate(model, handle(model), model.input([3]))))

    @parameterized.parameters(
        ("update", 1.0, 1),
        ("update", 1.0, 3),
        ("update", -np.inf, 3),
        ("ADD", -0.0, 1),
        ("SUB", 2.0, 3),
    )
    def test_the_converters_scatter_into_a_variable(self, kind, start, count):
        rows, new = Spec(np.float32, shape=[64, 2]), Spec(np.float32, shape=[count, 2])
        model = ModelWriter()
        setup = model.subgraph()
        assign(setup, handle(setup), np.full(rows.shape, start, np.float32))
        call_once(model, setup)
        indices, updates = model.input([count, 1], np.int32), model.input(new.shape)

        def spread(slices):
            return model.op("SCATTER_ND", [indices, slices, np.int32(rows.shape)], rows)

        old = model.op("READ_VARIABLE", [handle(model)], rows)
        if kind == "update":
            mask = model.op("SUB", [np.float32(1), spread(np.ones(new.shape, np.float32))], rows)
            old = model.op("MUL", [mask, old], rows)
        result = model.op("SUB" if kind == "SUB" else "ADD", [old, spread(updates)], rows)
        assign(model, handle(model), result)

        def trace(module):
            for places, factor in ([5, 9, 5], 1), ([5, 5, 5], np.inf), ([0, 5, 63], -0.0):
                values = testing.uniform(new.shape) * np.float32(factor)
                module(np.int32(places[:count])[:, None], values)

        # The sign of a zero shows in its reciprocal.
        content = model.finish(result, model.op("DIV", [np.float32(1), result], rows))
        self.compare_backends(trace, testing.compile_tflite_model(content))

    def test_a_loop_that_carries_a_handle(self):
        model, _ = initialized_model()
        condition, body = model.subgraph(), model.subgraph()
        count, _, _ = (
            condition.input([], np.int32),
            condition.input([], "RESOURCE"),
            condition.input([3]),
        )
        condition.outputs(condition.op("LESS", [count, 4], Spec(bool, shape=[])))
        count, variable, x = body.input([], np.int32), body.input([], "RESOURCE"), body.input([3])
        body.outputs(body.op("ADD", [count, 1], SCALAR), variable, accumulate(body, variable, x))
        _, variable, x = model.op(
            "WHILE",
            [0, handle(model), model.input([3])],
            [SCALAR, Spec("RESOURCE"), VECTOR],
            cond_subgraph_index=condition,
            body_subgraph_index=body,
        )
        self.check_calls(model.finish(x, model.op("READ_VARIABLE", [handle(model)], VECTOR)))

    def test_signatures_share_state(self):
        model, setup = initialized_model()
        model.signature(
            "add", {"sum": accumulate(model, handle(model), model.input([3], name="x"))}
        )
        scaler = model.subgraph()
        call_once(scaler, setup)
        total = scaler.op("READ_VARIABLE", [handle(scaler)], VECTOR)
        product = scaler.op("MUL", [total, scaler.input([-1], name="factor")], VECTOR)
        assign(scaler, handle(scaler), product)
        scaler.signature("scale", {"before": total, "after": product})

        def trace(module):
            module.scale(factor=np.float32([2]))
            module.add(x=testing.uniform([3]))
            module.functions["scale"](factor=testing.uniform([3]))
            module(testing.uniform([3]))

        self.compare_backends(trace, testing.compile_tflite_model(model.finish()))

    def test_a_variable_that_grows(self):
        model, _ = initialized_model()
        # LiteRT resizes the result of a read only if the file gives it no shape.
        variable, growing = handle(model), Spec(np.float32)
        before = model.op("READ_VARIABLE", [variable], growing)
        assign(model, variable, model.op("CONCATENATION", [before, model.input([3])], growing))
        after = model.op("READ_VARIABLE", [variable], growing)
        self.check_calls(model.finish(before, model.op("MUL", [after, 2.0], growing)))

    def test_hash_tables(self):
        words, numbers = np.array([b"one", b"two", b"three"], object), np.int64([1, 2, 3])
        model = ModelWriter()
        setup, results = model.subgraph(), []
        call_once(model, setup)
        for number, (keys, values) in enumerate([(words, numbers), (numbers, words)]):
            options = {"table_id": number, "key_dtype": keys.dtype, "value_dtype": values.dtype}
            filled, table = (
                graph.op("HASHTABLE", [], Spec("RESOURCE", shape=[1]), **options)
                for graph in (setup, model)
            )
            setup.op("HASHTABLE_IMPORT", [filled, keys, values], [])
            queries = model.feed(np.array([keys[2], keys[0] * 9, keys[1]], keys.dtype))
            results.append(
                model.op("HASHTABLE_FIND", [table, queries, values[:1] * 5], values.dtype)
            )
            results.append(model.op("HASHTABLE_SIZE", [table], np.int64))
        modules = testing.compile_tflite_model(model.finish(*results))
        self.compare_backends(lambda module: module(*model.samples), modules)


if __name__ == "__main__":
    testing.main()
