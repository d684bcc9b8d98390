"""Moves a run-time scale for each channel from a contraction's large input onto its weights.

Squeeze-and-excitation layers multiply a whole image by a gate, only for a small matrix to follow.
"""

from __future__ import annotations

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting
from tflower_compiler.core.contractions import Contraction
from tflower_compiler.core.kernels import MAP, Kernel
from tflower_compiler.core.rewriting import points
from tflower_compiler.expr.sizes import typical

_FEWEST_ROWS_PER_COLUMN = 4
"""The gate moves only if the input is so many times larger than the weights.

A judgement: gated weights must be packed again in every call, which takes up part of the saving.
"""


@ir.register_pass("core-gate-weights")
def gate_weights(module: ir.Module) -> ir.Module:
    """Scale a contraction's weights, and not its much larger input, by a gate on the channels."""
    return rewriting.rewrite_kernels(module, _regate)


def _regate(op: ir.Op, kernel: Kernel) -> Kernel | None:
    contraction = Contraction.of(kernel)
    if contraction is None or contraction.is_depthwise or contraction.node.type is not expr.F32:
        return None
    left = contraction.left
    if left.op != "load" or left.args[1] is not expr.TRUE:
        return None
    source = ir.Value(left.data).producer
    if source is None or source.name != MAP or not left.data.has_one_use():
        return None
    producer = rewriting.read_kernel(source)
    if producer.value.op != "mul" or any(side.op != "load" for side in producer.value.args):
        return None
    index = expr.unflatten(left.args[0], producer.extents)
    sides = map(
        expr.substituter(dict(zip(producer.domain, index, strict=True))), producer.value.args
    )
    gate, image = sorted(sides, key=lambda side: typical(points(side.variables)))
    shared = [row for row in contraction.rows if row not in gate.variables]
    if typical(points(shared) - _FEWEST_ROWS_PER_COLUMN * contraction.column.extent) < 0:
        return None
    gated = gate * contraction.right
    axes = [*kernel.domain[:-1], *contraction.depth, kernel.domain[-1]]
    axes = [axis for axis in axes if axis in gated.variables]
    return contraction.replaced(contraction.summing(image * rewriting.tabulate(gated, axes)[axes]))
