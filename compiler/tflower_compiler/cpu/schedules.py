"""Chooses each kernel's schedule, from its shapes and the vector unit alone."""

from __future__ import annotations

import math
from dataclasses import replace

from tflower_compiler import expr
from tflower_compiler.core.axes import merge_axes, without_symbolic_divisions
from tflower_compiler.core.contractions import Contraction
from tflower_compiler.core.kernels import SET, Kernel, domain_of
from tflower_compiler.core.rewriting import points
from tflower_compiler.cpu.llvm_expressions import is_library_call
from tflower_compiler.cpu.plans import Plan
from tflower_compiler.cpu.targets import VectorUnit
from tflower_compiler.cpu.tiles import has_fields, innermost_sums, plan_of, split_rows
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import (
    any_symbolic,
    bounds,
    is_at_most,
    is_symbolic,
    maximum,
    typical,
)
from tflower_compiler.loops import statements
from tflower_compiler.loops.elementary import has_polynomial
from tflower_compiler.loops.nests import SMALL_TILE
from tflower_compiler.loops.reductions import outermost_reductions
from tflower_compiler.loops.schedule import SQUARE, STEP, Schedule, counters
from tflower_compiler.loops.vector_reductions import contiguous_variable

_FEWEST_PARALLEL_CYCLES = 6000
"""A kernel that is estimated to take fewer cycles runs on one thread.

This is about 2 µs, the order of handing tasks to other cores and waiting for them. A higher limit
was tried without gain.
"""
_ENOUGH_TASKS = 24
"""Loops are shared among threads until there are so many tasks.

A judgement: they divide evenly among 2, 3, 4, 6, 8 or 12 threads, and more make each shorter.
"""
_LONGEST_UNROLLED_WINDOW = 9
"""The most taps of a depthwise window whose weights stay in registers.

Those of a 3x3 window leave room for sums even in the 16 registers of AVX2.
"""
_UNROLLED_PRODUCTS = 64
"""The most vector products in one iteration of a contraction.

A judgement: the loop's own two instructions then count for little, and more only slow LLVM down.
"""
_SHORT_BODY = 6
"""A kernel of at most so many instructions for each vector takes several vectors an iteration.

A judgement: the loop's own two instructions would otherwise be a quarter of it or more.
"""
_CHAINS = 4
"""The most vectors or steps of an iteration that is unrolled to hide latency.

A float addition takes up to 4 cycles on the x86 and Arm cores that we schedule for.
"""
_LINE_BYTES = 64
"""The cache line of x86 processors and of Arm's Cortex-A and Neoverse cores."""
_MOST_PREFETCHES = 8
"""The most lines that an iteration prefetches from one tensor.

A judgement: a core tracks only a dozen or two misses at once, and the loads need some of those.
"""
_FEWEST_PREFETCHING_CYCLES = 100_000
"""A contraction that is estimated to take fewer cycles does not prefetch.

A judgement: its operands are small enough to be in a cache already.
"""
_SHORTEST_VECTOR = 4
"""An axis is too short for vectors below this: the 32-bit lanes of the narrowest unit."""
_SCATTERED_TOGETHER = 4
"""The elements in a tile of `_scattering`. With 8, histograms were no faster on a Zen 5."""
_MOST_UNROLLED_CHOICES = 36
"""The most points that `_selecting_axes` unrolls: the 6x6 patch of Winograd's F(4x4, 3x3)."""
_LONGEST_UNROLLED_TAIL = 8
"""A tail of more instructions runs in a loop over the tile's rows.

A judgement: a bias, a residual and a clamp are within it. An int8 rescale is not, and unrolled it
made up most of a model's code and compile time.
"""
_LONGEST_SHALLOW_TAIL = 32
"""The same after a short sum, where the loop would cost a tenth. It covers a rescale or a swish."""
_MOST_SHALLOW_STEPS = 64
"""The steps of such a sum. With 100, MobileNetV2 in int8 was no faster on a Zen 5."""


def choose_schedule(kernel: Kernel, unit: VectorUnit) -> tuple[Kernel, Schedule]:
    """`kernel` with its axes in loop order, and its schedule."""
    kernel = merge_axes(kernel)
    contraction = Contraction.of(kernel) or Contraction.of_decoding(kernel)
    if (
        contraction is None
        or not kernel.unique
        or not _runs_along(contraction.node, contraction.column)
    ):
        kernel, schedule = _general(without_symbolic_divisions(kernel), unit)
    elif contraction.is_depthwise:
        kernel, schedule = _depthwise(contraction, unit)
    else:
        kernel, schedule = _dense(contraction, unit)
    if kernel.combine != SET or not kernel.unique:
        schedule = replace(schedule, overlapping=frozenset())
    if not kernel.unique or is_at_most(surplus_cycles(kernel, unit), -1):
        schedule = replace(schedule, task_axes=0)
    return kernel, schedule


