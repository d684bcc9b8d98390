"""Moves bytes into and out of 32-bit lanes with x86's shuffles and packs, which LLVM misses."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from tflower_compiler import expr
from tflower_compiler.cpu.llvm_builder import FunctionBuilder, Register, integer, vector_type
from tflower_compiler.cpu.llvm_expressions import constant
from tflower_compiler.cpu.targets import Target
from tflower_compiler.expr import I8, I16, I32, U8, Expr

_PACKS = {16: ("avx512bw", "llvm.x86.avx512.{}.512"), 8: ("avx2", "llvm.x86.avx2.{}")}
"""For each number of lanes, the feature that has packs, and their names."""
_BLOCK = 4
"""The words of 128 bits. A pack works within each such block."""


def bytes_of_word(node: Expr) -> list[Expr]:
    """The unsigned bytes that `node` only puts side by side, from the lowest up. Or else none."""
    if node.op == "cast" and node.type is I32 and node.args[0].type is U8:
        return [node.args[0]]
    if node.op != "or" or (top := node.args[1]).op != "shl":
        return []
    below, byte = bytes_of_word(node.args[0]), bytes_of_word(top.args[0])
    is_next = below and len(byte) == 1 and top.args[1] is expr.const(8 * len(below), I32)
    return below + byte if is_next else []


def interleaved(builder: FunctionBuilder, parts: Sequence[Register]) -> Register:
    """The words whose bytes are `parts`, and then zeros."""
    lanes = parts[0].lanes
    padded = [*parts, *[integer(0, parts[0].type)] * (I32.size - len(parts))]
    a, b, c, d = padded
    low, high = (builder.shuffle(x, range(2 * lanes), y) for x, y in ((a, b), (c, d)))
    order = [part * lanes + lane for lane in range(lanes) for part in range(I32.size)]
    return builder.convert("bitcast", builder.shuffle(low, order, high), vector_type("i32", lanes))


class Narrowing(NamedTuple):
    """Clamps a word to a range that `type` holds, adds an `offset`, and keeps so many bits."""

    type: expr.Scalar
    low: int
    high: int
    offset: int

    @classmethod
    def of(cls, node: Expr) -> tuple[Narrowing, Expr] | None:
        """With the word, if `node` is one."""
        if node.op != "cast" or (word := node.args[0]).type is not I32 or node.type.is_float:
            return None
        offset = 0
        if word.op == "add" and word.args[1].is_const:
            word, offset = word.args[0], word.args[1].data
        if word.op != "min" or word.args[0].op != "max":
            return None
        (word, low), high = word.args[0].args, word.args[1]
        for type_ in (I8, U8, I16) if low.is_const and high.is_const else ():
            if type_.size == node.type.size and type_.low <= low.data <= high.data <= type_.high:
                return cls(type_, low.data, high.data, offset), word
        return None

    @property
    def vectors(self) -> int:
        """How many become one."""
        return I32.size // self.type.size

    def apply(self, builder: FunctionBuilder, words: Sequence[Register]) -> list[Register]:
        """Narrows at least two vectors at once, and at most `vectors`."""
        lanes, type_ = words[0].lanes, self.type
        name, halves = _PACKS[lanes][1], vector_type("i16", 2 * lanes)
        packed = builder.call(name.format("packssdw"), halves, *words[:2])
        if type_ is not I16:
            others = builder.call(name.format("packssdw"), halves, *[*words, *words][2:4])
            pack = name.format("packsswb" if type_ is I8 else "packuswb")
            packed = builder.call(pack, vector_type("i8", 4 * lanes), packed, others)

        def number(value: int) -> Register:
            return builder.splat(constant(expr.const(value, type_).data, type_), packed.lanes)

        sign = "s" if type_.is_signed else "u"
        for op, end, natural in (("max", self.low, type_.low), ("min", self.high, type_.high)):
            if end != natural:
                packed = builder.intrinsic(sign + op, packed, number(end))
        if self.offset:
            packed = builder.binary("add", packed, number(self.offset))
        # Each block of the result has a run from every vector.
        runs = vector_type(f"i{_BLOCK * type_.bits}", lanes // _BLOCK * self.vectors)
        count = Register(runs, "").lanes
        order = [run for n in range(self.vectors) for run in range(n, count, self.vectors)]
        ordered = builder.shuffle(builder.convert("bitcast", packed, runs), order)
        packed = builder.convert("bitcast", ordered, packed.type)
        return [
            builder.shuffle(packed, range(n * lanes, (n + 1) * lanes)) for n in range(len(words))
        ]


def has_packs(target: Target, lanes: int) -> bool:
    return lanes in _PACKS and _PACKS[lanes][0] in target.features
