"""Fuses the kernels of an attention into one, so that no tensor holds its scores.

Ordinary fusion leaves a chain: a contraction with the mask as its tail, the maps of a softmax, and
a second contraction. This pass substitutes them into the last, with the transposes and repeats that
feed them, and keeps the result if `attention.Attention` recognises it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator

from tflower_compiler import expr, ir
from tflower_compiler.core import rewriting, tensors
from tflower_compiler.core.attention import Attention
from tflower_compiler.core.axes import merge_axes, split_axis
from tflower_compiler.core.fusion import has_contraction
from tflower_compiler.core.kernels import MAP, SCATTER, SET, Kernel, inputs_of
from tflower_compiler.core.rewriting import points, underlying
from tflower_compiler.expr import TRUE, Expr, sizes
from tflower_compiler.expr.sizes import typical

_FEWEST_KEYS = 16
"""With fewer keys, a row's scores are less than the widest vector, and no larger than its query."""
_WIDEST_HEAD = 512
"""The most elements of a key or a value. A task keeps several of each on its thread's stack."""
_LONGEST_CHAIN = 8
"""The most kernels from one product to the other. A softmax that is written out leaves up to 5."""
_MOST_LIGHT_STEPS = 12
"""A map with more operations is not computed again for each head or tile of rows.

A judgement: the comparisons of a sliding window with padding are within it.
"""
_ARITHMETIC = ("add", "sub", "mul", "neg", "abs", "min", "max", "and", "or", "xor")
_LIGHT = frozenset([*_ARITHMETIC, "eq", "ne", "lt", "le", "select", "cast", "bitcast", "load"])
_SOFTMAX = frozenset(["max", "add"])
"""The kinds of its reductions."""

_Chain = tuple[tuple[int, Kernel], ...]
"""Kernels that read and make numbered tensors. The first is the one that takes in the others."""


@ir.register_pass("core-fuse-attention")
def fuse_attention(module: ir.Module, *, fewest_scores: int = 0) -> ir.Module:
    """Put the two products of an attention and the softmax between them into one kernel."""
    # The layers of a model have equal chains.
    fused, numbered = functools.cache(_fused), functools.cache(_numbered)
    for op in rewriting.kernel_ops(module):
        spine = _spine(op) if _is_contraction(op) else []
        if spine and typical(spine[-1].types[0].size) >= fewest_scores:
            _fuse(spine, fused, numbered)
    for function in ir.functions(module).values():
        ir.remove_dead_ops(function.body.block)
    return module


def _fuse(
    spine: list[ir.Op],
    fused: Callable[[_Chain], Kernel | None],
    numbered: Callable[[Kernel, tuple[int, ...]], Kernel],
) -> None:
    last, feeders = spine[0], _light_feeders(spine)
    numbers: dict[ir.SSAValue, int] = {}

    def link(op: ir.Op) -> tuple[int, Kernel]:
        values = map(underlying, [op.results[0], *inputs_of(op).values()])
        made, *read = (numbers.setdefault(value, len(numbers)) for value in values)
        return made, numbered(Kernel.of(op), tuple(read))

    for ops in [*spine, *feeders], spine:
        if (kernel := fused(tuple(map(link, ops)))) is not None:
            for op in ops[1:]:
                last.take_nodes(op)
            kernel = kernel.reading(dict(enumerate(numbers)))
            rewriting.replace_with(last, functools.partial(rewriting.emit_like, last, kernel))
            return


def _is_contraction(op: ir.Op) -> bool:
    value = op["value"].expression
    return value.nesting == 1 and has_contraction(value)


def _producers(op: ir.Op) -> Iterator[ir.Op]:
    """The kernels beside `op` that make, each on its own, a tensor that it loads from."""
    for operand in inputs_of(op).values():
        owner = underlying(operand).owner
        if not isinstance(owner, ir.Op) or owner.parent is not op.parent:
            continue
        if owner.name == MAP or (owner.name == SCATTER and is_whole(owner)):
            yield owner


def is_whole(scatter: ir.Op) -> bool:
    """Whether a scatter writes every element of its result."""
    is_plain = scatter["unique"] and scatter["combine"] == SET
    is_full = math.prod(scatter["extents"]) == scatter.types[0].size
    return is_plain and is_full and scatter["valid"].expression is TRUE


def _reads_weights(op: ir.Op) -> bool:
    """Whether a contraction has a constant side. Those are packed and shared, which pays more."""
    sources = inputs_of(op)
    loads = expr.loads_in(*expr.reductions_in(op["value"].expression))
    return any(tensors.Tensor(underlying(sources[x.data])).literal is not None for x in loads)


