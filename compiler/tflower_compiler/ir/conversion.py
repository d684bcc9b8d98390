"""The driver that legalizes and folds, for both frontends and for the step down to `core`.

It rebuilds a function op by op, in order. Every op that a lowering emits is itself lowered,
simplified or folded on the spot, so an op is reached only once all that it could wait for is as
constant as it will ever be. That is the fixed point of alternating the two, in linear time.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, cast

import numpy as np
from xdsl.ir import Block, SSAValue

from tflower_compiler.expr import flushing_subnormals, sizes
from tflower_compiler.ir import limits, weights
from tflower_compiler.ir.attributes import Elided, identity
from tflower_compiler.ir.builder import Builder, Value, build_block, current_builder, emit
from tflower_compiler.ir.cleanup import clean_up
from tflower_compiler.ir.failures import (
    Failure,
    blame,
    place_of,
    results_for,
    unsupported_error,
)
from tflower_compiler.ir.operations import (
    FLUSHES_SUBNORMALS,
    Function,
    Module,
    Op,
    argument_types,
    attributes_of,
    body_ops,
    counts_of,
    declarations,
    functions,
    is_public,
    make_function,
    make_module,
    make_op,
    structure_of,
    terminator,
    type_of,
)
from tflower_compiler.ir.patterns import Blocked, Declined, Handle, NotConstant, Patterns
from tflower_compiler.ir.types import Type
from tflower_runtime.errors import InvalidModelError

RETYPE = "builtin.unrealized_conversion_cast"
"""Puts quantization parameters on a value or takes them off, around an unconverted op."""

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
_LEGAL_EVERYWHERE = ("builtin", "func", "ml_program", "tflower")
"""The dialects that every level may hold: functions, variables and our own checks."""


class Folder(Protocol):
    """Computes the legal ops of a conversion while compiling."""

    def evaluate(self, op: Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """The results of `op`, or None if it cannot be computed now."""

    def evaluate_sizes(self, op: Op, operands: Sequence[np.ndarray]) -> list[np.ndarray] | None:
        """As `evaluate`, with arrays of Python objects, among which are symbolic sizes."""

    def constant(self, op: Op, array: np.ndarray, type_: Type) -> Op:
        """A constant op to stand for a result of `op`."""

    def simplify(self, op: Op) -> list[Value] | None:
        """Emits something simpler that equals `op` and returns it, if there is such a thing."""


@dataclass(frozen=True)
class Rules:
    """What a conversion works with: its lowerings, the dialects that it leaves, and its folder.

    An op that has a lowering is lowered even if its dialect is among the legal ones.
    """

    patterns: Patterns
    legal_dialects: Collection[str]
    folder: Folder | None = None
    keeps_types: bool = False
    """Whether the types that source ops declare are exact, so that their results must have them."""
    flushes_subnormals: bool = False
    """Whether the source's arithmetic takes subnormal numbers for zero."""
    guards_sizes: bool = False
    """Whether what an op means can depend on two symbolic sizes happening to be equal."""
    keeps_weights: bool = False
    """Whether to leave the decoding and transposing of weights to a backend, which does it once."""
    keeps_compression: bool = False
    """Whether to leave unfolded what would take more bytes than the weights that it is made of."""
    tolerated: tuple[type[Exception], ...] = ()
    """Errors of a lowering that only leave its op as it is, with their message as the reason."""

    @property
    def function_attributes(self) -> dict[str, Any]:
        """What a converted function must say of itself, since its ops no longer do."""
        return {FLUSHES_SUBNORMALS: True} if self.flushes_subnormals else {}


class NestedFailure(Declined):
    """Ops inside a region or a decomposition could not be converted."""

    def __init__(self, failures: Sequence[Failure]) -> None:
        super().__init__("it holds ops that could not be converted")
        self.failures = failures


