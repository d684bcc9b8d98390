"""The driver that legalizes and folds, for both frontends and for the step down to `core`.

It rebuilds a function op by op, in order. Every op that a lowering emits is itself lowered,
simplified or folded on the spot, so an op is reached only once all that it could wait for is as
constant as it will ever be. That is the fixed point of alternating the two, in linear time.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self, cast

from xdsl.ir import Block, SSAValue

from tflower_compiler.expr import flushing_subnormals
from tflower_compiler.ir import limits
from tflower_compiler.ir.builder import Value, build_block, current_builder
from tflower_compiler.ir.cleanup import clean_up
from tflower_compiler.ir.failures import (
    Failure,
    blame,
    place_of,
    results_for,
    unsupported_error,
)
from tflower_compiler.ir.folding import Folding, is_elided
from tflower_compiler.ir.operations import (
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
    terminator,
    type_of,
)
from tflower_compiler.ir.patterns import Blocked, Declined, Handle, NotConstant
from tflower_compiler.ir.rules import Rules
from tflower_compiler.ir.types import Type
from tflower_runtime.errors import InvalidModelError

RETYPE = "builtin.unrealized_conversion_cast"
"""Puts quantization parameters on a value or takes them off, around an unconverted op."""


class NestedFailure(Declined):
    """Ops inside a region or a decomposition could not be converted."""

    def __init__(self, failures: Sequence[Failure]) -> None:
        super().__init__("it holds ops that could not be converted")
        self.failures = failures


@dataclass(eq=False)
class Conversion(Folding):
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
        self._constants: dict[Hashable, Value] = {}
        self._inlining: list[Block] = []
        self._inlined: list[Block] = []
        self._undone: Counter[Block] = Counter()
        self._converted_ops = self._all_or_nothing = 0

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
        return make_function(function.sym_name, block, attributes, is_public(function))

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
            if not self.rules.is_legal(op):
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

    def hold(self, value: Value) -> Value:
        """Lets a lowering keep a costly intermediate `value` across a stage's end.

        A lowering whose result's size depends on data runs twice in staged execution: once to
        compute that size, and again, with the size as a constant, for the result. What it passes
        through here before it asks for the size is kept from the first run, so the second neither
        compiles nor computes it again. Outside stages there is only one run, and `value` comes back
        as it is.
        """
        return value

    def _convert(self, op: Op, operands: list[Any]) -> list[Any]:
        # Loops that are unrolled multiply their ops.
        self._converted_ops += 1
        limits.check_ops(self._converted_ops, "with its loops unrolled, the function")
        if not operands and is_elided(op) and not self.rules.is_legal(op):
            return self._leave(op, [], Declined("its elements were left out of the text"))
        if self.rules.is_legal(op):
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
                declines.append(declined.with_traceback(None))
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


def _as_value(converted: Value | Handle) -> Value:
    return converted.materialize() if isinstance(converted, Handle) else converted


def current_conversion() -> Conversion:
    return cast(Conversion, current_builder())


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
