"""Source blocks as flat lists of ops, in the form that staged execution walks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tflower_compiler import ir
from tflower_compiler.host import Branch, Call, Flow, Forward, Host, Loop
from tflower_runtime.errors import InvalidModelError


@dataclass(frozen=True, eq=False)
class Plan:
    """A copy of a block with its calls inlined, and without constants or needless ops."""

    arguments: Sequence[ir.SSAValue]
    ops: Sequence[ir.Op]
    results: Sequence[ir.SSAValue]
    literals: Sequence[ir.Op]
    """The constants and absent operands, which every stage makes for itself."""
    uses: Sequence[Sequence[ir.SSAValue]]
    """For each op, its operands and what its regions take from above."""
    last_use: dict[ir.SSAValue, int]
    """The position of each value's last user, where `len(ops)` stands for the results."""
    captures: Sequence[ir.SSAValue]


def is_literal(op: ir.Op) -> bool:
    return op.constant is not None or (not op.operands and op.types == [ir.NONE])


def blocks_of(flow: Flow | None) -> Sequence[ir.Block]:
    match flow:
        case Call():
            return [flow.body]
        case Branch():
            return flow.blocks
        case Loop():
            return [flow.condition, flow.body]
    return []


def _verify_flow(op: ir.Op, flow: Flow) -> None:
    """The host passes values by position, so their numbers must agree."""
    operands, results = len(op.operands), len(op.results)
    found = [(len(block.args), len(ir.terminator(block).operands)) for block in blocks_of(flow)]
    match flow:
        case Forward():
            fits = operands >= results
        case Call():
            fits = found == [(operands, results)]
        case Branch():
            fits = operands > 0 and {(0, results), (operands - 1, results)}.issuperset(found)
        case Loop():
            fits = operands == results and found == [(operands, 1), (operands, results)]
    if not fits:
        raise InvalidModelError(
            f"it has {operands} operands and {results} results, "
            f"and what it runs takes and gives {found}"
        )


def _free_values(root: ir.Op | ir.Block) -> list[ir.SSAValue]:
    """What the ops under `root` use and do not define."""
    used: dict[ir.SSAValue, None] = {}
    defined: set[ir.SSAValue] = set(root.args if isinstance(root, ir.Block) else ())
    for op in ir.walk(root):
        used.update(dict.fromkeys(op.operands))
        defined.update(op.results, *(block.args for block in op.blocks))
    return [value for value in used if value not in defined]


class Planner:
    """Makes and keeps the plans of one module's blocks."""

    def __init__(self, module: ir.Module, host: Host) -> None:
        self._functions, self._host = ir.functions(module), host
        self._plans: dict[ir.Block, Plan] = {}

    def flow(self, op: ir.Op) -> Flow | None:
        describe = self._host.flows.get(op.name)
        if describe is None:
            return None
        try:
            flow = describe(op, self._functions)
            _verify_flow(op, flow)
        except Exception as error:
            ir.blame(op, error, list(op.operand_types))
        return flow

    def plan(self, block: ir.Block) -> Plan:
        if block not in self._plans:
            self._plans[block] = self._make(block)
        return self._plans[block]

    def step_and_test(self, op: ir.Op) -> ir.Block:
        """A block that gives the results of a loop's body, and then its condition for those."""
        loop = self.flow(op)
        assert isinstance(loop, Loop)
        block = ir.make_block(loop.body.arg_types)
        results = self._copy_ops(loop.body, block.args, block, ())
        results += self._copy_ops(loop.condition, results, block, ())
        # A step that only the next round needs, such as a write to a list, would part two stages.
        for inner in [*block.ops]:
            step, is_read = self._host.step(inner), any(x.first_use for x in inner.results)
            if (
                step
                and step.is_last_resort
                and not (is_read or step.has_effects or inner.has_effects)
            ):
                block.add_op(block.detach_op(inner))
        block.add_op(ir.make_op("func.return", results))
        return block

    def reachable_ops(self, blocks: Sequence[ir.Block]) -> Iterator[ir.Op]:
        """The ops of `blocks` and of all control flow in them, each block once."""
        found = list(dict.fromkeys(blocks))
        seen = set(found)
        for block in found:
            for op in self.plan(block).ops:
                yield op
                found += [inner for inner in blocks_of(self.flow(op)) if inner not in seen]
                seen.update(blocks_of(self.flow(op)))

    def _make(self, source: ir.Block) -> Plan:
        block = ir.make_block(source.arg_types)
        results = self._copy_ops(source, block.args, block, ())
        block.add_op(ir.make_op("func.return", results))
        ir.clean_up(block)
        results = list(ir.terminator(block).operands)
        ops = [op for op in ir.body_ops(block) if not is_literal(op)]
        literals = [op for op in ir.body_ops(block) if is_literal(op)]
        uses = [_free_values(op) for op in ops]
        last_use = {value: n for n, values in enumerate([*uses, results]) for value in values}
        return Plan(block.args, ops, results, literals, uses, last_use, _free_values(block))

    def _copy_ops(
        self,
        source: ir.Block,
        arguments: Sequence[ir.SSAValue],
        block: ir.Block,
        callers: tuple[ir.Block, ...],
    ) -> list[ir.SSAValue]:
        """Adds the ops of `source` to `block`, and returns what they yield."""
        copies: dict[ir.SSAValue, ir.SSAValue] = dict(zip(source.args, arguments))
        for op in ir.body_ops(source):
            flow = self.flow(op)
            values = [copies.get(operand, operand) for operand in op.operands]
            if isinstance(flow, Call) and flow.body not in callers:
                values = self._copy_ops(flow.body, values, block, (*callers, flow.body))
            elif not isinstance(flow, Forward):
                copy = op.clone(copies)
                copy.location = op.location
                if (step := self._host.step(op)) and not (step.is_pure and op.operands):
                    # It may have effects or make a handle, so no two of its uses may be merged.
                    ir.set_attribute(copy, "tflower.use", id(copy))
                block.add_op(copy)
                values = list(copy.results)
            copies.update(zip(op.results, values))
        return [copies.get(result, result) for result in ir.terminator(source).operands]