@dataclass(eq=False)
class Conversion(Builder):
    """The conversion of one function. Lowerings reach it through `current_conversion`."""

    rules: Rules
    module: Module
    failures: list[Failure] = field(default_factory=list)
    notes: dict[Any, Any] = field(default_factory=dict)
    """Where lowerings keep what several of their calls share, each family under its own key."""

    def __post_init__(self) -> None:
        super().__init__()
        self._functions = functions(self.module)
        self._values: dict[SSAValue, Any] = {}
        self._known: dict[SSAValue, np.ndarray | None] = {}
        self._sizes: dict[SSAValue, np.ndarray | None] = {}
        self._symbols: sizes.Scope | None = None
        self._recipes: set[SSAValue] = set()
        """What was left unfolded under `keeps_weights`."""
        self._evaluated: dict[Hashable, list[np.ndarray] | None] = {}
        self._constants: dict[Hashable, Value] = {}
        self._inlining: list[Block] = []
        self._inlined: list[Block] = []
        self._undone: Counter[Block] = Counter()
        self._converted_ops = self._all_or_nothing = 0
        self._foldable = limits.FOLDED_ELEMENTS

    def run(self, function: Function, types: Sequence[Type] | None = None) -> Function:
        """A converted copy of `function`, with arguments of `types` if they are given."""
        source = function.body.block
        plain = [type_.with_quantization(None) for type_ in types or argument_types(function)]

        self.expect([*plain, Type(counts_of(function), bool)])

        def body(*arguments: Value) -> list[Value]:
            return [_as_value(result) for result in self.inline(source, arguments, partial=True)]

        with self.active(), self._guarding(self.rules.guards_sizes):
            block = build_block(plain, body, "func.return")
        clean_up(block)
        attributes = attributes_of(function) | self.rules.function_attributes
        return make_function(function.sym_name.data, block, attributes, is_public(function))

    @contextmanager
    def active(self) -> Iterator[Self]:
        """Under rules that do not flush, folding keeps the mode of whoever converts."""
        mode = flushing_subnormals(True) if self.rules.flushes_subnormals else nullcontext()
        with super().active(), mode:
            yield self

    def function(self, name: str) -> Function:
        if name not in self._functions:
            if any(op.get("sym_name") == name for op in declarations(self.module)):
                raise Declined(f"the function {name!r} has no body")
            raise InvalidModelError(f"the function {name!r} is not defined")
        return self._functions[name]

    def inline(self, block: Block, arguments: Sequence[Any], partial: bool = False) -> list[Any]:
        """Converts the ops of a source block into the current one, and returns what it yields.

        An op that cannot be converted is copied if `partial`. Otherwise it makes the calling
        lowering decline, with every such op as the reason.
        """
        if len(arguments) != len(block.args):
            raise InvalidModelError(f"{len(block.args)} arguments expected, {len(arguments)} given")
        if any(block is outer for outer in self._inlining):
            raise Declined("it is recursive")
        if not partial and self._undone[block] > limits.RETRIES:
            raise Blocked("its regions have been tried too often")
        self._inlined.append(block)
        self._values.update(zip(block.args, arguments, strict=True))
        first_failure, node = len(self.failures), self.node
        self._inlining.append(block)
        self._all_or_nothing += not partial
        try:
            for op in body_ops(block):
                self.node = op.node or node
                results = self._convert(op, self.converted(op.inputs))
                self._values.update(zip(op.results, results, strict=True))
        finally:
            self._inlining.pop()
            self._all_or_nothing -= not partial
            self.node = node
        if not partial and len(self.failures) > first_failure:
            raise NestedFailure(self.failures[first_failure:])
        return self.converted(terminator(block).operands)

    def converted(self, values: Sequence[SSAValue]) -> list[Any]:
        """What source values that are in scope have become."""
        try:
            return [self._values[value] for value in values]
        except KeyError:
            raise InvalidModelError("a value is used before it is defined") from None

    def append(self, op: Op) -> list[Any]:
        if op.name not in self.rules.patterns:
            if not self._is_legal(op):
                raise NestedFailure([Failure(op.name, self.node, "")])
            return self._add_legal(op)
        try:
            return self.lower(op, [Value(operand) for operand in op.inputs])
        finally:
            op.drop_all_references()

    def constant_once(self, key: Hashable, make: Callable[[], Value]) -> Value:
        """Shapes and scalars are a third of all that lowerings emit, and nearly all are repeats."""
        earlier = self._constants.get(key)
        if earlier is None or earlier.ssa.owner.parent is not self.block:
            earlier = self._constants[key] = make()
        return earlier

    def attempt(self) -> _Attempt:
        """A context that undoes what was emitted inside, should it raise `Declined`."""
        return _Attempt(self)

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
        if not isinstance(op, Op) or op.has_effects or not self._is_legal(op):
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

    def hold(self, value: Value) -> Value:
        """Lets a lowering keep a costly intermediate `value` across a stage's end.

        A lowering whose result's size depends on data runs twice in staged execution: once to
        compute that size, and again, with the size as a constant, for the result. What it passes
        through here before it asks for the size is kept from the first run, so the second neither
        compiles nor computes it again. Outside stages there is only one run, and `value` comes back
        as it is.
        """
        return value

    def _is_legal(self, op: Op) -> bool:
        dialect = op.name.partition(".")[0]
        is_kept = dialect in self.rules.legal_dialects or dialect in _LEGAL_EVERYWHERE
        return is_kept and op.name not in self.rules.patterns

    def _convert(self, op: Op, operands: list[Any]) -> list[Any]:
        # Loops that are unrolled multiply their ops.
        self._converted_ops += 1
        limits.check_ops(self._converted_ops, "with its loops unrolled, the function")
        if not operands and _is_elided(op) and not self._is_legal(op):
            return self._leave(op, [], Declined("its elements were left out of the text"))
        if self._is_legal(op):
            try:
                results = self._add_legal(self._copy(op, operands))
            except Declined:
                raise
            except Exception as error:
                blame(op, error, operands, self.node)
        else:
            try:
                results = self.lower(op, operands)
            except Declined as declined:
                return self._leave(op, operands, declined)
        results = results_for(op, results)
        for result, declared in zip(results, op.types) if self.rules.keeps_types else ():
            found = result.type.shape_if_ranked, result.dtype
            if declared.is_static and found != (declared.shape, declared.dtype):
                raise InvalidModelError(f"{place_of(op)} gives {result.type}, not {declared}")
        return results

    def lower(self, op: Op, operands: Sequence[Any]) -> list[Any]:
        """Applies the best pattern that takes `op`, or raises the reason why none does."""
        declines: list[Declined] = []
        read = functools.partial(self.known_sizes, what=op.name)
        for pattern in self.rules.patterns.ranked(op.name):
            try:
                with self.attempt():
                    return pattern.apply(op, operands, read)
            except Declined as declined:
                declines.append(declined)
            except self.rules.tolerated as error:
                raise Declined(str(error)) from None
            except Exception as error:
                blame(op, error, operands, self.node)
        curable = [declined for declined in declines if isinstance(declined, NotConstant)]
        explained = [declined for declined in declines if str(declined)]
        raise (curable or explained or [Declined("")])[0]

    def _leave(self, op: Op, operands: list[Any], declined: Declined) -> list[Any]:
        """Copies an op that stays unconverted, with the quantized types that it had."""
        inputs = [
            self._retype(_as_value(operand), type_of(old))
            for operand, old in zip(operands, op.inputs, strict=True)
        ]
        first_failure = len(self.failures)
        if self._all_or_nothing and isinstance(declined, NestedFailure):
            # This copy will be undone, and its regions have told why they fail.
            copy = make_op(
                op.name, [x.ssa for x in inputs], op.types, op.attribute_values, (), self.node
            )
        else:
            copy = self._copy(op, inputs)
        del self.failures[first_failure:]
        results = super().append(copy)
        self.failures.append(
            Failure(
                op.name,
                self.node,
                str(declined),
                op=copy,
                is_blocked=isinstance(declined, Blocked),
                needs=declined.values if isinstance(declined, NotConstant) else (),
                inner=declined.failures if isinstance(declined, NestedFailure) else (),
            )
        )
        return [self._retype(result, result.type.with_quantization(None)) for result in results]

    def _retype(self, value: Value, like: Type) -> Value:
        """`value` with the quantization of `like`, by way of a cast that computes nothing."""
        wanted = value.type.with_quantization(like.quantization)
        if wanted == value.type:
            return value
        producer = value.producer
        if producer and producer.name == RETYPE and producer.operands[0].type == wanted:
            return Value(producer.operands[0])
        [result] = super().append(make_op(RETYPE, [value.ssa], [wanted], node=self.node))
        return cast(Value, result)

    def _copy(self, op: Op, operands: Sequence[Any]) -> Op:
        """Copies `op`, converting what can be converted inside its regions."""

        def copy_block(block: Block) -> Block:
            def body(*arguments: Value) -> list[Value]:
                return [_as_value(result) for result in self.inline(block, arguments, partial=True)]

            types = [type_of(argument) for argument in block.args]
            return build_block(types, body, terminator(block).name)

        inputs = [_as_value(operand).ssa for operand in operands]
        blocks = [copy_block(block) for block in op.blocks]
        return make_op(op.name, inputs, op.types, op.attribute_values, blocks, self.node)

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
        if (self._symbols is not None and is_sized(op)) or (not op.inputs and _is_elided(op)):
            return False
        return is_static and self._is_legal(op) and not op.has_effects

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


