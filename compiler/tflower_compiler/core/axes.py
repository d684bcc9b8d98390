"""Merges neighbouring axes that every index walks through as one, so that loops are long.

It also splits those that an index takes apart.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from tflower_compiler import expr
from tflower_compiler.core.kernels import Kernel, domain_of
from tflower_compiler.expr import Expr, sizes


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


def split_axis(kernel: Kernel, roots: list[Expr] | None = None) -> Kernel | None:
    """`kernel` with two axes for one that an index divides, such as heads into their groups."""
    for node in expr.walk(*roots or kernel.expressions):
        if node.op not in ("floordiv", "mod"):
            continue
        for old, factor in expr.terms_of(node.args[0])[0].items():
            inner = sizes.exact_quotient(node.data, sizes.gcd(node.data, factor))
            if inner is None or old not in kernel.domain or not sizes.is_at_most(0, inner):
                continue
            outer = sizes.exact_quotient(old.extent, inner)
            if outer is not None and 1 not in (inner, outer) and sizes.is_at_most(0, outer):
                axis, extents = kernel.domain.index(old), list(kernel.extents)
                extents[axis : axis + 1] = outer, inner
                index = list(domain_of(extents))
                index[axis : axis + 2] = [index[axis] * inner + index[axis + 1]]
                moved = kernel.rewritten(expr.substituter(dict(zip(kernel.domain, index))))
                return replace(moved, extents=tuple(extents))
    return None


def without_symbolic_divisions(kernel: Kernel) -> Kernel:
    """`kernel` with axes in the place of its divisions by symbolic sizes, as a reshape brings."""
    nodes = expr.walk(*kernel.expressions) if kernel.is_sized else ()
    divisions = [n for n in nodes if n.op in ("floordiv", "mod") and sizes.is_symbolic(n.data)]
    finer = split_axis(kernel, divisions) if divisions else None
    return kernel if finer is None else without_symbolic_divisions(finer)
