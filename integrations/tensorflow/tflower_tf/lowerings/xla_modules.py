"""The StableHLO modules that jax2tf writes.

`readers/xla_modules.py` has made functions of them. Here are the call, and a custom call that
`tf` shares. The compiler's `stablehlo/refine` has the other ops.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tflower_compiler import ir
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_compiler.stablehlo.refine.table import Integers
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings import ordering
from tflower_tf.lowerings.calls import inline_call
from tflower_tf.lowerings.registry import lowers

ir.declare_effects("tf.XlaCallModule")


def _fits(given: ir.Type, declared: ir.Type) -> bool:
    sizes = declared.shape if declared.is_ranked else given.shape
    is_alike = (len(given.shape), given.dtype) == (len(sizes), declared.dtype)
    return is_alike and all(size in (ir.UNKNOWN, own) for size, own in zip(sizes, given.shape))


@lowers("tf.XlaCallModule")
def call_module(*arguments: Value, module: Any, platforms: Sequence[str] = ()) -> list[Any]:
    """A module for several platforms first takes the index of one: the CPU's, or else 0."""
    if not isinstance(module, ir.Symbol):
        raise ir.Declined("its module is bytecode, which is only read from TensorFlow's own files")
    declared = ir.argument_types(ir.current_conversion().function(module))
    if len(platforms) > 1:
        index = platforms.index("CPU") if "CPU" in platforms else 0
        arguments = (hlo.constant(index, declared[0].dtype), *arguments)
    given = [argument.type for argument in arguments]
    if len(given) != len(declared) or not all(map(_fits, given, declared)):
        raise InvalidModelError(f"its module takes {declared}, not {given}")
    return inline_call(module, arguments)


@lowers("xla.custom_call.ApproxTopK", "xla.custom_call.stablehlo.dynamic_approx_top_k")
def approximate_top_k(
    x: Value,
    labels: Value,
    worst: Value,
    no_label: Value,
    *sizes: Integers,
    called_computations: list[str],
    reduction_dim: int,
    op: ir.Op,
) -> list[Value]:
    """Exact, as XLA's is on all but a TPU. `sizes` start with `k` if that is polymorphic."""
    block = ir.current_conversion().function(called_computations[0]).body.block
    [comparison, *others] = ir.body_ops(block)
    if others or (comparison.name, *comparison.operands) != ("stablehlo.compare", *block.args[:2]):
        raise ir.Declined("its comparator is not one comparison of the values")
    count = op["top_k"] if op.name.endswith("ApproxTopK") else sizes[0][0]
    if not op["aggregate_to_topk"]:
        tuning = float(op["recall_target"]), op["reduction_input_size_override"]
        count = ordering.candidate_count(x, reduction_dim, count, *tuning)
    largest = comparison["comparison_direction"].value in ("GT", "GE")
    positions = ordering.best_positions(x, count, reduction_dim, largest)
    return [ordering.take_along(operand, positions, reduction_dim) for operand in (x, labels)]
