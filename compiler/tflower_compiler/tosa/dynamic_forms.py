"""Says symbolic sizes in TOSA's own terms: `tosa.dim` and the arithmetic on shapes of TOSA 1.1.

MLIR would also take -1 in a reshape or a slice, but the specification does not.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr import sizes
from tflower_compiler.tosa import ops as tosa
from tflower_compiler.tosa.ops import Value
from tflower_compiler.tosa.ops.values import shape_constant

_CONVOLUTIONS = ("tosa.conv2d", "tosa.conv3d", "tosa.depthwise_conv2d")
_SHAPE = "!tosa.shape"


class TosaSizes(ir.SizeWriter):
    dialect = "tosa"
    least_size = 1

    @classmethod
    def why_not(cls, op: ir.Op) -> str | None:
        if op.name == ir.SIZES:
            parts = op["values"]
            if op.types[0].special != _SHAPE:
                parts = [part for size in parts for part in _natural_parts(size)]
            return None if all(map(_is_computable, parts)) else "TOSA has no negative sizes"
        if op.name.startswith("stablehlo."):
            return None  # It is lowered before any size is written.
        if op.name == "tosa.resize" and any(map(_sizes_in, map(Value, op.operands[1:]))):
            return "TOSA needs numbers for the scale of tosa.resize"
        fixed = ir.sized_attributes(op)
        if op.name in (*_CONVOLUTIONS, "tosa.max_pool2d") or _only_crops(op):
            fixed = [name for name in fixed if name != "pad"]
        return f"TOSA needs numbers for the {fixed[0]} of {op.name}" if fixed else None

    def rewritten(self, op: ir.Op) -> Sequence[ir.Value] | None:
        if op.name == ir.SIZES:
            return None if op.types[0].special == _SHAPE else [self._tensor(op)]
        operands, attributes = list(map(Value, op.operands)), op.attribute_values
        if not all(not sizes.is_symbolic(n) and n >= 0 for n in op.get("pad", ())):
            operands[0] = self._padded(op, *operands)
            attributes["pad"] = (0,) * len(op["pad"])
            return ir.emit_many(op.name, operands, op.types, attributes)
        if not any(x.type.special == _SHAPE and _sizes_in(x) for x in operands):
            return None
        for position, operand in enumerate(operands):
            if operand.type.special == _SHAPE and (values := _sizes_in(operand)):
                operands[position] = self._shape(values)
        return ir.emit_many(op.name, operands, op.types, attributes)

    def _padded(self, op: ir.Op, x: Value, *others: Value) -> Value:
        """The image of a window, with just what the window's padding would add or leave out."""
        pairs = [(0, 0), *zip(op["pad"][::2], op["pad"][1::2], strict=True), (0, 0)]
        shape = [size + sum(pair) for size, pair in zip(x.shape, pairs, strict=True)]
        added = [(before, sizes.maximum(after, 0)) for before, after in pairs]
        if not _only_crops(op):
            lowest = -np.inf if ir.is_float(x.dtype) else np.iinfo(x.dtype).min
            filler = others[2] if op.name in _CONVOLUTIONS else tosa.constant([lowest], x.dtype)
            whole = [size + sum(pair) for size, pair in zip(x.shape, added, strict=True)]
            amounts = self._shape([amount for pair in added for amount in pair])
            x = _emit("pad", [x, amounts, filler], x.type.with_shape(whole))
        if sizes.same(x.shape, shape):
            return x
        bounds = [self._shape([0] * x.rank), self._shape(shape)]
        return _emit("slice", [x, *bounds], x.type.with_shape(shape))

    def _tensor(self, op: ir.Op) -> Value:
        """No op makes a tensor of a shape, so a size is the sum of as many ones."""

        def element(size: int) -> Value:
            if not sizes.is_symbolic(size):
                return tosa.constant([size], np.int32)
            if len(parts := _natural_parts(size)) > 1:
                return element(parts[0]) - element(parts[1])
            spare = int(not sizes.is_at_most(1, size))
            operands = [tosa.constant([1], np.int32), self._shape([size + spare])]
            total = tosa.reduce(
                "sum", _emit("tile", operands, ir.Type([size + spare], np.int32)), [0]
            )
            return total - 1 if spare else total

        [type_], vector = op.types, tosa.concatenate(list(map(element, op["values"])), 0)
        vector = tosa.reshape(vector, type_.shape)
        return vector if type_.dtype == np.int32 else _emit("cast", [vector], type_)

    def _shape(self, values: Sequence[int]) -> Value:
        if not sizes.any_symbolic(values):
            return shape_constant(values)
        parts = list(map(self._size, values))
        return parts[0] if len(parts) == 1 else _on_shapes("concat_shape", *parts, rank=len(parts))

    def _size(self, size: int) -> Value:
        def make() -> Value:
            if not sizes.is_symbolic(size):
                return shape_constant([size])
            added, taken = _signed_parts(size)
            if not sizes.same(taken, 0):
                return _on_shapes("sub_shape", self._size(added), self._size(taken))
            terms = [self._term(*term) for term in size.terms.items()]
            return functools.reduce(functools.partial(_on_shapes, "add_shape"), terms)

        return Value(self.once(size, make).ssa)

    def _term(self, atoms: Sequence[sizes.Atom], factor: int) -> Value:
        factors = [Value(self.once(x, functools.partial(self._atom, x)).ssa) for x in atoms]
        factors += [self._size(factor)] if factor != 1 or not atoms else []
        return functools.reduce(functools.partial(_on_shapes, "mul_shape"), factors)

    def _atom(self, atom: sizes.Atom) -> Value:
        if isinstance(atom, sizes.Symbol):
            x, axis, step, _ = self.place_of(atom)
            size = _emit("dim", [x], ir.Type.of_special(_SHAPE, [1]), axis=np.int32(axis))
            return size if step == 1 else _on_shapes("div_floor_shape", size, self._size(step))
        assert isinstance(atom, sizes.Derived)
        if atom.op == "floordiv":
            return _on_shapes("div_floor_shape", self._size(atom.left), self._size(atom.right))
        added, taken = _signed_parts(atom.left)
        larger = _on_shapes("max_shape", self._size(added), self._size(taken + atom.right))
        return _on_shapes("sub_shape", larger, self._size(taken))


