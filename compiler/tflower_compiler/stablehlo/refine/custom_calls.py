"""The targets of `custom_call` that JAX writes for polymorphic shapes."""

from __future__ import annotations

import functools
import re
from typing import Any

from tflower_compiler import ir
from tflower_compiler.core.lowering import call
from tflower_compiler.ir import Constant
from tflower_compiler.stablehlo import chlo, hlo
from tflower_compiler.stablehlo.expand import linear_algebra, shorthands
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.refine.table import Integers, refines
from tflower_runtime.errors import InvalidModelError

refines(*(f"custom_call.{name}" for name in shorthands.ANNOTATIONS))(shorthands.annotation)
refines("custom_call.ProductOfElementaryHouseholderReflectors")(linear_algebra.reflections)


@refines("custom_call")
def unknown_custom_call(*operands: Any, call_target_name: str) -> None:
    raise ir.Declined(f"the target {call_target_name!r} has no lowering")


@refines("custom_call.shape_assertion")
def shape_assertion(holds: Constant[bool], *sizes: Constant[int], error_message: str) -> None:
    """`{0}` in the message stands for the first of `sizes`."""
    if not holds:
        message = re.sub(r"\{(\d+)\}", lambda field: str(sizes[int(field[1])]), error_message)
        raise InvalidModelError(message)


@refines("custom_call.AllocateBuffer")
def allocate(shape: Integers | None, *, op: ir.Op) -> Value:
    """Any contents will do."""
    return hlo.full(op.types[0].shape if shape is None else shape, 0, op.types[0].dtype)


@refines("custom_call.mhlo.topk", "custom_call.stablehlo.dynamic_top_k")
def top_k(x: Value, k: Constant[int] | None, *, largest: bool = True, op: ir.Op) -> list[Value]:
    if not largest:
        raise ir.Declined("it asks for the smallest")
    return chlo.top_k(x, op["k"] if k is None else k)


@refines("custom_call.stablehlo.dynamic_reduce_window")
def dynamic_reduce_window(
    operands: list[Value],
    sizes: Integers,
    strides: Integers,
    spreads: Integers,
    dilations: Integers,
    padding: Integers,
    *,
    called_computations: list[str],
) -> list[Value]:
    fields = zip(sizes, strides, dilations, padding[::2], padding[1::2], spreads, strict=True)
    windows, count = [hlo.Window(*one) for one in fields], len(operands) // 2
    combine = functools.partial(call, callee=called_computations[0])
    return hlo.fold_windows(operands[:count], operands[count:], windows, combine)


@refines("custom_call.stablehlo.dynamic_rng_bit_generator")
def dynamic_random_bits(
    state: Value, shape: Integers, *, rng_algorithm: ir.Case, op: ir.Op
) -> list[ir.Value]:
    types = [state.type, op.types[1].with_shape(shape)]
    attributes = {"rng_algorithm": rng_algorithm}
    return ir.emit_many("stablehlo.rng_bit_generator", [state], types, attributes)
