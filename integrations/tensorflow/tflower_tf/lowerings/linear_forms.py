"""Finds what is known about small integer tensors that are not constant.

The bounds of `x[2 * i : 2 * i + 2]` are known only at run time, and yet they differ by a constant,
which gives the slice a static size.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass

import numpy as np

from tflower_compiler import ir
from tflower_compiler.expr.sizes import whole

_DEEPEST = 16
"""How many ops back an index's arithmetic is followed. A judgement: a subscript takes a few."""
_LARGEST = 64
"""The most elements of a tensor that is followed. A judgement: twice the highest rank."""


@dataclass(frozen=True)
class Linear:
    """A constant plus multiples of unknowns."""

    offset: int = 0
    terms: frozenset[tuple[Hashable, int]] = frozenset()

    @classmethod
    def unknown(cls, name: Hashable) -> Linear:
        return cls(0, frozenset([(name, 1)]))

    @property
    def constant(self) -> int | None:
        return None if self.terms else self.offset

    def __add__(self, other: Linear) -> Linear:
        factors = Counter(dict(self.terms))
        factors.update(dict(other.terms))
        terms = frozenset((name, factor) for name, factor in factors.items() if factor)
        return Linear(self.offset + other.offset, terms)

    def __sub__(self, other: Linear) -> Linear:
        return self + other * Linear(-1)

    def __mul__(self, other: Linear) -> Linear:
        if self.terms and other.terms:
            return Linear.unknown(frozenset([self, other]))
        factor, form = (other.offset, self) if self.terms else (self.offset, other)
        terms = frozenset((name, old * factor) for name, old in form.terms if factor)
        return Linear(form.offset * factor, terms)


def _broadcast(op: ir.Op, x: np.ndarray) -> np.ndarray:
    shape, axes = op.types[0].shape, op["broadcast_dimensions"]
    sizes = dict(zip(axes, x.shape, strict=True))
    spread = x.transpose(np.argsort(axes)).reshape([sizes.get(n, 1) for n in range(len(shape))])
    return np.broadcast_to(spread, shape)


def _reshape(op: ir.Op, x: np.ndarray) -> np.ndarray:
    return x.reshape(op.types[0].shape)


def _concatenate(op: ir.Op, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, op["dimension"])


def _slice(op: ir.Op, x: np.ndarray) -> np.ndarray:
    return x[tuple(map(slice, op["start_indices"], op["limit_indices"], op["strides"]))]


def _tosa_slice(op: ir.Op, x: np.ndarray) -> np.ndarray:
    starts = ir.require_constant(ir.Value(op.operands[1]), "the start of a slice")
    return x[tuple(map(slice, starts, starts + op.types[0].shape))]


def _arithmetic(function: Callable[..., np.ndarray]) -> Callable[..., np.ndarray]:
    return lambda op, *operands: function(*operands)


_RULES: dict[str, Callable[..., np.ndarray]] = {
    "add": _arithmetic(operator.add),
    "subtract": _arithmetic(operator.sub),
    "multiply": _arithmetic(operator.mul),
    "convert": _arithmetic(np.asarray),
    "reshape": _reshape,
    "concatenate": _concatenate,
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "tosa.add": _arithmetic(operator.add),
    "tosa.sub": _arithmetic(operator.sub),
    "tosa.mul": _arithmetic(operator.mul),
    "tosa.cast": _arithmetic(np.asarray),
    "tosa.reshape": _reshape,
    "tosa.concat": lambda op, *parts: np.concatenate(parts, op["axis"]),
    "tosa.slice": _tosa_slice,
}
"""A TFLite model computes its bounds in TOSA."""

_TENSOR_COUNTS = {"tosa.mul": 2, "tosa.reshape": 1, "tosa.slice": 1}
"""The operands after these are shapes, or a shift."""


def _is_traceable(value: ir.Value) -> bool:
    is_index = value.dtype in (np.int32, np.int64)
    return is_index and value.type.is_static and not value.type.is_sized and value.size <= _LARGEST


def linear_forms(vector: ir.Value) -> list[Linear]:
    """The elements of an integer tensor, as forms over those that cannot be traced further."""
    found: dict[ir.SSAValue, np.ndarray] = {}

    def forms(value: ir.Value, depth: int) -> np.ndarray:
        if value.ssa not in found:
            found[value.ssa] = np.asarray(traced(value, depth), object).reshape(value.shape)
        return found[value.ssa]

    def traced(value: ir.Value, depth: int) -> np.ndarray | list[Linear]:
        if (array := ir.known_sizes(value)) is not None:
            return [Linear(whole(element)) for element in array.flat]
        if (op := value.producer) is not None and depth < _DEEPEST:
            name = op.name.removeprefix("stablehlo.").removeprefix("chlo.broadcast_")
            operands = [ir.Value(operand) for operand in op.operands][: _TENSOR_COUNTS.get(name)]
            is_shifted = name == "tosa.mul" and np.any(ir.Value(op.operands[-1]).constant != 0)
            if name in _RULES and not is_shifted and all(map(_is_traceable, [value, *operands])):
                return _RULES[name](op, *(forms(operand, depth + 1) for operand in operands))
        return [Linear.unknown((value.ssa, position)) for position in range(value.size)]

    return list(forms(vector, 0).flat)
