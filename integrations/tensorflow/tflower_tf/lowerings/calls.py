"""Constants, identities, calls and assertions."""

from __future__ import annotations

from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_tf.lowerings.registry import lowers

CALLS = ("tf.BatchFunction", "tf.PartitionedCall", "tf.StatefulPartitionedCall")
"""`BatchFunction` would join the requests of a server. Here each call is a batch of its own."""

ir.declare_effects("tf.BatchFunction", "tf.StatefulPartitionedCall")


@lowers("tf.Const", "arith.constant")
def const(*, value: Any) -> Value:
    if not isinstance(value, np.ndarray):
        raise ir.Declined("its value is not a tensor of numbers or strings")
    return hlo.constant(value)


IDENTITIES = (
    "tf.DebugGradientIdentity",
    "tf.DeepCopy",
    "tf.GuaranteeConst",
    "tf.Identity",
    "tf.IdentityN",
    "tf.PlaceholderWithDefault",
    "tf.PreventGradient",
    "tf.Snapshot",
    "tf.StopGradient",
    "tf.XlaSharding",
)


@lowers(*IDENTITIES)
def identity(*values: Any) -> list[Any]:
    return list(values)


@lowers("tf.NoOp", "tf.ControlTrigger")
def no_op() -> None:
    """The importer has already put the ops in an order that respects it."""


def inline_call(callee: str, arguments: Any, partial: bool = False) -> list[Any]:
    conversion = ir.current_conversion()
    return conversion.inline(conversion.function(callee).body.block, arguments, partial)


@lowers(*CALLS)
def partitioned_call(*arguments: Any, f: str) -> list[Any]:
    return inline_call(f, arguments, partial=True)


@lowers("func.call")
def call(*arguments: Any, callee: str) -> list[Any]:
    return inline_call(callee, arguments, partial=True)


@lowers("tf.Assert")
def assert_(condition: Value, *data: Any) -> None:
    """The message has those parts of `data` that are constant."""
    arrays = [item.constant for item in data if isinstance(item, ir.Value)]
    words = [
        array.item().decode(errors="replace") if array.dtype == ir.STRING else str(array)
        for array in arrays
        if array is not None and array.size == 1
    ]
    hlo.check(condition, " ".join(["assertion failed:", *filter(None, words)]).removesuffix(":"))
