"""Converts functions whose dimensions are unknown, for text that other tools read.

The lowerings work on symbols. A `SizeWriter` then says the same in a dialect's own terms: `?` in
types, and ops that compute the sizes when the code runs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, cast

from xdsl.ir import Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler.expr import size_scopes, sizes
from tflower_compiler.ir.builder import Value
from tflower_compiler.ir.cleanup import remove_dead_ops
from tflower_compiler.ir.conversion import Conversion
from tflower_compiler.ir.failures import Failure, unsupported_error
from tflower_compiler.ir.folding import is_sized
from tflower_compiler.ir.operations import (
    Function,
    Module,
    Op,
    argument_types,
    make_module,
    type_of,
    walk,
)
from tflower_compiler.ir.patterns import Declined, Patterns
from tflower_compiler.ir.rules import Rules
from tflower_compiler.ir.types import UNKNOWN, Type
from tflower_runtime.errors import InvalidModelError

_FIRST_HINT = 1009
"""Hints decide nothing where no guard is allowed. These are merely unlike each other."""
_DEPENDS = "its lowering depends on what an unknown size is"


class SizeWriter:
    """Rewrites a function on symbolic sizes in place. Each dialect has a subclass."""

    dialect: ClassVar[str]
    least_size: ClassVar[int]
    """The least that a dimension can be in the dialect."""

    def __init__(self) -> None:
        self._places: dict[sizes.Symbol, tuple[Op | Block, int, int]] = {}
        self._computed: dict[tuple[Block | None, Any], Value] = {}
        self._block: Block | None = None

    @classmethod
    def why_not(cls, op: Op) -> str | None:
        """The reason why the dialect cannot say `op`, which has symbolic sizes."""
        raise NotImplementedError

    def rewritten(self, op: Op) -> Sequence[Value] | None:
        """Emits what stands for `op`, unless other types are all that it needs."""
        raise NotImplementedError

    def write(self, function: Function) -> None:
        body = function.body.block
        has_sized_values = any(type_of(value).is_sized for value in _values_in(body))
        if not has_sized_values and not any(map(sized_attributes, walk(body))):
            return
        remove_dead_ops(body)
        ops = list(walk(body))
        reasons = [(op, self.why_not(op)) for op in ops if is_sized(op)]
        if failures := [Failure(op.name, op.node, reason) for op, reason in reasons if reason]:
            raise unsupported_error(failures)
        self._note_places(body, body.args)
        rules = Rules(Patterns(), [self.dialect])
        for op in ops:
            self._note_places(op, op.results)
            if not is_sized(op) and not sized_attributes(op):
                continue
            self._block = op.parent
            with Conversion(rules, make_module([])).active() as builder:
                builder.node = op.node
                results = self.rewritten(op)
            if results is not None:
                Rewriter.inline_block(builder.block, InsertPoint.before(op))
                Rewriter.replace_op(op, [], [result.ssa for result in results])
        remove_dead_ops(body)
        for value in list(_values_in(body)):
            if (type_ := type_of(value)).is_sized:
                shape = [UNKNOWN if sizes.is_symbolic(size) else size for size in type_.shape]
                Rewriter.replace_value_with_new_type(value, type_.with_shape(shape))

    def _note_places(self, owner: Op | Block, values: Sequence[SSAValue]) -> None:
        for position, value in enumerate(values):
            for axis, size in enumerate(type_of(value).shape_if_ranked or ()):
                if len(symbols := sizes.symbols_of([size])) == 1:
                    [symbol] = symbols
                    if not sizes.any_symbolic(sizes.divided(size, symbol.size)):
                        self._places.setdefault(symbol, (owner, position, axis))

    def place_of(self, symbol: sizes.Symbol) -> tuple[Value, int, int, int]:
        """A value and its axis, whose size is `step * symbol + rest`, then `step` and `rest`."""
        owner, position, axis = self._places[symbol]
        value = Value((owner.args if isinstance(owner, Block) else owner.results)[position])
        return value, axis, *sizes.divided(value.shape[axis], symbol.size)

    def once(self, key: Any, make: Callable[[], Value]) -> Value:
        """What `make` emits, or has emitted for the same `key` earlier in this block."""
        if (self._block, key) not in self._computed:
            self._computed[self._block, key] = make()
        return self._computed[self._block, key]


def _values_in(body: Block) -> Iterator[SSAValue]:
    yield from body.args
    for op in walk(body):
        yield from op.results
        yield from (argument for block in op.blocks for argument in block.args)


def sized_attributes(op: Op) -> list[str]:
    """The names of the attributes of `op` that hold a symbolic size."""
    return [
        name
        for name, value in op.attribute_values.items()
        if sizes.any_symbolic(value if isinstance(value, tuple | list) else [value])
    ]


class _Unguarded(size_scopes.Scope):
    """Declines the op whose lowering would hold for only some sizes."""

    def __init__(self, least_size: int) -> None:
        super().__init__()
        self._least_size = least_size
        self._broadcast_from: dict[int, frozenset[int]] = {}
        self.difference: sizes.Size | None = None
        """What the present op's lowering has taken to be other than zero, as a trial."""

    def with_symbols(self, type_: Type) -> Type:
        if type_.is_static or not type_.is_ranked:
            return type_
        return type_.with_shape([self.fresh() if n == UNKNOWN else n for n in type_.shape])

    def fresh(self) -> int:
        return self.symbol(_FIRST_HINT + 2 * len(self.symbols), self._least_size)

    def assume(self, size: int) -> None:
        if not sizes.is_symbolic(size) or self.proves(size):
            return
        if not size_scopes.is_only_a_limit(size):
            raise Declined(_DEPENDS)
        super().assume(size)

    def assume_nonzero(self, size: sizes.Size) -> None:
        positive = cast(sizes.Size, size if size.hint > 0 else -size)
        if not sizes.is_at_most(1, positive):
            if self.difference is not None and self.difference is not positive:
                raise Declined(_DEPENDS)
            self.difference = positive

    def broadcast(self, first: int, second: int) -> int:
        if not sizes.is_symbolic(first) or not sizes.is_symbolic(second):
            return second if sizes.is_symbolic(first) else first
        parts = [self._broadcast_from.get(size, frozenset([size])) for size in (first, second)]
        if parts[0] >= parts[1] or parts[0] <= parts[1]:
            return first if parts[0] >= parts[1] else second
        either = sizes.maximum(first, second) * sizes.minimum(sizes.minimum(first, second), 1)
        if not sizes.is_at_most(0, either):
            either = self.atom("max", either, 0)
        if either is not first and either is not second:
            self._broadcast_from[either] = parts[0] | parts[1]
        return either