def _emit(name: str, operands: Sequence[ir.Value], type_: ir.Type, **attributes: object) -> Value:
    return Value(ir.emit(f"tosa.{name}", operands, type_, **attributes).ssa)


def _on_shapes(name: str, *operands: Value, rank: int = 1) -> Value:
    return _emit(name, operands, ir.Type.of_special(_SHAPE, [rank]))


def _sizes_in(x: Value) -> tuple[int, ...]:
    return x.producer["values"] if x.producer and x.producer.name == ir.SIZES else ()


def _only_crops(op: ir.Op) -> bool:
    return "pad" in op.attributes and all(sizes.is_at_most(amount, 0) for amount in op["pad"])


def _signed_parts(size: int) -> tuple[int, int]:
    """Two sums whose difference is `size`, since no step on shapes may give a negative number."""
    terms = size.terms.items() if sizes.is_symbolic(size) else [((), size)]
    taken = sum(-n * math.prod(atom.size for atom in atoms) for atoms, n in terms if n < 0)
    return size + taken, taken


def _natural_parts(size: int) -> tuple[int, ...]:
    """`size` alone, unless it may be negative and its `_signed_parts` may not."""
    parts = _signed_parts(size)
    is_split = not sizes.is_at_most(0, size) and all(sizes.is_at_most(0, n) for n in parts)
    return parts if is_split else (size,)


def _is_computable(size: int) -> bool:
    def has_natural_atoms(part: int) -> bool:
        atoms = {x for term in part.terms for x in term} if sizes.is_symbolic(part) else set()
        return all(
            _is_computable(atom.right)
            and (has_natural_atoms if atom.op == "max" else _is_computable)(atom.left)
            for atom in atoms
            if isinstance(atom, sizes.Derived)
        )

    return not sizes.is_symbolic(size) or (sizes.is_at_most(0, size) and has_natural_atoms(size))
