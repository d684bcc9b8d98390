"""Merges neighbouring axes that every index walks through as one, so that loops are long."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tflower_compiler import expr
from tflower_compiler.core.kernels import Kernel
from tflower_compiler.expr import Expr


def mergeable_runs(roots: Sequence[Expr], variables: Sequence[Expr]) -> list[list[int]]:
    """The positions in `variables`, in runs that can each be one axis at no cost."""
    uses = [{root: 1} for root in roots]
    for node in expr.walk(*roots):
        if node.op == "affine":
            uses.append(expr.terms_of(node)[0])
        elif node.op != "reduce":
            uses += [{arg: 1} for arg in node.args if arg.op == "var"]
    runs: list[list[int]] = []
    for position, inner in enumerate(variables):
        if inner.is_const:
            continue
        outer = variables[runs[-1][-1]] if runs else inner
        if runs and all(use.get(outer, 0) == use.get(inner, 0) * inner.extent for use in uses):
            runs[-1].append(position)
        else:
            runs.append([position])
    return runs


def _merge_reduction(node: Expr) -> Expr | None:
    if node.op != "reduce":
        return None
    body, *bound = node.args
    runs = mergeable_runs([body], bound)
    if len(runs) == len(bound):
        return None
    shapes = [[bound[position].extent for position in run] for run in runs]
    merged = expr.fresh_variables(map(math.prod, shapes))
    digits = (d for pair in zip(merged, shapes, strict=True) for d in expr.unflatten(*pair))
    values = dict(zip(bound, digits, strict=True))
    return expr.close_reduction(node.data, expr.substitute(body, values), merged)


def merge_axes(kernel: Kernel) -> Kernel:
    """`kernel` with as few axes as possible, in its domain and in its reductions."""
    kernel = kernel.rewritten(expr.rewriter(_merge_reduction))
    return kernel.regrouped(mergeable_runs(kernel.expressions, kernel.domain))
