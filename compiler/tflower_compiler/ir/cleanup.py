"""Removes ops that are repeated or unused."""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.ir import Block

from tflower_compiler.ir.attributes import identity
from tflower_compiler.ir.operations import Op, body_ops


def clean_up(block: Block) -> None:
    merge_common_ops(block, {})
    remove_dead_ops(block)


def remove_dead_ops(block: Block) -> None:
    for op in reversed(body_ops(block)):
        if any(result.first_use for result in op.results) or op.has_effects:
            for inner in op.blocks:
                remove_dead_ops(inner)
        else:
            block.detach_op(op).drop_all_references()


def merge_common_ops(block: Block, seen: dict[Hashable, Op]) -> None:
    """Points the users of each op at an equal one above it, leaving it dead.

    `seen` has those of the blocks around this one.
    """
    outer = len(seen)
    for op in body_ops(block):
        for inner in op.blocks:
            merge_common_ops(inner, seen)
        if op.regions or op.has_effects:
            continue
        attributes = [(name, identity(value)) for name, value in op.attribute_values.items()]
        key = (op.name, *op.inputs, *[type_.data for type_ in op.types], *attributes)
        earlier = seen.setdefault(key, op)
        if earlier is not op:
            for result, replacement in zip(op.results, earlier.results, strict=True):
                result.replace_all_uses_with(replacement)
    while len(seen) > outer:
        seen.popitem()