def surplus_cycles(kernel: Kernel, unit: VectorUnit) -> int:
    """Negative for a kernel that is too short to share among threads."""
    return estimated_cycles(kernel, unit) - _FEWEST_PARALLEL_CYCLES


def _instructions(node: Expr) -> int:
    """A rough count of the instructions of `node`, for a vector: libm takes one lane at a time."""
    if not node.args or node.type is expr.INDEX:
        return 0
    return 200 if is_library_call(node) else 16 if has_polynomial(node) else 1


def estimated_cycles(kernel: Kernel, unit: VectorUnit) -> int:
    nodes = expr.walk(kernel.value)
    reductions = [node for node in nodes if node.op == "reduce"]
    terms = sum(points(node.variables) * points(node.args[1:]) for node in reductions)
    return (kernel.size * (sum(map(_instructions, nodes)) + 2) + terms) // unit.lanes


def _runs_along(reduction: Expr, axis: Expr) -> bool:
    """Whether the loads of `reduction` are contiguous, or fixed, in a vector along `axis`."""
    block, step = expr.fresh_variables([maximum(axis.extent // 4, 1), min(typical(axis.extent), 4)])
    indices = (load.args[0] for load in expr.loads_in(reduction))
    aligned = (expr.substitute(index, {axis: block * step.extent + step}) for index in indices)
    return all(expr.stride_along(index, step) in (0, 1) for index in aligned)


def _task_axes(kernel: Kernel, tiles: tuple[int, ...], limit: int) -> int:
    """The fewest outer loops, up to `limit`, that make enough tasks to share out evenly."""
    counts = [
        -(-typical(extent) // tile) for extent, tile in zip(kernel.extents, tiles, strict=True)
    ]
    return next((n for n in range(1, limit) if math.prod(counts[:n]) >= _ENOUGH_TASKS), limit)


def _has_long_tail(contraction: Contraction, rows: int) -> bool:
    tail = set(expr.walk(contraction.kernel.value)).difference(expr.walk(contraction.node))
    is_shallow = typical(points(contraction.depth)) <= _MOST_SHALLOW_STEPS
    longest = _LONGEST_SHALLOW_TAIL if is_shallow else _LONGEST_UNROLLED_TAIL
    return rows > 1 and sum(map(_instructions, tail)) > longest


def _dense(contraction: Contraction, unit: VectorUnit) -> tuple[Kernel, Schedule]:
    """Schedules a matrix product or a convolution as loops around one register tile."""
    kernel, column = contraction.kernel, contraction.column
    tile = plan_of(contraction, unit)
    # Where whole groups of rows are left out, a task is one group, and starts with its test.
    tested = [axis for axis in contraction.rows if axis in kernel.valid.variables]
    groups = tested if contraction.rows[-1:] != tested[-1:] else []
    row_variables = [axis for axis in contraction.rows if axis not in set(groups)]
    outer, inner = split_rows(contraction, row_variables)
    height, rows_are_outer = typical(points(row_variables)), tile.rows_are_outer
    tile = tile._replace(rows=min(tile.rows, bounds(points(inner))[1]))
    batches, rows = [*contraction.batches, *groups], [*([axis] for axis in outer), inner]
    order = [batches, *rows, [column]] if rows_are_outer else [batches, [column], *rows]
    kernel = kernel.regrouped([list(map(kernel.domain.index, axes)) for axes in order])
    row_axis, column_axis = (len(rows), len(rows) + 1) if rows_are_outer else (len(rows) + 1, 1)
    sides = {row_axis: tile.rows, column_axis: tile.columns}
    tiles = tuple(sides.get(axis, 1) for axis in range(len(order)))
    unrolled = _unrolled_steps(contraction, tile, unit)
    schedule = Schedule(
        tiles,
        task_axes=1 if groups else len(tiles),
        vector_axis=column_axis,
        lanes=unit.lanes,
        overlapping=frozenset([row_axis]),
        unrolled=unrolled,
        loops_over_tail=_has_long_tail(contraction, tile.rows),
    )
    steps = points(contraction.depth) // (
        math.prod(unrolled) if contraction.node.nesting == 1 else 1
    )
    is_long = not groups and typical(estimated_cycles(kernel, unit)) >= _FEWEST_PREFETCHING_CYCLES
    if is_long and height > tile.rows and not any_symbolic([steps, column.extent]):
        ahead = _next_rows if rows_are_outer else _next_panel
        schedule = replace(schedule, prefetches=ahead(kernel, schedule, steps))
    return kernel, schedule


def _per_column(load: Expr, kernel: Kernel) -> int:
    """How many elements `load` reads for one result."""
    return points(load.variables.difference(kernel.domain))


def _unrolled_steps(contraction: Contraction, tile: Plan, unit: VectorUnit) -> tuple[int, ...]:
    sums = innermost_sums(contraction)
    *_, last = depth = sums[0].args[1:]
    # The fields of a word are all taken at once, so that their shifts are constants.
    fields = (last.extent,) if has_fields(contraction) else ()
    if fields and len(depth) == 1:
        return fields
    # LLVM loads the weights of all unrolled steps at once, so they need registers too.
    vectors, rows = -(-tile.columns // unit.lanes), tile.rows * len(sums)
    most = min(
        (unit.registers - 3) // vectors - rows, _UNROLLED_PRODUCTS // (rows * vectors), _CHAINS
    )
    # Products that wait to be added need registers too, which a tile of blocks has not left.
    is_crowded = contraction.node.nesting > 1 and not unit.dot_accumulates
    most = 1 if is_crowded else most // math.prod(fields)
    extent = depth[-1 - len(fields)].extent
    return next((n for n in range(most, 1, -1) if extent % n == 0), 1), *fields


def _spread(start: Expr, size: int, iteration: Expr, count: int) -> list[Expr]:
    """Prefetches that cover `size` elements from the load `start`, over `count` iterations."""
    line, share = _LINE_BYTES // start.type.size, -(-size // typical(count))
    first = start.args[0] + iteration * share
    offsets = range(0, share, line)[:_MOST_PREFETCHES]
    return [expr.load(start.data, start.type, first + offset) for offset in offsets]


def _at(load: Expr, values: dict[Expr, Expr]) -> Expr:
    """`load` with the variables that `values` leaves out at zero."""
    return expr.substitute(load, dict.fromkeys(load.variables, expr.ZERO) | values)


def _corner(kernel: Kernel, schedule: Schedule) -> dict[Expr, Expr]:
    """Where the present tile starts along each axis."""
    places = zip(counters(kernel.extents, schedule.tiles), schedule.tiles, strict=True)
    return dict(zip(kernel.domain, (counter * tile for counter, tile in places), strict=True))


def _next_panel(kernel: Kernel, schedule: Schedule, steps: int) -> tuple[Expr, ...]:
    """The prefetches of a contraction whose outer loop goes through the panels of weights.

    Each panel comes from main memory. While the rows use one, each of their iterations asks for an
    equal share of the next. A tile has `steps` iterations.
    """
    rows, column = counters(kernel.extents, schedule.tiles)[2:], kernel.domain[1]
    row = expr.flatten(rows, [counter.extent for counter in rows])
    [reduction] = outermost_reductions([kernel.value])
    ahead = []
    for weights in (load for load in expr.loads_in(reduction) if column in load.variables):
        size = schedule.tiles[1] * _per_column(weights, kernel)
        start = _at(weights, _corner(kernel, schedule))
        start = expr.load(start.data, start.type, start.args[0] + size)
        ahead += _spread(start, size, row * steps + STEP, points(rows) * steps)
    return (*ahead, *_tail_operands(kernel, schedule, steps))


def _tail_operands(kernel: Kernel, schedule: Schedule, steps: int) -> list[Expr]:
    """Prefetches of what a tile's tail will read for each result, such as a residual.

    Under one panel that is a short run in each row, which the processor does not predict.
    """
    _, width, *_, height = schedule.tiles
    corner, share = _corner(kernel, schedule), -(-width * height // steps)
    element = STEP * share
    loads = []
    for load in expr.loads_in(kernel.value):
        index, valid = load.args
        along, down = (expr.stride_along(index, kernel.domain[axis]) for axis in (1, -1))
        if valid is expr.TRUE and along == 1 and down and share * load.type.size <= _LINE_BYTES:
            position = _at(load, corner).args[0] + element // width * down + element % width
            loads.append(expr.load(load.data, load.type, position))
    return loads


def _next_rows(kernel: Kernel, schedule: Schedule, steps: int) -> tuple[Expr, ...]:
    """The prefetches of a contraction whose outer loop goes through the rows.

    A tile reads and writes many short runs, which the processor does not predict. So the iterations
    on one band of rows ask for the inputs and outputs of the next. A tile has `steps` iterations.
    """
    *_, row, last = kernel.domain
    column, height = counters(kernel.extents, schedule.tiles)[-1], schedule.tiles[-2]
    corner = _corner(kernel, schedule)
    corner |= {row: corner[row] + height, last: expr.ZERO}
    output = expr.load(statements.OUTPUT, kernel.value.type, kernel.position)
    loads = []
    for load in [*expr.loads_in(kernel.value), output]:
        stride = expr.terms_of(_at(load, {row: expr.const(1)}).args[0] - _at(load, {}).args[0])[1]
        if load.args[1] is expr.TRUE and not is_symbolic(stride) and stride > 0:
            iteration, count = column * steps + STEP, column.extent * steps
            loads += _spread(_at(load, corner), stride * height, iteration, count)
    return tuple(loads)


def _best_divisor(extent: int, limit: int) -> int:
    """The tile of at most `limit` that wastes the least when the last one overlaps."""
    if is_symbolic(extent):
        return min(bounds(extent)[1], max(limit, 1), SMALL_TILE)
    return min(range(1, min(extent, limit) + 1), key=lambda size: -(-extent // size) * (size + 2))


def _depthwise(contraction: Contraction, unit: VectorUnit) -> tuple[Kernel, Schedule]:
    """Schedules a depthwise window, whose weights stay in registers while the image goes past."""
    kernel, rank = contraction.kernel, len(contraction.kernel.extents)
    window = [bounds(variable.extent)[1] for variable in contraction.depth]
    if math.prod(window) > _LONGEST_UNROLLED_WINDOW:
        window = window[-1:] if window[-1] <= _LONGEST_UNROLLED_WINDOW else []
    # Converting a pixel costs more than loading a weight again, so then the sums get the registers.
    room = unit.registers - 2 - (2 if contraction.left.op == "cast" else math.prod(window))
    tiles = [1] * (rank - 1) + [min(unit.lanes, bounds(kernel.extents[-1])[1])]
    if rank > 1:
        tiles[-2] = _best_divisor(kernel.extents[-2], min(room // (1 + (rank > 2 and room > 8)), 8))
    if rank > 2 and 2 * tiles[-2] <= room:
        tiles[-3] = 2
    # A filter's gradient has few results, and each tile of them goes through all the images.
    if not window and typical(points(contraction.depth)) > typical(kernel.size):
        vectors = min(max(room // math.prod(tiles[:-1]), 1), _CHAINS)
        tiles[-1] = min(vectors * unit.lanes, bounds(kernel.extents[-1])[1])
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


def _is_better_reduced_in_vectors(reduction: Expr, last: Expr, lanes: int) -> bool:
    along = contiguous_variable(reduction)
    if along is None or typical(along.extent) <= min(typical(last.extent), lanes) // 2:
        return False
    return typical(last.extent) < _SHORTEST_VECTOR or not _runs_along(reduction, last)


def _selecting_axes(nodes: list[Expr], kernel: Kernel) -> set[Expr]:
    """Short axes that only choose between expressions, and are therefore unrolled.

    The choice is then made while compiling, and the expressions share their common parts.
    """
    tested = {node.args[0] for node in nodes if node.op == "eq" and node.args[1].is_const}
    axes = {axis for axis in tested.intersection(kernel.domain[:-1]) if not axis.is_sized}
    return (
        axes if kernel.unique and bounds(points(list(axes)))[1] <= _MOST_UNROLLED_CHOICES else set()
    )


def _transposed_axis(kernel: Kernel, nodes: list[Expr]) -> int | None:
    """One along which a load is contiguous, if vectors would have to gather it along the last."""
    *others, last = kernel.domain
    if kernel.value.nesting or not kernel.unique or typical(last.extent) < SQUARE:
        return None
    for load in (node for node in nodes if node.op == "load" and node.args[1] is expr.TRUE):
        if typical(expr.stride_along(load.args[0], last) or 0) > SQUARE:
            for number, axis in enumerate(others):
                if expr.stride_along(load.args[0], axis) == 1 and typical(axis.extent) >= SQUARE:
                    return number
    return None


def _transposing(kernel: Kernel, across: int, lanes: int) -> tuple[Kernel, Schedule]:
    """Tiles of a few rows, whose loads are read as squares (`llvm_transposes`).

    The inner loop goes along the loads, and so uses each of their cache lines whole.
    """
    *others, last = range(len(kernel.extents))
    others.remove(across)
    kernel = kernel.regrouped([[axis] for axis in (*others, last, across)])
    width = next(n for n in (lanes, 8, SQUARE) if n <= min(lanes, typical(kernel.extents[-2])))
    tiles = (*[1] * len(others), width, SQUARE)
    return kernel, Schedule(
        tiles,
        task_axes=_task_axes(kernel, tiles, len(tiles)),
        vector_axis=last - 1,
        lanes=width,
        overlapping=frozenset([last - 1, last]),
    )


def _scattering(kernel: Kernel) -> tuple[Kernel, Schedule]:
    """Tiles of single elements whose places come from tensors.

    A load may wait for the address of every store before it, so a tile reads its places first.
    Sorted places would still make each update wait for the last one. So where their order does not
    matter, a tile takes one element from each of several stretches of the axis.
    """
    *outer, length = kernel.extents
    is_short = typical(length) < _SCATTERED_TOGETHER**2
    is_sum = kernel.combine == "add" and not kernel.value.type.is_float
    if (is_sum or kernel.combine in ("min", "max")) and not is_short:
        stretch = -(-length // _SCATTERED_TOGETHER)
        extents = (*outer, stretch, _SCATTERED_TOGETHER)
        *_, step, number = domain_of(extents)
        index = number * stretch + step
        kernel = kernel.rewritten(
            expr.substituter({kernel.domain[-1]: expr.minimum(index, length - 1)})
        )
        kernel = replace(kernel, extents=extents, valid=kernel.valid & (index < length))
    tiles = (*[1] * (len(kernel.extents) - 1), 1 if is_short else _SCATTERED_TOGETHER)
    return kernel, Schedule(tiles, reads_ahead=not is_short)


def _general(kernel: Kernel, unit: VectorUnit) -> tuple[Kernel, Schedule]:
    """Schedules any other kernel, with vectors along its last axis or else along its reductions."""
    nodes, rank = expr.walk(*kernel.expressions), len(kernel.extents)
    widest = max(node.type.size for node in nodes if node.type is not expr.INDEX)
    lanes = 1 if any(map(is_library_call, nodes)) else unit.bytes // widest
    if rank == 0:
        return kernel, Schedule((), lanes=lanes)
    if (across := _transposed_axis(kernel, nodes)) is not None and lanes >= SQUARE:
        return _transposing(kernel, across, min(lanes, unit.lanes))
    last = kernel.domain[-1]
    reductions = [node for node in nodes if node.op == "reduce"]
    per_element = [node for node in reductions if last in node.variables]
    is_vector = kernel.unique or expr.stride_along(kernel.position, last) == 1
    is_vector &= not any(_is_better_reduced_in_vectors(node, last, lanes) for node in per_element)
    if not is_vector and not reductions and not kernel.unique and kernel.position.has_load:
        return _scattering(kernel)
    # Several independent chains hide the latency of a reduction, and the cost of a short loop.
    is_short = sum(map(_instructions, nodes)) <= _SHORT_BODY or bool(per_element)
    chains = _CHAINS if is_short and lanes > 1 and kernel.unique else 1
    step = lanes if is_vector else 1
    dividing = (n for n in range(chains, 1, -1) if last.extent % (n * step) == 0)
    width = step * next(dividing, chains if typical(last.extent) > _CHAINS**2 * step else 1)
    unrolled = _selecting_axes(nodes, kernel)
    tiles = (*(axis.extent if axis in unrolled else 1 for axis in kernel.domain[:-1]),)
    tiles += (min(step if unrolled else width, bounds(last.extent)[1]),)
    has_row_reduction = len(per_element) < len(reductions)
    windows = [bounds(node.args[-1].extent)[1] for node in per_element if is_vector]
    return kernel, Schedule(
        tiles,
        task_axes=_task_axes(kernel, tiles, rank - has_row_reduction),
        vector_axis=rank - 1 if is_vector else None,
        lanes=lanes,
        overlapping=frozenset([rank - 1]),
        unrolled=(windows[0],) if len(windows) == 1 and windows[0] <= _CHAINS else (),
    )
