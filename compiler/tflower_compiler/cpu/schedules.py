"""Chooses each kernel's schedule, from its shapes and the vector unit alone."""

from __future__ import annotations

import math
from dataclasses import replace

from tflower_compiler import expr
from tflower_compiler.core.axes import merge_axes
from tflower_compiler.core.contractions import Contraction, load_of
from tflower_compiler.core.kernels import SET, Kernel
from tflower_compiler.core.rewriting import points
from tflower_compiler.cpu.llvm_expressions import is_library_call
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.cpu.tiles import choose_tile
from tflower_compiler.expr import Expr
from tflower_compiler.loops.elementary import POLYNOMIALS
from tflower_compiler.loops.reductions import contiguous_variable
from tflower_compiler.loops.schedule import Schedule

_FEWEST_PARALLEL_CYCLES = 6000
_ENOUGH_TASKS = 24
_LONGEST_UNROLLED_WINDOW = 9
_UNROLLED_PRODUCTS = 64
_SHORT_BODY = 12
_LONGEST_UNROLLED_TAIL = 8


def choose_schedule(kernel: Kernel, unit: VectorUnit) -> tuple[Kernel, Schedule]:
    """`kernel` with its axes in loop order, and its schedule."""
    kernel = merge_axes(kernel)
    contraction = Contraction.of(kernel)
    if (
        contraction is None
        or not kernel.unique
        or not _runs_along(contraction.node, contraction.column)
    ):
        kernel, schedule = _general(kernel, unit)
    elif contraction.is_depthwise:
        kernel, schedule = _depthwise(contraction, unit)
    else:
        kernel, schedule = _dense(contraction, unit)
    if kernel.combine != SET or not kernel.unique:
        schedule = replace(schedule, overlapping=frozenset())
    if not kernel.unique or estimated_cycles(kernel, unit) < _FEWEST_PARALLEL_CYCLES:
        schedule = replace(schedule, task_axes=0)
    return kernel, schedule


def _instructions(node: Expr) -> int:
    if not node.args or node.type is expr.INDEX:
        return 0
    return 200 if is_library_call(node) else 16 if node.op in POLYNOMIALS else 1


def estimated_cycles(kernel: Kernel, unit: VectorUnit) -> int:
    nodes = expr.walk(kernel.value)
    reductions = [node for node in nodes if node.op == "reduce"]
    terms = sum(points(node.variables) * points(node.args[1:]) for node in reductions)
    return (kernel.size * (sum(map(_instructions, nodes)) + 2) + terms) // unit.lanes


