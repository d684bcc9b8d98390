"""Every option of every builtin that LiteRT runs: what it does there, it does here."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tflower
from tflower_tflite import reference
from tflower_tflite.format import operators
from tflower_tflite.format.writer import ModelWriter, Spec
from tflower_tflite.legalize import RULES

FLOAT, INDEX = Spec(np.float32), Spec(np.int32)


@dataclass
class Case:
    """An op with the options `base`. Each of `changes` alters its result, and none of `inert` does.

    An operand is a shape to feed floats of, a function of the model, or a constant.
    """

    operands: list[Any]
    changes: dict[str, Any]
    base: dict[str, Any] = field(default_factory=dict)
    inert: dict[str, Any] = field(default_factory=dict)
    results: Any = None


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-2, 2, shape).astype(np.float32)


def state(*shape):
    return lambda model: model.variable(shape)


def stored(dtype, scale, *shape, seed=0):
    values = (floats(*shape, seed=seed) * (np.iinfo(dtype).max // 2)).astype(dtype)
    return lambda model: model.feed(values, scale=scale)


def twos(*names):
    return dict.fromkeys(names, 2)


def true(*names):
    return dict.fromkeys(names, True)


CLAMPED = {"fused_activation_function": "RELU_N1_TO_1"}
RECURRENT = {"fused_activation_function": "TANH"}
STRIDES = {"stride_h": 1, "stride_w": 1}
VALID = {"padding": "VALID"}
WINDOW = VALID | twos(*STRIDES) | CLAMPED
DILATIONS = twos("dilation_h_factor", "dilation_w_factor")
VOLUME_DILATIONS = DILATIONS | twos("dilation_d_factor")
VOLUME = WINDOW | VOLUME_DILATIONS | twos("stride_d")
FILTER = twos("filter_height", "filter_width")
CLIPS = {"cell_clip": 0.1, "proj_clip": 0.1, **CLAMPED}
NARROW_BIAS = {"quantized_bias_type": np.int32}
# This changes how LiteRT rounds the inputs of dynamic-range layers, which we do not round.
ASYMMETRIC = true("asymmetric_quantize_inputs")

IMAGE, SEQUENCE = (1, 5, 4, 4), (2, 2, 3)
RNN = [floats(4, 3), floats(4, 4), floats(4), state(2, 4)]
LSTM = [*[floats(4, 3)] * 4, *[floats(4, 2)] * 4, *[None] * 3, *[floats(4)] * 4, floats(2, 4), None]
LSTM_STATES = [state(2, 2), state(2, 4)]
SEEDS = {"seed": 1, "seed2": 1}
WORDS = np.array([b"a b c d"], object)

CASES = {
    "ADD SUB": Case(
        [stored(np.int16, 2**-12, 99), stored(np.int16, 2**-14, 99, seed=1)],
        {"pot_scale_int16": False, **CLAMPED},
    ),
    "DIV MUL": Case([(9,), 0.9], CLAMPED),
    "ARG_MAX ARG_MIN": Case(
        [(2, 3), 1], {"output_type": np.int64}, {"output_type": np.int32}, results=INDEX
    ),
    "SHAPE": Case([(2, 3)], {"out_type": np.int64}, {"out_type": np.int32}, results=INDEX),
    "CAST": Case([(3,)], {}, inert={"in_data_type": np.int8, "out_data_type": bool}, results=INDEX),
    "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D": Case(
        [IMAGE], WINDOW | dict.fromkeys(FILTER, 3), STRIDES | FILTER
    ),
    "CONV_2D": Case(
        [IMAGE, floats(2, 2, 2, 4), floats(2)], WINDOW | DILATIONS, STRIDES, NARROW_BIAS
    ),
    "DEPTHWISE_CONV_2D": Case(
        [IMAGE, floats(1, 2, 2, 4), floats(4)],
        WINDOW | DILATIONS,
        STRIDES,
        twos("depth_multiplier"),
    ),
    "CONV_3D": Case([(1, 3, 3, 3, 1), floats(2, 2, 2, 1, 1)], VOLUME, STRIDES | {"stride_d": 1}),
    # Where the sizes fit both paddings, neither crops. The e2e suites have sizes that do.
    "CONV_3D_TRANSPOSE": Case(
        [[1, 10, 10, 10, 1], floats(5, 5, 5, 1, 1), (1, 2, 2, 2, 1)],
        CLAMPED | VOLUME_DILATIONS | dict.fromkeys(["stride_d", *STRIDES], 6),
        dict.fromkeys(["stride_d", *STRIDES], 5),
        VALID,
        results=FLOAT,
    ),
    "TRANSPOSE_CONV": Case(
        [[1, 10, 10, 9], stored(np.int8, 0.004, 9, 5, 5, 2), stored(np.int16, 0.05, 1, 2, 2, 2)],
        CLAMPED | dict.fromkeys(STRIDES, 6) | NARROW_BIAS,
        dict.fromkeys(STRIDES, 5),
        VALID,
        results=Spec(np.int16, 0.04137),
    ),
    "FULLY_CONNECTED": Case(
        [SEQUENCE, floats(4, 3), None],
        true("keep_num_dims") | CLAMPED,
        inert=ASYMMETRIC | NARROW_BIAS,
    ),
    "BATCH_MATMUL": Case([(3, 3), floats(3, 3)], true("adj_x", "adj_y"), inert=ASYMMETRIC),
    "RNN": Case([(2, 3), *RNN], CLAMPED, inert=ASYMMETRIC),
    "UNIDIRECTIONAL_SEQUENCE_RNN": Case(
        [SEQUENCE, *RNN], true("time_major") | CLAMPED, inert=ASYMMETRIC
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": Case(
        [SEQUENCE, *RNN, *RNN, None, None, None],
        true("time_major", "merge_outputs") | CLAMPED,
        inert=ASYMMETRIC,
        results=[FLOAT, FLOAT],
    ),
    "LSTM": Case([(2, 3), *LSTM, *LSTM_STATES], CLIPS, RECURRENT, ASYMMETRIC),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": Case(
        [SEQUENCE, *LSTM, *LSTM_STATES],
        CLIPS | true("time_major"),
        RECURRENT,
        ASYMMETRIC | true("diagonal_recurrent_tensors"),
    ),
    "BIDIRECTIONAL_SEQUENCE_LSTM": Case(
        [SEQUENCE, *LSTM, *LSTM, *LSTM_STATES, *LSTM_STATES, *[None] * 9],
        CLIPS | {"time_major": False, "merge_outputs": True},
        RECURRENT,
        ASYMMETRIC,
        [FLOAT, FLOAT],
    ),
    "SVDF": Case(
        [(2, 3), floats(4, 3), floats(4, 2), None, state(2, 8)],
        twos("rank") | CLAMPED,
        {"rank": 1},
        ASYMMETRIC,
    ),
    "MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD": Case([(2, 3), [1]], true("keep_dims")),
    "REDUCE_ALL REDUCE_ANY": Case([floats(2, 3) > 0, [1]], true("keep_dims")),
    "CUMSUM": Case([(4,), 0], true("exclusive", "reverse")),
    "SOFTMAX": Case([(2, 3)], {"beta": 0.5}),
    "LEAKY_RELU": Case([(9,)], {"alpha": 0.5}),
    "GELU": Case([(9,)], true("approximate")),
    "BUCKETIZE": Case([(9,)], {"boundaries": [-1.0, 1.0]}, {"boundaries": [0.0]}, results=INDEX),
    "FAKE_QUANT": Case(
        [(9,)], {"min": -0.5, "max": 0.5, "num_bits": 3}, {"min": -1, "max": 1, "num_bits": 8}
    ),
    "LOCAL_RESPONSE_NORMALIZATION": Case(
        [IMAGE], twos("radius", "bias", "alpha", "beta"), {"bias": 1, "alpha": 1, "beta": 1}
    ),
    "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR": Case(
        [IMAGE, [7, 9]], true("align_corners", "half_pixel_centers")
    ),
    "DEPTH_TO_SPACE SPACE_TO_DEPTH": Case([(1, 2, 2, 4)], twos("block_size"), {"block_size": 1}),
    "CONCATENATION": Case([(2, 3), (2, 3)], {"axis": -1}),
    "PACK": Case([(3,), (3,)], {"axis": -1}, twos("values_count")),
    "UNPACK": Case([(2, 2)], {"axis": -1}, twos("num"), results=[FLOAT, FLOAT]),
    "RESHAPE": Case([(2, 3)], {"new_shape": [-1, 2]}, {"new_shape": [6]}),
    "SQUEEZE": Case([(1, 3, 1)], {"squeeze_dims": [-1]}),
    "MIRROR_PAD": Case([(3,), [[1, 2]]], {"mode": "SYMMETRIC"}, {"mode": "REFLECT"}),
    "GATHER": Case([(2, 2, 3), [[1], [0]]], {"axis": -1, "batch_dims": 1}, {"axis": 1}),
    "ONE_HOT": Case([[0, 2], 3, (), 0.0], {"axis": -1}, results=FLOAT),
    "REVERSE_SEQUENCE": Case([(2, 2, 2), [2, 1]], twos("seq_dim", "batch_dim"), {"seq_dim": 1}),
    "STRIDED_SLICE": Case(
        [(4, 5), [1, 1], [2, 3], [1, 1]],
        {f"{name}_mask": 1 for name in ("begin", "end", "ellipsis", "new_axis", "shrink_axis")}
        | true("offset"),
    ),
    "SPARSE_TO_DENSE": Case(
        [[2, 0, 2], [4], (3,), 0.0], {}, inert=true("validate_indices"), results=FLOAT
    ),
    "EMBEDDING_LOOKUP_SPARSE": Case(
        [[0, 1], [[0, 0], [0, 1]], [1, 2], (2,), floats(2, 3)], {"combiner": "MEAN"}, results=FLOAT
    ),
    "REDUCE_WINDOW": Case(
        [(5,), 0.0, *np.int64([[2], [1], [1]])],
        {"reduce_function": "MINIMUM"},
        {"reduce_function": "ADD"},
    ),
    "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM": Case([[4]], twos(*SEEDS), SEEDS, results=FLOAT),
    "MULTINOMIAL": Case([(1, 5), 9], twos(*SEEDS), SEEDS, results=INDEX),
    "LSH_PROJECTION": Case(
        [floats(2, 3), [[1], [7]]], {"type": "SPARSE"}, {"type": "DENSE"}, results=INDEX
    ),
    "SKIP_GRAM": Case(
        [lambda model: model.feed(WORDS)],
        {"ngram_size": 3, "max_skip_size": 1, "include_all_ngrams": True},
        twos("ngram_size"),
    ),
    "STABLEHLO_PAD": Case(
        [(3,), 0.0],
        {key: [1] for key in ("edge_padding_low", "edge_padding_high", "interior_padding")},
        {key: [0] for key in ("edge_padding_low", "edge_padding_high", "interior_padding")},
    ),
    "STABLEHLO_RNG_BIT_GENERATOR": Case(
        [lambda model: model.feed(np.uint64([1, 2]))],
        {"algorithm": "THREEFRY"},
        {"algorithm": "PHILOX"},
        results=[Spec(np.uint64, shape=[2]), Spec(np.uint32, shape=[3])],
    ),
}

ONE_VALUE = {
    "CONCATENATION": ("fused_activation_function", "RELU"),
    "FAKE_QUANT": ("narrow_range", True),
    "FULLY_CONNECTED": ("quant_spec", np.uint8([1, 2, 3])),
    "L2_NORMALIZATION": ("fused_activation_function", "RELU"),
    "PACK": ("values_count", 3),
    "SPLIT": ("num_splits", 3),
    "SPLIT_V": ("num_splits", 3),
    "UNIQUE": ("idx_out_type", np.int64),
    "UNPACK": ("num", 3),
}
"""The reference kernels refuse these: they know only the default, or what the tensors say."""

ELSEWHERE = {
    "CALL_ONCE": "init_subgraph_index",
    "FULLY_CONNECTED": "weights_format",
    "HASHTABLE": "table_id key_dtype value_dtype",
    "IF": "then_subgraph_index else_subgraph_index",
    "LSTM": "kernel_type",
    "STABLEHLO_CASE": "branch_subgraph_indices",
    "STABLEHLO_COMPOSITE": "decomposition_subgraph_index",
    "STABLEHLO_GATHER": (
        "offset_dims collapsed_slice_dims start_index_map index_vector_dim slice_sizes"
    ),
    "STABLEHLO_REDUCE_WINDOW": (
        "window_dimensions window_strides base_dilations window_dilations padding "
        "body_subgraph_index"
    ),
    "STABLEHLO_SCATTER": (
        "update_window_dims inserted_window_dims scatter_dims_to_operand_dims index_vector_dim "
        "update_computation_subgraph_index"
    ),
    "VAR_HANDLE": "container shared_name",
    "WHILE": "cond_subgraph_index body_subgraph_index",
}
"""These cannot change alone, as operands or subgraphs go with them. The e2e suites have them."""

HINTS = {
    "STABLEHLO_COMPOSITE": "name version composite_attributes composite_attributes_format",
    "STABLEHLO_GATHER": "indices_are_sorted",
    "STABLEHLO_SCATTER": "indices_are_sorted unique_indices",
}
"""By StableHLO's definitions, these only let a compiler choose faster code."""

