"""Says symbolic sizes in StableHLO's own terms: `get_dimension_size` and the dynamic ops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.core.lowering import MEASURE
from tflower_compiler.expr import sizes
from tflower_compiler.stablehlo import hlo
from tflower_compiler.stablehlo.hlo import Value

_OPERANDS = {
    "slice": ("real_dynamic_slice", ("start_indices", "limit_indices", "strides")),
    "pad": ("dynamic_pad", ("edge_padding_low", "edge_padding_high", "interior_padding")),
    "gather": ("dynamic_gather", ("slice_sizes",)),
}
"""The dynamic form of an op, and the attributes that it takes as its last operands."""
_WINDOWED = ("convolution", "reduce_window")
_STEERING = (MEASURE, "stablehlo.case", "stablehlo.if", "stablehlo.while")
"""Only a function with one of these has its dimensions clamped.

A clamp hides from IREE that two are equal, and it may then want a whole tensor on its stack.
"""


class StablehloSizes(ir.SizeWriter):
    dialect = "stablehlo"
    least_size = 0

    def __init__(self) -> None:
        super().__init__()
        self._counts: dict[int, Value] = {}
        self._clamps = False

    def write(self, function: ir.Function) -> None:
        self._clamps = any(op.name in _STEERING for op in ir.walk(function))
        super().write(function)

    @classmethod
    def why_not(cls, op: ir.Op) -> str | None:
        name = op.name.removeprefix("stablehlo.")
        if op.name == ir.SIZES or name in (*_OPERANDS, "dynamic_slice"):
            return None
        fixed = [x for x in ir.sized_attributes(op) if x != "padding" or name not in _WINDOWED]
        return f"StableHLO needs numbers for the {fixed[0]} of {op.name}" if fixed else None

    def rewritten(self, op: ir.Op) -> Sequence[ir.Value] | None:
        name, operands = op.name.removeprefix("stablehlo."), list(map(Value, op.operands))
        attributes = op.attribute_values
        if op.name == MEASURE:
            self._counts[op["size"]] = _as_dimension(operands[0], op["size"])
            return []
        if op.name == ir.SIZES:
            vector = hlo.convert(self._vector(op["values"]), op.types[0].dtype)
            return [hlo.reshape(vector, op.types[0].shape)]
        if name == "broadcast_in_dim":
            attributes |= _known_expansions(operands[0].shape, op)
        if name == "broadcast_in_dim" or (name in ("iota", "reshape") and op.types[0].is_sized):
            shape = self._shape(op.types[0].shape)
            return ir.emit_many(
                f"stablehlo.dynamic_{name}", [*operands, shape], op.types, attributes
            )
        if not ir.sized_attributes(op):
            return None
        if name == "dynamic_slice":
            return [self._dynamic_slice(operands[0], operands[1:], op["slice_sizes"])]
        if name in _WINDOWED:
            return self._padded_first(op, operands)
        dynamic, moved = _OPERANDS[name]
        make = self._vector if name == "pad" else self._shape
        vectors = [make(attributes.pop(key)) for key in moved]
        return ir.emit_many(f"stablehlo.{dynamic}", [*operands, *vectors], op.types, attributes)

    def _dynamic_slice(self, x: Value, starts: Sequence[Value], shape: ir.Shape) -> Value:
        room = self._vector([whole - part for whole, part in zip(x.shape, shape, strict=True)])
        first = hlo.clamp(hlo.convert(hlo.stack(starts), np.int64), 0, room)
        operands = [x, first, first + self._vector(shape), self._vector([1] * x.rank)]
        return hlo.emit("real_dynamic_slice", operands, shape, x.dtype)

    def _padded_first(self, op: ir.Op, operands: list[Value]) -> list[ir.Value]:
        images, fillers, amounts, attributes = without_padding(op)
        moved = list(map(self._vector, amounts))
        for number, (x, filler) in enumerate(zip(images, fillers, strict=True)):
            shape = [
                low + size + sizes.maximum(size - 1, 0) * gap + high
                for size, low, high, gap in zip(x.shape, *amounts, strict=True)
            ]
            operands[number] = hlo.emit("dynamic_pad", [x, filler, *moved], shape, x.dtype)
        blocks = [region.detach_block(0) for region in op.regions]
        return ir.emit_many(op.name, operands, op.types, attributes, blocks)

    def _vector(
        self, values: Sequence[int], element: Callable[[int], ir.Value] | None = None
    ) -> ir.Value:
        def make() -> Value:
            if not sizes.any_symbolic(values):
                return hlo.constant(np.array(values, np.int64))
            return hlo.stack(list(map(element or self._scalar, values)))

        return self.once((element, *values), make)

    def _shape(self, values: Sequence[int]) -> ir.Value:
        return self._vector(values, self._dimension if self._clamps else None)

    def _dimension(self, size: int) -> ir.Value:
        """Unless IREE can bound the size of a buffer, it loses the place of the next in a loop."""

        def make() -> Value:
            most = min(sizes.bounds(size)[1], sizes.LARGEST)
            return hlo.minimum(hlo.maximum(self._scalar(size), 0), most)

        return self.once(("dimension", size), make) if sizes.is_symbolic(size) else _number(size)

    def _scalar(self, size: int) -> ir.Value:
        return self.once(size, lambda: sizes.computed(size, _number, self._symbol, _apply))

    def _symbol(self, symbol: sizes.Symbol) -> Value:
        def make() -> Value:
            x, axis, step, rest = self.place_of(symbol)
            wide = size_of(x, axis)
            return wide if (step, rest) == (1, 0) else hlo.divide(wide - rest, step)

        if symbol.size in self._counts:
            return self._counts[symbol.size]
        return Value(self.once(symbol, make).ssa)


def without_padding(
    op: ir.Op,
) -> tuple[list[Value], list[Value], list[list[int]], dict[str, object]]:
    """How to pad the images of a convolution or a `reduce_window` beforehand.

    That is the images, their fillers, the three amounts of `hlo.pad`, and the attributes left.
    """
    operands, attributes = list(map(Value, op.operands)), op.attribute_values
    count, rank = len(op.results), operands[0].rank
    if op.name == "stablehlo.convolution":
        layout = list(op["dimension_numbers"].input)
        axes = [layout.index(str(number)) for number in range(rank - 2)]
        fillers, spreads = [hlo.full((), 0, operands[0].dtype)], "lhs_dilation"
    else:
        axes, fillers, spreads = list(range(rank)), operands[count:], "base_dilations"
    padding = attributes.pop("padding", (0,) * 2 * len(axes))
    flat = padding if isinstance(padding, tuple) else padding.ravel().tolist()
    gaps = [spread - 1 for spread in attributes.pop(spreads, [1] * len(axes))]
    columns = (dict(zip(axes, column, strict=True)) for column in (flat[::2], flat[1::2], gaps))
    amounts = [[column.get(axis, 0) for axis in range(rank)] for column in columns]
    return operands[:count], fillers, amounts, attributes


def _known_expansions(shape: ir.Shape, op: ir.Op) -> dict[str, tuple[int, ...]]:
    """Without these, a consumer must be ready for any `?` to be a 1 that is repeated."""
    wanted = [op.types[0].shape[axis] for axis in op["broadcast_dimensions"]]
    kept = [axis for axis, size in enumerate(shape) if sizes.same(size, wanted[axis])]
    ones = [axis for axis, size in enumerate(shape) if sizes.same(size, 1) and axis not in kept]
    return {"known_expanding_dimensions": tuple(ones), "known_nonexpanding_dimensions": tuple(kept)}


def size_of(x: ir.Value, axis: int) -> Value:
    size = hlo.emit("get_dimension_size", [x], (), np.int32, dimension=axis)
    return hlo.convert(size, np.int64)


def _as_dimension(count: Value, size: int) -> Value:
    """IREE computes on the host, and so can bound, only what follows from a tensor's size."""
    if count.constant is not None:
        # It would put a constant into the types, and then find that a loop changes them.
        count = hlo.emit("optimization_barrier", [count], (), count.dtype)
    shape = hlo.reshape(count, [1])
    return size_of(hlo.emit("dynamic_iota", [shape], [size], np.int32, iota_dimension=0), 0)


def _number(number: int) -> Value:
    return hlo.constant(number, np.int64)


def _apply(op: str, left: Value, right: Value) -> Value:
    if op != "floordiv":
        return {"add": hlo.add, "mul": hlo.multiply, "max": hlo.maximum}[op](left, right)
    divisor = right if right.constant is not None else hlo.maximum(right, 1)
    is_negative = hlo.minimum(hlo.maximum(-left, 0), 1)
    return hlo.divide(left - is_negative * (divisor - 1), divisor)