class _MustBeEqual(BaseException):
    """The function is valid only where `symbol` is `value`, so converting starts again."""

    def __init__(self, symbol: sizes.Symbol, value: int) -> None:
        self.symbol, self.value = symbol, value

    def applied(self, type_: Type) -> Type:
        if not type_.is_sized:
            return type_
        return type_.with_shape([sizes.evaluate(n, self._value_of) for n in type_.shape])

    def _value_of(self, symbol: sizes.Symbol) -> int:
        return self.value if symbol is self.symbol else symbol.size


class _UnguardedConversion(Conversion):
    """Leaves an op that would need a guard, and gives its unknown dimensions new symbols."""

    def __init__(
        self, rules: Rules, module: Module, writer: type[SizeWriter], scope: _Unguarded
    ) -> None:
        super().__init__(replace(rules, guards_sizes=True), module)
        self._writer, self._scope = writer, scope

    def expect(self, types: Sequence[Type]) -> None:
        self._symbols = self._scope
        self._given = sizes.symbols_of(n for x in types for n in x.shape_if_ranked or ())

    def lower(self, op: Op, operands: Sequence[Any]) -> list[Any]:
        if op.parent is None:
            return self._lower_on_symbols(op, operands)
        outer, self._scope.difference = self._scope.difference, None
        try:
            with self.attempt():
                try:
                    results = self._lower_on_symbols(op, operands)
                except InvalidModelError:
                    if self._scope.difference is None:
                        raise
                    self._require_zero(self._scope.difference)
                if self._scope.difference is not None:
                    raise Declined(_DEPENDS)
                return results
        finally:
            if self._scope.difference is not None:
                self._sizes.clear()
            self._scope.difference = outer

    def _lower_on_symbols(self, op: Op, operands: Sequence[Any]) -> list[Any]:
        with self.attempt():
            try:
                return super().lower(op, operands)
            except sizes.Refinement:
                raise Declined("its lowering needs an unknown size as a number") from None

    def _require_zero(self, difference: sizes.Size) -> None:
        """An op is invalid unless two sizes are equal, or one is a multiple of a number.

        That says nothing of the function if the op is in a region, which might never run.
        """
        if len(self._inlining) > 1 or not difference.symbols <= self._given:
            return
        for symbol in sorted(difference.symbols, key=lambda symbol: -symbol.order):
            for value in symbol.size - difference, symbol.size + difference:
                is_number = not sizes.is_symbolic(value) and value > 0
                if is_number or any(value is other.size for other in self._given):
                    raise _MustBeEqual(symbol, value)
            for atom in (atom for term in difference.terms for atom in term):
                if not isinstance(atom, sizes.Derived) or atom.op != "floordiv":
                    continue
                rest = symbol.size - atom.size * atom.right
                times = sizes.exact_quotient(difference, rest) if atom.left is symbol.size else None
                if times is not None and not sizes.any_symbolic([times, atom.right]):
                    raise _MustBeEqual(symbol, atom.right * self._scope.fresh())

    def append(self, op: Op) -> list[Any]:
        if self.rules.is_legal(op) and is_sized(op) and (reason := self._writer.why_not(op)):
            op.drop_all_references()
            raise Declined(reason)
        return super().append(op)

    def _copy(self, op: Op, operands: Sequence[Any]) -> Op:
        copy = super()._copy(op, operands)
        for result in () if self.rules.is_legal(op) else copy.results:
            if not (type_ := type_of(result)).is_static:
                Rewriter.replace_value_with_new_type(result, self._scope.with_symbols(type_))
        return copy


def convert_for_any_size(
    function: Function,
    rules: Rules,
    module: Module,
    writer: type[SizeWriter],
    finish: Callable[[Function, Sequence[Failure]], Function] = lambda converted, _: converted,
) -> tuple[Function, list[Failure]]:
    """A converted copy that is right at every size, and the ops that had to stay for that.

    `finish` may convert the copy further, while its sizes are still symbols.
    """
    scope = _Unguarded(writer.least_size)
    types = list(map(scope.with_symbols, argument_types(function)))
    if not scope.symbols:
        conversion = Conversion(rules, module)
        return finish(conversion.run(function), conversion.failures), conversion.failures
    while True:
        conversion = _UnguardedConversion(rules, module, writer, scope)
        try:
            converted = conversion.run(function, types)
        except _MustBeEqual as equality:
            types = list(map(equality.applied, types))
        else:
            converted = finish(converted, conversion.failures)
            writer().write(converted)
            return converted, conversion.failures
