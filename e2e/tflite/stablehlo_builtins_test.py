"""The `STABLEHLO_*` builtins that LiteRT has kernels for."""

import numpy as np
from absl.testing import parameterized

from tflower import testing
from tflower_tflite.format.writer import ModelWriter, Spec


def floats(*shape):
    return testing.uniform(shape, np.float32, -2, 2)


def function(model, builtin, *shapes):
    """A subgraph of one op, or that gives its last input if there is no `builtin`."""
    graph = model.subgraph()
    inputs = [graph.input(shape) for shape in shapes]
    return graph.outputs(
        graph.op(builtin, inputs, Spec(shape=shapes[0])) if builtin else inputs[-1]
    )


def elementwise(model):
    x, y = model.feed(floats(2, 3)), model.feed(floats(2, 3))
    bits, amounts = model.feed(np.int32([5, -9, 77])), model.feed(np.int32([0, 3, 14]))
    return [
        *(
            model.op(f"STABLEHLO_{name}", [x, y])
            for name in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM")
        ),
        *(model.op(f"STABLEHLO_{name}", [bits, amounts]) for name in ("AND", "SHIFT_LEFT")),
    ]


def pad(model):
    amounts = {"edge_padding_low": [1, -1], "edge_padding_high": [0, 2], "interior_padding": [2, 1]}
    return [model.op("STABLEHLO_PAD", [model.feed(floats(3, 4)), 9.0], **amounts)]


def gather(model):
    indices = model.feed(np.int64([[[0, 0], [1, 0], [2, 1]], [[0, 1], [1, 1], [0, 9]]]))
    result = model.op(
        "STABLEHLO_GATHER",
        [model.feed(floats(3, 4, 2)), indices],
        Spec(shape=[2, 3, 2, 2]),
        offset_dims=[2, 3],
        collapsed_slice_dims=[0],
        start_index_map=[1, 0],
        index_vector_dim=2,
        slice_sizes=[1, 2, 2],
    )
    return [result]


def scatter(model):
    indices = model.feed(np.int64([[2], [0], [2]]))
    operands = [model.feed(floats(4, 3)), indices, model.feed(floats(3, 3))]
    return [
        model.op(
            "STABLEHLO_SCATTER",
            operands,
            update_window_dims=[1],
            inserted_window_dims=[0],
            scatter_dims_to_operand_dims=[0],
            index_vector_dim=1,
            update_computation_subgraph_index=function(model, combiner, [], []),
        )
        for combiner in (None, "STABLEHLO_ADD", "STABLEHLO_MAXIMUM")
    ]


def reduce_window(model):
    x = model.feed(floats(5, 6))
    return [
        model.op(
            "STABLEHLO_REDUCE_WINDOW",
            [x, initial],
            window_dimensions=[2, 3],
            window_strides=[2, 1],
            base_dilations=[2, 1],
            window_dilations=[1, 2],
            padding=[1, 2, -1, 1],
            body_subgraph_index=function(model, combiner, [], []),
        )
        for combiner, initial in [("STABLEHLO_ADD", 0.5), ("STABLEHLO_MAXIMUM", -1.0)]
    ]


def composite(model):
    operands = [model.feed(floats(2, 3)), model.feed(floats(3))]
    options = {"decomposition_subgraph_index": function(model, "SUB", [2, 3], [3])}
    options |= {"name": "test.difference", "composite_attributes": np.zeros(1, np.uint8)}
    return [model.op("STABLEHLO_COMPOSITE", operands, **options)]


def case(model):
    branches = [function(model, builtin, [3]).index for builtin in ("NEG", "ABS", "SQUARE")]
    x = model.feed(floats(3))
    return [
        model.op(
            "STABLEHLO_CASE",
            [model.feed(np.int32(index)), x],
            Spec(shape=[3]),
            branch_subgraph_indices=branches,
        )
        for index in (0, 1, -1, 7)
    ]


def random_bits(model):
    results = []
    for algorithm, words, dtype in [
        ("PHILOX", 3, "u4"),
        ("DEFAULT", 2, "i8"),
        ("THREEFRY", 2, "u4"),
    ]:
        state = model.feed(np.uint64([2**40 + 7, 2**32 - 2, 99][:words]))
        specs = [state.spec, Spec(dtype, shape=[3, 5])]
        results += model.op("STABLEHLO_RNG_BIT_GENERATOR", [state], specs, algorithm=algorithm)
    return results


FAMILIES = [elementwise, pad, gather, scatter, reduce_window, composite, case, random_bits]


class StablehloBuiltinsTest(testing.TracedModuleTestCase):
    @parameterized.named_parameters((family.__name__, family) for family in FAMILIES)
    def test_family(self, family):
        model = ModelWriter()
        modules = testing.compile_tflite_model(model.finish(*family(model)))
        self.compare_backends(lambda module: module(*model.samples), modules)


if __name__ == "__main__":
    testing.main()
