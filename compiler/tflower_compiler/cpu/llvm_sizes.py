"""Symbolic sizes as LLVM instructions, which read the symbols from a call's table."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tflower_compiler.cpu.llvm_builder import FunctionBuilder, Register, integer
from tflower_compiler.expr import sizes
from tflower_runtime import native

RUN_SOME = "run_some"
"""As `native.RUN_TASKS`, for any count. With a negative `surplus` it stays on one thread."""
RUN_SOME_TEXT = f"""
define internal void @{RUN_SOME}(
    ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks, i1 %backward, i64 %surplus) noinline #0 {{
entry:
  %has_tasks = icmp sgt i64 %tasks, 0
  br i1 %has_tasks, label %some, label %done
some:
  %is_short = icmp slt i64 %surplus, 0
  br i1 %is_short, label %alone, label %shared
alone:
  call void %kernel(ptr %arguments, i64 0, i64 %tasks)
  br label %done
shared:
  call void @{native.RUN_TASKS}(ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks, i1 %backward)
  br label %done
done:
  ret void
}}
"""


def table_entry(builder: FunctionBuilder, table: Register, number: int) -> Register:
    address = builder.pure("ptr", f"getelementptr i64, {table}, i64 {number}", table)
    return builder.pure("i64", f"load i64, {address}", address)


def size_value(
    builder: FunctionBuilder,
    table: Register,
    size: int,
    multiply: Callable[[Register, Register], Register] | None = None,
) -> Register:
    def of_symbol(symbol: sizes.Symbol) -> Register:
        return table_entry(builder, table, symbol.scope.symbols.index(symbol))

    def apply(op: str, left: Register, right: Register) -> Register:
        if op == "max":
            return builder.intrinsic("smax", left, right)
        if op == "floordiv":
            return floor_divided(builder, left, right)
        return (
            multiply(left, right) if multiply and op == "mul" else builder.binary(op, left, right)
        )

    return sizes.computed(size, integer, of_symbol, apply)


class KernelSizes:
    """Computes the sizes that a kernel needs in `lines`, before any of its loops and branches."""

    def __init__(self, builder: FunctionBuilder, slot: int) -> None:
        """The table is the buffer at this `slot`, if the kernel has symbolic sizes."""
        self._builder, self._prologue, self._slot = builder, builder.prologue(), slot
        self._values: dict[int, Register] = {}
        self.lines = self._prologue.scopes[0].lines

    def value(self, size: int) -> Register:
        if size not in self._values:
            address = self._prologue.pure(
                "ptr", f"getelementptr ptr, ptr %buffers, i64 {self._slot}"
            )
            table = self._prologue.pure("ptr", f"load ptr, {address}")
            self._values[size] = size_value(self._prologue, table, size)
        return self._values[size]

    def quotient(self, dividend: Register, size: int, is_natural: bool) -> Register:
        """As `floor_divided`, but by a multiplication, which is right or else one too low."""
        builder, lanes = self._builder, dividend.lanes
        divisor = self._prologue.intrinsic("smax", self.value(size), integer(1))
        if dividend.element != "i64":
            narrow = builder.convert("trunc", divisor, dividend.element)
            return floor_divided(builder, dividend, builder.splat(narrow, lanes))
        inverse = self._prologue.binary("udiv", integer(-1), divisor)

        def divided(number: Register) -> Register:
            left, right = (builder.convert("zext", x, "i128") for x in (number, inverse))
            high = builder.binary("lshr", builder.binary("mul", left, right), 64)
            guess = builder.convert("trunc", high, "i64")
            rest = builder.binary("sub", number, builder.binary("mul", guess, divisor))
            is_low = builder.binary("icmp uge", rest, divisor)
            return builder.binary("add", guess, builder.convert("zext", is_low, "i64"))

        def floored(number: Register) -> Register:
            if is_natural:
                return divided(number)
            sign = builder.binary("ashr", number, 63)
            return builder.binary("xor", divided(builder.binary("xor", number, sign)), sign)

        return builder.gather_lanes([floored(builder.extract(dividend, n)) for n in range(lanes)])


def digits_of(
    builder: FunctionBuilder, number: Register, bases: Sequence[Register]
) -> list[Register]:
    """From the highest down. That one has no base."""
    digits = []
    for base in reversed(bases):
        digits.append(builder.binary("urem", number, base))
        number = builder.binary("udiv", number, base)
    return [number, *reversed(digits)]


def next_digits(
    builder: FunctionBuilder, digits: Sequence[Register], bases: Sequence[Register]
) -> list[Register]:
    """Those of the following number."""
    following, carry = [], integer(1)
    for digit, base in zip(digits[:0:-1], reversed(bases), strict=True):
        raised = builder.binary("add", digit, carry)
        wraps = builder.binary("icmp eq", raised, base)
        following.append(builder.select(wraps, integer(0), raised))
        carry = builder.convert("zext", wraps, "i64")
    return [builder.binary("add", digits[0], carry), *reversed(following)]


def floor_divided(builder: FunctionBuilder, dividend: Register, divisor: Register) -> Register:
    """A divisor of zero counts as 1. A negative number's bits are flipped before and after."""
    if divisor.name.startswith("%"):
        divisor = builder.intrinsic("smax", divisor, integer(1, divisor.type))
    sign = builder.binary("ashr", dividend, int(dividend.element[1:]) - 1)
    quotient = builder.binary("udiv", builder.binary("xor", dividend, sign), divisor)
    return builder.binary("xor", quotient, sign)
