"""Conditionals and loops. Those that no static program can express decline."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core.size_values import follows_from_sizes
from tflower_compiler.expr.sizes import Refinement
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError
from tflower_tf.lowerings import carried
from tflower_tf.lowerings.calls import inline_call
from tflower_tf.lowerings.handles import Optional
from tflower_tf.lowerings.registry import lowers

ir.declare_effects("tf.Case", "tf.If", "tf.While")

_LOOPS = ("tf.StatelessWhile", "tf.While")
_MOST_UNROLLED_STEPS = 64
"""A loop whose shapes change is unrolled up to so many steps, and otherwise driven by the host.

A judgement, which keeps the time to compile it within reason.
"""


@lowers("tf.ToBool")
def truth(x: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    if x.rank:
        return hlo.constant(x.size > 0)
    if x.dtype == ir.STRING:
        return hlo.constant(bool(ir.require_constant(x, "a string condition").item()))
    return x if x.dtype == bool else hlo.not_equal(x, 0)


@lowers("tf.If", "tf.StatelessIf")
def if_(condition: Value, *arguments: Any, then_branch: str, else_branch: str) -> list[Any]:
    is_true = truth(condition)
    return _branch("if", is_true, [then_branch, else_branch], arguments)


@lowers("tf.Case", "tf.StatelessCase")
def case(index: Value, *arguments: Any, branches: list[str]) -> list[Any]:
    return _branch("case", index, branches, arguments)


def _branch(
    name: str, selector: Value, branches: Sequence[str], arguments: Sequence[Any]
) -> list[Any]:
    """Where sizes choose, the code holds all branches if it can, and else the one of this call."""
    known = ir.known(selector)
    if known is None and follows_from_sizes(selector):
        with contextlib.suppress(ir.Declined), ir.current_conversion().attempt():
            try:
                return _choose(name, selector, branches, arguments, keeps_sizes=True)
            except Refinement:
                raise ir.Declined("a branch fits only some sizes") from None
        known = ir.known_sizes(selector)
    if known is None:
        return _choose(name, selector, branches, arguments)
    index = int(not known.item()) if name == "if" else known.item()
    chosen = branches[index if 0 <= index < len(branches) else -1]
    return inline_call(chosen, arguments, partial=True)


def _choose(
    name: str,
    selector: Value,
    branches: Sequence[str],
    arguments: Sequence[Any],
    keeps_sizes: bool = False,
) -> list[Any]:
    """With `keeps_sizes` it declines to give as data what a later op may need as a constant."""
    conversion, selector = ir.current_conversion(), hlo.reshape(selector, ())
    blocks = [conversion.new_block() for _ in branches]
    outcomes = []
    for block, branch in zip(blocks, branches):
        try:
            with conversion.inside(block):
                outcomes.append(inline_call(branch, arguments))
        except InvalidModelError as error:
            # It is no error to have such a branch, only to take it.
            raise ir.NotConstant(
                f"a branch does not fit these shapes: {error}", [selector]
            ) from None
    results = [_same_in_every_branch(items, arguments) for items in zip(*outcomes, strict=True)]
    varying = [position for position, result in enumerate(results) if result is None]
    outcomes = [[outcome[position] for position in varying] for outcome in outcomes]
    if keeps_sizes and any(all(map(_may_be_size, items)) for items in zip(*outcomes)):
        raise ir.Declined("its branches give different sizes")
    try:
        layouts = [carried.common_layout(items) for items in zip(*outcomes)]
    except ir.Blocked:
        raise
    except ir.Declined as declined:
        raise ir.NotConstant(f"between its branches, {declined}", [selector]) from None
    for block, outcome in zip(blocks, outcomes):
        with conversion.inside(block):
            tensors = carried.flatten(outcome, layouts)
        block.add_op(ir.make_op("stablehlo.return", [tensor.ssa for tensor in tensors]))
    types = [tensor.type for tensor in tensors]
    chosen = ir.emit_many(f"stablehlo.{name}", [selector], types, {}, blocks)
    return _with(results, varying, carried.rebuild(chosen, layouts))


def _same_in_every_branch(items: Sequence[Any], arguments: Sequence[Any]) -> Any | None:
    if all(item is items[0] for item in items) and any(items[0] is given for given in arguments):
        return items[0]
    return carried.same_constant(items)


def _may_be_size(item: Any) -> bool:
    if not isinstance(item, ir.Value) or item.dtype.kind not in "iu":
        return False
    return item.constant is not None or follows_from_sizes(item)


def _with(items: Sequence[Any], positions: Sequence[int], replacements: Sequence[Any]) -> list[Any]:
    changed = dict(zip(positions, replacements, strict=True))
    return [changed.get(position, item) for position, item in enumerate(items)]


def _is_invariant(body: str, position: int) -> bool:
    """Whether the body of a loop hands on one of its arguments as it is."""
    block = ir.current_conversion().function(body).body.block
    results = ir.terminator(block).operands
    if len(results) != len(block.args):
        raise InvalidModelError(f"its body takes {len(block.args)} values and gives {len(results)}")
    value = results[position]
    while isinstance(op := value.owner, ir.Op):
        index = op.results.index(value)
        is_kept_by_loop = (
            op.name in _LOOPS and op["body"] != body and _is_invariant(op["body"], index)
        )
        if op.name not in ("tf.Identity", "tf.IdentityN") and not is_kept_by_loop:
            return False
        value = op.operands[index]
    return value is block.args[position]


class _Undo(ir.Declined):
    """Takes back what an attempt emitted, once it has told what it was made to tell."""


class _Loop:
    """What a loop leaves alone is used from above, so a constant stays one inside."""

    def __init__(self, operands: Sequence[Any], cond: str, body: str) -> None:
        self._operands, self._cond, self._body = operands, cond, body
        self._conversion = ir.current_conversion()
        if len(operands) != len(self._conversion.function(body).body.block.args):
            raise InvalidModelError(f"its body does not take {len(operands)} values")
        self._varying = [n for n in range(len(operands)) if not _is_invariant(body, n)]

    def _holds(self, items: Sequence[Any]) -> Value:
        [condition] = inline_call(self._cond, items)
        if not condition.type.is_static:
            raise ir.Blocked("its condition is not known")
        return truth(Value(condition.ssa))

    def probe_condition(self) -> tuple[bool, bool]:
        """Whether the condition is false from the start, and whether it has effects."""
        block = self._conversion.new_block()
        with self._conversion.inside(block):
            known = ir.known(self._holds(self._operands))
        has_effects = any(op.has_effects and op.name != ir.variables.LOAD for op in ir.walk(block))
        block.drop_all_references()
        return known is not None and not known, has_effects

    def rolled(self, carries_condition: bool) -> list[Any]:
        """Converts the body until the layouts of its results fit those of its arguments."""
        layouts = [carried.layout_of(self._operands[position]) for position in self._varying]
        while True:
            try:
                with self._conversion.attempt():
                    return self._emit(layouts, carries_condition)
            except _Undo:
                continue

    def _emit(self, layouts: list[carried.Layout], carries_condition: bool) -> list[Any]:
        """A condition with effects is computed before the loop and at the end of each step."""

        def items(tensors: Sequence[ir.Value]) -> list[Any]:
            return _with(self._operands, self._varying, carried.rebuild(tensors, layouts))

        def tensors(current: Sequence[Any]) -> list[ir.Value]:
            flat = carried.flatten([current[position] for position in self._varying], layouts)
            return [*flat, self._holds(current)] if carries_condition else flat

        def condition(*values: Value) -> Value:
            return values[-1] if carries_condition else self._holds(items(values))

        def step(*values: Value) -> list[ir.Value]:
            counts = hlo.Counts.current()
            with counts.in_loop() if counts else contextlib.nullcontext():
                results = inline_call(self._body, items(values))
            found = [carried.layout_of(results[position]) for position in self._varying]
            merged = list(map(carried.merge, layouts, found))
            if not all(map(carried.is_unchanged, layouts, merged)):
                layouts[:] = merged
                raise _Undo()
            return tensors(results)

        return items(hlo.while_loop(tensors(self._operands), condition, step))

    def unrolled(self) -> list[Any]:
        items = list(self._operands)
        for _ in range(_MOST_UNROLLED_STEPS + 1):
            condition, before = self._holds(items), self._conversion.assumptions
            holds = ir.require_constant(condition, "its condition")
            if self._conversion.assumptions != before:
                raise ir.Declined("symbolic sizes decide how many steps it takes")
            if not holds:
                return items
            items = inline_call(self._body, items)
        raise ir.Declined("it takes too many steps to unroll")


@lowers(*_LOOPS)
def while_(*operands: Any, cond: str, body: str) -> list[Any]:
    """A loop whose shapes change is unrolled, if it takes a known and small number of steps."""
    loop = _Loop(operands, cond, body)
    never_runs, condition_has_effects = loop.probe_condition()
    if never_runs:
        return loop.unrolled()
    try:
        with ir.current_conversion().attempt():
            return loop.rolled(carries_condition=condition_has_effects)
    except ir.Declined as declined:
        try:
            return loop.unrolled()
        except ir.Declined:
            raise declined from None


@lowers("tf.OptionalFromValue")
def optional_from_value(*items: Any) -> Optional:
    return Optional(items)


@lowers("tf.OptionalNone")
def optional_none() -> Optional:
    return Optional(None)


@lowers("tf.OptionalGetValue")
def optional_get_value(optional: Optional) -> list[Any]:
    if optional.items is None:
        raise InvalidModelError("the optional has no value")
    return list(optional.items)


@lowers("tf.FakeParam")
def fake_param(*, shape: ir.Type, op: ir.Op) -> Value:
    """Fills a result that only the other branch's gradient reads."""
    dimensions = np.maximum(shape.shape, 0).tolist() if shape.is_ranked else []
    return hlo.full(dimensions, 0, op.types[0].dtype)
