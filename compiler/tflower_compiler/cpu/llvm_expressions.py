"""Scalar operations as LLVM instructions, on operands that all have the same number of lanes."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import numpy as np

from tflower_compiler import expr
from tflower_compiler.cpu.llvm_builder import (
    FunctionBuilder,
    Register,
    integer,
    overloaded,
    vector_type,
)
from tflower_compiler.cpu.targets import Target
from tflower_compiler.expr import F32, F64, Expr, Scalar
from tflower_compiler.loops.elementary import has_polynomial

# Each row has the form for floats, for signed integers and for unsigned ones.
_INSTRUCTIONS = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
    "ne": ("fcmp une", "icmp ne", "icmp ne"),
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
}
_INTRINSICS = {
    "floor": "floor",
    "ceil": "ceil",
    "round_even": "roundeven",
    "sqrt": "sqrt",
    "fma": "fmuladd",
    "popcount": "ctpop",
}
_LIBRARY = {"cbrt", "sin", "cos", "tan", "pow"}
_FALSE = Register("i1", "false")


def is_library_call(node: Expr) -> bool:
    """Whether `node` calls libm, one element at a time."""
    if node.op == "rem":
        return node.type.is_float
    return node.op in _LIBRARY and not has_polynomial(node)


def library_name(op: str, scalar: Scalar) -> str:
    return op + "f" * (scalar is F32)


def element_type(scalar: Scalar) -> str:
    """Half-precision floats are only ever moved and converted, so they are held as their bits."""
    return "float" if scalar is F32 else "double" if scalar is F64 else f"i{scalar.bits}"


def constant(value: float, scalar: Scalar) -> Register:
    if scalar in (F32, F64):
        return Register(element_type(scalar), f"0x{struct.pack('>d', value).hex()}")
    if scalar is expr.BOOL:
        return Register("i1", "true" if value else "false")
    if scalar.is_signed:
        return integer(int(value), element_type(scalar))
    bits = np.array(value, scalar.dtype).view(f"i{scalar.size}")
    return integer(int(bits), element_type(scalar))


class Arithmetic:
    def __init__(self, builder: FunctionBuilder, target: Target) -> None:
        self._builder, self._target = builder, target

    def apply(self, op: str, scalar: Scalar, args: Sequence[Register]) -> Register:
        """`scalar` is the type of the operands."""
        builder, first = self._builder, args[0]
        if op in _INSTRUCTIONS:
            form = 0 if scalar.is_float else 1 if scalar.is_signed else 2
            return builder.binary(_INSTRUCTIONS[op][form], first, args[1])
        if op in _INTRINSICS:
            return builder.intrinsic(_INTRINSICS[op], *args)
        if op in _LIBRARY:
            function = library_name(op, scalar)
            args = list(map(self._library_operand, args))
            lanes = [[builder.extract(arg, lane) for arg in args] for lane in range(first.lanes)]
            return builder.gather_lanes([builder.call(function, first.element, *x) for x in lanes])
        if op in expr.PACKED_DOTS:
            return self.dot(op, first, args[1], None)
        match op:
            case "neg" if scalar.is_float:
                return builder.pure(first.type, f"fneg {first}", first)
            case "neg":
                return builder.binary("sub", integer(0, first.type), first)
            case "abs" if scalar.is_float:
                return builder.intrinsic("fabs", first)
            case "abs":
                return builder.intrinsic("abs", first, _FALSE) if scalar.is_signed else first
            case "leading_zeros":
                return builder.intrinsic("ctlz", first, _FALSE)
            case "min" | "max" if scalar.is_float:
                return self._float_extreme(op, first, args[1])
            case "min" | "max":
                return builder.intrinsic(("s" if scalar.is_signed else "u") + op, *args)
            case "mul_high":
                return self._multiply_high(first, args[1], args[2], integer(0, first.type), 31)
            case "mul_add_high":
                return self._multiply_high(first, args[1], args[2], args[3], 32)
        raise NotImplementedError(op)

    def _library_operand(self, value: Register) -> Register:
        """libm finds a subnormal number by its bits, and goes wrong if arithmetic flushes it."""
        return self._builder.intrinsic("canonicalize", value)

    def _float_extreme(self, op: str, left: Register, right: Register) -> Register:
        """This order of operands is one instruction on x86, and keeps a NaN on the left."""
        builder = self._builder
        relation = "fcmp olt" if op == "min" else "fcmp ogt"
        result = builder.select(builder.binary(relation, right, left), right, left)
        if right.name.startswith("%") or "7ff8" in right.name or "fff8" in right.name:
            return builder.select(builder.binary("fcmp uno", right, right), right, result)
        return result

    def cast(self, value: Register, source: Scalar, target: Scalar) -> Register:
        builder, lanes = self._builder, value.lanes
        type_ = vector_type(element_type(target), lanes)
        if source is expr.F16:
            return builder.convert(
                "fpext", builder.convert("bitcast", value, vector_type("half", lanes)), type_
            )
        if target is expr.F16:
            return builder.convert(
                "bitcast", builder.convert("fptrunc", value, vector_type("half", lanes)), type_
            )
        if source.is_float and target.is_float:
            return builder.convert("fpext" if target is F64 else "fptrunc", value, type_)
        if source.is_float:
            return self._saturate(value, source, target)
        if target.is_float:
            return builder.convert("sitofp" if source.is_signed else "uitofp", value, type_)
        return self.resize_integer(value, type_, source.is_signed)

    def resize_integer(self, value: Register, type_: str, is_signed: bool = True) -> Register:
        is_narrower = int(Register(type_, "").element[1:]) < int(value.element[1:])
        return self._builder.convert(
            "trunc" if is_narrower else "sext" if is_signed else "zext", value, type_
        )

    def _saturate(self, value: Register, source: Scalar, target: Scalar) -> Register:
        """LLVM has an intrinsic for this, but takes its vectors apart."""
        builder, lanes = self._builder, value.lanes

        def number(amount: float, scalar: Scalar) -> Register:
            return builder.splat(constant(amount, scalar), lanes)

        limit = float(target.high + 1)
        below_limit = float(np.nextafter(source.dtype.type(limit), source.dtype.type(0)))
        real = builder.select(builder.binary("fcmp ord", value, value), value, number(0.0, source))
        inside = self._float_extreme("max", real, number(float(target.low), source))
        inside = self._float_extreme("min", inside, number(below_limit, source))
        op = "fptosi" if target.is_signed else "fptoui"
        whole = builder.convert(op, inside, vector_type(element_type(target), lanes))
        if int(below_limit) == target.high:
            return whole
        is_above = builder.binary("fcmp oge", value, number(limit, source))
        return builder.select(is_above, number(target.high, target), whole)

    def _multiply_high(
        self, left: Register, right: Register, low: Register, high: Register, bits: int
    ) -> Register:
        """`(left * right + addend) >> bits`, for 31 or 32 bits and the words of the addend."""
        builder, lanes = self._builder, left.lanes
        if lanes % 2 or "sse2" not in self._target.features:
            wide = vector_type("i64", lanes)
            a, b, c = (builder.convert("sext", x, wide) for x in (left, right, high))
            addend = builder.binary("shl", c, 32)
            addend = builder.binary("or", addend, builder.convert("zext", low, wide))
            total = builder.binary("add", builder.binary("mul", a, b), addend)
            return builder.convert("trunc", builder.binary("ashr", total, bits), left.type)

        # x86 multiplies the even lanes into 64 bits, so the odd ones take a second pass.
        wide = vector_type("i64", lanes // 2)

        def widened(vector: Register, parity: int) -> Register:
            if parity and not vector.name.startswith("splat"):
                vector = builder.shuffle(vector, [lane | 1 for lane in range(lanes)])
            pairs = builder.convert("bitcast", vector, wide)
            return builder.binary("ashr", builder.binary("shl", pairs, 32), 32)

        def paired(first: Register, second: Register, parities: Sequence[int]) -> Register:
            picks = [
                lane - lane % 2 + parities[lane % 2] + lane % 2 * lanes for lane in range(lanes)
            ]
            return builder.shuffle(first, picks, second)

        halves = []
        for parity, shift, amount in [(0, "lshr", 31), (1, "shl", 1)]:
            product = builder.binary("mul", widened(left, parity), widened(right, parity))
            addend = builder.convert("bitcast", paired(low, high, [parity] * 2), wide)
            total = builder.binary("add", product, addend)
            moved = builder.binary(shift, total, amount) if bits == 31 else total
            halves.append(builder.convert("bitcast", moved, left.type))
        return paired(halves[0], halves[1], [int(bits == 32), 1])

    def dot(self, op: str, left: Register, right: Register, total: Register | None) -> Register:
        """`total` plus the packed dot product. This is the only instruction-specific piece."""
        builder, lanes = self._builder, left.lanes
        types = expr.PACKED_DOTS[op]
        group = expr.I32.size // types[0].size
        instruction = self._target.dot_instruction(op, lanes) if lanes > 1 else None
        width = instruction.lanes if instruction else lanes
        packed = f"<{width * group} x i{types[0].bits}>"
        sides = [
            builder.convert("bitcast", builder.resize(x, width), packed) for x in (left, right)
        ]
        words = vector_type("i32", width)
        if instruction and instruction.accumulates:
            start = builder.resize(total, width) if total else integer(0, words)
            return builder.resize(builder.call(instruction.intrinsic, words, start, *sides), lanes)
        if instruction:
            parts = [builder.resize(builder.call(instruction.intrinsic, words, *sides), lanes)]
        else:
            wide = f"<{lanes * group} x i32>"
            a, b = (
                self.resize_integer(x, wide, t.is_signed) for x, t in zip(sides, types, strict=True)
            )
            products = builder.binary("mul", a, b)
            members = (
                builder.shuffle(products, range(n, lanes * group, group)) for n in range(group)
            )
            parts = [builder.convert("bitcast", member, words) for member in members]
        for part in parts:
            total = builder.binary("add", total, part) if total else part
        assert total is not None
        return total

    def reduce_lanes(self, op: str, scalar: Scalar, vector: Register) -> Register:
        builder, operands = self._builder, [vector]
        if not scalar.is_float:
            name = ("s" if scalar.is_signed else "u") + op if op in ("min", "max") else op
        elif op in ("min", "max"):
            name = f"f{op}imum"
        else:
            name = f"f{op}"
            operands.insert(0, constant(-0.0 if op == "add" else 1.0, scalar))
        function = overloaded(f"vector.reduce.{name}", vector.type)
        text = builder.call_text(function, vector.element, operands)
        return builder.pure(
            vector.element, text.replace("call", "call reassoc", scalar.is_float), vector
        )
