"""Looks vectors up in a table of 256 bytes with x86's shuffles, where a gather loads each lane."""

from __future__ import annotations

from collections.abc import Callable

from tflower_compiler import expr
from tflower_compiler.cpu.llvm_builder import FunctionBuilder, Register, integer
from tflower_compiler.cpu.targets import Target
from tflower_compiler.expr import I8, U8, Expr
from tflower_compiler.loops import statements

_TABLE_BYTES = 256
_Piece = Callable[[int, int], Register]
"""Loads some bytes of a table, given their start and their number."""
_FEWEST_LANES = {"avx512bw": 4, "avx2": 16}
"""For each feature, where its shuffles take fewer instructions than a load for each lane."""


def entry_of(load: Expr, target: Target) -> Expr | None:
    """The number that chooses among 256 neighbouring bytes, if `load` is such a lookup.

    It comes from memory, so all of its range has been proved to be inside the buffer.
    """
    (index, valid), lane = load.args, load.lane
    if lane is None or load.type not in (I8, U8) or valid is not expr.TRUE:
        return None
    if not any(lane.extent >= n and name in target.features for name, n in _FEWEST_LANES.items()):
        return None
    atoms = expr.terms_of(index)[0]
    atom, *others = atoms
    if others or atom.op != "cast" or atoms[atom] != 1 or load.data in statements.WRITTEN:
        return None
    [number] = atom.args
    is_read = any(node.op in ("load", "local") for node in expr.walk(number))
    is_whole = not number.type.is_float and number.high - number.low == _TABLE_BYTES - 1
    return number if is_read and is_whole else None


def looked_up(
    builder: FunctionBuilder, target: Target, table: Register, indices: Register
) -> Register:
    """The bytes at `indices`, which are bytes too, among the `_TABLE_BYTES` at `table`."""
    wide = "avx512bw" in target.features
    width, look = (64, _by_words) if wide else (32, _by_blocks)
    if wide and "avx512vbmi" in target.features:
        look = _by_bytes

    def piece(start: int, size: int) -> Register:
        address = builder.pure("ptr", f"getelementptr i8, {table}, i64 {start}", table)
        return builder.pure(f"<{size} x i8>", f"load <{size} x i8>, {address}, align 1", address)

    padded = builder.resize(indices, -(-indices.lanes // width) * width)
    runs = (builder.shuffle(padded, range(n, n + width)) for n in range(0, padded.lanes, width))
    result, *others = (look(builder, piece, run) for run in runs)
    for other in others:
        lanes = range(result.lanes + width)
        result = builder.shuffle(result, lanes, builder.resize(other, result.lanes))
    return builder.resize(result, indices.lanes)


def _by_bytes(builder: FunctionBuilder, piece: _Piece, indices: Register) -> Register:
    name = "llvm.x86.avx512.vpermi2var.qi.512"
    low, high = (
        builder.call(name, indices.type, piece(start, 64), indices, piece(start + 64, 64))
        for start in (0, 128)
    )
    return builder.select(builder.binary("icmp slt", indices, 0), high, low)


def _by_words(builder: FunctionBuilder, piece: _Piece, indices: Register) -> Register:
    """Finds the pair of bytes that has each, for the even lanes and then for the odd ones."""
    name, halves = "llvm.x86.avx512.vpermi2var.hi.512", "<32 x i16>"
    a, b, c, d = (builder.convert("bitcast", piece(n, 64), halves) for n in range(0, 256, 64))
    both, found = builder.convert("bitcast", indices, halves), []
    for own in (builder.binary("and", both, 255), builder.binary("lshr", both, 8)):
        at = builder.binary("lshr", own, 1)
        low, high = (builder.call(name, halves, x, at, y) for x, y in ((a, b), (c, d)))
        pair = builder.select(builder.binary("icmp ugt", own, 127), high, low)
        shift = builder.binary("shl", builder.binary("and", own, 1), 3)
        found.append(builder.convert("bitcast", builder.binary("lshr", pair, shift), indices.type))
    return builder.shuffle(found[0], [n - n % 2 + n % 2 * 64 for n in range(64)], found[1])


def _by_blocks(builder: FunctionBuilder, piece: _Piece, indices: Register) -> Register:
    """A shuffle takes from 16 bytes, and gives 0 where an index has its top bit set."""
    result = integer(0, indices.type)
    for start in range(0, _TABLE_BYTES, 16):
        inside = builder.binary("sub", indices, expr.const(start, I8).data)
        chosen = builder.intrinsic("uadd.sat", inside, integer(128 - 16, indices.type))
        block = builder.shuffle(piece(start, 16), [*range(16)] * 2)
        found = builder.call("llvm.x86.avx2.pshuf.b", indices.type, block, chosen)
        result = builder.binary("or", result, found)
    return result
