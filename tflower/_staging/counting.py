"""Converts a function whose sizes depend on data as a whole, for code that counts as it runs.

Such a size is a *count*: a symbol that `tflower.measure` sets from a tensor, for the rest of its
region. It may be 0. No call gives its value in advance, so all counts have the same hint, and two
that a lowering compares are taken to be equal. That is a guess, and so is any guard on a count:
code tests it where it takes the count, and a call that fails the test runs again in stages.

A loop or a branch carries a value that changes size in a flat buffer, beside its dimensions. The
buffer's length is a *capacity*, a symbol that the runtime chooses, as is that of a growing list.
A call that needs more notes how much, and runs again with twice that. On `vulkan` the worker reads
each count back and enlarges other buffers in mid-call, so only a capacity makes it start again.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from tflower._staging.context import BackendConversion, StagingContext
from tflower._staging.stage_symbols import may_be_sizes
from tflower_compiler import ir
from tflower_compiler.core.lowering import MEASURE
from tflower_compiler.expr import size_scopes, sizes
from tflower_compiler.stablehlo import hlo
from tflower_runtime.errors import InvalidModelError, UnsupportedError

_HINT = 251
"""What counts are taken for: a prime, which equals little by chance."""
_SMALL_HINT = 3
"""For a function in which a count must not be above some size, such as the `k` of `top_k`,
or in which a product of counts would pass the limits.
"""
_MOST_ATTEMPTS = 24
"""Each one more ties two counts. A judgement: stages compile sooner than that many conversions."""
_GATHERING = tuple(f"stablehlo.{name}" for name in ("concatenate", "convert", "reshape"))
"""The ops that put a shape together. Counting their operands leaves its constants as they are."""


def with_counts(
    context: StagingContext, function: ir.Function, types: Sequence[ir.Type]
) -> ir.Function:
    """Raises if it takes stages after all. Call it `keeping_counts`."""
    scope = sizes.scope_of(size for type_ in types for size in type_.shape) or size_scopes.Scope()
    try:
        converted, failures = _converted(context, function, types, hlo.Counts(scope, _HINT))
    except (InvalidModelError, UnsupportedError):
        converted, failures = _converted(context, function, types, hlo.Counts(scope, _SMALL_HINT))
    taken = tuple(op["size"] for op in ir.walk(converted) if op.name == MEASURE)
    if failures or not taken:
        raise ir.unsupported_error(failures)
    ir.set_attribute(converted, ir.COUNTS, taken)
    return converted


@contextmanager
def keeping_counts() -> Iterator[None]:
    """Nothing can start again with a number in the place of a count."""
    try:
        yield
    except sizes.Refinement as refinement:
        involved = [*(symbol.size for symbol in refinement.values), *refinement.values.values()]
        if any(map(sizes.is_late, involved)):
            raise UnsupportedError("a size that depends on data must be constant") from refinement
        raise


def _converted(
    context: StagingContext, function: ir.Function, types: Sequence[ir.Type], counts: hlo.Counts
) -> tuple[ir.Function, list[ir.Failure]]:
    for _ in range(_MOST_ATTEMPTS):
        conversion = _CountingConversion(context, counts)
        try:
            return conversion.run(function, types), conversion.failures
        except sizes.Refinement as refinement:
            if not counts.refine(refinement):
                raise
        except InvalidModelError:
            if not counts.tie_last_difference():
                raise
    raise ir.Declined("too many sizes that depend on data must be equal")


class _CountingConversion(BackendConversion):
    def __init__(self, context: StagingContext, counts: hlo.Counts) -> None:
        super().__init__(context)
        self._counts = self.notes[hlo.Counts] = counts
        self._open: list[ir.Block] = []
        self._counted: dict[ir.SSAValue, tuple[Any, list[int]]] = {}
        """Each value that was taken for sizes, with the op from which on that holds."""
        self._lowered: dict[Hashable, tuple[Any, list[Any]]] = {}
        """The results of each op, with the last op of the block that has them."""

    def expect(self, types: Sequence[ir.Type]) -> None:
        self._symbols = self._counts.scope

    @contextmanager
    def inside(self, block: ir.Block) -> Iterator[None]:
        self._open.append(block)
        try:
            with super().inside(block):
                yield
        finally:
            self._open.pop()

    def known_sizes(self, value: ir.Value, what: str = "") -> np.ndarray | None:
        held = {x: found for x, found in self._counted.items() if found[0].parent in self._open}
        if len(held) < len(self._counted):
            self._remember(held)
        return super().known_sizes(value, what)

    def needed_sizes(self, value: ir.Value, what: str) -> np.ndarray | None:
        if may_be_sizes(value.type):
            self._count(value)
        return self.known_sizes(value, what)

    def lower(self, op: ir.Op, operands: Sequence[Any]) -> list[Any]:
        """Equal ops become one, and so have one count, as when a mask selects from two tensors."""
        if op.regions or op.has_effects or not all(isinstance(x, ir.Value) for x in operands):
            return self._lower_by_counting(op, operands)
        inputs = (operand.ssa for operand in operands)
        key = op.name, *inputs, *op.operand_types, *op.types, *op.attributes.items()
        anchor, results = self._lowered.get(key, (None, []))
        if anchor is None or anchor.parent is not self.block:
            results = self._lower_by_counting(op, operands)
            self._lowered[key] = self.block.last_op, results
        return results

    def _lower_by_counting(self, op: ir.Op, operands: Sequence[Any]) -> list[Any]:
        """An operand is counted only if no lowering of `op` takes it as it is."""
        try:
            return super().lower(op, operands)
        except ir.NotConstant as declined:
            given = {operand.ssa for operand in operands if isinstance(operand, ir.Value)}
            are_sizes = all(x.ssa in given and may_be_sizes(x.type) for x in declined.values)
            if not are_sizes or op.name in self._context.host.flows:
                raise
            for value in declined.values:
                self._count(value)
        return super().lower(op, operands)

    def _count(self, value: ir.Value) -> None:
        if self.known_sizes(value) is not None:
            return
        producer = value.producer
        parts = list(map(ir.Value, producer.operands)) if producer else []
        if producer and producer.name in _GATHERING and all(may_be_sizes(x.type) for x in parts):
            for part in parts:
                self._count(part)
            return
        flat = hlo.reshape(value, [value.size])
        elements = [hlo.slice_axis(flat, 0, n, n + 1) for n in range(value.size)]
        found = list(map(self._counts.measure, elements))
        assert self.block.last_op is not None
        self._remember(self._counted | {value.ssa: (self.block.last_op, found)})

    def _remember(self, counted: dict[ir.SSAValue, tuple[Any, list[int]]]) -> None:
        self._counted, self._sizes = counted, {}
        for ssa, (_, found) in counted.items():
            self.note_sizes(ir.Value(ssa), found)
