"""Symbolic sizes as LLVM instructions, which read the symbols from a call's table."""

from __future__ import annotations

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


def size_value(builder: FunctionBuilder, table: Register, size: int) -> Register:
    def of_symbol(symbol: sizes.Symbol) -> Register:
        return table_entry(builder, table, symbol.scope.symbols.index(symbol))

    def apply(op: str, left: Register, right: Register) -> Register:
        if op == "max":
            return builder.intrinsic("smax", left, right)
        if op == "floordiv":
            return floor_divided(builder, left, right)
        return builder.binary(op, left, right)

    return sizes.computed(size, integer, of_symbol, apply)


def floor_divided(builder: FunctionBuilder, dividend: Register, divisor: Register) -> Register:
    """A divisor of zero counts as 1. A negative number's bits are flipped before and after."""
    if divisor.name.startswith("%"):
        divisor = builder.intrinsic("smax", divisor, integer(1, divisor.type))
    sign = builder.binary("ashr", dividend, int(dividend.element[1:]) - 1)
    quotient = builder.binary("udiv", builder.binary("xor", dividend, sign), divisor)
    return builder.binary("xor", quotient, sign)
