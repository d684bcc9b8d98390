"""How much a kernel computes and moves, and how much of the arena a program holds at each step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from tflower_compiler import expr, ir
from tflower_compiler.core.attention import Attention
from tflower_compiler.core.kernels import SET, Kernel, inputs_of
from tflower_compiler.core.rewriting import points
from tflower_compiler.expr import Expr
from tflower_compiler.loops import program

_NOT_ARITHMETIC = ("const", "load", "cast", "bitcast", "select")
_WORD_BYTES = 4
_SOFTMAX_OPERATIONS = 4
"""For each score: the maximum, the subtraction, `exp` and the sum."""


@dataclass(frozen=True)
class Work:
    """One run of a kernel. A multiply and an add are two operations, and `exp` is one."""

    operations: int
    bytes: int
    """Each byte that is read or written counts once."""
    is_integer: bool = False
    is_attention: bool = False
    may_skip: bool = False
    """Whether a mask decides, when it runs, how much of this is done."""


def work_of(op: ir.Op) -> Work:
    """The work of a `core.map` or a `core.scatter`."""
    kernel = Kernel.of(op)
    stores = _stores(kernel)
    loaded = Counter[str]()
    for load in expr.loads_in(*kernel.expressions):
        loaded[load.data] += points(load.variables) * load.type.size
    read = sum(min(loaded[name], ir.type_of(x).nbytes) for name, x in inputs_of(op).items())
    written = min(stores * kernel.value.type.size, op.types[0].nbytes)
    if attention := Attention.of(kernel):
        is_masked = attention.place in attention.score.variables
        return Work(_attending(attention), read + written, is_attention=True, may_skip=is_masked)
    operations = Counter({kernel.value.type.is_float: stores * (kernel.combine != SET)})
    for node in expr.walk(kernel.value):
        operations[node.type.is_float] += _operations(node)
    return Work(operations.total(), read + written, operations[False] > operations[True])


def _attending(attention: Attention) -> int:
    """Each score is computed once, though the kernel's expression has it several times."""
    scores = points([*attention.batches, *attention.rows, attention.place])
    products = 2 * (attention.depth.extent + points(attention.columns))
    return scores * (products + _SOFTMAX_OPERATIONS)


def dot_length(op: str) -> int:
    """How many products one of `expr.PACKED_DOTS` sums."""
    return _WORD_BYTES // expr.PACKED_DOTS[op][0].size


def _operations(node: Expr) -> int:
    if node.op in _NOT_ARITHMETIC or node.type in (expr.INDEX, expr.BOOL):
        return 0
    if node.op == "reduce":
        return points(node.variables) * points(node.args[1:])
    each = 2 * dot_length(node.op) - 1 if node.op in expr.PACKED_DOTS else 1 + (node.op == "fma")
    return each * points(node.variables)


def _stores(kernel: Kernel) -> int:
    """Where data decides which points are stored, all of them count."""
    if kernel.valid is expr.TRUE or expr.loads_in(kernel.valid):
        return kernel.size
    [valid] = expr.evaluate([kernel.valid], kernel.domain, {})
    return int(np.count_nonzero(valid))


def dispatches_of(root: ir.Function | ir.Op) -> list[ir.Op]:
    return [op for op in ir.walk(root) if op.name == program.DISPATCH]


def lasting_bytes(dispatch: ir.Op, work: Work) -> dict[Hashable, int]:
    """For each buffer of `dispatch` outside the arena, the most bytes that it may use of it."""
    return {
        buffer: min(ir.type_of(buffer).nbytes, work.bytes)
        for buffer in dispatch.operands
        if not (isinstance(buffer.owner, ir.Op) and buffer.owner.name == program.SCRATCH)
    }


def live_bytes(function: ir.Function) -> list[int]:
    """For each dispatch of a program, the bytes of the arena that it or a later one needs."""
    dispatches = dispatches_of(function)
    steps = {op: step for step, op in enumerate(dispatches)}
    loops = [dispatches_of(op) for op in ir.walk(function) if op.name == program.WHILE]
    spans = [(steps[inside[0]], steps[inside[-1]]) for inside in loops if inside]
    live = np.zeros(len(dispatches), np.int64)
    for buffer in (op for op in ir.walk(function) if op.name == program.SCRATCH):
        users = [use.operation for use in buffer.results[0].uses]
        uses = [steps[user] for user in users if isinstance(user, ir.Op) and user in steps]
        first, last = min(uses, default=0), max(uses, default=-1)
        # What a loop takes from before it, it needs again in its next iteration.
        last = max([last, *(end for start, end in spans if first < start <= last)])
        live[first : last + 1] += buffer.types[0].nbytes
    return list(map(int, live))
