"""Turns a function of several blocks, with `cf.br` and `cf.cond_br`, into one with regions.

Three rules shrink the graph of blocks until one is left: a block takes in a successor that only it
reaches, two sides that meet again become a `stablehlo.if`, and a side that returns to its test
becomes a `stablehlo.while`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tflower_compiler.ir import limits
from tflower_compiler.ir.operations import (
    Function,
    Op,
    body_ops,
    make_op,
    terminator,
    type_of,
)
from tflower_compiler.ir.types import Type
from tflower_runtime.errors import InvalidModelError, UnsupportedError

_YIELD = "stablehlo.return"
_TRUTH = Type((), np.bool_)
_SWEEPS_PER_LEVEL = 3
"""Undoing a level of nesting may take a sweep over the blocks for each rule."""
_MOST_DOUBLINGS = 6
"""A judgement. A loop doubles the ops before its test, and any loops among them."""


@dataclass(eq=False)
class _Node:
    """A block that yields the arguments of its one target, or the test that chooses between two.

    Such two have no arguments, and no other block reaches them.
    """

    block: Block
    targets: list[_Node] = field(default_factory=list)
    entries: int = 0
    """How many jumps reach it."""
    doublings: int = 0


def remove_jumps(function: Function, result_types: Sequence[Attribute]) -> None:
    """Changes `function` in place. Blocks that nothing reaches are dropped."""
    what = f"the function {function.sym_name!r}"
    end = _Node(Block(arg_types=result_types))
    end.block.add_op(make_op("func.return", end.block.args))
    nodes = _graph(function, end, what)
    first = nodes[0]
    for _ in range(_SWEEPS_PER_LEVEL * (limits.NESTING + 1)):
        for node in nodes:
            while node.entries and (_join(node) or _branch(node) or _loop(node, what)):
                pass
        if not first.targets:
            return
    raise UnsupportedError(
        f"the blocks of {what} are not branches and loops with one exit each, "
        f"nested up to {limits.NESTING} deep"
    )


def _graph(function: Function, end: _Node, what: str) -> list[_Node]:
    """Each node comes after one that jumps to it."""
    nodes = {block: _Node(block) for block in function.body.blocks}
    order = [nodes[function.body.blocks[0]]]
    order[0].entries = 1

    def jump(source: _Node, target: _Node, values: Sequence[SSAValue]) -> None:
        if target is order[0] or [x.type for x in values] != list(target.block.arg_types):
            raise InvalidModelError(f"a jump or a return of {what} does not fit its target")
        source.block.add_op(make_op(_YIELD, values))
        source.targets, target.entries = [target], target.entries + 1
        order.extend([target] * (target.entries == 1))

    for node in order:
        if node is end or node.targets:
            continue
        last = terminator(node.block)
        values, targets = list(last.operands), [nodes[block] for block in last.successors]
        form = last.name, len(targets)
        if last.results or form not in (("func.return", 0), ("cf.br", 1), ("cf.cond_br", 2)):
            raise UnsupportedError(f"a block of {what} ends with {last.name}")
        node.block.erase_op(last)
        if len(targets) < 2:
            jump(node, targets[0] if targets else end, values)
            continue
        node.block.add_op(make_op(_YIELD, [_tested(values[:1], what)]))
        node.targets, split = (
            [_Node(Block(), entries=1) for _ in targets],
            len(targets[0].block.args),
        )
        order += node.targets
        jump(node.targets[0], targets[0], values[1 : 1 + split])
        jump(node.targets[1], targets[1], values[1 + split :])
    for node in list(nodes.values())[1:]:
        function.body.detach_block(node.block)
        if not node.entries:
            node.block.drop_all_references()
    return order


def _tested(conditions: Sequence[SSAValue], what: str) -> SSAValue:
    """The tensor that holds the condition of a jump, which is no tensor itself."""
    op = conditions[0].owner if conditions else None
    if not (isinstance(op, Op) and op.name == "tensor.extract" and op.operand_types == (_TRUTH,)):
        raise UnsupportedError(f"{what} jumps on what is no `tensor.extract` of a {_TRUTH}")
    tensor = op.operands[0]
    if not conditions[0].first_use and op.parent:
        op.parent.erase_op(op)
    return tensor


def _join(node: _Node) -> bool:
    if len(node.targets) != 1 or (target := node.targets[0]).entries != 1:
        return False
    values = list(terminator(node.block).operands)
    node.block.erase_op(terminator(node.block))
    Rewriter.inline_block(target.block, InsertPoint.at_end(node.block), values)
    node.targets, target.entries = target.targets, 0
    node.doublings = max(node.doublings, target.doublings)
    return True


def _branch(node: _Node) -> bool:
    sides = node.targets
    if len(sides) != 2 or len(sides[0].targets) != 1 or sides[0].targets != sides[1].targets:
        return False
    [target] = node.targets = sides[0].targets
    types, blocks = list(map(type_of, target.block.args)), [side.block for side in sides]
    op = make_op("stablehlo.if", terminator(node.block).operands, types, blocks=blocks)
    _append(node.block, op).operands = op.results
    sides[0].entries = sides[1].entries = 0
    target.entries -= 1
    node.doublings = max(each.doublings for each in (node, *sides))
    return True


def _loop(node: _Node, what: str) -> bool:
    """The block that tests runs once before the loop, and a copy of it ends each step."""
    step = next((side for side in node.targets if side.targets == [node]), None)
    if len(node.targets) != 2 or step is None:
        return False
    head, [test] = node.block, terminator(node.block).operands
    node.doublings = max(node.doublings + 1, step.doublings)
    if node.doublings > _MOST_DOUBLINGS:
        raise UnsupportedError(
            f"{what} nests loops before the tests of loops over {_MOST_DOUBLINGS} deep, "
            "which is the limit"
        )
    ops = [op for op in body_ops(head) if op.constant is None]
    made = [*head.args, *(result for op in ops for result in op.results)]
    shared = [x for x in made if any(not head.is_ancestor(use.operation) for use in x.uses)]
    carried = list(dict.fromkeys([test, *shared]))
    types = list(map(type_of, carried))
    body, condition = Block(arg_types=types), Block(arg_types=types)
    Rewriter.inline_block(step.block, InsertPoint.at_end(body))
    condition.add_op(make_op(_YIELD, condition.args[:1]))
    if step is node.targets[1]:
        inverse = make_op("stablehlo.not", condition.args[:1], [_TRUTH])
        _append(condition, inverse).operands = inverse.results
    loop = make_op("stablehlo.while", carried, types, blocks=[condition, body])
    for value, inside, after in zip(carried, body.args, loop.results, strict=True):
        for use in list(value.uses) if value in shared else []:
            if use.operation is not loop and not head.is_ancestor(use.operation):
                is_inside = body.is_ancestor(use.operation)
                use.operation.operands[use.index] = inside if is_inside else after
    copies: dict[SSAValue, SSAValue] = dict(zip(head.args, terminator(body).operands, strict=True))
    for op in ops:
        _append(body, op.clone(copies))
    terminator(body).operands = [copies.get(value, value) for value in carried]
    _append(head, loop).operands = []
    node.targets.remove(step)
    node.entries, step.entries = node.entries - 1, 0
    return True


def _append(block: Block, op: Op) -> Op:
    """Returns the terminator, which stays last."""
    block.insert_op_before(op, end := terminator(block))
    return end
