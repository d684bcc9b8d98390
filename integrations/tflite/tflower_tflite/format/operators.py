"""How the schema's operators and options are spelled in the `tfl` dialect.

Names are those of upstream MLIR, where the `STABLEHLO_*` builtins belong to the `vhlo` dialect.
"""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np
from ai_edge_litert import schema_py_generated as schema


def enumeration(members: type) -> dict[int, str]:
    """The names of a schema enumeration, by value."""
    return {value: name for name, value in vars(members).items() if not name.startswith("_")}


BUILTINS = enumeration(schema.BuiltinOperator)

PLACEHOLDERS = frozenset({"CUSTOM", "DELEGATE", "PLACEHOLDER_FOR_GREATER_OP_CODES", "CALL"})
"""Codes that name no computation of their own."""

_SHARED_OPTIONS = {
    "Conv3DOptions": ["CONV_3D_TRANSPOSE"],
    "L2NormOptions": ["L2_NORMALIZATION"],
    "MaximumMinimumOptions": ["MAXIMUM", "MINIMUM"],
    "Pool2DOptions": ["AVERAGE_POOL_2D", "L2_POOL_2D", "MAX_POOL_2D"],
    "RandomOptions": ["MULTINOMIAL", "RANDOM_STANDARD_NORMAL", "RANDOM_UNIFORM"],
    "ReducerOptions": [
        *("MEAN", "REDUCE_ALL", "REDUCE_ANY", "REDUCE_MAX", "REDUCE_MIN", "REDUCE_PROD", "SUM")
    ],
    "SequenceRNNOptions": ["UNIDIRECTIONAL_SEQUENCE_RNN"],
}

_OPTIONS_BY_KEY = {
    name.lower().removesuffix("options"): name
    for union in (schema.BuiltinOptions, schema.BuiltinOptions2)
    for name in enumeration(union).values()
} | {
    builtin.lower().replace("_", ""): name
    for name, builtins in _SHARED_OPTIONS.items()
    for builtin in builtins
}

ENUMERATED_OPTIONS = {
    "algorithm": enumeration(schema.RngAlgorithm),
    "combiner": enumeration(schema.CombinerType),
    "comparison_direction": {
        value: name.rpartition("_")[2]
        for value, name in enumeration(schema.StablehloComparisonDirection).items()
    },
    "fused_activation_function": enumeration(schema.ActivationFunctionType),
    "kernel_type": enumeration(schema.LSTMKernelType),
    "mode": enumeration(schema.MirrorPadMode),
    "padding": enumeration(schema.Padding),
    "reduce_function": enumeration(schema.ReduceWindowFunction),
    "type": enumeration(schema.LSHProjectionType),
    "weights_format": enumeration(schema.FullyConnectedOptionsWeightsFormat),
}

REGION_OPTIONS = (
    "cond_subgraph_index",
    "body_subgraph_index",
    "then_subgraph_index",
    "else_subgraph_index",
    "branch_subgraph_indices",
    "comparator_subgraph_index",
    "decomposition_subgraph_index",
    "init_subgraph_index",
    "update_computation_subgraph_index",
)
"""Options that name subgraphs, in the order of the regions that those become."""

_IMPLIED_OPTIONS = frozenset({"idx_out_type", "in_data_type", "out_data_type"})
"""These only repeat what the tensors' types say."""

_INTEGER_TYPE_OPTIONS = frozenset({"out_type", "output_type", "quantized_bias_type"})
_INTEGER_TYPES = {schema.TensorType.INT32: np.int32, schema.TensorType.INT64: np.int64}
"""What those options can name. With anything else, they count as not given."""


def op_name(builtin: str) -> str:
    """`CONV_2D` is `tfl.conv_2d`, and `STABLEHLO_ADD` is `vhlo.add_v1`."""
    if builtin.startswith("STABLEHLO_"):
        return f"vhlo.{builtin.removeprefix('STABLEHLO_').lower()}_v1"
    return f"tfl.{builtin.lower()}"


def builtin_of(code: Any) -> str:
    """The name of an operator code. Old files have only the deprecated 8-bit field."""
    number = max(code.builtinCode, code.deprecatedBuiltinCode)
    return BUILTINS.get(number, f"BUILTIN_{number}")


def options_name(builtin: str) -> str | None:
    """The schema's table of options for `builtin`, if it has one."""
    return _OPTIONS_BY_KEY.get(builtin.lower().replace("_", ""))


@functools.cache
def has_regions(builtin: str) -> bool:
    name = options_name(builtin)
    fields = vars(getattr(schema, f"{name}T")()) if name else ()
    return any(snake_case(field) in REGION_OPTIONS for field in fields)


def snake_case(field: str) -> str:
    return re.sub(r"[A-Z]", lambda match: "_" + match[0].lower(), field)


def text(name: bytes | str | None) -> str:
    return name.decode(errors="replace") if isinstance(name, bytes) else name or ""


def attributes_of(builtin: str, operator: Any) -> dict[str, Any]:
    """The options of `operator` as attributes.

    A missing field takes the schema's default, but without the whole table LiteRT takes zeros.
    """
    name = options_name(builtin)
    if name is None:
        return {}
    table = getattr(schema, f"{name}T")
    given = [operator.builtinOptions, operator.builtinOptions2]
    options = next((found for found in given if isinstance(found, table)), None)
    attributes = {}
    for field, value in vars(options or table()).items():
        key = snake_case(field)
        if key in _INTEGER_TYPE_OPTIONS:
            value = np.dtype(_INTEGER_TYPES[value]) if value in _INTEGER_TYPES else None
        if value is not None and key not in _IMPLIED_OPTIONS:
            attributes[key] = _attribute(key, value if options else type(value)())
    return attributes


def _attribute(key: str, value: Any) -> Any:
    if isinstance(value, bytes):
        return text(value)
    if not isinstance(value, np.ndarray):
        return ENUMERATED_OPTIONS.get(key, {}).get(value, value)
    if value.dtype == np.uint8:
        return value.tobytes()
    return value.tolist() if value.dtype.kind == "f" else tuple(value.tolist())
