"""Keeps a kernel's indices within the 32 bits that a shader has.

For symbolic sizes, the comparisons here become guards.
"""

from __future__ import annotations

from tflower_compiler import expr
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.core.rewriting import points
from tflower_compiler.expr import I32, INDEX, Expr
from tflower_compiler.expr.size_bounds import span
from tflower_compiler.expr.sizes import hint
from tflower_runtime.errors import UnsupportedError


def require_narrow_indices(kernel: Kernel) -> None:
    """A sum that gives a position may wrap. What is counted, compared or divided may not."""
    reaches = [kernel.size]
    for node in expr.walk(*kernel.expressions):
        if node.op == "reduce":
            reaches.append(points(node.args[1:]))
        elif node.op in ("floordiv", "mod"):
            low, high = span(node.args[0])
            reaches += [-low, high, node.data]
        elif node.op not in ("affine", "load"):
            spans = [span(arg) for arg in node.args if arg.type is INDEX]
            reaches += [reach for low, high in spans for reach in (-1 - low, high)]
    if beyond := [hint(reach) for reach in dict.fromkeys(reaches) if reach > I32.high]:
        raise UnsupportedError(
            f"a kernel counts to {max(beyond):,}, and shaders index with 32 bits: "
            "use smaller inputs, or the cpu backend"
        )


def with_narrow_clamps(kernel: Kernel) -> Kernel:
    """Where a symbolic size clamps a wide integer as an index, that is first clamped to 32 bits."""

    def narrowed(node: Expr) -> Expr | None:
        if node.type is not INDEX or node.op not in ("min", "max") or not node.is_sized:
            return None
        low, high = span(node)
        is_narrow = high <= I32.high if node.op == "min" else low >= I32.low
        return _saturated(node, node.op) if is_narrow else None

    return kernel.rewritten(expr.rewriter(narrowed)) if kernel.is_sized else kernel


def _saturated(index: Expr, op: str) -> Expr:
    """It equals `index`, unless both lie at or past the end of int32 that `op` cuts off."""
    if index.op in ("min", "max"):
        return expr.apply(index.op, *(_saturated(arg, op) for arg in index.args))
    is_wide = index.high > I32.high if op == "min" else index.low < I32.low
    if index.op != "cast" or not is_wide or index.args[0].type.is_float:
        return index
    return expr.cast(expr.apply(op, index.args[0], I32.high if op == "min" else I32.low), INDEX)
