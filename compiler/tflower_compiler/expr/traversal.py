"""Walks, rewrites and reductions: everything that has to respect bound variables."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tflower_compiler.expr.algebra import ON_BOOLEANS, apply, bitcast, cast, select
from tflower_compiler.expr.indices import with_atoms
from tflower_compiler.expr.nodes import Expr, const, load, node, variable
from tflower_compiler.expr.scalars import BF16, BOOL, F16, F32, REDUCTIONS, identity_of

_fresh_numbers = itertools.count()

# No function here that calls itself is a closure. One would be a cycle, and keep all that it has
# visited until Python's collector runs.


def walk(*roots: Expr) -> list[Expr]:
    """Each node under `roots` once, operands before their users."""
    order: dict[Expr, None] = {}
    _add_nodes(roots, order)
    return list(order)


def _add_nodes(roots: Iterable[Expr], order: dict[Expr, None]) -> None:
    for expr in roots:
        if expr not in order:
            if expr.args:
                _add_nodes(expr.args, order)
            order[expr] = None


def loads_in(*roots: Expr) -> list[Expr]:
    order: dict[Expr, None] = {}
    _add_loading(roots, order)
    return [expr for expr in order if expr.op == "load"]


def _add_loading(roots: Iterable[Expr], order: dict[Expr, None]) -> None:
    for expr in roots:
        if expr.has_load and expr not in order:
            _add_loading(expr.args, order)
            order[expr] = None


def reductions_in(*roots: Expr) -> list[Expr]:
    return [expr for expr in walk(*(root for root in roots if root.nesting)) if expr.op == "reduce"]


def rebuild(expr: Expr, args: Sequence[Expr]) -> Expr:
    """`expr` with other operands, simplified again."""
    if tuple(args) == expr.args:
        return expr
    match expr.op:
        case "affine":
            return with_atoms(expr, args)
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
    return functools.partial(_rewritten, rule, {})


def _rewritten(rule: Callable[[Expr], Expr | None], done: dict[Expr, Expr], expr: Expr) -> Expr:
    if expr not in done:
        rebuilt = expr
        if expr.args:
            rebuilt = rebuild(expr, [_rewritten(rule, done, arg) for arg in expr.args])
        # A node that simplifies to one of its operands has been through the rule already.
        replaced = rule(rebuilt) if rebuilt.op == expr.op else None
        done[expr] = rebuilt if replaced is None else replaced
    return done[expr]


def replaced(root: Expr, values: Mapping[Expr, Expr]) -> Expr:
    """`root` with `values` in the place of some nodes. Unlike a rewriter it goes from the top."""
    done = dict(values)

    def visit(expr: Expr) -> Expr:
        if expr not in done:
            done[expr] = rebuild(expr, list(map(visit, expr.args)))
        return done[expr]

    return visit(root)


def source_renamer(sources: Mapping[Any, Any]) -> Callable[[Expr], Expr]:
    """Makes loads read other sources. Nothing can simplify, so this is quicker than a rewriter."""
    return functools.partial(_renamed, sources, {})


def _renamed(sources: Mapping[Any, Any], done: dict[Expr, Expr], expr: Expr) -> Expr:
    if not expr.has_load:
        return expr
    if expr not in done:
        args = []
        for arg in expr.args:
            args.append(_renamed(sources, done, arg) if arg.has_load else arg)
        data = sources[expr.data] if expr.op == "load" else expr.data
        done[expr] = node(expr.op, expr.type, tuple(args), data, (expr.low, expr.high))
    return done[expr]


def substituter(values: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """Replaces free variables, all at once. Keys that are constants are ignored."""
    done = {key: value for key, value in values.items() if key.op != "const" and key is not value}
    return functools.partial(_substituted, frozenset(done), done)


def _substituted(replaced: frozenset[Expr], done: dict[Expr, Expr], expr: Expr) -> Expr:
    if expr in done:
        return done[expr]
    if replaced.isdisjoint(expr.variables):
        return expr
    op, args = expr.op, expr.args
    if op == "reduce" and not replaced.isdisjoint(args[1:]):
        result = substitute(expr, {key: done[key] for key in replaced & expr.variables})
    elif op == "select" and (condition := _substituted(replaced, done, args[0])).op == "const":
        result = _substituted(replaced, done, args[1 if condition.data else 2])
    else:
        new = []
        for arg in args:
            if arg in done:
                new.append(done[arg])
            elif replaced.isdisjoint(arg.variables):
                new.append(arg)
            else:
                new.append(_substituted(replaced, done, arg))
        result = rebuild(expr, new)
    done[expr] = result
    return result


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