def _spine(last: ir.Op) -> list[ir.Op]:
    """The kernels from the contraction `last` back to another, if only it needs their results."""

    @functools.cache
    def behind(op: ir.Op, room: int) -> tuple[ir.Op, ...]:
        if has_contraction(op["value"].expression):
            return (op,) if _is_contraction(op) else ()
        paths = [behind(producer, room - 1) for producer in _producers(op)] if room else []
        first = next((path[-1] for path in paths if path), None)
        inner = [step for path in paths if path[-1:] == (first,) for step in path[:-1]]
        return () if first is None else (op, *dict.fromkeys(inner), first)

    for producer in () if _reads_weights(last) else _producers(last):
        spine = [last, *behind(producer, _LONGEST_CHAIN)]
        readers = (use.operation for op in spine[1:] for use in rewriting.uses_of(op.results[0]))
        reductions = expr.reductions_in(*(op["value"].expression for op in spine[1:-1]))
        if {node.data for node in reductions} >= _SOFTMAX and set(readers) <= set(spine):
            return [] if _reads_weights(spine[-1]) else spine
    return []


def _light_feeders(spine: list[ir.Op]) -> list[ir.Op]:
    """The maps that only move, convert or spread what `spine` reads, as for grouped heads."""
    ops = list(spine)
    for op in itertools.islice(ops, 4 * _LONGEST_CHAIN):
        for producer in _producers(op):
            if producer not in ops and _is_light(producer):
                ops.append(producer)
    return ops[len(spine) :]


def _is_light(op: ir.Op) -> bool:
    nodes = expr.walk(op["value"].expression)
    steps = [node for node in nodes if node.args and node.type is not expr.INDEX]
    if op.name != MAP or len(steps) > _MOST_LIGHT_STEPS or not {n.op for n in steps} <= _LIGHT:
        return False
    loads = [node for node in steps if node.op == "load" and node.variables]
    if any(load.variables for load in expr.loads_in(*(load.args[0] for load in loads))):
        return False
    read = sum(points(load.variables) * load.type.size for load in loads)
    return len(loads) == 1 or typical(read) < typical(op.types[0].nbytes)


def _numbered(kernel: Kernel, numbers: tuple[int, ...]) -> Kernel:
    return kernel.reading({f"in{n}": number for n, number in enumerate(numbers)})


def _fused(chain: _Chain) -> Kernel | None:
    (_, last), *others = chain
    producers = {number: dense for number, kernel in others if (dense := _dense(kernel))}

    @functools.cache
    def written_out(node: Expr) -> Expr:
        if node.op == "reduce":
            body, index = expr.open_reduction(node)
            return expr.close_reduction(node.data, written_out(body), index)
        if node.op == "load" and node.data in producers and node.args[1] is TRUE:
            producer = producers[node.data]
            index = list(expr.unflatten(node.args[0], producer.extents))
            return written_out(expr.substitute(producer.value, dict(zip(producer.domain, index))))
        return expr.rebuild(node, [written_out(arg) for arg in node.args])

    kernel = last.rewritten(written_out)
    while (finer := split_axis(kernel)) is not None:
        kernel = finer
    attention = Attention.of(kernel := merge_axes(kernel))
    return kernel if attention is not None and _is_worthwhile(attention) else None


def _dense(kernel: Kernel) -> Kernel | None:
    """`kernel` with its axes in the order of its result, if it only permutes them."""
    while (finer := split_axis(kernel, [kernel.position])) is not None:
        kernel = finer
    strides, _ = expr.terms_of(kernel.position)
    order = sorted(
        range(len(kernel.extents)), key=lambda n: -typical(strides.get(kernel.domain[n], 0))
    )
    permuted = kernel.regrouped([[axis] for axis in order])
    return permuted if permuted.is_dense else None


def can_stream(attention: Attention) -> bool:
    """Whether it always has a key, and its heads have one size, which fits a task's stack."""
    widths = attention.depth.extent, points(attention.columns)
    is_narrow = not sizes.any_symbolic(widths) and max(widths) <= _WIDEST_HEAD
    return is_narrow and sizes.is_at_most(1, attention.place.extent)


def _is_worthwhile(attention: Attention) -> bool:
    """Vectors must be able to read the keys and the values where they lie."""
    axes = [attention.place, attention.depth, *attention.columns[-1:]]
    indices = [load.args[0] for load in expr.loads_in(attention.key, attention.value)]
    return (
        typical(attention.place.extent) >= _FEWEST_KEYS
        and can_stream(attention)
        and all(expr.stride_along(index, axis) is not None for index in indices for axis in axes)
    )