ALL_CASES = [(name, case) for names, case in CASES.items() for name in names.split()]


def add_op(model, builtin, case, options):
    def operand(given):
        if isinstance(given, tuple):
            return model.feed(floats(*given))
        return given(model) if callable(given) else given

    results = case.results[:1] if options.get("merge_outputs") else case.results
    made = model.op(builtin, list(map(operand, case.operands)), results, **case.base | options)
    return made[-1] if isinstance(made, list) else made


def is_close(first, second):
    if (first.shape, first.dtype.kind) != (second.shape, second.dtype.kind):
        return first.dtype.kind in "OS" and first.tolist() == second.tolist()
    if first.dtype.kind == "f":
        return np.allclose(first, second, 1e-5, 1e-5)
    return first.dtype == second.dtype and np.array_equal(first, second)


@pytest.mark.parametrize(("builtin", "case"), ALL_CASES, ids=[name for name, _ in ALL_CASES])
def test_options_do_what_they_do_in_litert(builtin, case):
    model = ModelWriter()
    variants = {key: {key: value} for key, value in (case.changes | case.inert).items()}
    variants["base"] = {}
    results = {key: add_op(model, builtin, case, options) for key, options in variants.items()}
    if not case.base:
        results["no table"] = add_op(model, builtin, case, {})
        model.table.operators[-1].builtinOptionsType = 0
        model.table.operators[-1].builtinOptions = None
    content = model.finish(*results.values())
    expected = dict(zip(results, reference.load(content)(*model.samples), strict=True))
    actual = tflower.compile(content, backend="interpreter")(*model.samples)
    assert [key for key, ours in zip(results, actual) if not is_close(ours, expected[key])] == []
    changed = [key for key in variants if not is_close(expected[key], expected["base"])]
    assert changed == list(case.changes)


