"""Converts source ops into one stage, until an op needs something that only a run can tell."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Container, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from tflower._staging.context import ON_HOST, BackendConversion, StagingContext
from tflower._staging.plans import Plan
from tflower._staging.stage_symbols import StageSymbols, may_be_sizes
from tflower._staging.stages import (
    Assembled,
    Interface,
    Known,
    Probed,
    Scope,
    Stage,
    Symbolic,
)
from tflower_compiler import ir
from tflower_compiler.expr import sizes
from tflower_compiler.host import Resident
from tflower_compiler.ir.cleanup import clean_up
from tflower_compiler.loops.layouts import domain_of
from tflower_compiler.stablehlo import hlo
from tflower_runtime.errors import InputError, InvalidModelError, UnsupportedError

_LONGEST_SHAPE_VECTOR = 8
"""An integer tensor this short may be a shape, so a loop or branch that needs its contents is
compiled for them. A longer one is taken for data, which would bring new contents at each call, so
the host drives that loop instead. A judgement: models hardly have tensors of a higher rank.
"""


@dataclass(frozen=True)
class _Opaque(ir.Handle):
    """Stands for a handle, such as a table, that a stage cannot look into but may pass along."""

    leaf: int

    def materialize(self) -> ir.Value:
        raise ir.Declined(ON_HOST)


class _Misfit(ir.Declined):
    """An op does not fit these shapes, though it may well fit those of the next call."""


class _Asked(Exception):
    """Stops a lowering at its last question. What it has emitted by then becomes the probe."""


@dataclass(eq=False)
class _Leaf:
    """An array or a handle that a stage reads, and what the stage makes of its sizes."""

    source: Hashable
    part: int
    value: Any
    shape: Sequence[int] = ()
    elements: Sequence[int] | None = None
    """As sizes, if the leaf is counted."""
    is_pinned: bool = False

    @property
    def is_settled(self) -> bool:
        return self.is_pinned or self.elements is not None


class StageBuilder(BackendConversion):
    """Builds the stage that starts at one op, for the values that are in `scope`."""

    def __init__(
        self,
        context: StagingContext,
        plan: Plan,
        by_host: Container[int],
        repeats: bool,
        scope: Scope,
        probed: Probed,
        pinned: Sequence[int],
        symbols: StageSymbols | None,
    ) -> None:
        """`repeats` says that a loop which the host drives runs the plan at each step.

        Without `symbols`, the stage is for the sizes in `scope` alone.
        """
        super().__init__(context)
        self._plan, self._by_host, self._repeats = plan, by_host, repeats
        self._scope, self._probed, self._first_pins = scope, probed, pinned
        self._sizer = symbols
        # A stage gains its arguments one by one, so the conversion cannot find the scope in them.
        self._symbols = symbols.scope if symbols else None
        self._top = self.block
        self._inputs: list[Any] = []
        self._leaves: list[_Leaf] = []
        self._leaf_of: dict[ir.SSAValue, int] = {}
        self._asked: dict[Hashable, ir.Value] = {}
        self._held: dict[Hashable, ir.Value] = {}
        self._received: dict[Hashable, ir.Value] = {}
        self._uses: Counter[str | None] = Counter()
        self._last_question: Hashable = None
        self._fields: dict[str, Any] = {}
        self._outputs: list[Any] = []
        self._size_outputs: list[tuple[ir.Type, ir.Shape]] = []
        self.end = self.reach = 0
        """Where the stage ends, and the last op that has had a say in its symbols."""

    def convert(self, start: int, limit: int) -> None:
        """Takes the ops from `start` on, as far as it can before `limit`."""
        ops, self.end, self.reach = self._plan.ops, start, start
        with self.active(), self._guarding(self.rules.guards_sizes):
            self._import(start)
            self._pin([x for x, leaf in self._leaf_of.items() if leaf in self._first_pins])
            if declined := self._convert_with_pins(ops[start]):
                self._instead_of(start, declined)
                return
            self._probed, self.end = (), start + 1
            while self.end < limit and self._extend(self.end):
                self.end += 1
            last_use = self._plan.last_use
            results = [result for op in ops[start : self.end] for result in op.results]
            defines = [result for result in results if last_use.get(result, 0) >= self.end]
            expires = [value for value in self._inputs if last_use.get(value, 0) < self.end]
            self._give(dict(zip(defines, self.converted(defines))), expires=expires)

    def known(self, value: ir.Value) -> np.ndarray | None:
        self._ask(value, "")
        return super().known(value)

    def known_sizes(self, value: ir.Value, what: str = "") -> np.ndarray | None:
        self._ask(value, what)
        return super().known_sizes(value)

    def _name(self, what: str | None) -> Hashable:
        """A lowering asks the same things in the same order each time, so a number names one."""
        self._uses[what] += 1
        return what, self._uses[what]

    def _ask(self, value: ir.Value, what: str) -> None:
        name = self._name(what)
        self._asked[name] = value
        if name == self._last_question:
            raise _Asked
        if name in self._probed:
            self._require_exact(name)
            answer = self._receive(name, value)
            if answer.ssa in self._leaf_of:
                self._settle(value, self._leaves[self._leaf_of[answer.ssa]])
            else:
                self._learn(value, self._scope[name].array)

    def _require_exact(self, question: Any) -> None:
        """Symbols change how often a lowering looks at values for no stated reason."""
        if self._sizer and not question[0]:
            raise UnsupportedError("a lowering needs a value, and does not say what it is")

    def hold(self, value: ir.Value) -> ir.Value:
        """Has a probe return `value`, so that the stage after it need not compute it again."""
        name = self._name(None)
        if self.is_fixed(value) or self.block is not self._top:
            return value
        if name in self._probed:
            return self._receive(name, value)
        self._held[name] = value
        return value

    def _receive(self, name: Hashable, like: ir.Value) -> ir.Value:
        """What a probe has computed in the place of `like`."""
        if isinstance(self._scope[name], Known):
            if name not in self._inputs:
                self._inputs.append(name)
            return hlo.constant(self._scope[name].array)
        if name not in self._received:
            self._inputs.append(name)
            shape = like.shape if self._sizer else None
            self._received[name] = self._enter(name, self._scope[name], shape)
        return self._received[name]

    def _learn(self, value: ir.Value, contents: np.ndarray | Sequence[int]) -> None:
        self._known = {ssa: known for ssa, known in self._known.items() if known is not None}
        self._sizes = {ssa: known for ssa, known in self._sizes.items() if known is not None}
        if isinstance(contents, np.ndarray):
            self._known[value.ssa] = contents
        else:
            self.note_sizes(value, contents)

    def _settle(self, value: ir.Value, leaf: _Leaf) -> None:
        """Takes `value` for the contents of `leaf`: as sizes, if they can be that."""
        if self._sizer and may_be_sizes(value.type):
            leaf.elements = self._sizer.elements(leaf.source, leaf.part, leaf.value)
            is_symbolic = sizes.any_symbolic(leaf.elements)
            numbers = None if is_symbolic else np.array(leaf.elements, value.dtype)
            self._learn(value, leaf.elements if numbers is None else numbers.reshape(value.shape))
        else:
            sizes.need_numbers(value.shape)
            leaf.is_pinned = True
            self._learn(value, leaf.value)

    def _pin(self, arguments: Sequence[ir.SSAValue]) -> None:
        """Lets lowerings know these inputs. Those that they knew as sizes, they need as numbers."""
        for argument in arguments:
            leaf = self._leaves[self._leaf_of[argument]]
            sizes.need_numbers(leaf.elements or ())
            self._settle(ir.Value(argument), leaf)

    def _import(self, position: int) -> None:
        """Brings in what the op at `position` uses from before this stage."""
        for source in self._plan.uses[position]:
            if source in self._values:
                continue
            owner = source.owner
            if isinstance(owner, ir.Op) and owner.constant is not None:
                self._values[source] = hlo.constant(owner.constant)
            elif isinstance(owner, ir.Op) and not owner.operands and source.type == ir.NONE:
                [self._values[source]] = self._convert(owner, [])
            else:
                self._inputs.append(source)
                value = self._values[source] = self._enter(source, self._scope[source])
                is_computed = self._sizer and source in self._context.variation.computed
                if is_computed and value.ssa in self._leaf_of and may_be_sizes(value.type):
                    self._pin([value.ssa])

    def _enter(self, source: Hashable, value: Any, shape: Sequence[int] | None = None) -> Any:
        if isinstance(value, Known):
            return hlo.constant(value.array)
        if isinstance(value, Resident) and (flat := value.flatten()):
            return value.enter([self._enter(source, part) for part in flat[1]])
        if type(value) is tuple:
            vector = self._enter(source, np.array(value), [len(value)])
            self._pin([vector.ssa])
            return tuple(cast(np.ndarray, super().known_sizes(vector)).tolist())
        if not isinstance(value, np.ndarray | Resident):
            return value
        number = len(self._leaves)
        leaf = _Leaf(source, sum(other.source is source for other in self._leaves), value)
        self._leaves.append(leaf)
        if isinstance(value, Resident):
            return _Opaque(number)
        if shape is None and self._sizer:
            shape = self._sizer.shape(source, leaf.part, value.shape)
        leaf.shape = value.shape if shape is None else shape
        argument = ir.add_argument(self._top, ir.Type(leaf.shape, value.dtype))
        self._leaf_of[argument] = number
        return ir.Value(argument)

    def _extend(self, position: int) -> bool:
        """Adds the op at `position` if it can join this stage."""
        op, context = self._plan.ops[position], self._context
        if position in self._by_host or context.is_host_step(op):
            return False
        outside = [self._scope.get(value) for value in op.operands if value not in self._values]
        if context.follows_residents(op, outside, self._repeats):
            return False
        inputs, leaves = len(self._inputs), list(map(copy.copy, self._leaves))
        assumptions, self.reach = self.assumptions, position
        try:
            with self.attempt():
                self._import(position)
                if declined := self._convert_with_pins(op):
                    raise declined
        except ir.Declined:
            self._inputs, self._leaves = self._inputs[:inputs], leaves
            self._known, self._sizes = {}, {}
            for argument, number in self._leaf_of.items():
                if number < len(leaves) and leaves[number].is_settled:
                    self._settle(ir.Value(argument), leaves[number])
            self.reach -= assumptions == self.assumptions
            return False
        return True

    def _convert_with_pins(self, op: ir.Op) -> ir.Declined | None:
        """Converts `op`, specialising on any inputs of the stage that it needs, or says why not."""
        while True:
            try:
                with self.attempt():
                    self._convert_or_decline(op)
                return None
            except ir.Declined as declined:
                needs = self._needs(op, declined)
                if not needs or any(need not in self._leaf_of for need in needs):
                    return declined
                self._pin(needs)

    def _convert_or_decline(self, op: ir.Op) -> None:
        self.node, self._asked, self._held, self._uses = op.node, {}, {}, Counter()
        operands = self.converted(op.operands)
        try:
            if self.rules.is_legal(op):
                results = self.append(self._copy(op, operands))
            else:
                results = self.lower(op, operands)
        except InvalidModelError as error:
            # The graph allows these shapes, so the call is at fault, if it ever gets that far.
            if self._context.has_last_resort(op):
                raise _Misfit(str(error)) from None
            raise InputError(str(error)) from None
        if self.failures:
            raise ir.NestedFailure(list(self.failures))
        self._values.update(zip(op.results, ir.results_for(op, results)))

    def _needs(self, op: ir.Op, declined: ir.Declined) -> list[ir.SSAValue]:
        """The values not yet known that would let `op` convert."""
        needs = [value.ssa for value in getattr(declined, "values", ())]
        if op.name in self._context.host.flows:
            failures = declined.failures if isinstance(declined, ir.NestedFailure) else ()
            causes = [c for failure in failures for c in failure.causes() if not c.is_blocked]
            if not all(cause.needs for cause in causes):
                return []
            needs = self._roots(needs + [value.ssa for cause in causes for value in cause.needs])
        elif self._context.has_last_resort(op):
            return []
        return [need for need in dict.fromkeys(needs) if self._known.get(need) is None]

    def _roots(self, needs: list[ir.SSAValue]) -> list[ir.SSAValue]:
        """The short integer tensors from outside a region that `needs` are computed from.

        Empty if they depend on anything else, such as a loop's counter or a tensor of floats.
        """
        roots, seen = [], set(needs)
        for value in needs:
            owner, type_ = value.owner, ir.type_of(value)
            if ir.Value(value).constant is not None or self._known.get(value) is not None:
                continue
            if owner is self._top or owner.parent is self._top:
                is_short = not type_.is_sized and type_.size <= _LONGEST_SHAPE_VECTOR
                if type_.dtype.kind not in "iub" or not is_short:
                    return []
                roots.append(value)
            elif isinstance(owner, ir.Op) and not owner.regions and self._can_fold(owner):
                needs += [operand for operand in owner.operands if operand not in seen]
                seen.update(owner.operands)
            else:
                return []
        return roots

    def _instead_of(self, position: int, declined: ir.Declined) -> None:
        """Makes a probe for what an op needs, or an empty stage to leave it to the host."""
        op = self._plan.ops[position]
        if self._context.has_last_resort(op):
            self._give({}, is_final=not isinstance(declined, _Misfit))
            return
        needs = self._needs(op, declined)
        last_asked = {value.ssa: name for name, value in self._asked.items()}
        if needs and all(need in last_asked for need in needs):
            questions = [name for name in self._asked if name in map(last_asked.get, needs)]
            for name in questions:
                self._require_exact(name)
            self._last_question = questions[-1]
            try:
                self._convert_with_pins(op)
            except _Asked:
                wanted = self._held | {name: self._asked[name] for name in questions}
                is_new = not any(name in self._probed for name in questions)
                if is_new and all(
                    self._top in (v.ssa.owner, v.ssa.owner.parent) for v in wanted.values()
                ):
                    self._give(wanted, is_probe=True)
                    return
        inner = declined.failures if isinstance(declined, ir.NestedFailure) else ()
        raise ir.unsupported_error([ir.Failure(op.name, op.node, str(declined), inner=inner)])

    def _may_give_sizes(self, op: object) -> bool:
        """A size that is computed in floats is better left to a run than fixed for good."""
        is_whole = isinstance(op, ir.Op) and all(x.dtype.kind in "biu" for x in op.types)
        return is_whole and super()._may_give_sizes(op)

    def _sizes_in(self, value: ir.Value) -> np.ndarray | None:
        if not (self._sizer and may_be_sizes(value.type)):
            return None
        try:
            return super().known_sizes(value)
        except sizes.Refinement:
            return None

    def _give(self, defines: dict[Any, Any], **fields: Any) -> None:
        """Ends the stage with these outputs."""
        results: dict[ir.SSAValue, int] = {}

        def output(value: Any, source: Hashable = None) -> Any:
            if isinstance(value, _Opaque):
                return value.leaf
            if depart := self._context.host.departures.get(type(value)):
                parts, make = depart(value)
                return Assembled(make, list(map(output, parts)))
            if not isinstance(value, ir.Value):
                return value
            if (array := self.folded(value)) is not None:
                return Known(array)
            if value.ssa in self._leaf_of:
                return self._leaf_of[value.ssa]
            if (array := self._sizes_in(value)) is None:
                return len(self._leaves) + results.setdefault(value.ssa, len(results))
            elements = tuple(map(sizes.whole, array.flat))
            if isinstance(source, ir.SSAValue):
                computed = self._context.variation.computed.setdefault(source, set())
                computed.update(n for n, x in enumerate(elements) if sizes.is_symbolic(x))
            self._size_outputs.append((value.type, elements))
            return -len(self._size_outputs)

        self._outputs = [output(value, source) for source, value in defines.items()]
        self._top.add_op(ir.make_op("func.return", list(results)))
        self._fields = {"defines": list(defines), **fields}

    def _interface(self) -> Interface:
        pinned = tuple(n for n, leaf in enumerate(self._leaves) if leaf.is_pinned)
        counted = tuple(n for n, leaf in enumerate(self._leaves) if leaf.elements is not None)
        return Interface(tuple(self._inputs), pinned, counted)

    def _symbolic(self, shapes: Sequence[ir.Shape]) -> Symbolic | None:
        """`shapes` are those of the code's inputs."""
        if self._symbols is None:
            return None
        given = [size for leaf in self._leaves for size in leaf.shape]
        given += [size for leaf in self._leaves for size in leaf.elements or ()]
        results = [*(elements for _, elements in self._size_outputs), *shapes]
        types = [type_ for type_, _ in self._size_outputs]
        return Symbolic(domain_of((tuple(given),), tuple(results)), types)

    def is_worth_finishing(self) -> bool:
        """Whether a general stage does anything, and its guards so far allow the call's sizes."""
        symbolic, (_, numbers, _) = self._symbolic([]), self._interface().read(self._scope)
        return bool("is_final" not in self._fields and symbolic and symbolic.layout.fit((numbers,)))

    def finish(self) -> Stage:
        """Compiles what has been converted."""
        block = self._top
        clean_up(block)
        used = {operand for op in ir.walk(block) for operand in op.operands}
        for unused in [argument for argument in block.args if argument not in used]:
            block.erase_arg(unused, safe_erase=False)
        fed = [self._leaf_of[argument] for argument in block.args]
        is_idle = block.first_op is block.last_op
        if self._sizer and any(map(ir.is_sized, ir.walk(block))):
            for carrier in self._sizer.carriers(list(map(ir.type_of, block.args))):
                ir.add_argument(block, carrier)
        main = ir.make_function("main", block, self.rules.function_attributes)
        symbolic = self._symbolic([type_.shape for type_ in ir.argument_types(main)])
        code = None if is_idle else self._context.compile(main)
        interface = self._interface()
        # A stage overwrites only what nothing else refers to, and builders are freed late.
        self._leaves, self._scope = [], {}
        return Stage(
            interface, code, fed, self._outputs, self.end, symbolic=symbolic, **self._fields
        )