def _runs_along(reduction: Expr, axis: Expr) -> bool:
    """Whether the loads of `reduction` are contiguous, or fixed, in a vector along `axis`."""
    block, step = expr.fresh_variables([max(axis.extent // 4, 1), min(axis.extent, 4)])
    indices = (load.args[0] for load in expr.loads_in(reduction))
    aligned = (expr.substitute(index, {axis: block * step.extent + step}) for index in indices)
    return all(expr.stride_along(index, step) in (0, 1) for index in aligned)


def _task_axes(kernel: Kernel, tiles: tuple[int, ...], limit: int) -> int:
    """The fewest outer loops, up to `limit`, that make enough tasks to share out evenly."""
    counts = [-(-extent // tile) for extent, tile in zip(kernel.extents, tiles, strict=True)]
    return next((n for n in range(1, limit) if math.prod(counts[:n]) >= _ENOUGH_TASKS), limit)


def _has_long_tail(contraction: Contraction, rows: int) -> bool:
    tail = set(expr.walk(contraction.kernel.value)).difference(expr.walk(contraction.node))
    return rows > 1 and sum(map(_instructions, tail)) > _LONGEST_UNROLLED_TAIL


def _dense(contraction: Contraction, unit: VectorUnit) -> tuple[Kernel, Schedule]:
    kernel, column = contraction.kernel, contraction.column
    index = load_of(contraction.right).args[0]
    panels = [
        atom.data for atom in expr.terms_of(index)[0] if atom.op == "mod" and atom.args[0] is column
    ]
    tile = choose_tile(contraction, unit, columns=panels[0] if panels else None)
    batches, rows, columns = (
        [kernel.domain.index(variable) for variable in variables]
        for variables in (contraction.batches, contraction.rows, [column])
    )
    # Whichever operand the inner loop goes through should stay in the cache.
    weight_bytes = column.extent * points(contraction.depth) * 4
    rows_are_outer = weight_bytes <= unit.level2_bytes // 2
    groups = [batches, rows, columns] if rows_are_outer else [batches, columns, rows]
    tiles = (1, *tile) if rows_are_outer else (1, *tile[::-1])
    kernel = kernel.regrouped(groups)
    products = tile.rows * -(-tile.columns // unit.lanes)
    steps = contraction.depth[-1].extent
    unrolled = max(
        n for n in range(1, 5) if n == 1 or (steps % n == 0 and n * products <= _UNROLLED_PRODUCTS)
    )
    return kernel, Schedule(
        tiles,
        task_axes=_task_axes(kernel, tiles, 3) if rows_are_outer else 3,
        vector_axis=2 if rows_are_outer else 1,
        lanes=unit.lanes,
        overlapping=frozenset([1 if rows_are_outer else 2]),
        unrolled=(unrolled,),
        loops_over_tail=_has_long_tail(contraction, tile.rows),
    )


def _best_divisor(extent: int, limit: int) -> int:
    """The tile of at most `limit` that wastes the least when the last one overlaps."""
    return min(range(1, min(extent, limit) + 1), key=lambda size: -(-extent // size) * (size + 2))


def _depthwise(contraction: Contraction, unit: VectorUnit) -> tuple[Kernel, Schedule]:
    """The weights stay in registers while a patch of the image streams past them."""
    kernel, rank = contraction.kernel, len(contraction.kernel.extents)
    window = [variable.extent for variable in contraction.depth]
    if math.prod(window) > _LONGEST_UNROLLED_WINDOW:
        window = window[-1:] if window[-1] <= _LONGEST_UNROLLED_WINDOW else []
    room = unit.registers - math.prod(window) - 2
    tiles = [1] * (rank - 1) + [min(unit.lanes, kernel.extents[-1])]
    if rank > 1:
        tiles[-2] = _best_divisor(kernel.extents[-2], min(room, 8))
    if rank > 2 and len(window) > 1 and 2 * tiles[-2] <= room:
        tiles[-3] = 2
    return kernel, Schedule(
        tuple(tiles),
        task_axes=_task_axes(kernel, tuple(tiles), rank),
        vector_axis=rank - 1,
        lanes=unit.lanes,
        overlapping=frozenset(range(rank)),
        unrolled=tuple(window),
        streams_input=True,
        loops_over_tail=_has_long_tail(contraction, math.prod(tiles[:-1])),
    )


def _general(kernel: Kernel, unit: VectorUnit) -> tuple[Kernel, Schedule]:
    nodes, rank = expr.walk(*kernel.expressions), len(kernel.extents)
    widest = max(node.type.size for node in nodes if node.type is not expr.INDEX)
    lanes = 1 if any(map(is_library_call, nodes)) else unit.bytes // widest
    if rank == 0:
        return kernel, Schedule((), lanes=lanes)
    last = kernel.domain[-1]
    reductions = [node for node in nodes if node.op == "reduce"]
    per_element = [node for node in reductions if last in node.variables]
    is_vector = kernel.unique or expr.stride_along(kernel.position, last) == 1
    for node in per_element:
        along = contiguous_variable(node)
        if (
            along is not None
            and along.extent > min(last.extent, lanes) // 2
            and (not _runs_along(node, last) or last.extent < 4)
        ):
            is_vector = False
    is_short = len(nodes) <= _SHORT_BODY or bool(per_element)
    width = (lanes if is_vector else 1) * (4 if is_short and lanes > 1 and kernel.unique else 1)
    if width > lanes and last.extent % width:
        width = (
            lanes * next(n for n in (3, 2, 1) if n == 1 or last.extent % (n * lanes) == 0)
            if is_vector
            else width
        )
    tiles = (1,) * (rank - 1) + (min(width, last.extent),)
    has_row_reduction = len(per_element) < len(reductions)
    windows = [node.args[-1].extent for node in per_element if is_vector]
    return kernel, Schedule(
        tiles,
        task_axes=_task_axes(kernel, tiles, rank - has_row_reduction),
        vector_axis=rank - 1 if is_vector else None,
        lanes=lanes,
        overlapping=frozenset([rank - 1]),
        unrolled=(windows[0],) if len(windows) == 1 and windows[0] <= 3 else (),
    )