class _Attempt:
    """A class, since a generator would cost more than many a lowering."""

    __slots__ = ("_block", "_conversion", "_counts", "_last")

    def __init__(self, conversion: Conversion) -> None:
        self._conversion, self._block = conversion, conversion.block
        self._last = conversion.block.last_op
        self._counts = (
            len(conversion.failures),
            len(conversion.created_blocks),
            len(conversion._inlined),
        )

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not isinstance(error, Declined):
            return
        conversion, (failures, blocks, inlined) = self._conversion, self._counts
        # A region that never joined an op would keep the values that it uses alive.
        while len(conversion.created_blocks) > blocks:
            conversion.created_blocks.pop().drop_all_references()
        while (op := self._block.last_op) is not self._last and op is not None:
            self._block.detach_op(op).drop_all_references()
        if undone := conversion._inlined[inlined:]:
            conversion._undone.update(set(undone))
        del conversion.failures[failures:], conversion._inlined[inlined:]


def is_sized(op: Op) -> bool:
    """Whether a type or an attribute of `op` has a symbolic size."""
    attributes = op.attribute_values.values()
    if any(sizes.any_symbolic(value) for value in attributes if isinstance(value, tuple)):
        return True
    return any(type_.is_sized for type_ in (*map(type_of, op.inputs), *op.types))


