"""The dispatches that a call runs at most once, as rows of a table that one small function reads.

Written out as instructions, those of a model with many layers take LLVM longer than its kernels do.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from tflower_runtime import native

ARENA = -1


class Place(NamedTuple):
    """Where a buffer is. A `base` from 0 up is a slot of the table of weights."""

    base: int
    offset: int = 0

    @classmethod
    def of_caller(cls, number: int) -> Place:
        return cls(ARENA - 1 - number)

    @property
    def callers_number(self) -> int:
        return ARENA - 1 - self.base


_FUNCTION = f"""
define internal void @dispatch(ptr %context, ptr %buffers, ptr %arguments, ptr %kernel, i64 %start)
    noinline #0 {{
entry:
  %row = getelementptr i64, ptr @dispatches, i64 %start
  %head = load [2 x i64], ptr %row
  %tasks = extractvalue [2 x i64] %head, 0
  %count = extractvalue [2 x i64] %head, 1
  %pool_field = getelementptr i8, ptr %context, i64 {native.Context.pool.offset}
  %weights_field = getelementptr i8, ptr %context, i64 {native.Context.weights.offset}
  %arena_field = getelementptr i8, ptr %context, i64 {native.Context.arena.offset}
  %weights = load ptr, ptr %weights_field
  %arena = load ptr, ptr %arena_field
  br label %operand
operand:
  %number = phi i64 [0, %entry], [%next, %found]
  %next = add i64 %number, 1
  %cell = getelementptr [2 x i64], ptr %row, i64 %next
  %place = load [2 x i64], ptr %cell
  %base = extractvalue [2 x i64] %place, 0
  %offset = extractvalue [2 x i64] %place, 1
  %is_scratch = icmp eq i64 %base, {ARENA}
  br i1 %is_scratch, label %found, label %outside
outside:
  %is_constant = icmp sge i64 %base, 0
  br i1 %is_constant, label %constant, label %callers
constant:
  %slot = getelementptr i64, ptr %weights, i64 %base
  %distance = load i64, ptr %slot
  %piece = getelementptr i8, ptr %weights, i64 %distance
  br label %found
callers:
  %position = sub i64 {ARENA - 1}, %base
  %given = getelementptr ptr, ptr %buffers, i64 %position
  %buffer = load ptr, ptr %given
  br label %found
found:
  %first = phi ptr [%arena, %operand], [%piece, %constant], [%buffer, %callers]
  %address = getelementptr i8, ptr %first, i64 %offset
  %argument = getelementptr ptr, ptr %arguments, i64 %number
  store ptr %address, ptr %argument
  %is_last = icmp eq i64 %next, %count
  br i1 %is_last, label %run, label %operand
run:
  %is_alone = icmp eq i64 %tasks, 1
  br i1 %is_alone, label %alone, label %shared
alone:
  call void %kernel(ptr %arguments, i64 0, i64 1)
  ret void
shared:
  %pool = load ptr, ptr %pool_field
  call void @{native.RUN_TASKS}(ptr %pool, ptr %kernel, ptr %arguments, i64 %tasks, i1 false)
  ret void
}}
"""


class DispatchTable:
    """A row has the number of tasks, the number of operands, and the `Place` of each."""

    def __init__(self, declarations: set[str]) -> None:
        self._numbers: list[int] = []
        declarations.add(f"declare void @{native.RUN_TASKS}(ptr, ptr, ptr, i64, i1)")

    def call(self, kernel: str, tasks: int, places: Sequence[Place]) -> str:
        """Adds a row, and returns the instruction of the entry function that runs it."""
        start = len(self._numbers)
        self._numbers += [tasks, len(places), *itertools.chain(*places)]
        operands = f"ptr %context, ptr %buffers, ptr %arguments, ptr @{kernel}, i64 {start}"
        return f"call void @dispatch({operands})"

    @property
    def text(self) -> str:
        numbers = ", ".join(f"i64 {number}" for number in self._numbers)
        table = f"@dispatches = internal constant [{len(self._numbers)} x i64] [{numbers}]"
        return table + _FUNCTION
