"""The loops of the routines that go through their operand in order."""

from __future__ import annotations

from tflower_compiler import expr, ir
from tflower_compiler.core.kernels import input_name
from tflower_compiler.core.routines import total_type
from tflower_compiler.expr import I32, U32, U64, Expr
from tflower_compiler.expr.sizes import is_symbolic
from tflower_compiler.loops import statements
from tflower_compiler.loops.schedule import offsets_of
from tflower_compiler.loops.sequential import Array, Code, across, lane_numbers, number

_MOST_VECTORS = 4
"""The widest band of a scan. Four totals hide the latency of a float addition."""
_GOLDEN = 0x9E3779B97F4A7C15
"""2⁶⁴ over the golden ratio, which spreads the bits of a product well."""
_LOOKAHEAD = 16
"""A place that data chooses is prefetched so many steps early: about as many misses can overlap."""
_SKIPPED = 32
"""So many booleans are read before any position is stored, and passed over if none is true."""
_SHORTEST_TABULATED = 1024
"""A shorter mask goes element by element, in about the time that filling a table takes."""
_VACANT = 2**32 - 1


def _band(op: ir.Op, vector_bytes: int) -> tuple[int, int]:
    """The lanes of a scan's vectors, and how many columns it takes at once."""
    lanes, columns = vector_bytes // total_type(op).size, op.types[0].shape[2]
    return lanes, lanes if is_symbolic(columns) else min(columns, _MOST_VECTORS * lanes)


def bands_of_scan(op: ir.Op, vector_bytes: int) -> int:
    outer, _, columns = op.types[0].shape
    return outer * -(-columns // _band(op, vector_bytes)[1])


def build_scan(code: Code, op: ir.Op, band: Expr, vector_bytes: int) -> None:
    [type_], (lanes, width) = op.types, _band(op, vector_bytes)
    (outer, length, columns), result = type_.shape, code.result(type_)
    layer, part = expr.unflatten(band, [outer, -(-columns // width)])
    first = part * width if is_symbolic(columns) else expr.minimum(part * width, columns - width)
    identity = expr.const(expr.identity_of(op["combine"], result.type), total_type(op))
    totals = {
        first + offset: code.let(identity, offset.lane.extent if offset.lane is not None else 1)
        for offset in offsets_of(width, lanes)
    }
    with code.loop(length) as step:
        for column, total in totals.items():
            index = [layer, length - 1 - step if op["reverse"] else step, column]
            position, valid = expr.flatten(index, type_.shape), column < columns
            element = expr.load(input_name(0), result.type, position, valid)
            code.set(total, expr.apply(op["combine"], total, expr.cast(element, total.type)))
            statements.store(result.start + position, expr.cast(total, result.type), valid)


def build_where(code: Code, op: ir.Op, _: Expr, vector_bytes: int) -> None:
    """More positions are stored than stay, so that no branch depends on one element.

    Eight booleans make a byte, for which a table has the offsets of its set bits in four bits each.
    """
    mask, result = Array.of_input(0, ir.type_of(op.operands[0])), code.result(op.types[0])
    count, table, lanes = code.let(0), Array(statements.TILE, U32, 256), lane_numbers(8)
    done = code.let(0)
    with code.when(expr.const(mask.length) >= _SHORTEST_TABULATED):
        table[0] = 0
        with code.loop(table.length) as byte:
            table[byte] = (table[byte // 2] + 0x11111111 * number(byte > 0)) << number(byte % 2 * 4)
        with code.loop(mask.length // _SKIPPED) as step:
            firsts = [step * _SKIPPED + offset for offset in range(0, _SKIPPED, 8)]
            with code.when(across("or", mask.vector(firsts[0], _SKIPPED))):
                # Each sum has the byte, and above it the number of its set bits.
                weighted = (
                    number(mask.vector(at, 8)) * (256 + (number(1) << lanes)) for at in firsts
                )
                sums = [code.let(across("add", each)) for each in weighted]
                entries = [code.let(table[each & 255]) for each in sums]
                for first, each, entry in zip(firsts, sums, entries, strict=True):
                    offsets = (entry >> (lanes * 4)) & 7
                    result.set_vector(count, 8, expr.cast(offsets + number(first), I32))
                    code.set(count, count + (each >> 8))
        code.set(done, mask.length // _SKIPPED * _SKIPPED)
    with code.loop(mask.length, number(mask.length) - done) as step:
        result[count] = expr.cast(place := done + number(step), I32)
        code.set(count, count + number(mask[place]))


def build_swaps(code: Code, op: ir.Op, _: Expr, vector_bytes: int) -> None:
    partners, held = Array.of_input(0, ir.type_of(op.operands[0])), code.result(op.types[0])
    with code.loop(held.length) as place:
        held[place] = expr.cast(place, I32)
    with code.loop(held.length) as place:
        statements.prefetch(held[number(partners[place + _LOOKAHEAD])])
        partner = code.let(number(partners[place]))
        own, other = code.let(held[place]), code.let(held[partner])
        held[place], held[partner] = other, own


def build_first_equal(code: Code, op: ir.Op, _: Expr, vector_bytes: int) -> None:
    """A table with open addressing, at most half full, holds the first position of each row."""
    given, lanes = ir.type_of(op.operands[0]), vector_bytes // U32.size
    (count, width), words = given.shape, Array.of_input(0, given)
    result, slots = code.result(op.types[0]), 2 * count
    table = code.work(U32, slots + lanes)
    with code.loop(slots // lanes + 1) as step:
        table.set_vector(step * lanes, lanes, _VACANT)
    # Until a row has been looked up, its result is the slot at which the search starts.
    with code.loop(count) as row:
        mixed = code.let(expr.const(0, U64))
        with code.loop(width) as column:
            code.set(mixed, (mixed ^ expr.cast(words.row(row, width)[column], U64)) * _GOLDEN)
            code.set(mixed, mixed ^ (mixed >> 32))
        result[row] = expr.cast((((mixed * _GOLDEN) >> 32) * expr.const(slots, U64)) >> 32, I32)
    with code.loop(count) as row:
        statements.prefetch(table[number(result[row + _LOOKAHEAD])])
        slot, first = code.let(number(result[row])), code.let(0)
        is_equal = code.let(expr.FALSE)
        with code.loop(count, until=is_equal):
            code.set(first, expr.minimum(table[slot], number(row)))
            table[slot] = first
            other = words.row(expr.minimum(expr.cast(first, expr.INDEX), count - 1), width)
            code.set(is_equal, expr.TRUE)
            with code.loop(width) as column:
                code.set(is_equal, is_equal & other[column].eq(words.row(row, width)[column]))
            code.set(slot, expr.select((slot + 1).eq(number(slots)), number(0), slot + 1))
        result[row] = expr.cast(first, I32)
