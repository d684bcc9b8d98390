"""Lowerings to ops that other compilers run and our backends do not. Only the pass uses them.

A compiled model needs none: it learns ranks and paddings at run time, and has no device to feed.
"""

from __future__ import annotations

from typing import Any

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings.elementary import CHLO_NAMES

PATTERNS = ir.Patterns()

_TOKEN = ir.Type.of_special("!stablehlo.token")

ir.declare_effects(
    "stablehlo.infeed", "stablehlo.outfeed", "tf.InfeedDequeue", "tf.InfeedDequeueTuple"
)


def _token() -> ir.Value:
    return ir.emit("stablehlo.after_all", [], _TOKEN)


@PATTERNS.lowers("tf.InfeedDequeue", "tf.InfeedDequeueTuple")
def infeed(*, op: ir.Op) -> list[ir.Value]:
    if not all(type_.is_static for type_ in op.types):
        raise ir.Declined("its results need static shapes")
    types = [*op.types, _TOKEN]
    return ir.emit_many("stablehlo.infeed", [_token()], types, {"infeed_config": ""})[:-1]


@PATTERNS.lowers("tf.OutfeedEnqueue", "tf.OutfeedEnqueueTuple")
def outfeed(*values: Value) -> None:
    ir.emit("stablehlo.outfeed", [*values, _token()], _TOKEN, outfeed_config="")


@PATTERNS.lowers("tf.Pad", "tf.PadV2", benefit=0)
def dynamic_pad(x: Value, paddings: Value, filler: Value | None, *, op: ir.Op) -> ir.Value:
    if ir.known_sizes(paddings) is not None:
        raise ir.Declined("")
    if paddings.shape != (x.rank, 2):
        raise InvalidModelError(f"the paddings {paddings.type} do not fit {x.type}")
    low, high = (hlo.reshape(hlo.slice_axis(paddings, 1, n, n + 1), [x.rank]) for n in range(2))
    filler = hlo.full((), 0, x.dtype) if filler is None else hlo.reshape(filler, ())
    operands = [x, filler, low, high, hlo.full([x.rank], 0, paddings.dtype)]
    [declared] = op.types
    type_ = declared if declared.is_ranked else x.type.with_shape([ir.UNKNOWN] * x.rank)
    return ir.emit("stablehlo.dynamic_pad", operands, type_)


def _unshaped(x: Any) -> ir.Value:
    if not isinstance(x, ir.Value) or x.type.is_static or x.type.special:
        raise ir.Declined("")
    return x


@PATTERNS.lowers("tf.Shape", benefit=0)
def shape_of(x: Any, *, op: ir.Op) -> ir.Value:
    """StableHLO has no tensors of unknown rank, so this is MLIR's dialect `shape`."""
    x = _unshaped(x)
    length = [x.rank if x.type.is_ranked else ir.UNKNOWN]
    sizes = ir.emit_unconverted("shape.shape_of", [x], ir.Type.of_special("index", length))
    return ir.emit_unconverted("arith.index_cast", [sizes], ir.Type(length, op.types[0].dtype))


@PATTERNS.lowers(*(f"tf.{name}" for name in CHLO_NAMES), benefit=0)
def unranked_function(*operands: Any, op: ir.Op) -> ir.Value:
    """CHLO takes any rank, as long as it need not become StableHLO."""
    if len(operands) != 1 or "chlo" not in ir.current_conversion().rules.legal_dialects:
        raise ir.Declined("")
    x = _unshaped(operands[0])
    return ir.emit_unconverted(f"chlo.{CHLO_NAMES[op.name.removeprefix('tf.')]}", [x], x.type)
