"""Walks, rewrites and reductions: everything that has to respect bound variables."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tflower_compiler.expr.algebra import ON_BOOLEANS, apply, bitcast, cast, select
from tflower_compiler.expr.indices import linear
from tflower_compiler.expr.nodes import Expr, const, load, node, variable
from tflower_compiler.expr.scalars import BF16, BOOL, F16, F32, REDUCTIONS, identity_of

_fresh_numbers = itertools.count()


def walk(*roots: Expr) -> list[Expr]:
    """Each node under `roots` once, operands before their users."""
    order: dict[Expr, None] = {}

    def visit(expr: Expr) -> None:
        for arg in expr.args:
            if arg not in order:
                visit(arg)
        order[expr] = None

    for root in roots:
        visit(root)
    return list(order)


def loads_in(*roots: Expr) -> list[Expr]:
    return [expr for expr in walk(*roots) if expr.op == "load"]


def reductions_in(*roots: Expr) -> list[Expr]:
    return [expr for expr in walk(*roots) if expr.op == "reduce"]


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """`expr` with other operands, simplified again."""
    if tuple(args) == expr.args:
        return expr
    match expr.op:
        case "affine":
            return linear(zip(args, expr.data, strict=False), expr.data[-1])
        case "floordiv":
            return args[0] // expr.data
        case "mod":
            return args[0] % expr.data
        case "load":
            return load(expr.data, expr.type, *args)
        case "select":
            return select(*args)
        case "cast":
            return cast(args[0], expr.type)
        case "bitcast":
            return bitcast(args[0], expr.type)
        case "reduce" | "local":
            return node(expr.op, expr.type, tuple(args), expr.data)
    return apply(expr.op, *args)


def rewriter(rule: Callable[[Expr], Expr | None]) -> Callable[[Expr], Expr]:
    """Applies `rule` to each node, operands first, remembering its results between calls.

    A rule that brings in new reductions must use `open_reduction` instead.
    """
    done: dict[Expr, Expr] = {}

    def rewrite(expr: Expr) -> Expr:
        if expr not in done:
            rebuilt = rebuild(expr, [rewrite(arg) for arg in expr.args])
            # A node that simplifies to one of its operands has been through the rule already.
            replaced = rule(rebuilt) if rebuilt.op == expr.op else None
            done[expr] = rebuilt if replaced is None else replaced
        return done[expr]

    return rewrite


def source_renamer(sources: Mapping[Any, Any]) -> Callable[[Expr], Expr]:
    """Makes loads read other sources. Nothing can simplify, so this is quicker than a rewriter."""
    done: dict[Expr, Expr] = {}

    def rename(expr: Expr) -> Expr:
        if expr.args and expr not in done:
            args = tuple(map(rename, expr.args))
            data = sources[expr.data] if expr.op == "load" else expr.data
            is_same = data is expr.data and args == expr.args
            done[expr] = (
                expr if is_same else node(expr.op, expr.type, args, data, (expr.low, expr.high))
            )
        return done.get(expr, expr)

    return rename


def substituter(values: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """Replaces free variables, all at once. Keys that are constants are ignored."""
    done = {key: value for key, value in values.items() if key.op != "const" and key is not value}
    replaced = frozenset(done)

    def visit(expr: Expr) -> Expr:
        if replaced.isdisjoint(expr.variables):
            return expr
        if expr not in done:
            if expr.op == "reduce" and not replaced.isdisjoint(expr.args[1:]):
                visible = {key: done[key] for key in replaced & expr.variables}
                done[expr] = substituter(visible)(expr)
            elif expr.op == "select" and (condition := visit(expr.args[0])).is_const:
                done[expr] = visit(expr.args[1 if condition.data else 2])
            else:
                done[expr] = rebuild(expr, [visit(arg) for arg in expr.args])
        return done[expr]

    return visit


def substitute(expr: Expr, values: Mapping[Expr, Expr]) -> Expr:
    return substituter(values)(expr)


def fresh_variables(extents: Iterable[int]) -> list[Expr]:
    """Variables that no other expression has."""
    return [variable(f"v{next(_fresh_numbers)}", extent) for extent in extents]


def reduce(kind: str, extents: Sequence[int], body: Callable[..., Expr]) -> Expr:
    """Combines `body(*index)` over every index of `extents`, in no particular order."""
    index = fresh_variables(extents)
    return close_reduction(kind, body(*index), index)


def close_reduction(kind: str, body: Expr, index: Sequence[Expr]) -> Expr:
    """Binds the variables `index` in `body`, naming them so that equal reductions are one node."""
    if body.type in (F16, BF16):
        return cast(close_reduction(kind, cast(body, F32), index), body.type)
    if body.type is BOOL:
        kind = ON_BOOLEANS.get(REDUCTIONS[kind], kind)
    bound = [item for item in index if item.op != "const"]
    if any(item.extent == 0 for item in bound):
        return const(identity_of(REDUCTIONS[kind], body.type), body.type)
    if not bound:
        return body
    names = {item: variable(f"r{body.nesting}_{n}", item.extent) for n, item in enumerate(bound)}
    return node("reduce", body.type, (substitute(body, names), *names.values()), kind)


def reduce_lanes(kind: str, vector: Expr) -> Expr:
    """Combines the lanes of `vector` into a scalar."""
    lane = vector.lane
    assert lane is not None
    return node("reduce", vector.type, (vector, lane), kind)


def open_reduction(reduction: Expr) -> tuple[Expr, list[Expr]]:
    """The body of `reduction` over fresh variables, and those variables."""
    body, *bound = reduction.args
    index = fresh_variables(item.extent for item in bound)
    return substitute(body, dict(zip(bound, index, strict=True))), index