def _expands_weights(op: Op) -> bool:
    stored = [x.type.nbytes for x in map(Value, op.inputs) if weights.is_weight(x.constant)]
    return 0 < sum(stored) < sum(type_.nbytes for type_ in op.types)


def _is_elided(op: Op) -> bool:
    return isinstance(op.get("value", op.get("values")), Elided)


def _before_broadcast(value: Value) -> Value:
    producer = value.producer
    is_broadcast = producer is not None and producer.name == "stablehlo.broadcast_in_dim"
    return Value(producer.operands[0]) if producer and is_broadcast else value


def _stored_size(array: np.ndarray) -> int:
    """The elements of `array` that take memory. A broadcast repeats the others."""
    return math.prod(size for size, stride in zip(array.shape, array.strides) if stride)


def _as_value(converted: Value | Handle) -> Value:
    return converted.materialize() if isinstance(converted, Handle) else converted


def current_conversion() -> Conversion:
    return cast(Conversion, current_builder())


def known(value: Value) -> np.ndarray | None:
    """The contents of `value`, if constants alone decide them."""
    return current_conversion().known(value)


def known_sizes(value: Value) -> np.ndarray | None:
    """As `known`, for a lowering that can work with symbolic sizes among the elements."""
    return current_conversion().known_sizes(value)


def size_values(values: Any, type_: Callable[[Sequence[int]], Type]) -> Value | None:
    """A tensor of `type_(shape)`, if `values` is a symbolic size or a list that has one."""
    listed = isinstance(values, list | tuple)
    if not sizes.any_symbolic(values if listed else [values]):
        return None
    elements = tuple(map(sizes.whole, values)) if listed else (values,)
    return emit(SIZES, [], type_([len(elements)] if listed else []), values=elements)


def keeps_weight(value: Value) -> bool:
    """Whether `value` is a weight, and ops that decode it would reach the backend unfolded."""
    conversion = current_conversion()
    is_weight = weights.is_weight(value.constant) if value.constant is not None else True
    return conversion.rules.keeps_weights and conversion.is_fixed(value) and is_weight


def require_constant(value: Value, what: str) -> np.ndarray:
    """As a `Constant` parameter, for a value that a lowering computed itself."""
    array = _required(current_conversion().known_sizes(value, what), value, what)
    return array.astype(value.dtype, copy=False)


def require_sizes(value: Value, what: str) -> np.ndarray:
    """As `require_constant`, but symbolic sizes stay so, as with `known_sizes`."""
    return _required(current_conversion().needed_sizes(value, what), value, what)


def _required(array: np.ndarray | None, value: Value, what: str) -> np.ndarray:
    if array is None:
        raise NotConstant(f"{what} must be constant", [value])
    return array


def convert_module(
    module: Module,
    rules: Rules,
    *,
    partial: bool = False,
    selects: Callable[[Function], bool] = lambda function: True,
) -> Module:
    """A copy of `module` with the selected functions converted and the others dropped.

    Unless `partial`, an op that is left raises an UnsupportedError that lists them all.
    """
    converted, failures = [], []
    for function in filter(selects, functions(module).values()):
        conversion = Conversion(rules, module)
        converted.append(conversion.run(function))
        failures += [failure for failure in conversion.failures if failure.remains]
    if failures and not partial:
        raise unsupported_error(failures)
    return make_module([*(op.clone() for op in declarations(module)), *converted])