OTHER_CASES = {
    "L2_NORMALIZATION": Case([(3,)], {}),
    "SPLIT": Case([0, (6,)], {}, twos("num_splits"), results=[FLOAT, FLOAT]),
    "SPLIT_V": Case([(6,), [2, 4], 0], {}, twos("num_splits"), results=[FLOAT, FLOAT]),
    "UNIQUE": Case([(3,)], {}, results=[FLOAT, INDEX]),
}


def with_options(builtin, options):
    model = ModelWriter()
    result = add_op(model, builtin, (dict(ALL_CASES) | OTHER_CASES)[builtin], options)
    return model.finish(result), model.samples


@pytest.mark.parametrize("builtin", ONE_VALUE)
def test_litert_runs_some_options_with_one_value_only(builtin):
    content, samples = with_options(builtin, {})
    reference.load(content, "reference")(*samples)
    content, samples = with_options(builtin, dict([ONE_VALUE[builtin]]))
    with pytest.raises(tflower.UnsupportedError):
        reference.load(content, "reference")(*samples)


def test_a_quant_spec_is_refused():
    content, _ = with_options("FULLY_CONNECTED", dict([ONE_VALUE["FULLY_CONNECTED"]]))
    with pytest.raises(tflower.UnsupportedError, match="quant_spec"):
        tflower.compile(content, backend="interpreter")


def test_no_option_of_the_schema_is_left_out():
    listed = {(name, key) for name, case in ALL_CASES for key in case.changes | case.inert}
    listed |= {(name, key) for name, (key, _) in ONE_VALUE.items()}
    for table in (ELSEWHERE, HINTS):
        listed |= {(name, key) for name, keys in table.items() for key in keys.split()}
    builtins = set(operators.BUILTINS.values()) - operators.PLACEHOLDERS - {"CONCAT_EMBEDDINGS"}
    in_schema = {
        (name, operators.snake_case(key))
        for name in builtins
        if not name.startswith("STABLEHLO_") or operators.op_name(name) in RULES.patterns
        if (table := operators.options_name(name))
        for key in vars(getattr(schema, f"{table}T")())
    }
    assert listed == in_schema
