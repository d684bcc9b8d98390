"""What the passes over `core` share: reading an op as a kernel, and putting others in its place."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from tflower_compiler import expr, ir
from tflower_compiler.core import tensors
from tflower_compiler.core.kernels import MAP, SCATTER, Kernel, domain_of, input_name, inputs_of
from tflower_compiler.core.tensors import Tensor
from tflower_compiler.core.weights import fold
from tflower_compiler.expr import Expr
from tflower_compiler.expr.sizes import any_symbolic


def kernel_ops(root: ir.Module | ir.Function) -> list[ir.Op]:
    return [op for op in ir.walk(root) if op.name in (MAP, SCATTER)]


def is_reshape(op: object) -> bool:
    """Whether this is a view that keeps the element type, which flat loads read through."""
    if not isinstance(op, ir.Op) or op.name != tensors.VIEW:
        return False
    return op.types[0].dtype == ir.type_of(op.operands[0]).dtype


def underlying(value: ir.SSAValue) -> ir.SSAValue:
    while isinstance(op := value.owner, ir.Op) and is_reshape(op):
        value = op.operands[0]
    return value


def uses_of(value: ir.SSAValue) -> Iterator[ir.Use]:
    """The uses of `value` and of its reshapes."""
    for use in value.uses:
        if is_reshape(use.operation):
            yield from uses_of(use.operation.results[0])
        else:
            yield use


def is_load(use: ir.Use) -> bool:
    """Whether a kernel's expressions read the operand. A scatter updates its first one."""
    return use.operation.name == MAP or (use.operation.name == SCATTER and use.index > 0)


def read_kernel(op: ir.Op) -> Kernel:
    """The kernel of `op`, loading from SSA values."""
    return expr.recalled(_reading, Kernel.of(op), *map(underlying, inputs_of(op).values()))


def _reading(kernel: Kernel, *operands: ir.SSAValue) -> Kernel:
    sources = {input_name(number): Tensor(operand) for number, operand in enumerate(operands)}
    if len(set(operands)) == len(operands) and all(
        (read := sources[load.data].flat(*load.args)).op == "load" and read.type is load.type
        for load in expr.loads_in(*kernel.expressions)
    ):
        return kernel.reading({name: source.ssa for name, source in sources.items()})

    def resolve(node: Expr) -> Expr | None:
        return sources[node.data].flat(*node.args) if node.op == "load" else None

    return kernel.rewritten(expr.rewriter(resolve))


def emit_like(op: ir.Op, kernel: Kernel) -> ir.Value:
    """Emits `kernel`, which computes the result of `op` over a domain that may differ."""
    [type_] = op.types
    if op.name == SCATTER:
        return kernel.emit(ir.Value(op.operands[0]))
    if kernel.is_dense:
        return tensors.view(kernel.emit(), type_.shape)
    return kernel.emit(tensors.empty(type_.shape, type_.dtype))


class _Inserter(ir.Builder):
    def __init__(self, before: ir.Op) -> None:
        super().__init__()
        self._before, self._outermost, self.node = before, self.block, before.node

    def append(self, op: ir.Op) -> list[Any]:
        if self.block is not self._outermost:
            return super().append(op)
        assert self._before.parent is not None
        self._before.parent.insert_op_before(op, self._before)
        return [ir.Value(result) for result in op.results]


def before(op: ir.Op) -> AbstractContextManager[ir.Builder]:
    """Makes what is emitted inside go just before `op`."""
    return _Inserter(op).active()


def replace_with(op: ir.Op, build: Callable[[], ir.Value | None]) -> None:
    """Replaces `op` by what `build` emits in its place, unless that returns None."""
    with before(op):
        replacement = build()
    if replacement is not None:
        op.results[0].replace_all_uses_with(replacement.ssa)
        op.detach()
        op.drop_all_references()


def rewrite_kernels(
    module: ir.Module, rewrite: Callable[[ir.Op, Kernel], ir.Value | Kernel | None]
) -> ir.Module:
    """Offers each kernel to `rewrite`, which may emit ops and return what takes its place."""
    for op in kernel_ops(module):

        def build(op: ir.Op = op) -> ir.Value | None:
            result = rewrite(op, read_kernel(op))
            return emit_like(op, result) if isinstance(result, Kernel) else result

        replace_with(op, build)
    for function in ir.functions(module).values():
        ir.remove_dead_ops(function.body.block)
    return module


def is_constant(*roots: Expr) -> bool:
    """Whether the expressions load from constants and weights only."""
    return all(Tensor(load.data).literal is not None for load in expr.loads_in(*roots))


def tabulate(value: Expr, variables: Sequence[Expr]) -> Tensor:
    """A tensor with an axis for each of `variables` that holds `value`; a constant if it can be."""
    extents = [variable.extent for variable in variables]
    renamed = expr.substitute(value, dict(zip(variables, domain_of(extents), strict=True)))
    kernel = Kernel.dense(extents, renamed)
    is_fixed = is_constant(value) and not (renamed.is_sized or any_symbolic(extents))
    return fold(kernel) if is_fixed else Tensor(kernel.emit().ssa)


def points(variables: frozenset[Expr] | Sequence[Expr]) -> int:
    return math.prod(variable.extent for variable in variables)
