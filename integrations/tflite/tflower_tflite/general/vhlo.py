"""The `STABLEHLO_*` builtins that LiteRT runs. Their options are attributes laid out flat."""

from __future__ import annotations

from typing import Any

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tflite.general.registry import lowers

_BINARY = ("add", "and", "maximum", "minimum", "multiply", "shift_left")


def _stablehlo_name(op: ir.Op) -> str:
    return op.name.removeprefix("vhlo.").removesuffix("_v1")


@lowers(*(f"vhlo.{name}_v1" for name in _BINARY))
def binary(x: Value, y: Value, *, op: ir.Op) -> Value:
    """LiteRT takes a quantized operand as the integers that it stores."""
    return hlo.BINARY[_stablehlo_name(op)](x, y)


@lowers("vhlo.pad_v1")
def pad(x: Value, filler: Value, *, op: ir.Op) -> Value:
    before, after = (op.get(key, ()) for key in ("edge_padding_low", "edge_padding_high"))
    return hlo.pad(x, hlo.reshape(filler, ()), before, after, op.get("interior_padding"))


def _fields(op: ir.Op, *names: str) -> dict[str, Any]:
    return {name: op[name] for name in names if name in op.attributes}


@lowers("vhlo.gather_v1")
def gather(x: Value, indices: Value, *, slice_sizes: tuple[int, ...], op: ir.Op) -> Value:
    fields = _fields(op, *vars(hlo.GatherDimensions()))
    return hlo.gather(x, indices, hlo.GatherDimensions(**fields), slice_sizes)


def _combiner(op: ir.Op) -> str:
    """LiteRT takes a region that is one binary op, or that has none and gives the update."""
    ops = ir.body_ops(op.blocks[0])
    if not ops:
        return "set"
    name = _stablehlo_name(ops[0]).removeprefix("tfl.").removeprefix("logical_")
    name = "multiply" if name == "mul" else name
    if len(ops) > 1 or name not in hlo.COMBINERS:
        raise ir.Declined("its region must be one op that combines in any order")
    return name


@lowers("vhlo.scatter_v1")
def scatter(x: Value, indices: Value, updates: Value, *, op: ir.Op) -> Value:
    dimensions = hlo.ScatterDimensions(**_fields(op, *vars(hlo.ScatterDimensions())))
    return hlo.scatter(x, indices, updates, dimensions, _combiner(op))


@lowers("vhlo.reduce_window_v1")
def reduce_window(x: Value, initial: Value, *, op: ir.Op) -> Value:
    """Padding and the holes of a dilated input hold `initial`."""
    ones, combiner = (1,) * x.rank, _combiner(op)
    keys = ("window_dimensions", "window_strides", "window_dilations", "base_dilations")
    sizes, strides, dilations, spreads = (op.get(key) or ones for key in keys)
    edges = op.get("padding") or (0, 0) * x.rank
    if combiner == "set" or {len(sizes), len(strides), len(dilations)} != {x.rank}:
        raise InvalidModelError(f"its window or its region does not fit {x.type}")
    initial = hlo.reshape(initial, ())
    padded = hlo.pad(x, initial, edges[::2], edges[1::2], [spread - 1 for spread in spreads])
    pooled = hlo.reduce_window(combiner, padded, list(map(hlo.Window, sizes, strides, dilations)))
    return hlo.BINARY[combiner](initial, pooled)


@lowers("vhlo.case_v1")
def case(index: Value, *, op: ir.Op) -> list[Value]:
    return hlo.case(hlo.convert(index, np.int32), [core.inliner(block) for block in op.blocks])


@lowers("vhlo.composite_v1")
def composite(*operands: Any, op: ir.Op) -> list[Any]:
    """Runs its decomposition, which has captured the operands."""
    return ir.current_conversion().inline(op.blocks[0], [], partial=True)
