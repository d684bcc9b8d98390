"""Converts source ops into one stage, until an op needs something that only a run can tell."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tflower._staging.plans import Plan, Planner
from tflower._staging.stages import Answers, Assembled, Code, Interface, Known, Scope, Stage
from tflower_compiler import ir
from tflower_compiler.host import Host, Resident, has_strings
from tflower_compiler.ir.cleanup import clean_up
from tflower_compiler.stablehlo import hlo
from tflower_runtime.errors import InputError, InvalidModelError

ON_HOST = "it runs on the host"

_LONGEST_SHAPE_VECTOR = 8
"""An integer tensor this short may be a shape, so a loop or branch that needs its contents is
compiled for them. A longer one is taken for data, which would bring new contents at each call, so
the host drives that loop instead. A judgement: models hardly have tensors of a higher rank.
"""


@dataclass(frozen=True, eq=False)
class StagingContext:
    """A module with all that is needed to run its blocks in stages."""

    module: ir.Module
    rules: ir.Rules
    host: Host
    planner: Planner
    compile: Callable[[ir.Function], Code]
    may_guess: bool = True

    def is_host_step(self, op: ir.Op) -> bool:
        """Whether `op` runs on the host whatever its operands are."""
        if step := self.host.step(op):
            return not step.is_last_resort
        return (op.name in self.host.moves or op.name in self.host.matches) and has_strings(op)

    def follows_residents(self, op: ir.Op, operands: Sequence[Any], repeats: bool) -> bool:
        """Whether the host runs `op` because it holds some of its `operands`.

        Control flow could take a list into its stage, but where the op `repeats`, that would copy
        the whole list at each step.
        """
        residents = [value for value in operands if isinstance(value, Resident)]
        if not residents:
            return False
        if op.name in self.host.flows:
            return repeats and any(value.entry_cost(False) is not None for value in residents)
        return self.host.step(op) is not None

    def has_last_resort(self, op: ir.Op) -> bool:
        return op.name in self.host.flows or self.host.step(op) is not None


class BackendConversion(ir.Conversion):
    """Declines host steps, and whatever would bring a string to a backend."""

    def __init__(self, context: StagingContext) -> None:
        super().__init__(context.rules, context.module)
        self._context = context
        self.notes[hlo.NO_GUESSES] = not context.may_guess

    def lower(self, op: ir.Op, operands: Sequence[Any]) -> list[Any]:
        if self._context.is_host_step(op):
            raise ir.Declined(ON_HOST)
        results = super().lower(op, operands)
        # What a lowering makes on its way may be larger, since fusion never stores it.
        for result in results if op.name.startswith(("tf.", "tfl.")) else ():
            if isinstance(result, ir.Value) and result.type.is_ranked:
                ir.limits.check_shape(result.shape, f"a result of {ir.place_of(op, self.node)}")
        return results

    def append(self, op: ir.Op) -> list[Any]:
        if op.name not in self.rules.patterns and op.constant is None and has_strings(op):
            op.drop_all_references()
            raise ir.Declined("it does not take strings")
        return super().append(op)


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


class StageBuilder(BackendConversion):
    """Builds the stage that starts at one op, for the values that are in `scope`."""

    def __init__(
        self, context: StagingContext, plan: Plan, scope: Scope, by_host: set[int], repeats: bool
    ) -> None:
        """`by_host` has the positions of ops that the host took over, and gains any new one.

        `repeats` says that a loop which the host drives runs the plan at each step.
        """
        super().__init__(context)
        self._repeats = repeats
        self._plan, self._scope, self._by_host = plan, scope, by_host
        self._top = self.block
        self._inputs: list[Any] = []
        self._leaves: list[Any] = []
        self._leaf_of: dict[ir.SSAValue, int] = {}
        self._pinned: list[int] = []
        self._asked: list[ir.Value] = []
        self._answers: dict[int, Known] = {}
        self._last_question: int | None = None
        self._held: dict[Hashable, ir.Value] = {}
        self._received: dict[Hashable, ir.Value] = {}

    def build(self, start: int, pinned: Sequence[int], answers: Answers) -> Stage:
        """`pinned` and `answers` come from the probe that ran before, if one did."""
        ops = self._plan.ops
        with self.active():
            self._import(start)
            self._pin([value for value, leaf in self._leaf_of.items() if leaf in pinned])
            self._answers = dict(answers)
            if declined := self._convert_with_pins(ops[start]):
                return self._instead_of(start, declined)
            self._answers = {}
            end = start + 1
            while end < len(ops) and self._extend(end):
                end += 1
            last_use = self._plan.last_use
            results = [result for op in ops[start:end] for result in op.results]
            defines = [result for result in results if last_use.get(result, 0) >= end]
            expires = [value for value in self._inputs if last_use.get(value, 0) < end]
            return self._finish(self.converted(defines), end, defines=defines, expires=expires)

    def known(self, value: ir.Value) -> np.ndarray | None:
        """Lowerings ask the same questions in the same order each time, so a number names one."""
        question = len(self._asked)
        self._asked.append(value)
        if question == self._last_question:
            raise _Asked
        if question in self._answers:
            self._learn(value.ssa, self._answers[question].array)
        return super().known(value)

    def hold(self, value: ir.Value) -> ir.Value:
        """Has a probe return `value`, so that the stage after it need not compute it again."""
        if self.is_fixed(value) or self.block is not self._top:
            return value
        key = "held", len(self._held)
        if len(self._asked) <= max(self._answers, default=-1):
            if key not in self._received:
                self._inputs.append(key)
                self._received[key] = self._enter(self._scope[key])
            value = self._received[key]
        self._held[key] = value
        return value

    def _learn(self, value: ir.SSAValue, array: np.ndarray) -> None:
        self._known = {ssa: known for ssa, known in self._known.items() if known is not None}
        self._known[value] = array

    def _pin(self, arguments: Sequence[ir.SSAValue]) -> None:
        """Compiles the stage for the present contents of these of its inputs."""
        for argument in arguments:
            self._pinned.append(self._leaf_of[argument])
            self._learn(argument, self._leaves[self._leaf_of[argument]])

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
                self._values[source] = self._enter(self._scope[source])

    def _enter(self, value: Any) -> Any:
        if isinstance(value, Known):
            return hlo.constant(value.array)
        if isinstance(value, Resident) and (flat := value.flatten()):
            return value.enter(list(map(self._enter, flat[1])))
        if not isinstance(value, np.ndarray | Resident):
            return value
        leaf = len(self._leaves)
        self._leaves.append(value)
        if isinstance(value, Resident):
            return _Opaque(leaf)
        argument = self._top.insert_arg(ir.Type.of(value), len(self._top.args))
        self._leaf_of[argument] = leaf
        return ir.Value(argument)

    def _extend(self, position: int) -> bool:
        """Adds the op at `position` if it can join this stage."""
        op, context = self._plan.ops[position], self._context
        if position in self._by_host or context.is_host_step(op):
            return False
        outside = [self._scope.get(value) for value in op.operands if value not in self._values]
        if context.follows_residents(op, outside, self._repeats):
            return False
        counts = len(self._inputs), len(self._leaves), len(self._pinned)
        try:
            with self.attempt():
                self._import(position)
                if declined := self._convert_with_pins(op):
                    raise declined
        except ir.Declined:
            del self._inputs[counts[0] :], self._leaves[counts[1] :], self._pinned[counts[2] :]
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
        self.node, self._asked, self._held = op.node, [], {}
        operands = self.converted(op.operands)
        try:
            if self._is_legal(op):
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
                if type_.dtype.kind not in "iub" or type_.size > _LONGEST_SHAPE_VECTOR:
                    return []
                roots.append(value)
            elif isinstance(owner, ir.Op) and not owner.regions and self._can_fold(owner):
                needs += [operand for operand in owner.operands if operand not in seen]
                seen.update(owner.operands)
            else:
                return []
        return roots

    def _instead_of(self, position: int, declined: ir.Declined) -> Stage:
        """A probe for what an op needs, or an empty stage to leave it to the host."""
        op = self._plan.ops[position]
        if self._context.has_last_resort(op):
            if not isinstance(declined, _Misfit):
                self._by_host.add(position)
            return self._finish([], position)
        needs = self._needs(op, declined)
        last_asked = {value.ssa: question for question, value in enumerate(self._asked)}
        if needs and all(need in last_asked for need in needs):
            questions = [last_asked[need] for need in needs]
            self._last_question = max(questions)
            try:
                self._convert_with_pins(op)
            except _Asked:
                wanted = [*self._held.values(), *(self._asked[number] for number in questions)]
                if all(self._top in (v.ssa.owner, v.ssa.owner.parent) for v in wanted):
                    return self._finish(
                        wanted, position, defines=[*self._held], questions=questions
                    )
        inner = declined.failures if isinstance(declined, ir.NestedFailure) else ()
        raise ir.unsupported_error([ir.Failure(op.name, op.node, str(declined), inner=inner)])

    def _finish(self, values: Sequence[Any], end: int, **fields: Any) -> Stage:
        results: dict[ir.SSAValue, int] = {}

        def output(value: Any) -> Any:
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
            return len(self._leaves) + results.setdefault(value.ssa, len(results))

        outputs, block = list(map(output, values)), self._top
        block.add_op(ir.make_op("func.return", list(results)))
        clean_up(block)
        used = {operand for op in ir.walk(block) for operand in op.operands}
        for unused in [argument for argument in block.args if argument not in used]:
            block.erase_arg(unused, safe_erase=False)
        fed = [self._leaf_of[argument] for argument in block.args]
        is_idle = block.first_op is block.last_op
        main = ir.make_function("main", block, self.rules.function_attributes)
        code = None if is_idle else self._context.compile(main)
        interface = Interface(tuple(self._inputs), tuple(sorted(self._pinned)))
        # A stage overwrites only what nothing else refers to, and builders are freed late.
        self._leaves, self._scope = [], {}
        return Stage(interface, code, fed, outputs, end, **fields)
