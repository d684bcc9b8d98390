"""What variables and tensor lists are while a function is converted."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core.size_values import follows_from_sizes
from tflower_compiler.expr.sizes import same
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value
from tflower_runtime.errors import InvalidModelError

RESOURCE = ir.Type.of_special("!tf_type.resource")
VARIANT = ir.Type.of_special("!tf_type.variant")
VARIABLE_HANDLE = "tf.VarHandleOp"


@dataclass(frozen=True, eq=False)
class Variable(ir.Handle):
    """A variable of the module, or a constant if it is `frozen` at a value."""

    name: str
    type: ir.Type
    frozen: np.ndarray | None = None

    def read(self) -> Value:
        if self.frozen is not None:
            return hlo.constant(self.frozen)
        return Value(ir.variables.load(self.name, self.type).ssa)

    def write(self, value: ir.Value) -> None:
        if self.frozen is not None:
            raise ir.Declined(f"the variable {self.name!r} is frozen")
        if value.type != self.type:
            raise ir.Declined(f"the variable {self.name!r} would change to a {value.type}")
        ir.variables.store(self.name, value)

    def materialize(self) -> ir.Value:
        frozen = {} if self.frozen is None else {"frozen": self.frozen}
        return ir.emit_unconverted(VARIABLE_HANDLE, [], RESOURCE, shared_name=self.name, **frozen)


@dataclass(frozen=True, eq=False)
class TensorList(ir.Handle):
    """A list of tensors of one shape, which are the first `size` rows of one buffer.

    The buffer is None until the shape of the elements is known, which is often only at the first
    write. Elements that were never written are zeros. A `size` that is no `Value` is the buffer's
    own. `limit` is the size beyond which pushing is an error, or -1.

    The gradient of a loop reads shapes back from lists that got the same one at each step. They
    must still be constants there, so `repeated` holds the integers that every element equals.
    """

    element: ir.Type
    size: int | Value
    buffer: Value | None = None
    limit: int = -1
    repeated: tuple[int, ...] | None = None

    @classmethod
    def of(cls, rows: Value) -> TensorList:
        return cls(rows.type.with_shape(rows.shape[1:]), rows.shape[0], rows)

    @property
    def capacity(self) -> int:
        if self.buffer is not None:
            return self.buffer.shape[0]
        return 0 if isinstance(self.size, Value) else self.size

    @property
    def length(self) -> Value:
        return hlo.as_value(self.size, np.int32)

    def rows(self, element: ir.Type | None = None) -> Value:
        """The buffer. `element` may tell more of the shape of the elements."""
        known = self.element if element is None else refine(self.element, element)
        if self.buffer is not None:
            return self.buffer
        if not known.is_static:
            raise ir.Declined("the shape of the list's elements is not known")
        return hlo.full((self.capacity, *known.shape), 0, known.dtype)

    def with_rows(self, rows: Value, size: int | Value | None = None) -> TensorList:
        element = rows.type.with_shape(rows.shape[1:])
        return TensorList(element, self.size if size is None else size, rows, self.limit)

    def in_capacity(self, capacity: int, element: ir.Type) -> TensorList:
        """The same list in a buffer of `capacity` rows, of which those past its end are any."""
        rows = self.rows(element)
        if not same(rows.shape[0], capacity):
            size = self.size
            if isinstance(size, Value):
                size = ir.require_size(size, "the length of the list")
            hlo.reserve(size, capacity)
        buffer = hlo.resize(rows, (capacity, *rows.shape[1:]))
        return replace(self.with_rows(buffer, self.length), repeated=self.repeated)

    def materialize(self) -> ir.Value:
        dimensions = self.element.shape if self.element.is_ranked else ir.UNKNOWN
        shape = hlo.constant(dimensions, np.int32)
        dtype = {"element_dtype": self.element.dtype}
        if self.buffer is None:
            operands = [shape, self.length]
            return ir.emit_unconverted("tf.TensorListReserve", operands, VARIANT, **dtype)
        operands = [self.buffer, shape]
        whole = ir.emit_unconverted("tf.TensorListFromTensor", operands, VARIANT, **dtype)
        if not isinstance(self.size, Value):
            return whole
        return ir.emit_unconverted("tf.TensorListResize", [whole, self.size], VARIANT)


@dataclass(frozen=True, eq=False)
class JoinedList(ir.Handle):
    """A list of `length` elements, of which the first are `written`, one after another in `rows`.

    `ends` says where each ends. The first axes of both are capacities.
    """

    rows: Value
    ends: Value
    written: Value
    length: Value

    @classmethod
    def empty(cls, row: ir.Type, rows: int, elements: int, length: Value) -> JoinedList:
        none = hlo.full([0], 0, row.dtype), hlo.full([0], 0, np.int32)
        buffer, ends = map(hlo.resize, none, [(rows, *row.shape), (elements,)])
        return cls(buffer, ends, hlo.constant(0, np.int32), length)

    def materialize(self) -> ir.Value:
        raise ir.Declined("the elements of the list differ in shape")


def fixed_contents(value: ir.Value) -> np.ndarray | None:
    """The elements of a constant, or of a value that is made of symbolic sizes."""
    return ir.known_sizes(value) if follows_from_sizes(value) else value.constant


def _changes(*sizes: int) -> bool:
    counts = hlo.Counts.current()
    return counts is not None and any(map(counts.changes, sizes))


def refine(first: ir.Type, second: ir.Type) -> ir.Type:
    """What two descriptions of a list's elements tell together."""
    if first.dtype != second.dtype:
        raise InvalidModelError(f"a list of {first.dtype} cannot hold {second.dtype}")
    if not first.is_ranked or not second.is_ranked:
        return first if first.is_ranked else second
    pairs = list(zip(first.shape, second.shape))
    known = [pair for pair in pairs if ir.UNKNOWN not in pair]
    conflicts = any(not same(a, b) if _changes(a, b) else a != b for a, b in known)
    if conflicts or len(first.shape) != len(second.shape):
        raise ir.Declined("the elements of the list differ in shape")
    return first.with_shape(map(max, pairs))


@dataclass(frozen=True, eq=False)
class Optional(ir.Handle):
    """What one branch of a conditional computed for its gradient. `items` is None in the other."""

    items: tuple[Any, ...] | None

    def materialize(self) -> ir.Value:
        if self.items is None:
            return ir.emit_unconverted("tf.OptionalNone", [], VARIANT)
        operands = [i.materialize() if isinstance(i, ir.Handle) else i for i in self.items]
        return ir.emit_unconverted("tf.OptionalFromValue", operands, VARIANT)
