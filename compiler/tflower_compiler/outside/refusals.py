"""Finds the ops that a backend refuses, by offering it ever smaller parts of a function."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tflower_compiler import core, ir
from tflower_compiler.stablehlo import hlo
from tflower_runtime.errors import BackendRefusal

_MOST_KINDS = 8
"""The search ends after so many kinds of op. A judgement: each takes several compiles."""

Judge = Callable[[ir.Module], str | None]
"""Says why a backend refuses a module, or gives the empty string.

None means that it has no text, as when a cut falls on a value that the dialect cannot return.
"""


class _Node(NamedTuple):
    """The ops that one op of the source became, in one block."""

    op: str
    name: str
    ops: list[ir.Op]


def refusal(
    backend: str, module: ir.Module, reason: str, judge: Judge, source_ops: Mapping[str, str]
) -> BackendRefusal:
    """The error for a `module` that was refused with `reason`. Each kind of op has a line."""
    [function] = ir.functions(module).values()
    search = _Search(judge, source_ops)
    search.through(function.body.block)
    # A backend that takes nothing at all, as for want of a device, has no op to blame.
    is_sound = search.has_accepted or "" in map(judge, _trivial_modules())
    found = search.found if is_sound else []
    lines = [f"{node.op}{f' at {node.name}' * bool(node.name)}: {why}" for node, why in found]
    if _gist(reason) not in [_gist(why) for _, why in found]:
        lines.append(f"the function: {reason}")
    if len(found) == _MOST_KINDS:
        lines.append("perhaps more")
    return BackendRefusal(f"the backend {backend!r} refuses " + "\n  and ".join(lines))


def _gist(reason: str) -> str:
    """Without the numbers of lines and values, which differ from part to part."""
    return re.sub(r"\d+", "", reason)


class _Search:
    def __init__(self, judge: Judge, source_ops: Mapping[str, str]) -> None:
        self._judge, self._source_ops = judge, source_ops
        self.found: list[tuple[_Node, str]] = []
        """The first refused node of each kind, and why."""
        self.has_accepted = False

    def through(self, block: ir.Block) -> None:
        self._halve(self._nodes(block), block)

    def _nodes(self, block: ir.Block) -> list[_Node]:
        nodes: dict[str | ir.Op, _Node] = {}
        for op in ir.body_ops(block):
            if op.constant is None:
                new = _Node(self._source_ops.get(op.node, op.name), op.node, [])
                nodes.setdefault(op.node or op, new).ops.append(op)
        return list(nodes.values())

    def _halve(self, nodes: Sequence[_Node], block: ir.Block) -> None:
        known = {node.op for node, _ in self.found}
        nodes = [node for node in nodes if node.op not in known]
        if not nodes or len(known) == _MOST_KINDS:
            return
        chosen = {op for node in nodes for op in node.ops}
        reason = self._judge(_part([op for op in ir.body_ops(block) if op in chosen]))
        if reason == "":
            self.has_accepted = True
        elif len(nodes) > 1:
            self._halve(nodes[: len(nodes) // 2], block)
            self._halve(nodes[len(nodes) // 2 :], block)
        elif reason:
            for op in nodes[0].ops:
                for inner in op.blocks if op.name in core.CONTROL_FLOW else ():
                    self.through(inner)
            is_explained = _gist(reason) in [_gist(why) for _, why in self.found[len(known) :]]
            is_known = nodes[0].op in [node.op for node, _ in self.found]
            if not (is_explained or is_known or len(self.found) == _MOST_KINDS):
                self.found.append((nodes[0], reason))


def _part(ops: Sequence[ir.Op]) -> ir.Module:
    """A function of these ops. It has copies of their constants, and takes their other operands."""
    block = ir.Block()
    values: dict[ir.SSAValue, ir.SSAValue] = {}
    for op in ops:
        for value in [*op.operands, *ir.captured_by(op)]:
            producer = ir.Value(value).producer
            if value in values:
                continue
            if producer is not None and producer.constant is not None:
                block.add_op(ir.copy_op(producer, values))
            else:
                values[value] = ir.add_argument(block, value.type)
        block.add_op(ir.copy_op(op, values))
    inside = {inner for op in ops for inner in ir.walk(op)}
    results = [
        values[result]
        for op in ops
        for result in op.results
        if any(use.operation not in inside for use in result.uses)
    ]
    block.add_op(ir.make_op("func.return", results))
    return ir.make_module([ir.make_function("main", block)])


def _trivial_modules() -> Iterator[ir.Module]:
    """One that returns a constant, and one that returns its argument."""
    zero = np.zeros(1, np.float32)
    for types in [], [ir.Type.of(zero)]:
        with ir.Builder().active():
            block = ir.build_block(
                types, lambda *given: given or [hlo.constant(zero)], "func.return"
            )
        yield ir.make_module([ir.make_function("main", block)])
