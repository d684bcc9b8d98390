"""The part of a conversion that computes while compiling.

It folds and simplifies each legal op as that is added, and tells a lowering what a value holds,
where constants or symbolic sizes decide it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, cast

import numpy as np
from xdsl.ir import SSAValue

from tflower_compiler.expr import sizes
from tflower_compiler.ir import limits, weights
from tflower_compiler.ir.attributes import Elided, identity
from tflower_compiler.ir.builder import Builder, Value, current_builder, emit
from tflower_compiler.ir.operations import (
    Op,
    structure_of,
    type_of,
)
from tflower_compiler.ir.patterns import NotConstant
from tflower_compiler.ir.rules import Folder, Rules
from tflower_compiler.ir.types import Type

SIZES = "tflower.sizes"
"""A small tensor of the `values`, some of which are symbolic sizes."""

_MOST_SIZES = 64
"""A tensor of more elements is no shape, nor a pair of paddings for each axis of one."""
_ALWAYS_FOLDED_SIZE = 1024
"""A result of so many elements folds, even from smaller operands or past the limit on folding.

A judgement: it covers shapes, indices and small tables, and as float32 it is one page of memory.
"""
_REMEMBERED_SIZE = 16
"""The results of folding are remembered for operands of up to so many elements.

A judgement: it covers the shapes and paddings that a model's layers repeat, and is cheap to hash.
"""
_RECIPE_STEPS = frozenset(
    [f"stablehlo.{name}" for name in ("convert", "multiply", "reshape", "slice", "transpose")]
    + [f"tosa.{name}" for name in ("cast", "mul", "reshape", "slice", "sub", "transpose")]
)
"""The ops that decode a weight or change its layout. Each becomes one map or view of `core`."""


class Folding(Builder):
    """A builder that knows which of its values are constant, and what they are."""

    rules: Rules

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[SSAValue, np.ndarray | None] = {}
        self._sizes: dict[SSAValue, np.ndarray | None] = {}
        self._symbols: sizes.SymbolTable | None = None
        self._recipes: set[SSAValue] = set()
        """What was left unfolded under `keeps_weights`."""
        self._evaluated: dict[Hashable, list[np.ndarray] | None] = {}
        self._foldable = limits.FOLDED_ELEMENTS

    def known(self, value: Value) -> np.ndarray | None:
        """The contents of `value` if constants alone decide them, within the limit on folding."""
        return self._known_numbers(value)

    def _known_numbers(self, value: Value) -> np.ndarray | None:
        pending = [value.ssa]
        while pending:
            ssa = pending[-1]
            op = ssa.owner
            if ssa in self._known:
                pending.pop()
            elif not isinstance(op, Op) or op.constant is not None or not self._can_fold(op):
                self._known[ssa] = Value(ssa).constant
            elif waiting := [operand for operand in op.inputs if operand not in self._known]:
                pending += waiting
            else:
                arrays = self._evaluate(op, [self._known[operand] for operand in op.inputs])
                self._known.update(itertools.zip_longest(op.results, arrays or ()))
        return self._known[value.ssa]

    def known_sizes(self, value: Value, what: str = "") -> np.ndarray | None:
        """As `known`. Where symbolic sizes decide them too, it is an array of Python objects.

        `what` says what the value is, which lets a stage's probe find it out.
        """
        array = self._known_numbers(value)
        if array is not None or self._symbols is None:
            return array
        pending = [value.ssa]
        while pending:
            op = (ssa := pending[-1]).owner
            if ssa in self._sizes:
                pending.pop()
            elif self._known_numbers(Value(ssa)) is not None or not self._may_give_sizes(op):
                self._sizes[ssa] = self._known[ssa]
            elif waiting := [x for x in cast(Op, op).inputs if x not in self._sizes]:
                pending += waiting
            else:
                self._sizes.update(self._evaluate_sizes(cast(Op, op)))
        array = self._sizes[value.ssa]
        is_plain = array is not None and not sizes.any_symbolic(array.flat)
        return array.astype(value.dtype) if array is not None and is_plain else array

    def needed_sizes(self, value: Value, what: str) -> np.ndarray | None:
        """As `known_sizes`, for a lowering that cannot do without, so that counting them pays."""
        return self.known_sizes(value, what)

    @property
    def assumptions(self) -> Hashable:
        """Changes whenever the code gains a symbol or becomes valid for fewer sizes."""
        scope = self._symbols
        return scope and (len(scope.guards), *(symbol.bounds() for symbol in scope.symbols))

    def note_sizes(self, value: Value, values: Sequence[int]) -> None:
        """Says what `known_sizes` is to give for `value`."""
        self._sizes[value.ssa] = np.array(values, object).reshape(value.shape)

    def _may_give_sizes(self, op: object) -> bool:
        if not isinstance(op, Op) or op.has_effects or not self.rules.is_legal(op):
            return False
        types = [*map(type_of, op.inputs), *op.types]
        return all(x.is_static and not x.is_sized and x.size <= _MOST_SIZES for x in types)

    def _evaluate_sizes(self, op: Op) -> dict[SSAValue, np.ndarray | None]:
        operands = [array for x in op.inputs if (array := self._sizes[x]) is not None]
        folder, arrays = self.rules.folder, None
        if folder is not None and len(operands) == len(op.inputs):
            with self._guarding(True):
                arrays = folder.evaluate_sizes(op, operands)
        return dict(itertools.zip_longest(op.results, arrays or ()))

    def _guarding(self, is_guarding: bool) -> AbstractContextManager[None]:
        return nullcontext() if self._symbols is None else self._symbols.guarding(is_guarding)

    def folded(self, value: Value) -> np.ndarray | None:
        """The contents of a value that `is_fixed`."""
        return self._known_numbers(value) if value.ssa in self._recipes else value.constant

    def expect(self, types: Sequence[Type]) -> None:
        """Says the types of the arguments, whose symbols the ops to come may have."""
        self._symbols = sizes.scope_of(n for x in types for n in x.shape_if_ranked or ())

    def _add_legal(self, op: Op) -> list[Any]:
        """Adds an op that needs no lowering, or what it folds or simplifies to."""
        folder = self.rules.folder
        if folder is None:
            return super().append(op)
        if self._symbols is not None and self._symbols.is_guarding:
            # A simplification applies only where sizes are equal for certain.
            with self._guarding(False):
                return self._add_legal(op)
        if (array := op.constant) is not None:
            self._foldable += limits.FOLDED_PER_CONSTANT * _stored_size(array)
            return super().append(op)
        is_recipe = self._is_recipe(op)
        replacement = None if is_recipe else self._fold(op, folder)
        if replacement is None:
            replacement = folder.simplify(op)
        if replacement is None:
            self._recipes.update(op.results if is_recipe else ())
            return super().append(op)
        op.drop_all_references()
        return replacement

    def _is_recipe(self, op: Op) -> bool:
        """Whether `op` makes a weight from a weight, and from constants such as its scales."""
        if op.name == weights.UNPACK:
            return self.rules.keeps_weights
        if not (self.rules.keeps_weights and op.name in _RECIPE_STEPS):
            return False
        operands = list(map(Value, op.inputs))
        has_weight = any(x.ssa in self._recipes or weights.is_weight(x.constant) for x in operands)
        if not (has_weight and self._can_fold(op) and weights.is_large(op.types[0])):
            return False
        if any(x.dtype.kind == "c" for x in [*map(type_of, op.inputs), *op.types]):
            return False
        if op.name.endswith(".reshape") and operands[0].constant is not None:
            return False  # It folds to a view of the same memory.
        sources = list(map(_before_broadcast, operands))
        return all(map(self.is_fixed, sources)) and op.types[0].size <= max(x.size for x in sources)

    def is_fixed(self, value: Value) -> bool:
        """Whether `value` is a constant, or would be one if weights were not kept."""
        return value.ssa in self._recipes or value.constant is not None

    def _fold(self, op: Op, folder: Folder) -> list[Value] | None:
        if not all(map(self.is_fixed, map(Value, op.inputs))) or not self._can_fold(op):
            return None
        # A large broadcast or range costs less as an op than as data.
        limit = sum(type_of(operand).size for operand in op.inputs) + _ALWAYS_FOLDED_SIZE
        if any(type_.size > limit for type_ in op.types):
            return None
        if self.rules.keeps_compression and _expands_weights(op):
            return None
        arrays = self._evaluate(op, [self.folded(Value(operand)) for operand in op.inputs])
        if arrays is None:
            return None
        constants = [folder.constant(op, *pair) for pair in zip(arrays, op.types, strict=True)]
        self.block.add_ops(constants)
        return [Value(constant.results[0]) for constant in constants]

    def _can_fold(self, op: Op) -> bool:
        is_static = all(type_.is_static for type_ in op.types)
        if (self._symbols is not None and is_sized(op)) or (not op.inputs and is_elided(op)):
            return False
        return is_static and self.rules.is_legal(op) and not op.has_effects

    def _evaluate(self, op: Op, operands: Sequence[np.ndarray | None]) -> list[np.ndarray] | None:
        arrays = [operand for operand in operands if operand is not None]
        if self.rules.folder is None or len(arrays) < len(operands):
            return None
        if (size := sum(type_.size for type_ in op.types)) > _ALWAYS_FOLDED_SIZE:
            if size > self._foldable:
                return None
            self._foldable -= size
        if any(array.size > _REMEMBERED_SIZE for array in arrays):
            return self.rules.folder.evaluate(op, arrays)
        # The layers of a model repeat the same arithmetic on shapes and scalars.
        regions = map(structure_of, op.blocks)
        key = (
            op.name,
            *op.operand_types,
            *op.types,
            *op.attributes.items(),
            *regions,
            identity(arrays),
        )
        if key not in self._evaluated:
            self._evaluated[key] = self.rules.folder.evaluate(op, arrays)
        return self._evaluated[key]


def is_sized(op: Op) -> bool:
    """Whether a type or an attribute of `op` has a symbolic size."""
    attributes = op.attribute_values.values()
    if any(sizes.any_symbolic(value) for value in attributes if isinstance(value, tuple)):
        return True
    return any(type_.is_sized for type_ in (*map(type_of, op.inputs), *op.types))


def _expands_weights(op: Op) -> bool:
    stored = [x.type.nbytes for x in map(Value, op.inputs) if weights.is_weight(x.constant)]
    return 0 < sum(stored) < sum(type_.nbytes for type_ in op.types)


def is_elided(op: Op) -> bool:
    return isinstance(op.get("value", op.get("values")), Elided)


def _before_broadcast(value: Value) -> Value:
    producer = value.producer
    is_broadcast = producer is not None and producer.name == "stablehlo.broadcast_in_dim"
    return Value(producer.operands[0]) if producer and is_broadcast else value


def _stored_size(array: np.ndarray) -> int:
    """The elements of `array` that take memory. A broadcast repeats the others."""
    return math.prod(size for size, stride in zip(array.shape, array.strides) if stride)


def _current() -> Folding:
    return cast(Folding, current_builder())


def known(value: Value) -> np.ndarray | None:
    """The contents of `value`, if constants alone decide them."""
    return _current().known(value)


def known_sizes(value: Value) -> np.ndarray | None:
    """As `known`, for a lowering that can work with symbolic sizes among the elements."""
    return _current().known_sizes(value)


def size_values(values: Any, type_: Callable[[Sequence[int]], Type]) -> Value | None:
    """A tensor of `type_(shape)`, if `values` is a symbolic size or a list that has one."""
    listed = isinstance(values, list | tuple)
    if not sizes.any_symbolic(values if listed else [values]):
        return None
    elements = tuple(map(sizes.whole, values)) if listed else (values,)
    return emit(SIZES, [], type_([len(elements)] if listed else []), values=elements)


def keeps_weight(value: Value) -> bool:
    """Whether `value` is a weight, and ops that decode it would reach the backend unfolded."""
    conversion = _current()
    is_weight = weights.is_weight(value.constant) if value.constant is not None else True
    return conversion.rules.keeps_weights and conversion.is_fixed(value) and is_weight


def require_constant(value: Value, what: str) -> np.ndarray:
    """As a `Constant` parameter, for a value that a lowering computed itself."""
    array = _required(_current().known_sizes(value, what), value, what)
    return array.astype(value.dtype, copy=False)


def require_sizes(value: Value, what: str) -> np.ndarray:
    """As `require_constant`, but symbolic sizes stay so, as with `known_sizes`."""
    return _required(_current().needed_sizes(value, what), value, what)


def require_size(value: Value, what: str) -> int:
    """As `require_sizes`, for a value of one element."""
    return sizes.whole(require_sizes(value, what).item())


def _required(array: np.ndarray | None, value: Value, what: str) -> np.ndarray:
    if array is None:
        raise NotConstant(f"{what} must be constant", [value])
    return array
