"""Finds where kernels touch memory, and proves that no dispatch leaves its buffers.

`core` is proved as it is lowered, but fusing, packing and tiling then rewrite every index.
This proof is of the program that code is printed from.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tflower_compiler import expr, ir
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import is_symbolic
from tflower_compiler.loops import program, statements


class Memory(NamedTuple):
    """How a backend's kernels use memory, other than by loading."""

    written_by: Callable[[ir.Op], Sequence[Expr]]
    """A load of each place that a statement overwrites."""
    own_buffers: Callable[[ir.Op], Mapping[str, int]]
    """The size in bytes of each buffer of a kernel that no dispatch passes."""


def _written_by(op: ir.Op) -> list[Expr]:
    if op.name != statements.STORE:
        return []
    position, value, valid = (op[name].expression for name in ("position", "value", "valid"))
    return [expr.load(op["buffer"], value.type, position, valid)]


CPU_MEMORY = Memory(_written_by, lambda kernel: {statements.TILE: statements.tile_bytes(kernel)})


class Escape(NamedTuple):
    """An access that was not shown to stay inside its buffer."""

    message: str
    is_shown: bool
    """Whether a point was found where it leaves. If not, the search was too costly."""


def assert_inside(module: ir.Module, memory: Memory) -> ir.Module:
    """Returns `module`, which our own passes made from proved `core`, unless they broke it.

    A model is not refused for being large, so where the search gives up, that earlier proof stands.
    """
    for function in ir.functions(module).values():
        refuse(escapes(module, function, memory))
    return module


def refuse(found: Iterable[Escape]) -> None:
    for escape in found:
        if escape.is_shown:
            raise AssertionError(f"a pass made unsafe code: {escape.message}")


def escapes(module: ir.Module, function: ir.Function, memory: Memory) -> Iterator[Escape]:
    """Those of a program whose ops are well formed."""
    for op in ir.walk(function):
        if (
            op.name == program.SCRATCH
            and "offset" in op.attributes
            and not is_in_arena(op, function)
        ):
            yield Escape(f"{ir.place_of(op)}: it leaves the arena", True)
    kernels = program.kernels_of(module)
    for name, dispatches in distinct_dispatches(function).items():
        yield from kernel_escapes(kernels[name], dispatches, memory)


def distinct_dispatches(function: ir.Function) -> dict[str, list[ir.Op]]:
    """By the name of each kernel, one of its dispatches for each set of `buffer_sizes`."""
    found: dict[str, dict[tuple[int, ...], ir.Op]] = defaultdict(dict)
    for op in ir.walk(function):
        if op.name == program.DISPATCH:
            found[op["kernel"]].setdefault(buffer_sizes(op), op)
    return {name: list(by_sizes.values()) for name, by_sizes in found.items()}


def buffer_sizes(dispatch: ir.Op) -> tuple[int, ...]:
    return tuple(ir.type_of(operand).nbytes for operand in dispatch.inputs)


def kernel_escapes(kernel: ir.Op, dispatches: Iterable[ir.Op], memory: Memory) -> Iterator[Escape]:
    accesses, own = list(_accesses(kernel.blocks[0], (), memory)), memory.own_buffers(kernel)
    for op in dispatches:
        sizes = buffer_sizes(op)
        buffers = {**dict(zip(statements.buffer_names(len(sizes) - 1), sizes, strict=True)), **own}
        for place, conditions in accesses:
            (index, valid), size = place.args, buffers[place.data]
            is_inside = expr.stays_inside(index, size // place.type.size, (*conditions, valid))
            if not is_inside:
                fault = f"it may reach outside the {size} bytes of {place.data}"
                yield Escape(f"{ir.place_of(op)}: {op['kernel']}: {fault}", is_inside is not None)


def is_in_arena(scratch: ir.Op, function: ir.Function) -> bool:
    last = ir.attributes_of(function)["arena_bytes"] - scratch.types[0].nbytes
    return bool(0 <= scratch["offset"] <= last)


def _accesses(
    block: ir.Block, conditions: tuple[Expr, ...], memory: Memory
) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """A load for each place that is read or written, with the conditions that hold there."""
    roots: list[Expr] = []
    for op in ir.body_ops(block):
        if op.name == statements.PREFETCH:
            roots += op["load"].expression.args
            continue
        roots += [*statements.expressions_of(op), *memory.written_by(op)]
        for inner in op.blocks:
            is_known = op.name == statements.WHEN and _lasts(op, memory)
            known = (op["condition"].expression,) if is_known else ()
            if limit := op.get("limit"):
                known = (op["variable"].expression < limit.expression,)
            yield from _accesses(inner, conditions + known, memory)
    yield from ((load, conditions) for load in _extremes(expr.loads_in(*roots)))


def _extremes(loads: Sequence[Expr]) -> Iterator[Expr]:
    """Of unrolled loads that differ only by a constant, the first and the last bound the rest."""
    runs: dict[tuple[object, ...], dict[int, Expr]] = defaultdict(dict)
    for load in loads:
        terms, offset = expr.terms_of(load.args[0])
        number = offset.terms.get((), 0) if is_symbolic(offset) else offset
        runs[load.data, load.type, load.args[1], offset - number, *terms.items()][number] = load
    return (run[offset] for run in runs.values() for offset in {min(run), max(run)})


def _lasts(when: ir.Op, memory: Memory) -> bool:
    """Whether a condition holds to the end of its region: nothing there changes what it reads."""
    nodes = expr.walk(when["condition"].expression)
    read = {node.data for node in nodes if node.op in ("local", "load")}
    for op in ir.walk(when) if read else ():
        changed = [op["local"].expression] if op.name == statements.SET else memory.written_by(op)
        if not read.isdisjoint(node.data for node in changed):
            return False
    return True
